"""From a call of a BLAS routine to its composite: the checks, and factors of 0 and 1."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.blas import pointwise
from ferrum_numba.blas.general import multiply_matrices
from ferrum_numba.blas.problem import Settings
from ferrum_numba.blas.reuse import sharing_kernels
from ferrum_numba.blas.signatures import result_dtype, result_shape
from ferrum_numba.core.dispatch import call
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Operation
from ferrum_numba.core.promotion import with_weak
from ferrum_numba.tensor.assignment import is_number
from ferrum_numba.tensor.composite import Composite, Placeholder, composite
from ferrum_numba.tensor.elementwise.functions import copyto
from ferrum_numba.tensor.views import broadcast_to, narrow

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

    `arrays` has a letter for each. `axes` gives, for the flags, the last axes of each and of the
    result, as in "mn n m m". The last array may be `out` if it has the same axes, and None if the
    routine `adds` it. One that `divides` computes integers as float64. `check` may refuse more.
    """

    steps: Callable[..., None]
    arrays: str
    axes: Callable[[Flags], str]
    adds: bool = True
    divides: bool = False
    check: Callable[[Flags, dict[str, Layout]], None] = lambda flags, operands: None

    def __call__(
        self, flags: Flags, arrays: tuple[Any, ...], alpha: Any, beta: Any, out: Any
    ) -> Any:
        operation, pick = _operation(self, flags, arrays[-1] is None, _form(alpha), _form(beta))
        first, *others = pick((*arrays, alpha, beta))
        return call(operation, (), first, out, *others)

    def with_flags(self, flags: Flags) -> Operation:
        """For a routine that has no factors and adds nothing. Its last array is passed first."""
        return _operation(self, flags, False, _form(1), _form(0))[0]


class _Form(NamedTuple):
    """A factor that is known to be 0 or 1 is still `passed` if it may change the result's dtype."""

    known: int | None
    passed: bool


_UNKNOWN = _Form(None, True)
_INTEGERS, _NUMBERS = ({n: _Form(n, passed) for n in (0, 1)} for passed in (False, True))


def _form(factor: Any) -> _Form:
    if type(factor) is int:
        return _INTEGERS.get(factor, _UNKNOWN)
    return _NUMBERS.get(factor, _UNKNOWN) if is_number(factor) else _UNKNOWN


@functools.cache
def _operation(
    routine: Routine, flags: Flags, lacks_last: bool, *forms: _Form
) -> tuple[Operation, Callable[..., Any]]:
    """And what picks its inputs from the routine's arrays and factors."""
    every, last = (*routine.arrays, *_FACTORS), routine.arrays[-1]
    passed = not (lacks_last and routine.adds), *(f.passed for f in forms)
    absent = [name for name, given in zip(every[-3:], passed, strict=True) if not given]
    names = sorted((n for n in every if n not in absent), key=lambda name: name != last)
    check = functools.partial(_check, routine, flags, names, [form.known for form in forms])
    operation = composite(check, tuple(names), names[0] == last, flags.out_is_c != "no")
    positions = [every.index(name) for name in names]
    return operation, itemgetter(*positions) if names[1:] else itemgetter(slice(1))


def _check(
    routine: Routine, flags: Flags, names: list[str], known: list[Any], *layouts: Layout
) -> Composite:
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

    return Composite(shape, dtype, functools.partial(sharing_kernels, steps))


def as_scalar(result: Any, out: Any = None) -> Any:
    """As NumPy returns a new result with no axes."""
    return result[()] if type(result) is np.ndarray and not result.ndim and out is None else result


def column(x: Any) -> Any:
    """Vectors as matrices of one column. Numbers and None stay as they are."""
    is_array = isinstance(x, Placeholder) and x.ndim
    return x._view((*x.shape, 1), (*x.strides, x.itemsize)) if is_array else x


def part_of(x: Any, rows: tuple[int, int], columns: tuple[int, int] | None = None) -> Any:
    """Each range is a start and a count."""
    x = narrow(x, x.ndim - 2, *rows)
    return x if columns is None else narrow(x, x.ndim - 1, *columns)


def add_product(
    a: Any, b: Any, c: Any, alpha: Any, beta: Any, out: Placeholder, **settings: Any
) -> None:
    """The GEMM, in the dtype and the batch of `out`, which `c` may have widened."""
    a = broadcast_to(a, (*out.shape[:-2], *a.shape[-2:]))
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
