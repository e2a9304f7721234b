"""The public scans."""

from __future__ import annotations

from typing import Any

from numpy.typing import DTypeLike

from ferrum_numba.core import dispatch
from ferrum_numba.core.dtypes import as_dtype
from ferrum_numba.tensor.reductions.functions import one_axis
from ferrum_numba.tensor.scan.problem import SCAN
from ferrum_numba.tensor.views import reshape
from ferrum_numba.tensor.windows import strided

__all__ = ["cumprod", "cumsum", "cumulative_prod", "cumulative_sum"]


def _scan(
    name: str, x: Any, axis: int | None, dtype: DTypeLike | None, out: Any, include_initial: bool
) -> Any:
    wanted = None if dtype is None else as_dtype(dtype)
    return dispatch.call(SCAN, (name, one_axis(axis), wanted, bool(include_initial)), x, out)


def cumulative_sum(
    x: Any,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    out: Any = None,
    include_initial: bool = False,
) -> Any:
    """The running sums along `axis`, which only a 1-D array may omit, in the dtypes of `sum`.

    With `include_initial`, they start with a zero. `out=x` works in place.

    >>> cumulative_sum([1, 2, 3], include_initial=True)
    array([0, 1, 3, 6])
    """
    return _scan("sum", x, axis, dtype, out, include_initial)


def cumulative_prod(
    x: Any,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    out: Any = None,
    include_initial: bool = False,
) -> Any:
    """As `cumulative_sum`, for products. With `include_initial`, they start with a one."""
    return _scan("prod", x, axis, dtype, out, include_initial)


def cumsum(
    x: Any, /, axis: int | None = None, dtype: DTypeLike | None = None, out: Any = None
) -> Any:
    """As `cumulative_sum`, but without `axis` the array is flattened."""
    return _scan("sum", reshape(strided(x), -1) if axis is None else x, axis, dtype, out, False)


def cumprod(
    x: Any, /, axis: int | None = None, dtype: DTypeLike | None = None, out: Any = None
) -> Any:
    """As `cumulative_prod`, but without `axis` the array is flattened."""
    return _scan("prod", reshape(strided(x), -1) if axis is None else x, axis, dtype, out, False)
