"""The products and views of the array API's linear algebra extension."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from numpy.lib.array_utils import normalize_axis_index
from numpy.linalg import LinAlgError
from numpy.typing import DTypeLike

from ferrum_numba.blas import numpy_products
from ferrum_numba.blas.problem import product_dtype
from ferrum_numba.blas.routines import as_scalar
from ferrum_numba.core.dispatch import call
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Operation
from ferrum_numba.core.promotion import common_dtype
from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.functions import rounded_product
from ferrum_numba.linalg.arguments import batch_of, routine
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.composite import Composite
from ferrum_numba.tensor.elementwise.formulas import check_supported
from ferrum_numba.tensor.elementwise.numbers import cast
from ferrum_numba.tensor.elementwise.walk import Mapped, mapping
from ferrum_numba.tensor.windows import strided


def _rounded(a: Any, b: Any) -> Any:
    """No product is fused with a sum, so a vector's cross product with itself is exactly zero."""
    if isinstance(a, Complex):
        real = _rounded(a.real, b.real) - _rounded(a.imag, b.imag)
        return Complex(real, _rounded(a.real, b.imag) + _rounded(a.imag, b.real))
    return rounded_product(a, b) if a.dtype.kind == "f" else a * b


@dataclass(frozen=True)
class _Cross:
    dtype: DType
    cost = 9

    def __call__(self, *numbers: Any) -> Sequence[Any]:
        a, b = ([cast(x, self.dtype) for x in each] for each in (numbers[:3], numbers[3:]))
        return [_rounded(a[i - 2], b[i - 1]) - _rounded(a[i - 1], b[i - 2]) for i in range(3)]


_COMPONENTS = mapping(lambda *arguments: arguments[-1], *["x1"] * 3, *["x2"] * 3)


def _check_cross(x1: Layout, x2: Layout, axis: int) -> Composite:
    def steps(*arrays: Any) -> None:
        (first, *others), b, out = (xp.unstack(x, axis=axis) for x in arrays)
        problem = Mapped(batch, dtype, _Cross(dtype), (dtype, dtype))
        call(_COMPONENTS, (problem,), first, out, *others, *b)

    check_supported(("x1", "x2"), (x1, x2))
    rests = {}
    for name, x in (("x1", x1), ("x2", x2)):
        at = normalize_axis_index(axis, x.ndim)
        if x.shape[at] != 3:
            raise ValueError(
                f"{name} has shape {x.shape}; it needs 3-dimensional vectors on axis {axis}"
            )
        rests[name] = x.shape[:at] + x.shape[at + 1 :]
    dtype, batch = common_dtype(x1, x2), batch_of(**rests)
    if dtype.kind == "b":
        raise TypeError("x1 and x2 are boolean, and cannot be subtracted; convert one with astype")
    at = normalize_axis_index(axis, len(batch) + 1)
    return Composite((*batch[:at], 3, *batch[at:]), dtype, steps)


_CROSS = routine(_check_cross, "x1", "x2")


def cross(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    """The cross products of the vectors of three elements along an axis. The others broadcast.

    >>> cross(np.array([1, 0, 0]), np.array([0, 1, 0]))
    array([0, 0, 1])
    """
    return call(_CROSS, (operator.index(axis),), x1, None, x2)


def diagonal(x: Any, /, *, offset: int = 0) -> Any:
    """A view of a diagonal of the matrices in the last two axes."""
    return xp.diagonal(x, offset, -2, -1)


def trace(x: Any, /, *, offset: int = 0, dtype: DTypeLike | None = None) -> Any:
    """The sum of a `diagonal`."""
    return xp.trace(x, offset, -2, -1, dtype)


def outer(x1: Any, x2: Any, /) -> Any:
    """The product of each element of one vector with each of another."""
    ndims = [x.ndim if hasattr(x, "ndim") else strided(x).ndim for x in (x1, x2)]
    if ndims != [1, 1]:
        raise ValueError(
            f"x1 and x2 must be one-dimensional; they have {ndims[0]} and {ndims[1]} axes"
        )
    return xp.outer(x1, x2)


def _cheapest_splits(sizes: tuple[int, ...]) -> Any:
    """For the matrices from `i` up to `j`: the least multiplications, and where to split them."""

    @functools.cache
    def best(i: int, j: int) -> tuple[int, int]:
        costs = (
            (best(i, k)[0] + best(k, j)[0] + sizes[i] * sizes[k] * sizes[j], k)
            for k in range(i + 1, j)
        )
        return min(costs, default=(0, i))

    for start in reversed(range(len(sizes) - 1)):  # so that the recursion stays shallow
        best(start, len(sizes) - 1)
    return best


def _check_chain(*factors: Layout) -> Composite:
    def product(arrays: Sequence[Any], i: int, j: int, out: Any = None) -> Any:
        if j == i + 1:
            return arrays[i]
        split = best(i, j)[1]
        return numpy_products.matmul(product(arrays, i, split), product(arrays, split, j), out)

    first, *inner, last = factors
    for position, x in enumerate(factors):
        if x.ndim != 2 and (x.ndim != 1 or 0 < position <= len(inner)):
            raise LinAlgError(
                f"array {position} has {x.ndim} dimension(s); it must be two-dimensional"
            )
    rows, columns = first.shape[:-1], last.shape[1:]
    depths = (x.shape[0] for x in factors[1:])
    best = _cheapest_splits((math.prod(rows), *depths, math.prod(columns)))
    dtype = functools.reduce(product_dtype, (x.dtype for x in factors))
    return Composite((*rows, *columns), dtype, lambda *x: product(x, 0, len(factors), x[-1]))


@functools.cache
def _chain(count: int) -> Operation:
    return routine(_check_chain, *(f"array {position}" for position in range(count)))


def multi_dot(arrays: Sequence[Any], *, out: Any = None) -> Any:
    """The product of matrices, in the order that is least work. The ends may be vectors."""
    if len(arrays) < 2:
        raise ValueError(f"Expecting at least two arrays, got {len(arrays)}")
    first, *others = arrays
    if len(others) == 1:
        return numpy_products.dot(first, others[0], out)
    return as_scalar(call(_chain(len(arrays)), (), first, out, *others), out)
