"""An array as kernels see it: planes of rows and columns, whatever its axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.core.layout import Layout
from ferrum_numba.jit.boundaries import MODES
from ferrum_numba.ndimage.stencils.problem import Pass
from ferrum_numba.tensor.strided import Shape

_DEEPEST = 16  # more channels than this fill the lanes by themselves
# What a GPU's thread can hold of a separable filter, and how much of its tile may be margin.
_MOST_FUSED_TAPS, _MOST_UNROLLED_BYTES, _WIDEST_MARGIN = 65, 520, 128
_NARROWEST = 8  # fewer columns than this waste most lanes


class Axis(NamedTuple):
    """A kernel's constants. `mode` is a position in `MODES`, and the steps are in bytes."""

    size: Any = 1
    outputs: Any = 1
    before: Any = 0
    mode: Any = 0
    step: Any = 0
    out_step: Any = 0


class _Found(NamedTuple):
    """`origin` is the array's axis, or None for those that are only a batch."""

    axis: Axis = Axis()
    origin: int | None = None

    def continues(self, inner: _Found) -> bool:
        steps = inner.axis.step * inner.axis.size, inner.axis.out_step * inner.axis.size
        return inner.origin is None and (self.axis.step, self.axis.out_step) == steps


def _axes(x: Layout, out: Layout, passes: Sequence[Pass], keeps_order: bool) -> list[_Found]:
    """Outermost first, with neighbouring batch axes joined."""
    order = list(range(x.ndim))
    if not keeps_order:
        order.sort(key=lambda origin: -abs(out.strides[origin]))
    found: list[_Found] = []
    for origin in order:
        window = max((window for window, _ in passes), key=lambda each: each.shape[origin])
        size, outputs, before = x.shape[origin], out.shape[origin], window.before[origin]
        mode = MODES.index(window.modes[origin])
        axis = Axis(size, outputs, before, mode, x.strides[origin], out.strides[origin])
        if window.shape[origin] > 1 or before or size != outputs:
            found.append(_Found(axis, origin))
        elif size > 1:
            if found and found[-1].origin is None and found[-1].continues(_Found(axis)):
                size *= found.pop().axis.size
            found.append(_Found(axis._replace(size=size, outputs=size, mode=0)))
    return found


@dataclass(frozen=True)
class Frame:
    """The outer axes, of which there is at least one, then the rows and the columns.

    A column holds `depth` channels side by side, and its steps are those between two channels.
    """

    axes: tuple[Axis, ...]
    origins: tuple[int | None, ...]
    depth: int

    @staticmethod
    def of(x: Layout, out: Layout, passes: Sequence[Pass], avoids_narrow: bool = False) -> Frame:
        keeps_order = any(rule.exact and len(window.axes) > 1 for window, rule in passes)
        found = [_Found(), _Found(), *_axes(x, out, passes, keeps_order)]
        depth, (outer, inner) = 1, found[-2:]
        if outer.origin is not None and outer.continues(inner) and inner.axis.size <= _DEEPEST:
            depth = inner.axis.size
            axis = outer.axis._replace(step=inner.axis.step, out_step=inner.axis.out_step)
            found[-2:] = [outer._replace(axis=axis)]
        columns = found.pop()
        filtered = [i for i, each in enumerate(found) if each.origin is not None]
        rows = found.pop(filtered[-1] if filtered else -1)
        is_narrow = columns.axis.outputs * depth < _NARROWEST <= rows.axis.outputs
        if avoids_narrow and is_narrow and depth == len(passes) == 1 and not keeps_order:
            rows, columns = columns, rows
        batch = [each for each in found if each != _Found()] or [_Found()]
        axes, origins = zip(*batch, rows, columns, strict=True)
        return Frame(axes, origins, depth)

    def arranged(self, numbers: Sequence[int], missing: int = 1) -> Shape:
        """A number for each of the array's axes, as one for each of these."""
        return tuple(missing if origin is None else numbers[origin] for origin in self.origins)

    def turned(self, taps: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
        """An array with a window's shape, in these axes."""
        order = [origin for origin in self.origins if origin is not None]
        return np.moveaxis(taps, order, range(len(order))).reshape(self.arranged(taps.shape))

    @property
    def planes(self) -> int:
        return math.prod(axis.outputs for axis in self.axes[:-2])

    @property
    def rows(self) -> Axis:
        return self.axes[-2]

    @property
    def columns(self) -> Axis:
        return self.axes[-1]

    def runs_down(self, shape: Shape) -> bool:
        """Whether the taps of a window are taken down a column rather than along a row."""
        *_, height, width = self.arranged(shape)
        return width == self.depth == 1 < height


def can_unroll(frame: Frame, passes: Sequence[Pass], narrowest: int = _NARROWEST) -> bool:
    """Whether each pass is a short line of real taps that the host knows, down and then across."""
    origins = frame.origins[-2:]
    for window, rule in passes:
        taps = math.prod(window.shape)
        is_short = taps * rule.dtype.itemsize <= _MOST_UNROLLED_BYTES
        is_real = rule.weights is None or (rule.weights.kind != "c" and rule.method == "sum")
        is_known = not isinstance(window.weights, Layout) and window.footprint is None
        if not (is_short and is_real and is_known and len(window.axes) == 1):
            return False
    lines = tuple(window.axes[0] for window, _ in passes)
    margin = (frame.arranged(passes[-1].window.shape)[-1] - 1) * frame.depth
    is_plane = frame.columns.outputs * frame.depth >= narrowest and frame.rows.outputs > 1
    fits = margin <= _WIDEST_MARGIN and frame.depth <= 4
    return is_plane and fits and lines in (origins, origins[:1], origins[1:])


def can_fuse(x: Layout, out: Layout, passes: Sequence[Pass], on_gpu: bool) -> bool:
    is_short = all(math.prod(window.shape) <= _MOST_FUSED_TAPS for window, _ in passes)
    return is_short and can_unroll(Frame.of(x, out, passes), passes, 1 if on_gpu else _NARROWEST)
