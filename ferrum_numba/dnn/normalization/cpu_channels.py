"""Images on the CPU whose factors belong to channels: one stage finds them, another applies them.

The factors are kept as three planes, each with a float32 for every channel of every image.
"""

from __future__ import annotations

import math
from collections import namedtuple
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import add
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cpu.executor import CACHE_LINE
from ferrum_numba.backends.cpu.linking import cpu_plan
from ferrum_numba.backends.cpu.pool import threads_for
from ferrum_numba.backends.cpu.program import Counter, Kernel, Linear, Slot, Stage, float_bits
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.dnn.normalization.cpu_sizes import ELEMENTS_PER_THREAD, is_worth_streaming
from ferrum_numba.dnn.normalization.problem import PARAMETERS, Normalization
from ferrum_numba.dnn.normalization.rules import Standardize, finished
from ferrum_numba.jit import simd
from ferrum_numba.jit.bundles import Carried, each, pairwise
from ferrum_numba.jit.control import loop, minimum, when
from ferrum_numba.jit.memory import load, store
from ferrum_numba.jit.native import branch, fence, prefetch
from ferrum_numba.jit.values import Value, constant

_REAL = np.dtype(np.float32)
_LANES = CACHE_LINE // _REAL.itemsize
_PIXELS = 128  # in a part, whose sums are taken in float32
_PIXELS_A_TURN = 4
_ELEMENTS_PER_CALL = 1 << 14
_AHEAD = 8 << 10  # bytes
_RULE = Standardize(rough=False)
_OF_CHANNELS = (*PARAMETERS, "running_mean", "offset", "running_var")


@dataclass(frozen=True)
class Moments(Kernel):
    """For each channel of some channels-last pixels: their rounded mean, and the sums about it."""

    dtype: DType
    Arguments = namedtuple("Arguments", "input channels pixels_left moments plane")

    def emit(self, given: Any) -> None:
        for channel in loop(0, given.channels, _LANES, rolled=True):
            self._of_a_vector(given, channel, given.channels - channel)

    def _of_a_vector(self, given: Any, channel: Value, left: Value) -> None:
        size, pixels = self.dtype.itemsize, minimum(given.pixels_left, _PIXELS)
        pitch, zero = given.channels * size, constant(0, _REAL, _LANES)
        next_part = given.input + pitch * _PIXELS + channel * (size * _PIXELS)

        def total(terms: Callable[[Value], Any], nothing: Any, fetches: bool) -> Any:
            def at(pixel: Value) -> Any:
                if fetches:
                    prefetch(next_part + pixel * (size * _LANES))
                address = given.input + pixel * pitch + channel * size
                return terms(simd.load_run(address, self.dtype, _LANES, left))

            sums, in_turns, plus = Carried(nothing), pixels & -_PIXELS_A_TURN, partial(each, add)
            for first in loop(0, in_turns, _PIXELS_A_TURN, rolled=True):
                turn = [at(first + i) for i in range(_PIXELS_A_TURN)]
                sums.set(plus(sums.get(), pairwise(plus, turn)))
            for pixel in loop(in_turns, pixels, rolled=True):
                sums.set(plus(sums.get(), at(pixel)))
            return sums.get()

        centre = total(lambda x: x, zero, False) / pixels.astype(_REAL)
        sums = total(lambda x: _RULE.terms(x - centre), (zero, zero), True)
        for i, x in enumerate((centre, *sums)):
            simd.store_run(given.moments + i * given.plane + channel * 4, _REAL, x, left)


