"""Which elements of one spatial axis each result reads, and with what weights."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.core.dtypes import DType

Array = np.ndarray[Any, Any]

_TABLE_STEP = 64  # a table's rows are padded, so that a CPU reads whole vectors of them


@dataclass(frozen=True)
class Sliding:
    """Tap t of result i is element `i * stride - padding + t * dilation`, if there is one."""

    size: int
    outputs: int
    taps: int = 1
    stride: int = 1
    padding: int = 0
    dilation: int = 1

    @property
    def reach(self) -> int:
        """The place of the last tap of all, counted from the start of the padding."""
        return (self.outputs - 1) * self.stride + (self.taps - 1) * self.dilation

    @property
    def doubtful(self) -> tuple[int, int]:
        """How many of the first taps, and of the last, some window lacks."""
        beyond = max(0, self.reach + 1 - self.padding - self.size)
        return -(-self.padding // self.dilation), -(-beyond // self.dilation)

    @property
    def tiles(self) -> bool:
        """Whether the windows lie end to end, each of them whole."""
        apart = self.outputs == 1 or self.stride == self.taps
        return apart and self.dilation == 1 and not any(self.doubtful)


class Listing(NamedTuple):
    """Result i reads `taps[i]` elements from `first[i]`. `weights` has a row for each tap."""

    first: Array
    taps: Array
    weights: Array | None = None


@dataclass(frozen=True)
class Listed:
    """Its taps are `rule(size, outputs, *options)`, which kernels read from tables."""

    size: int
    outputs: int
    rule: Callable[..., Listing]
    options: tuple[Any, ...] = ()

    @cached_property
    def _counts(self) -> tuple[int, int]:
        count = self.listing().taps
        return int(count.min()), int(count.max())

    def listing(self) -> Listing:
        return self.rule(self.size, self.outputs, *self.options)

    @property
    def taps(self) -> int:
        return self._counts[1]

    @property
    def doubtful(self) -> tuple[int, int]:
        return 0, self.taps - self._counts[0]

    @property
    def pitch(self) -> int:
        return self.outputs + -self.outputs % _TABLE_STEP

    def _padded(self, rows: Any, dtype: DType) -> Array:
        return np.pad(rows, ((0, 0), (0, self.pitch - self.outputs)), "edge").astype(dtype)

    def spans(self, dtype: DType) -> Array:
        return self._padded(self.listing()[:2], dtype)

    def weights(self, dtype: DType) -> Array:
        return self._padded(self.listing().weights, dtype)


Axis = Sliding | Listed


def _adaptive(size: int, outputs: int) -> Listing:
    edges = np.arange(outputs + 1) * size
    first = edges[:-1] // outputs
    return Listing(first, -(-edges[1:] // outputs) - first)


def adaptive(size: int, outputs: int) -> Axis:
    """Windows that share the axis evenly, with their edges rounded outward."""
    if outputs and size % outputs:
        return Listed(size, outputs, _adaptive)
    taps = size // max(1, outputs)
    return Sliding(size, outputs, taps, taps)


def nearest(size: int, outputs: int, step: float, shift: float) -> Listing:
    """PyTorch rounds the product to float32, which decides ties. That cannot count a long axis."""
    real: Any = np.float32 if max(size, outputs) <= 2**22 else np.float64
    source = (np.arange(outputs).astype(real) + real(shift)) * real(step)
    return Listing(np.minimum(source.astype(np.int64), size - 1), np.ones(outputs, np.int64))


def _triangle(distance: Array) -> Array:
    return np.maximum(1 - np.abs(distance), 0)


def _cubic(distance: Array, slope: float) -> Array:
    """Keys' kernel, which has this slope at a distance of one."""
    x = np.abs(distance)
    near, far = ((slope + 2) * x - slope - 3) * x * x + 1, slope * (((x - 5) * x + 8) * x - 4)
    return np.where(x < 1, near, np.where(x < 2, far, 0))


def polynomial(size: int, outputs: int, step: float, align_corners: bool, taps: int) -> Listing:
    """Linear with two taps and cubic with four. The weight of one past an edge goes to the edge."""
    results = np.arange(outputs)
    source = results * step if align_corners else (results + 0.5) * step - 0.5
    source = np.maximum(source, 0) if taps == 2 else source
    places = np.floor(source).astype(np.int64) + np.arange(1 - taps // 2, 1 + taps // 2)[:, None]
    unfolded = _triangle(places - source) if taps == 2 else _cubic(places - source, -0.75)
    places = places.clip(0, size - 1)
    weights = np.zeros(places.shape)
    for place, weight in zip(places, unfolded, strict=True):
        weights[place - places[0], results] += weight
    return Listing(places[0], places[-1] - places[0] + 1, weights)


def antialiased(size: int, outputs: int, step: float, taps: int) -> Listing:
    """The same kernels as Pillow has them, stretched over the step and scaled to a sum of one."""
    stretch, centre = max(step, 1), (np.arange(outputs) + 0.5) * step
    first = (centre - taps / 2 * stretch + 0.5).astype(np.int64).clip(0, size)
    count = (centre + taps / 2 * stretch + 0.5).astype(np.int64).clip(0, size) - first
    tap = np.arange(count.max())[:, None]
    distance = (first + tap + 0.5 - centre) / stretch
    weights = (_triangle(distance) if taps == 2 else _cubic(distance, -0.5)) * (tap < count)
    total = weights.sum(axis=0)
    return Listing(first, count, weights / np.where(total == 0, 1, total))
