"""`einsum`, as matrix products of one pair of operands at a time."""

from __future__ import annotations

import functools
import itertools
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from numpy.typing import DTypeLike

from ferrum_numba.blas.numpy_products import summed_as_one
from ferrum_numba.blas.pairing import SUMMED, Pairing, as_given
from ferrum_numba.blas.problem import Settings, product_dtype, product_with
from ferrum_numba.core.dispatch import call
from ferrum_numba.core.dtypes import DType, as_dtype
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Operation
from ferrum_numba.core.promotion import can_store
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.composite import Composite, Placeholder
from ferrum_numba.tensor.strided import Shape
from ferrum_numba.tensor.windows import strided

__all__ = ["einsum"]

_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")
_UNNAMED = "".join(map(chr, range(256, 256 + 64)))  # labels for the axes of an ellipsis


class _Term(NamedTuple):
    """An array with a different label for each axis."""

    array: Placeholder
    labels: str

    def axes(self, labels: Sequence[str]) -> list[int]:
        return [self.labels.index(label) for label in labels]

    def without(self, labels: Sequence[str]) -> str:
        return "".join(label for label in self.labels if label not in labels)

    def seen_as(self, labels: str) -> _Term:
        """A view. Axes with one label become their diagonal, and those left out have size one."""
        x = self.array
        shape = tuple(x.shape[axis] for axis in self.axes(labels))
        steps = list(zip(self.labels, x.strides, strict=True))
        strides = tuple(sum(step for own, step in steps if own == label) for label in labels)
        return _Term(x._view(shape, strides), labels)


def _spelled_out(term: str, ndim: int) -> str:
    unnamed = max(0, ndim - len(term.replace("...", "")))
    return term.replace("...", _UNNAMED[:unnamed][::-1])


def _parsed(subscripts: str, shapes: tuple[Shape, ...]) -> tuple[list[str], str, dict[str, int]]:
    """The operands' labels, the result's, and each label's size."""
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    terms, said = left.split(","), f"subscripts is {subscripts!r}"
    if not all(map(_TERM.fullmatch, [*terms, right])):
        raise ValueError(f"{said}; each of its terms must be letters, with at most one '...'")
    if len(terms) != len(shapes):
        raise ValueError(f"{said}, for {len(terms)} operand(s), but there are {len(shapes)}")
    inputs = [_spelled_out(term, len(shape)) for term, shape in zip(terms, shapes, strict=True)]
    sizes: dict[str, int] = {}
    for position, (labels, shape) in enumerate(zip(inputs, shapes, strict=True)):
        misfit = ValueError(f"{said}, which does not fit the shape {shape} of operand {position}")
        if len(labels) != len(shape):
            raise misfit
        for label, size in zip(labels, shape, strict=True):
            known = sizes[label] = size if sizes.get(label, 1) == 1 else sizes[label]
            if size not in (1, known) or size != shape[labels.index(label)]:
                raise misfit
    unnamed = "".join(filter(sizes.__contains__, _UNNAMED))[::-1]
    if not arrow:
        right = "..." + "".join(sorted(x for x in sizes if left.count(x) == 1))
    result = right.replace("...", unnamed)
    if len(set(result)) < len(result) or not set(unnamed) <= set(result) <= set(sizes):
        raise ValueError(f"{said}; its result must name axes of the operands, once each, and '...'")
    return inputs, result, sizes


def _summed_alone(term: _Term, needed: str, dtype: DType) -> _Term:
    if not (alone := term.without(needed)):
        return term
    add = xp.any if dtype.kind == "b" else functools.partial(xp.sum, dtype=dtype)
    out = term.array.temporary(term.seen_as(kept := term.without(alone)).array.shape, dtype)
    return _Term(add(term.array, axis=tuple(term.axes(alone)), out=out), kept)


