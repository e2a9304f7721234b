"""Filters that are weighted sums."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ferrum_numba.core.dispatch import interceptor
from ferrum_numba.core.dtypes import DType, as_dtype
from ferrum_numba.core.layout import Layout
from ferrum_numba.ndimage import arguments
from ferrum_numba.ndimage.arguments import for_each, frozen, left_in_place, some_axes
from ferrum_numba.ndimage.passes import Filter, filtered, is_array
from ferrum_numba.ndimage.rules import is_whole
from ferrum_numba.ndimage.stencils.problem import NEGLIGIBLE, Window
from ferrum_numba.tensor.designs import Design
from ferrum_numba.tensor.windows import strided

Weights = Design | Layout

_HIGHEST_ORDER = 2**12  # its weights take order**2 steps, and overflow long before
_NO_BLUR = 1e-15  # SciPy leaves an axis alone if its sigma is no more
_QUICKER_THAN_PLANNING = 1 << 24  # products
_MOST_KEPT_TAPS = 1 << 10


def _weighted(window: Window, weights: Any, convolves: bool = False) -> Window:
    """A convolution reverses the weights, and a correlation conjugates them."""
    if isinstance(weights, Layout):
        return window._replace(weights=weights, flipped=convolves, conjugated=not convolves)
    values = np.reshape(weights.values if isinstance(weights, Design) else weights, window.shape)
    values = values.astype(np.complex128 if values.dtype.kind == "c" else np.float64)
    return window._replace(weights=Design(np.flip(values) if convolves else values.conj()))


def _line(x: Layout, weights: Any, axis: Any, mode: Any, cval: Any) -> Window:
    return _weighted(arguments.line_over(x, "sum", axis, len(weights), 0, mode, cval), weights)


def _sizable(values: Any) -> Design:
    return Design((abs(values.real) > NEGLIGIBLE) | (abs(values.imag) > NEGLIGIBLE))


def _without_zeros(window: Window) -> Window:
    if not isinstance(window.weights, Design):
        return window._replace(skips=True)
    return window._replace(footprint=_sizable(window.weights.values))


def _correlation(x: Layout, _: DType, weights: Weights, convolves: bool, *options: Any) -> Filter:
    mode, cval, origin, axes = options
    shape, origins = arguments.placed(x, weights.shape, origin, axes, "weights")
    origins = tuple(map(arguments.turned, origins, shape)) if convolves else origins
    window = arguments.window_over(x, "sum", shape, origins, mode, cval)
    return Filter([_without_zeros(_weighted(window, weights, convolves))])


def _correlation_under(x: Layout, dtype: DType, weights: Layout, *options: Any) -> Filter:
    footprint, convolves, *others = options
    (window,) = _correlation(x, dtype, weights, convolves, *others).windows
    present = footprint.values.reshape(window.shape)
    footprint = Design(np.flip(present) if convolves else present)
    return Filter([window._replace(footprint=footprint, skips=False)])


def _is_quick(input: Any, weights: Any, output: Any) -> bool:
    """Whether planning for new values would outweigh a sum of floats, which does not need them."""
    if type(input) is not np.ndarray or type(weights) is not Design or interceptor.get():
        return False
    result, taps = input if output is None else output, math.prod(weights.shape)
    is_small = 1 < taps <= _MOST_KEPT_TAPS and input.size * taps <= _QUICKER_THAN_PLANNING
    is_float = type(result) is np.ndarray and result.dtype.kind == "f"
    return is_small and is_float and weights.dtype.kind != "c"


@functools.lru_cache(maxsize=64)
def _as_operand(weights: Design) -> tuple[Any, Design]:
    values = weights.values.astype(np.float64)
    return values, _sizable(values)


def _correlate(input: Any, weights: Any, output: Any, convolves: bool, *settings: Any) -> Any:
    weights, options = left_in_place(weights), (convolves, *frozen(*settings))
    if _is_quick(input, weights, output):
        return filtered(_correlation_under, input, output, *_as_operand(weights), *options)
    return filtered(_correlation, input, output, weights, *options)


def _along_axis(x: Layout, _: DType, weights: Weights, convolves: bool, *options: Any) -> Filter:
    axis, mode, cval, origin = options
    if len(weights.shape) != 1 or not weights.shape[0]:
        raise RuntimeError(f"no filter weights given: expected one axis, got {weights.shape}")
    (taps,) = weights.shape
    origin = arguments.turned(origin, taps) if convolves else origin
    window = arguments.line_over(x, "sum", axis, taps, origin, mode, cval)
    return Filter([_weighted(window, weights, convolves)])


def _line_weights(weights: Any, input: Any, output: Any) -> Any:
    """The rounding of an integer result depends on their symmetry, which the plan must know."""
    found = left_in_place(weights)
    if _is_quick(input, found, output):
        values, _ = _as_operand(found)
        return found if values.item(0) == -values.item(-1) else values  # odd ones go in pairs
    if type(found) is Design or strided(found).dtype.kind == "c":
        return found
    like = input if output is None else output
    dtype = strided(like).dtype if output is None or is_array(output) else as_dtype(output)
    return arguments.on_host(found) if is_whole(dtype) else found


def correlate(
    input: Any, weights: Any, output: Any = None, mode: Any = "reflect", cval: Any = 0.0,
    origin: Any = 0, *, axes: Any = None,
) -> Any:  # fmt: skip
    """`result[i] = sum(conj(weights[k]) * input[i + k - weights.shape // 2 - origin])`.

    `output` is a dtype or an array, which may be the input. Taps whose weight is zero are skipped.

    >>> correlate(np.array([[1, 2, 3], [4, 5, 6]]), [[0, 1, 10]])
    array([[21, 32, 33],
           [54, 65, 66]])
    """
    return _correlate(input, weights, output, False, mode, cval, origin, axes)


def convolve(
    input: Any, weights: Any, output: Any = None, mode: Any = "reflect", cval: Any = 0.0,
    origin: Any = 0, *, axes: Any = None,
) -> Any:  # fmt: skip
    """`correlate` with the weights reversed along every axis, and not conjugated."""
    return _correlate(input, weights, output, True, mode, cval, origin, axes)


def correlate1d(
    input: Any, weights: Any, axis: int = -1, output: Any = None, mode: Any = "reflect",
    cval: Any = 0.0, origin: int = 0,
) -> Any:  # fmt: skip
    """`correlate` along one axis. Every tap counts, so a zero weight passes a NaN on."""
    taps, options = _line_weights(weights, input, output), frozen(axis, mode, cval, origin)
    return filtered(_along_axis, input, output, taps, False, *options)


def convolve1d(
    input: Any, weights: Any, axis: int = -1, output: Any = None, mode: Any = "reflect",
    cval: Any = 0.0, origin: int = 0,
) -> Any:  # fmt: skip
    """`convolve` along one axis."""
    taps, options = _line_weights(weights, input, output), frozen(axis, mode, cval, origin)
    return filtered(_along_axis, input, output, taps, True, *options)


def _bell(sigma: float, order: int, radius: Any, truncate: float) -> Any:
    """The weights that correlate a line with a derivative of the Gaussian."""
    radius = int(truncate * float(sigma) + 0.5) if radius is None else radius
    if not isinstance(radius, int) or radius < 0:
        raise ValueError(f"radius must be a nonnegative integer, got {radius}")
    if order < 0:
        raise ValueError(f"order must be non-negative, got {order}")
    arguments.check_taps(2 * radius + 1)
    if order > _HIGHEST_ORDER:
        raise ValueError(f"order must be at most {_HIGHEST_ORDER}, got {order}")
    places, variance = np.arange(-radius, radius + 1), sigma * sigma
    bell = np.exp(-0.5 / variance * places**2)
    factor = np.zeros(order + 1)  # a polynomial; each derivative makes it p' - x p / variance
    factor[0] = 1
    for _ in range(order):
        slope = np.append(factor[1:] * np.arange(1, order + 1), 0)
        factor = slope + np.append(0, factor[:-1] * (-1 / variance))
    powers = np.vander(places.astype(np.float64), order + 1, increasing=True)
    return (powers @ factor * (bell / bell.sum()))[::-1]


def _gaussian(x: Layout, _: DType, sigma: Any, *options: Any) -> Filter:
    order, mode, cval, truncate, radius, axes = options
    axes = some_axes(axes, x.ndim)
    named = {"sigma": sigma, "order": order, "radius": radius, "mode": mode}
    each = zip(axes, *(for_each(v, len(axes), name) for name, v in named.items()), strict=True)
    blurred = [(axis, s, o, r, m) for axis, s, o, r, m in each if s > _NO_BLUR]
    return Filter([_line(x, _bell(s, o, r, truncate), a, m, cval) for a, s, o, r, m in blurred])


def _gaussian_line(x: Layout, _: DType, sigma: Any, *options: Any) -> Filter:
    axis, order, mode, cval, truncate, radius = options
    return Filter([_line(x, _bell(sigma, order, radius, truncate), axis, mode, cval)])


def gaussian_filter(
    input: Any, sigma: Any, order: Any = 0, output: Any = None, mode: Any = "reflect",
    cval: Any = 0.0, truncate: float = 4.0, *, radius: Any = None, axes: Any = None,
) -> Any:  # fmt: skip
    """Blur along each axis in turn, with a Gaussian or its derivative of some `order`.

    The Gaussian ends at `radius`, or else at `truncate` standard deviations. As in SciPy, each pass
    gives the result's dtype, so an integer image is truncated after each.

    >>> gaussian_filter(np.array([0, 0, 100, 0, 0]), 1)
    array([ 5, 24, 39, 24,  5])
    """
    options = frozen(sigma, order, mode, cval, truncate, radius, axes)
    return filtered(_gaussian, input, output, *options)


def gaussian_filter1d(
    input: Any, sigma: float, axis: int = -1, order: int = 0, output: Any = None,
    mode: Any = "reflect", cval: Any = 0.0, truncate: float = 4.0, *, radius: int | None = None,
) -> Any:  # fmt: skip
    """`gaussian_filter` along one axis."""
    options = frozen(sigma, axis, order, mode, cval, truncate, radius)
    return filtered(_gaussian_line, input, output, *options)


def _averaging(window: Window) -> Window:
    """A power of two scales the sum without rounding, and keeps it from overflowing."""
    taps = math.prod(window.shape)
    scale = 2.0 ** -(taps - 1).bit_length()
    weights = Design(np.full((1,) * len(window.shape), scale))
    return window._replace(weights=weights, divisor=taps * scale)


def _uniform(x: Layout, _: DType, *options: Any) -> Filter:
    return Filter(list(map(_averaging, arguments.lines_over(x, "sum", *options))))


def _uniform_line(x: Layout, _: DType, *options: Any) -> Filter:
    return Filter([_averaging(arguments.line_over(x, "sum", *options))])


def uniform_filter(
    input: Any, size: Any = 3, output: Any = None, mode: Any = "reflect", cval: Any = 0.0,
    origin: Any = 0, *, axes: Any = None,
) -> Any:  # fmt: skip
    """The mean of a box, taken along each axis in turn."""
    return filtered(_uniform, input, output, *frozen(size, origin, mode, cval, axes))


def uniform_filter1d(
    input: Any, size: int, axis: int = -1, output: Any = None, mode: Any = "reflect",
    cval: Any = 0.0, origin: int = 0,
) -> Any:  # fmt: skip
    """The mean of `size` neighbours along one axis."""
    return filtered(_uniform_line, input, output, *frozen(axis, size, origin, mode, cval))


def _edges(x: Layout, _: DType, middle: int, axis: Any, mode: Any, cval: Any) -> Filter:
    axis, modes = normalize_axis_index(axis, x.ndim), for_each(mode, x.ndim, "mode")
    smooth = [_line(x, [1, middle, 1], a, modes[a], cval) for a in range(x.ndim) if a != axis]
    return Filter([_line(x, [-1, 0, 1], axis, modes[axis], cval), *smooth])


def sobel(
    input: Any, axis: int = -1, output: Any = None, mode: Any = "reflect", cval: Any = 0.0
) -> Any:
    """The difference `[-1, 0, 1]` along `axis`, smoothed by `[1, 2, 1]` along the others."""
    return filtered(_edges, input, output, 2, *frozen(axis, mode, cval))


def prewitt(
    input: Any, axis: int = -1, output: Any = None, mode: Any = "reflect", cval: Any = 0.0
) -> Any:
    """The difference `[-1, 0, 1]` along `axis`, smoothed by `[1, 1, 1]` along the others."""
    return filtered(_edges, input, output, 1, *frozen(axis, mode, cval))


def _laplace(x: Layout, result: DType, mode: Any, cval: Any, axes: Any) -> Filter:
    axes = some_axes(axes, x.ndim)
    each = zip(axes, for_each(mode, len(axes), "mode"), strict=True)
    lines = {axis: _line(x, [1, -2, 1], axis, mode, cval) for axis, mode in each}
    if is_whole(result) or not 2 <= len(axes) <= 4:  # each term is truncated by itself
        return Filter(list(lines.values()), adds=True)
    shape = arguments.spread([3] * len(axes), axes, x.ndim, 1)
    distance = sum(np.ix_(*(abs(np.arange(n) - n // 2) for n in shape)))
    cross = np.where(distance == 0, -2 * len(axes), distance == 1)
    modes = tuple(lines.get(axis, lines[axes[0]]).modes[axis] for axis in range(x.ndim))
    window = lines[axes[0]]._replace(shape=shape, before=tuple(n // 2 for n in shape), modes=modes)
    return Filter([_without_zeros(_weighted(window, cross))])


def laplace(
    input: Any, output: Any = None, mode: Any = "reflect", cval: Any = 0.0, *, axes: Any = None
) -> Any:
    """The sum of the second differences `[1, -2, 1]` along each axis."""
    return filtered(_laplace, input, output, *frozen(mode, cval, axes))
