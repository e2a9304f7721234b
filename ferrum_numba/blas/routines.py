"""From a call of a BLAS routine to its composite: the checks, and factors of 0 and 1."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from ferrum_numba.blas import pointwise
from ferrum_numba.blas.composite import Composite, Placeholder, composite
from ferrum_numba.blas.general import multiply_matrices
from ferrum_numba.blas.problem import Settings
from ferrum_numba.blas.signatures import result_dtype, result_shape
from ferrum_numba.core.dispatch import call
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Operation
from ferrum_numba.core.promotion import with_weak
from ferrum_numba.tensor.assignment import is_number
from ferrum_numba.tensor.elementwise.functions import copyto

_FACTORS = "alpha", "beta"


class Flags(NamedTuple):
    lower: bool = False
    trans: str = "N"
    right: bool = False
    unit_diagonal: bool = False
    conjugate: bool = False  # the routine's Hermitian or conjugating form
    out_is_c: str = "no"  # or "yes" or "maybe", where one triangle of it is then left alone


@dataclass(frozen=True, eq=False)
class Routine:
    """`steps(flags, *arrays, alpha, beta, out)` gets each factor as 0, 1 or a Placeholder.

    An array that was left out is None. The one named `updated` may be `out`. `axes` gives, for the
    flags, the last axes of each array and of the result, as in "mn n m m". A routine that
    `divides` computes integers as float64, and `check` may refuse more.
    """

    steps: Callable[..., None]
    arrays: str
    updated: str
    axes: Callable[[Flags], str]
    divides: bool = False
    check: Callable[[Flags, dict[str, Layout]], None] = lambda flags, operands: None

    def __call__(
        self, flags: Flags, arrays: tuple[Any, ...], alpha: Any, beta: Any, out: Any
    ) -> Any:
        known = _known(alpha), _known(beta)
        # Only a Python integer says nothing of the result's dtype.
        passed = (
            arrays[-1] is not None,
            type(alpha) is not int or known[0] is None,
            type(beta) is not int or known[1] is None,
        )
        operation, order = _operation(self, passed, flags.out_is_c != "no")
        given = *arrays, alpha, beta
        first, *others = [given[position] for position in order]
        return call(operation, (flags, known), first, out, *others)


def _known(factor: Any) -> int | None:
    return None if not is_number(factor) else 1 if factor == 1 else 0 if factor == 0 else None


@functools.cache
def _operation(
    routine: Routine, passed: tuple[bool, bool, bool], updates: bool
) -> tuple[Operation, list[int]]:
    """And the positions of its inputs among the routine's arrays and factors."""
    every = *routine.arrays, *_FACTORS
    absent = [name for name, given in zip(every[-3:], passed, strict=True) if not given]
    names = sorted((n for n in every if n not in absent), key=lambda name: name != routine.updated)
    check = functools.partial(_check, routine, names)
    operation = composite(check, tuple(names), names[0] == routine.updated, updates)
    return operation, [every.index(name) for name in names]


def _check(routine: Routine, names: list[str], *arguments: Any) -> Composite:
    *layouts, flags, known = arguments
    operands = dict(zip(names, layouts, strict=True))
    arrays = {name: operands[name] for name in routine.arrays if name in operands}
    factors = {name: operands[name] for name in _FACTORS if name in operands}
    dtype = with_weak(result_dtype(arrays, factors), "f" if routine.divides else "b")
    axes = dict(zip((*routine.arrays, "out"), routine.axes(flags).split(" "), strict=True))
    shape = result_shape(arrays, factors, axes)
    if (last := routine.arrays[-1]) not in arrays and known[1] != 0:
        raise ValueError(f"beta is not 0 but there is no {last}; pass {last}, or leave beta at 0")
    routine.check(flags, operands)

    def steps(*placeholders: Placeholder) -> None:
        given = dict(zip((*names, "out"), placeholders, strict=True))
        alpha, beta = (given[n] if k is None else k for n, k in zip(_FACTORS, known, strict=True))
        routine.steps(flags, *map(given.get, routine.arrays), alpha, beta, given["out"])

    return Composite(shape, dtype, steps)


def column(x: Any) -> Any:
    """Vectors as matrices of one column. Numbers and None stay as they are."""
    is_array = isinstance(x, Placeholder) and x.ndim
    return x._view((*x.shape, 1), (*x.strides, x.itemsize)) if is_array else x


def without_column(x: Placeholder) -> Placeholder:
    return x._view(x.shape[:-1], x.strides[:-1])


def add_product(
    a: Any, b: Any, c: Any, alpha: Any, beta: Any, out: Placeholder, **settings: Any
) -> None:
    """The GEMM, in the dtype of `out`."""
    multiply_matrices(Settings(out.dtype, **settings), a, b, c, alpha=alpha, beta=beta, out=out)


def combine(x: Any, y: Any, alpha: Any, beta: Any, out: Placeholder) -> None:
    """`alpha * x + beta * y`, reading neither if its factor is 0."""
    terms = [(each, factor) for each, factor in ((x, alpha), (y, beta)) if factor != 0]
    if len(terms) == 2:
        pointwise.apply("axpby", x, y, alpha, beta, out=out)
    elif not terms:
        copyto(out, 0, "unsafe")
    elif terms[0][1] != 1:
        pointwise.apply("scal", *terms[0], out=out)
    else:
        copyto(out, terms[0][0], "unsafe")
