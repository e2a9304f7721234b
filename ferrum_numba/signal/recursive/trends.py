"""`detrend`, as a projection on a level and a ramp that are orthogonal to each other."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike

from ferrum_numba.blas.numpy_products import vecdot
from ferrum_numba.core.dispatch import call
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Operation
from ferrum_numba.core.promotion import real_dtype
from ferrum_numba.jit.control import where
from ferrum_numba.signal.recursive.checks import filtered_as, over_lines
from ferrum_numba.signal.steps import apply
from ferrum_numba.tensor.composite import Composite, Placeholder
from ferrum_numba.tensor.designs import fetched
from ferrum_numba.tensor.elementwise.formulas import check_dtype
from ferrum_numba.tensor.elementwise.numbers import cast
from ferrum_numba.tensor.elementwise.table import subtract
from ferrum_numba.tensor.reductions.functions import mean
from ferrum_numba.tensor.reductions.problem import REDUCE
from ferrum_numba.tensor.shapes import integers
from ferrum_numba.tensor.views import expand_dims, moveaxis, narrow, squeeze


@dataclass(frozen=True)
class _Basis:
    """The level in its first row and the ramp in its second, both of unit length."""

    dtype: DType
    cost = 6

    def __call__(self, level: Any, slope: Any, last: Any, row: Any, position: Any) -> Sequence[Any]:
        return [where(row == 0, level, (2 * position - last).astype(self.dtype) * slope)]


@dataclass(frozen=True)
class _Residual:
    dtype: DType
    cost = 3

    def __call__(self, x: Any, offset: Any, level: Any, tilt: Any, ramp: Any) -> Sequence[Any]:
        return [cast(x, self.dtype) - offset * level - tilt * ramp]


def _without_line(x: Placeholder, y: Placeholder, basis: Placeholder, sums: Placeholder) -> None:
    """Along the last axis. `basis` and `sums` have room for both functions, and both products."""
    n, real = x.shape[-1], basis.dtype
    basis = narrow(basis, 1, 0, n)
    level, slope = real.type(n**-0.5), real.type(math.sqrt(3 / (n**3 - n)) if n > 1 else 0)
    apply(_Basis(real), basis, level, slope, np.int64(n - 1), indices=((1, 0), (0, 1)))
    vecdot(basis, expand_dims(x, -2), out=sums)
    offset, tilt = (narrow(sums, sums.ndim - 1, row, 1) for row in (0, 1))
    ramp = squeeze(narrow(basis, 0, 1, 1), 0)
    apply(_Residual(y.dtype), y, x, offset, level, tilt, ramp)


def _check_linear(data: Layout, axis: int, breakpoints: Any) -> Composite:
    check_dtype("data", data.dtype)
    axis, points = normalize_axis_index(axis, data.ndim, "axis"), breakpoints.values.ravel()
    length, dtype = data.shape[axis], filtered_as(data.dtype)
    if points.size and points.dtype.kind not in "iu":
        raise TypeError(f"bp must hold integers, got {points.dtype}")
    if not length or ((points < 0) | (points > length)).any():
        raise ValueError(
            f"Breakpoints must lie within the data, which has length {length} along axis {axis}; "
            f"bp is {points}"
        )
    segments = list(itertools.pairwise(sorted({0, *points.tolist(), length})))

    def steps(x: Placeholder, y: Placeholder) -> None:
        x, y = moveaxis(x, axis, -1), moveaxis(y, axis, -1)
        basis = x.temporary((2, max(high - low for low, high in segments)), real_dtype(dtype))
        sums = x.temporary((*x.shape[:-1], 2), dtype)
        for low, high in segments:
            source, target = (narrow(each, x.ndim - 1, low, high - low) for each in (x, y))
            _without_line(source, target, basis, sums)

    return over_lines(data, dtype, axis, steps)


def _check_constant(data: Layout, axis: tuple[int, ...] | None) -> Composite:
    means = REDUCE.check(data, "mean", axis, None, True, 0)

    def steps(x: Placeholder, y: Placeholder) -> None:
        level = x.temporary(means.shape, means.dtype)
        subtract(x, mean(x, axis, out=level, keepdims=True), out=y)

    return Composite(data.shape, means.dtype, steps)


_LINEAR = Operation("composite", _check_linear, ("data",))
_CONSTANT = Operation("composite", _check_constant, ("data",))


def detrend(
    data: Any, axis: int = -1, type: str = "linear", bp: ArrayLike = 0, overwrite_data: bool = False
) -> Any:
    """Subtract the mean or the least-squares line along an axis, as `scipy.signal.detrend`.

    With breakpoints `bp`, each piece between them has its own line. A NaN or an infinity spoils its
    piece, where SciPy raises. `data` is never overwritten.

    >>> detrend(np.array([1.0, 2.0, 6.0]), type="constant")
    array([-2., -1.,  3.])
    """
    if type in ("linear", "l"):
        return call(_LINEAR, (operator.index(axis), fetched(bp)), data)
    if type not in ("constant", "c"):
        raise ValueError(f"Trend type must be 'linear' or 'constant', got {type!r}")
    return call(_CONSTANT, (None if axis is None else integers(axis, "axis"),), data)