def _multiply(a: _Term, b: _Term, result: _Term) -> None:
    if len(summed := a.without(result.labels)) > 1:
        arrays = summed_as_one(a.array, a.axes(summed), b.array, b.axes(summed))
        a, b = map(_Term, arrays, [x.without(summed) + summed[0] for x in (a, b)])
    places = {label: place for place, label in enumerate(result.labels, -len(result.labels))}
    paired = Pairing(*(tuple(places.get(label, SUMMED) for label in x.labels) for x in (a, b)))
    settings = Settings(result.array.dtype, pairing=(as_given, paired))
    call(product_with(settings), (), a.array, result.array, b.array)


def _cheapest_pair(terms: list[_Term], result: str, sizes: dict[str, int]) -> tuple[int, int, str]:
    """The two whose product is smallest, and its labels."""
    pairs = []
    for i, j in itertools.combinations(range(len(terms)), 2):
        needed = result + "".join(x.labels for n, x in enumerate(terms) if n not in (i, j))
        labels = dict.fromkeys(terms[i].labels + terms[j].labels)
        pairs.append((i, j, "".join(filter(needed.__contains__, labels))))
    return min(pairs, key=lambda pair: math.prod(map(sizes.__getitem__, pair[2])))


def _contract(given: list[_Term], result: _Term, sizes: dict[str, int], dtype: DType) -> None:
    def new(labels: str) -> _Term:
        return _Term(result.array.temporary(tuple(sizes[x] for x in labels), dtype), labels)

    terms = []
    for term in given:
        full = (x for x, n in zip(term.labels, term.array.shape, strict=True) if n == sizes[x])
        terms.append(term.seen_as("".join(dict.fromkeys(full))))
    for i, term in enumerate(terms):
        needed = result.labels + "".join(x.labels for x in terms if x is not term)
        terms[i] = _summed_alone(term, needed, dtype)
    while len(terms) > 1:
        i, j, labels = _cheapest_pair(terms, result.labels, sizes)
        product = result if len(terms) == 2 and result.array.dtype == dtype else new(labels)
        _multiply(terms[i], terms.pop(j), product)
        terms[i] = product
    if terms[0] is not result:
        xp.copyto(result.array, terms[0].seen_as(result.labels).array)


def _check(operands: Sequence[Layout], subscripts: str, *dtypes: DType | None) -> Composite:
    """The dtypes are the one that was asked for, and that of `out`."""

    def steps(*arrays: Placeholder) -> None:
        *terms, out = map(_Term, arrays, (*inputs, result))
        _contract(terms, out, sizes, common)

    inputs, result, sizes = _parsed(subscripts, tuple(x.shape for x in operands))
    natural, (asked, stored) = product_dtype(*(x.dtype for x in operands)), dtypes
    common = asked or product_dtype(natural, stored or natural)  # as in NumPy, `out` may widen it
    if not can_store(natural, common):
        raise TypeError(f"dtype is {common}, which cannot hold a result of dtype {natural}")
    dtype = stored if stored and can_store(common, stored) else common
    return Composite(tuple(sizes[x] for x in result), dtype, steps)


@functools.lru_cache(maxsize=256)
def _operation(subscripts: str, count: int, *dtypes: DType | None) -> Operation:
    if not count:
        raise ValueError(f"subscripts is {subscripts!r}, but there are no operands")
    names = tuple(f"operand {position}" for position in range(count))
    return Operation("composite", lambda *operands: _check(operands, subscripts, *dtypes), names)


def einsum(
    subscripts: str,
    /,
    *operands: Any,
    out: Any = None,
    dtype: DTypeLike | None = None,
    optimize: bool | str = False,
) -> Any:
    """NumPy's `einsum`, with subscripts as a string. The result is never a view.

    Whatever `optimize` is, the pair of operands with the smallest product is multiplied first.

    >>> einsum("bij,bj->bi", np.ones((4, 2, 3)), np.ones((4, 3))).shape
    (4, 2)
    """
    if not isinstance(subscripts, str):
        raise TypeError(f"subscripts must be a string, got {type(subscripts).__name__}")
    asked = None if dtype is None else as_dtype(dtype)
    stored = None if out is None else strided(out).dtype
    operation = _operation(subscripts, len(operands), asked, stored)
    return call(operation, (), operands[0], out, *operands[1:])
