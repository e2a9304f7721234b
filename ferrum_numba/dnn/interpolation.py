"""Resizing the spatial axes of activations."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ferrum_numba.core.dispatch import call
from ferrum_numba.core.layout import Layout
from ferrum_numba.dnn.operands import require_floating
from ferrum_numba.dnn.sizes import check_planes, whole
from ferrum_numba.dnn.taps import axes
from ferrum_numba.dnn.taps.axes import Axis, Listed, Sliding
from ferrum_numba.dnn.taps.problem import Method, Resampling, operation

_SHIFTS = {"nearest": 0.0, "nearest-exact": 0.5}
_RANKS = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}


def _check_mode(x: Layout, mode: str, align_corners: bool | None, antialias: bool) -> None:
    if mode not in _RANKS and align_corners is not None:
        raise ValueError(f"align_corners is only for the modes {list(_RANKS)}, not {mode!r}")
    if antialias and (_RANKS.get(mode), x.ndim) != (2, 4):
        raise ValueError(f"antialias is for 'bilinear' and 'bicubic' on 4 axes, not {mode!r}")
    modes = [*_SHIFTS, "area", *(name for name, rank in _RANKS.items() if rank + 2 == x.ndim)]
    if not 3 <= x.ndim <= 5:
        raise NotImplementedError(f"input has shape {x.shape}; it must have 3, 4 or 5 axes")
    if mode not in modes:
        raise NotImplementedError(f"mode is {mode!r}; an input of {x.ndim} axes takes {modes}")
    if mode not in _SHIFTS or x.dtype.itemsize > 8:
        require_floating("input", x.dtype)


def _each(name: str, given: Any, rank: int) -> tuple[Any, ...]:
    if isinstance(given, tuple) and len(given) != rank:
        raise ValueError(f"{name} is {given}, but input has {rank} axes after (N, C)")
    return given if isinstance(given, tuple) else (given,) * rank


def _axis(
    size: int, outputs: int, factor: float | None, mode: str, corners: bool, antialias: bool
) -> Axis:
    if mode == "area":
        return axes.adaptive(size, outputs)
    step = size / outputs if factor is None else 1 / factor
    step = (size - 1) / (outputs - 1) if corners and outputs > 1 else 0 if corners else step
    taps = 4 if mode == "bicubic" else 2
    if size == outputs and (step == 1 or antialias or mode.endswith("linear")):
        return Sliding(size, size)
    if mode in _SHIFTS:
        return Listed(size, outputs, axes.nearest, (step, _SHIFTS[mode]))
    if antialias:
        return Listed(size, outputs, axes.antialiased, (step, taps))
    return Listed(size, outputs, axes.polynomial, (step, corners, taps))


def _check(
    x: Layout, size: Any, scale: Any, mode: str, corners: Any, recompute: bool, antialias: bool
) -> Resampling:
    if (size is None) == (scale is None):
        raise ValueError(f"size is {size} and scale_factor is {scale}; pass exactly one of them")
    if recompute and size is not None:
        raise ValueError("recompute_scale_factor goes with scale_factor, not with size")
    _check_mode(x, mode, corners, antialias)
    rank = x.ndim - 2
    sizes, factors = check_planes(x, rank), _each("scale_factor", scale, rank)
    if scale is None:
        outputs = _each("size", size, rank)
    else:
        scaled = (length * factor for length, factor in zip(sizes, factors, strict=True))
        outputs = tuple(math.floor(each) if math.isfinite(each) else 0 for each in scaled)
    if min(outputs) < (mode != "area"):
        raise RuntimeError(f"size or scale_factor turns {sizes} into {outputs}; keep each above 0")
    rows = zip(sizes, outputs, (None,) * rank if recompute else factors, strict=True)
    method: Method = "pick" if mode in _SHIFTS else "mean" if mode == "area" else "weighted"
    return Resampling.of(x, method, [_axis(*row, mode, bool(corners), antialias) for row in rows])


_INTERPOLATE = operation(_check)


def interpolate(
    input: Any,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Any:
    """Resize the one to three axes after (N, C), to `size` or by `scale_factor`.

    `mode` is "nearest", "nearest-exact", "area", "linear", "bilinear", "bicubic" or "trilinear".
    Weights are computed in float64 and rounded once.

    >>> interpolate(np.array([[[0.0, 3.0]]]), 4, mode="linear", align_corners=True)
    array([[[0., 1., 2., 3.]]])
    """
    scale: Any = scale_factor
    if scale is not None:
        scale = tuple(map(float, scale)) if isinstance(scale, tuple | list) else float(scale)
    sizes = None if size is None else whole("size", size)
    options = sizes, scale, mode, align_corners, bool(recompute_scale_factor), bool(antialias)
    return call(_INTERPOLATE, options, input)
