"""SciPy's arguments: made hashable on every call, and checked when a plan is made."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ferrum_numba.core.layout import Layout
from ferrum_numba.jit.boundaries import MODES
from ferrum_numba.ndimage.stencils.problem import Method, Window
from ferrum_numba.tensor.designs import Design, fetched, is_on_host
from ferrum_numba.tensor.strided import Shape

_PLAIN = frozenset((int, float, str, type(None), bool, complex))
_GRID_MODES = {"grid-mirror": "reflect", "grid-wrap": "wrap", "grid-constant": "constant"}
_MOST_TAPS = 1 << 28


def frozen(*arguments: Any) -> list[Any]:
    """Numbers, names and sequences of them as Python's numbers and tuples."""
    return [each if type(each) in _PLAIN else _frozen(each) for each in arguments]


def _frozen(argument: Any) -> Any:
    listed = argument.tolist() if hasattr(argument, "tolist") else argument
    return tuple(frozen(*listed)) if np.iterable(listed) and type(listed) is not str else listed


def on_host(array: Any) -> Design | None:
    """An array that decides the plan. Reading one from a GPU waits for it."""
    return None if array is None else fetched(array)


def left_in_place(array: Any) -> Any:
    """A host array as a Design, and one on a GPU as it is."""
    return on_host(array) if array is None or np.isscalar(array) or is_on_host(array) else array


def for_each(argument: Any, count: int, name: str) -> tuple[Any, ...]:
    if type(argument) is not tuple:
        return (argument,) * count
    if len(argument) != count:
        raise RuntimeError(f"{name} must be one value or one for each of {count} axes: {argument}")
    return argument


def some_axes(axes: Any, ndim: int) -> Shape:
    given = range(ndim) if axes is None else axes if type(axes) is tuple else (axes,)
    chosen = tuple(normalize_axis_index(axis, ndim) for axis in given)
    if len(set(chosen)) != len(chosen):
        raise ValueError(f"axes must be unique, got {axes}")
    return chosen


def one_mode(mode: Any) -> str:
    if type(mode) is tuple:
        raise RuntimeError(f"a sequence of modes needs a separable filter, got {mode}")
    if _GRID_MODES.get(mode, mode) not in MODES:
        raise RuntimeError(f"boundary mode not supported: {mode!r}; use one of {MODES}")
    return _GRID_MODES.get(mode, mode)


def fill_for(x: Layout, cval: Any) -> Any:
    if isinstance(cval, complex) and x.dtype.kind != "c":
        raise ValueError(f"cval must be real when the input is, got {cval}")
    if not isinstance(cval, int | float | complex):
        raise TypeError(f"cval must be a number, got {cval!r}")
    return cval


def check_taps(taps: int) -> None:
    if taps > _MOST_TAPS:
        raise MemoryError(f"a window of {taps:,} taps is too large; the most is {_MOST_TAPS:,}")


def turned(origin: int, taps: int) -> int:
    """The origin of a window after it is reversed."""
    return -origin - (taps % 2 == 0)


def window_over(
    x: Layout, method: Method, shape: Shape, origins: Sequence[int], mode: Any, cval: Any
) -> Window:
    before = tuple(n // 2 + operator.index(o) for n, o in zip(shape, origins, strict=True))
    if not all(0 <= at < taps for at, taps in zip(before, shape, strict=True)):
        raise ValueError(
            f"invalid origin for a window of shape {shape}; "
            "it must lie from -(size // 2) to (size - 1) // 2"
        )
    check_taps(math.prod(shape))
    return Window(method, shape, before, (one_mode(mode),) * x.ndim, fill_for(x, cval))


def spread(numbers: Sequence[int], axes: Sequence[int], ndim: int, missing: int) -> Shape:
    """A number for each of some axes, as one for each axis."""
    given = dict(zip(axes, numbers, strict=True))
    return tuple(given.get(axis, missing) for axis in range(ndim))


def line_over(
    x: Layout, method: Method, axis: Any, taps: Any, origin: Any, mode: Any, cval: Any
) -> Window:
    axes = [normalize_axis_index(axis, x.ndim)]
    if operator.index(taps) < 1:
        raise RuntimeError(f"incorrect filter size {taps}; it must be at least 1")
    shape, origins = spread([taps], axes, x.ndim, 1), spread([origin], axes, x.ndim, 0)
    return window_over(x, method, shape, origins, mode, cval)


def lines_over(
    x: Layout, method: Method, size: Any, origin: Any, mode: Any, cval: Any, axes: Any
) -> list[Window]:
    """The passes of a box."""
    axes = some_axes(axes, x.ndim)
    named = {"size": size, "origin": origin, "mode": mode}
    each = zip(axes, *(for_each(v, len(axes), name) for name, v in named.items()), strict=True)
    return [line_over(x, method, axis, int(n), o, m, cval) for axis, n, o, m in each if n > 1]


def placed(x: Layout, shape: Shape, origin: Any, axes: Any, name: str) -> tuple[Shape, Shape]:
    """The shape and the origins on every axis, of a window that is given for some.

    As in SciPy, its axes keep the array's order, however `axes` lists them.
    """
    axes = some_axes(axes, x.ndim)
    if len(shape) != len(axes) or 0 in shape:
        raise RuntimeError(f"{name} must have {len(axes)} axes, none empty; got shape {shape}")
    origins = for_each(origin, len(axes), "origin")
    if len(axes) < x.ndim:
        origins = spread(origins, axes, x.ndim, 0)
    return spread(shape, sorted(axes), x.ndim, 1), origins
