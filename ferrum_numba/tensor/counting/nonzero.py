"""The indices of nonzero elements: count them in each tile, scan the counts, then write them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrum_numba.core import dispatch, registry
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.explain import refuse_while_explaining
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Operation
from ferrum_numba.tensor.composite import Composite
from ferrum_numba.tensor.elementwise.formulas import check_dtype
from ferrum_numba.tensor.scan.functions import cumulative_sum
from ferrum_numba.tensor.strided import Shape, Strided
from ferrum_numba.tensor.views import narrow, ravel, reshape, unstack
from ferrum_numba.tensor.windows import in_numpy, new_like, strided

__all__ = ["argwhere", "flatnonzero", "nonzero"]

TILE = 4096


@dataclass(frozen=True)
class Search:
    """For a contiguous 1-D `x`. `sizes` are those of the array that was flattened into it."""

    shape: Shape
    sizes: Shape = ()
    by_element: bool = False  # whether an element's coordinates lie side by side
    dtype: DType = np.dtype(np.int64)  # noqa: RUF009  (a dtype is immutable)
    batch_axes: Shape = ()


def _check_count(x: Layout) -> Search:
    check_dtype("x", x.dtype)
    return Search((-(-x.size // TILE),))


def _check_locate(x: Layout, starts: Layout, sizes: Shape, total: int, by_element: bool) -> Search:
    return Search((total, len(sizes)) if by_element else (len(sizes), total), sizes, by_element)


COUNT = Operation("count_in_tiles", _check_count)
LOCATE = Operation("locate_nonzero", _check_locate, ("x", "starts"))
for _operation in (COUNT, LOCATE):
    registry.implement(
        _operation, cpu=f"{__package__}.nonzero_cpu:plan", cuda=f"{__package__}.nonzero_cuda:plan"
    )


def _check_starts(x: Layout) -> Composite:
    """How many nonzero elements come before each tile, and then how many there are."""

    def steps(x: Strided, starts: Strided) -> None:
        cumulative_sum(dispatch.call(COUNT, (), x), include_initial=True, out=starts)

    counts = _check_count(x)
    return Composite((counts.shape[0] + 1,), counts.dtype, steps)


_STARTS = Operation("composite", _check_starts)


def _coordinates(x: Any, sizes: Shape, by_element: bool) -> Any:
    refuse_while_explaining("the number of nonzero elements")
    flat = ravel(x)
    tiles = -(-flat.size // TILE)
    # Not a result of the caller's kind, which JAX would narrow to int32.
    starts = dispatch.call(_STARTS, (), flat, new_like(flat, (tiles + 1,), Search.dtype))
    (total,) = in_numpy(narrow(starts, 0, tiles, 1)).tolist()
    return dispatch.call(LOCATE, (sizes, total, by_element), flat, None, starts)


def nonzero(x: Any, /) -> tuple[Any, ...]:
    """For each axis, the int64 indices of the nonzero elements, in C order. Waits for the GPU.

    >>> nonzero([[0, 7], [5, 0]])
    (array([0, 1]), array([1, 0]))
    """
    x = strided(x)
    if not x.ndim:
        raise ValueError("x is 0-d, and nonzero needs at least one axis; use reshape(x, -1)")
    return unstack(_coordinates(x, x.shape, by_element=False))


def flatnonzero(x: Any, /) -> Any:
    """`nonzero` of the flattened array, as one array."""
    x = strided(x)
    return reshape(_coordinates(x, (x.size,), by_element=False), -1)


def argwhere(x: Any, /) -> Any:
    """The indices of `nonzero`, with a row for each element."""
    x = strided(x)
    return _coordinates(x, x.shape, by_element=True)