@dataclass(frozen=True)
class Factors(Kernel):
    """Of one image, from running statistics or else from the moments of its groups' parts."""

    dtypes: tuple[tuple[str, DType], ...]
    Arguments = namedtuple(  # type: ignore[misc]
        "Arguments",
        ["channels", "in_a_group", "pixels", "eps", "moments", "moments_plane", "factors", "plane"]
        + [name + suffix for name in _OF_CHANNELS for suffix in ("", "_step")],
    )

    def emit(self, given: Any) -> None:
        dtypes, eps = dict(self.dtypes), given.eps.view(np.float64).astype(_REAL)

        def read(name: str, channel: Value) -> Value:
            if name not in dtypes:
                return constant(name == "weight", _REAL)
            address = getattr(given, name) + channel * getattr(given, f"{name}_step")
            return simd.load_elements(address, dtypes[name]).astype(_REAL)

        for first in loop(0, given.channels, given.in_a_group, rolled=True):
            if "running_mean" in dtypes:
                centre, *summary = (read(name, first) for name in _OF_CHANNELS[2:])
            else:
                centre, *summary = self._of_a_group(given, first)
            factors = _RULE.factors_from(summary, eps)
            for channel in loop(first, first + given.in_a_group, rolled=True):
                weight, bias = (read(name, channel) for name in PARAMETERS)
                own = centre, factors["scale"] * weight, factors["shift"] * weight + bias
                for i, x in enumerate(own):
                    store(given.factors + i * given.plane + channel * 4, x)

    def _of_a_group(self, given: Any, first: Value) -> list[Value]:
        """The parts' sums are moved to one pivot in float64, which has digits to spare."""

        def moments(part: Any, channel: Value) -> list[Value]:
            start = given.moments + (part * given.channels + channel) * 4
            return [load(start + i * given.moments_plane, _REAL).astype("f8") for i in range(3)]

        pivot, sums = moments(0, first)[0], Carried((constant(0, np.float64),) * 2)
        for part in loop(0, (given.pixels + _PIXELS - 1) // _PIXELS, rolled=True):
            count = minimum(given.pixels - part * _PIXELS, _PIXELS).astype(np.float64)
            for channel in loop(first, first + given.in_a_group, rolled=True):
                centre, total, squares = moments(part, channel)
                gap = centre - pivot
                moved = total + count * gap
                sums.set(each(add, sums.get(), (moved, squares + gap * (total + moved))))
        share = 1 / (given.pixels * given.in_a_group).astype(np.float64)
        offset, variance = _RULE.summary(sums.get(), share)
        centre = (pivot + offset).astype(_REAL)
        rest = pivot - centre.astype(np.float64) + offset
        return [centre, rest.astype(_REAL), variance.astype(_REAL)]


@dataclass(frozen=True)
class Scale(Kernel):
    """Consecutive rows, each a pixel's channels or else a channel's pixels."""

    dtype: DType
    channels_last: bool
    streams: bool
    Arguments = namedtuple("Arguments", "input result length rows_left tile factors plane")

    def emit(self, given: Any) -> None:
        is_aligned = self.streams and given.result & CACHE_LINE - 1 == 0
        for row in loop(0, minimum(given.rows_left, given.tile), rolled=True):
            branch(is_aligned, *(partial(self._row, given, row, way) for way in (True, False)))
        if self.streams:
            fence()

    def _row(self, given: Any, row: Value, streams: bool) -> None:
        planes = {name: given.factors + i * given.plane for i, name in enumerate(_RULE.factors)}
        same = {} if self.channels_last else planes
        same = {name: load(plane + row * 4, _REAL) for name, plane in same.items()}

        def write(start: Value, left: Value) -> None:
            offset = (row * given.length + start) * self.dtype.itemsize
            prefetch(given.input + offset + _AHEAD)
            x = simd.load_run(given.input + offset, self.dtype, _LANES, left)
            factors = same or {
                name: simd.load_run(plane + start * 4, _REAL, _LANES, left)
                for name, plane in planes.items()
            }
            result = finished(x - factors["centre"], factors)
            if streams:
                simd.stream(given.result + offset, result)
            else:
                simd.store_run(given.result + offset, self.dtype, result, left)

        whole = given.length & -_LANES
        for start in loop(0, whole, _LANES, rolled=True):
            write(start, constant(_LANES, np.int64))
        when(not streams and whole < given.length, lambda: write(whole, given.length - whole))


class Images(NamedTuple):
    """A dense input and a result that lie alike."""

    number: int
    channels: int
    pixels: int
    channels_last: bool

    @staticmethod
    def of(task: Task[Normalization]) -> Images | None:
        """None unless these kernels suit the task."""
        problem, x = task.problem, task.inputs[0]
        if problem.working != _REAL or not x.size:
            return None
        number, channels, pixels = *x.shape[:2], math.prod(x.shape[2:])
        for last in (True, False) if not problem.groups else (True,):
            axes = [0, *range(2, x.ndim), 1] if last else range(x.ndim)
            sizes = [x.shape[axis] for axis in axes]
            is_dense = all(
                array.strides[axis] == math.prod(sizes[i + 1 :]) * x.dtype.itemsize
                for array in (x, task.result)
                for i, axis in enumerate(axes)
                if sizes[i] > 1
            )
            images = Images(number, channels, pixels, last)
            if last and not problem.groups:
                images = Images(1, channels, number * pixels, last)
            if is_dense and images.pixels >= _LANES and (channels >= _LANES or not last):
                return images
        return None


def plan(task: Task[Normalization], images: Images) -> Plan:
    """For `group_norm`, and for `batch_norm` with its statistics given."""
    problem, (number, channels, pixels, last) = task.problem, images
    size, threads = problem.dtype.itemsize, threads_for(task.result.size, ELEMENTS_PER_THREAD)
    source, result, scratch = (
        Linear.of(Slot(slot)) for slot in (0, len(task.inputs), len(task.inputs) + 1)
    )
    sets, parts = (number, -(-pixels // _PIXELS)) if problem.groups else (1, 0)
    plane, image = 4 * sets * channels, Counter(number)
    start = Linear.of(image) * (channels * pixels * size)
    own = Linear.of(image) * (4 * channels * bool(problem.groups))
    factors, moments, stages = scratch + own, scratch + 3 * plane + own * parts, []

    if problem.groups:
        part = Counter(parts)
        first = Linear.of(part) * _PIXELS
        call = Moments(problem.dtype)(
            input=source + start + first * (channels * size),
            channels=channels,
            pixels_left=pixels - first,
            moments=moments + Linear.of(part) * (4 * channels),
            plane=plane * parts,
        )
        stages.append(Stage((part, image), (call,), threads))

    places: dict[str, Linear | int] = dict.fromkeys(Factors.Arguments._fields, 0)
    named = [*zip(problem.names, task.inputs, strict=True)][1:]
    for slot, (name, layout) in enumerate(named, 1):
        places |= {name: Linear.of(Slot(slot)), f"{name}_step": layout.strides[0]}
    places |= {"channels": channels, "pixels": pixels, "eps": float_bits(problem.eps)}
    places |= {"in_a_group": channels // (problem.groups or channels), "plane": plane}
    places |= {"moments": moments, "moments_plane": plane * parts, "factors": factors}
    kernel = Factors(tuple((name, layout.dtype) for name, layout in named))
    if problem.groups:
        stages.append(Stage((image,), (kernel(**places),), threads))
    else:
        places.update(moments=0, factors=scratch)
        stages.append(Stage((Counter(1),), (kernel(**places),)))

    rows, length = (pixels, channels) if last else (channels, pixels)
    tile = max(1, _ELEMENTS_PER_CALL // length)
    tiles = Counter(-(-rows // tile))
    first = Linear.of(tiles) * tile
    offset = start + first * (length * size)
    call = Scale(problem.dtype, last, is_worth_streaming(task, length))(
        input=source + offset,
        result=result + offset,
        length=length,
        rows_left=rows - first,
        tile=tile,
        factors=factors if last else factors + first * 4,
        plane=plane,
    )
    stages.append(Stage((tiles, image), (call,), threads))
    return cpu_plan("by channels", [stages], len(task.inputs) + 1, 3 * plane * (1 + parts))
