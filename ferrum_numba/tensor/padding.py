"""`pad`."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ferrum_numba.core import dispatch
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Operation
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.assignment import assign
from ferrum_numba.tensor.composite import Composite, step_by_step
from ferrum_numba.tensor.shapes import shared_order
from ferrum_numba.tensor.strided import Strided
from ferrum_numba.tensor.views import flip, narrow
from ferrum_numba.tensor.windows import strided

__all__ = ["pad"]

_STATISTICS = {"maximum": "max", "minimum": "min", "mean": "mean", "median": "median"}
_COPYING = ("constant", "edge", "reflect", "symmetric", "wrap", "empty")
_MODES = (*_COPYING, *_STATISTICS)


def _pairs(values: Any, ndim: int, name: str) -> Any:
    try:
        return np.broadcast_to(values, (ndim, 2))
    except ValueError:
        raise ValueError(
            f"{name} must be a number, a pair, or a pair for each of {ndim} axes, got {values!r}"
        ) from None


def _for_each_axis(pad_width: Any, ndim: int) -> Any:
    if not isinstance(pad_width, dict):
        return pad_width
    named = {normalize_axis_index(axis, ndim, "pad_width"): pad_width[axis] for axis in pad_width}
    return [_pairs(named.get(axis, 0), 1, "pad_width")[0] for axis in range(ndim)]


def _continue(line: Strided, axis: int, start: int, size: int, mode: str) -> None:
    """Fill what follows the `size` elements from `start` on, which is periodic after a mirror."""
    end, period = start + size, size
    if mode != "wrap":
        mirrored = size - (mode == "reflect")
        count = min(mirrored, line.shape[axis] - end)
        source = narrow(line, axis, start + mirrored - count, count)
        assign(narrow(line, axis, end, count), flip(source, axis))
        end, period = end + count, 2 * mirrored
    while end < line.shape[axis]:
        count = min(period, line.shape[axis] - end)
        assign(narrow(line, axis, end, count), narrow(line, axis, end - period, count))
        end, period = end + count, 2 * period


def _pad_end(line: Strided, axis: int, start: int, size: int, mode: str, constant: Any) -> None:
    margin = narrow(line, axis, start + size, line.shape[axis] - start - size)
    if not margin.size or mode == "empty":
        return
    if mode == "constant":
        assign(margin, constant)
    elif mode == "edge" or size == 1:
        assign(margin, narrow(line, axis, start + size - 1, 1))
    elif mode in _STATISTICS:
        found = getattr(xp, _STATISTICS[mode])(
            narrow(line, axis, start, size), axis=axis, keepdims=True
        )
        assign(margin, xp.round(found) if line.dtype.kind in "iu" else found)
    else:
        _continue(line, axis, start, size, mode)


def _fill(margins: list[list[int]], mode: str, constants: Any, x: Strided, result: Strided) -> None:
    grown = [result]
    for axis in reversed(range(x.ndim)):
        grown.insert(0, narrow(grown[0], axis, margins[axis][0], x.shape[axis]))
    assign(grown[0], x)
    for axis, (before, after) in enumerate(margins):
        line, size = grown[axis + 1], x.shape[axis]
        _pad_end(line, axis, before, size, mode, constants[axis, 1])
        _pad_end(flip(line, axis), axis, after, size, mode, constants[axis, 0])


def _check(x: Layout, pad_width: Any, mode: str, constant_values: Any = None) -> Composite:
    if mode not in _MODES:
        raise ValueError(f"mode must be one of {', '.join(map(repr, _MODES))}; got {mode!r}")
    if constant_values is not None and mode != "constant":
        raise ValueError(f"constant_values needs mode 'constant', got {mode!r}")
    widths = _pairs(_for_each_axis(pad_width, x.ndim), x.ndim, "pad_width")
    if widths.dtype.kind not in "iu":
        raise TypeError(f"pad_width must be integers, got {pad_width!r}")
    if (widths < 0).any():
        raise ValueError(f"pad_width must not be negative, got {pad_width!r}")
    if mode not in ("constant", "empty") and widths[np.equal(x.shape, 0)].any():
        raise ValueError(f"mode {mode!r} cannot extend an empty axis of shape {x.shape}")
    constants = _pairs(0 if constant_values is None else constant_values, x.ndim, "constant_values")
    margins = widths.tolist()
    shape = tuple(size + sum(pair) for size, pair in zip(x.shape, margins, strict=True))
    order = shared_order(x)
    return Composite(shape, x.dtype, partial(_fill, margins, mode, constants), axis_order=order)


_PAD = Operation("composite", _check)


def _as_key(widths: Any) -> Any:
    """Python's integers, in nested tuples; None if there is anything else."""
    if type(widths) in (tuple, list):
        return None if None in (keys := tuple(map(_as_key, widths))) else keys
    return widths if type(widths) is int else None


def pad(x: Any, /, pad_width: Any, mode: str = "constant", *, constant_values: Any = None) -> Any:
    """`x` with margins of `pad_width`: a number, a (before, after) pair, or a pair for each axis.

    A dict gives the margins of some axes. The modes are NumPy's "constant", "edge", "reflect",
    "symmetric", "wrap", "maximum", "minimum", "mean", "median" and "empty".

    >>> pad(np.array([1, 2, 3]), (2, 1), "reflect")
    array([3, 2, 1, 2, 3, 2])
    """
    if constant_values is None and mode in _COPYING and (key := _as_key(pad_width)) is not None:
        return dispatch.call(_PAD, (key, mode), x)
    source = strided(x)
    return step_by_step(_check(source._layout, pad_width, mode, constant_values), source)
