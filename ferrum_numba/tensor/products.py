"""The outer product and the trace. Sums of products are in `blas`."""

from __future__ import annotations

from typing import Any

from numpy.typing import DTypeLike

from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.views import diagonal, reshape
from ferrum_numba.tensor.windows import strided

__all__ = ["outer", "trace"]


def outer(a: Any, b: Any, /, out: Any = None) -> Any:
    """The product of each element of `a`, by row, with each of `b`, by column."""
    left = strided(a)
    column = reshape(left, (left.size, 1))
    return xp.multiply(column, reshape(strided(b), -1), out=out)


def trace(
    x: Any, /, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike | None = None
) -> Any:
    """The sum of a `diagonal`."""
    return xp.sum(diagonal(strided(x), offset, axis1, axis2), axis=-1, dtype=dtype)
