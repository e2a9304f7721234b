"""Planning a walk on the CPU.

The formula's kernel takes rows of consecutive elements. An operand that lies any other way is
moved through a small buffer, a tile at a time, by a kernel that all formulas share.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ferrum_numba.backends.cpu.executor import CACHE_LINE
from ferrum_numba.backends.cpu.linking import cpu_plan
from ferrum_numba.backends.cpu.pool import threads_for
from ferrum_numba.backends.cpu.program import Buffer, Call, Counter, Linear, Slot, Stage
from ferrum_numba.backends.cpu.records import Span
from ferrum_numba.core.layout import Dimension
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.tensor.elementwise.cpu_kernels import SQUARE, Compute, Move, Place
from ferrum_numba.tensor.elementwise.walk import Mapped, Walk

_WORK_PER_THREAD = 2 << 20  # bytes moved or instructions; this much outlasts waking a thread
_DIRECT_TILE = 1 << 15  # elements
_BUFFERED_TILE = 1 << 10  # elements, which stay in the first-level cache
_CROSSED_SIDE = 64
_SHORT_ROW = 24  # shorter rows would leave most lanes idle, and are joined in a buffer


class _Tiles:
    """The first two dimensions cut into tiles, and a counter for each dimension."""

    def __init__(self, walk: Walk, offsets: Sequence[int]) -> None:
        self.offsets = offsets
        first, *others = walk.dimensions
        axis, crossing = walk.crossing(CACHE_LINE, 8)
        others = others or [Dimension(1, (0,) * len(walk.ports))]
        second = walk.dimensions[axis] if crossing else others[0]
        if first.size * second.size < 4 * _SHORT_ROW:
            second = max(others, key=lambda dimension: dimension.size)
        others.remove(second)
        self.walk, self.dimensions = walk, (first, second, *others)
        has_index = any(port.role == "index" for port in walk.ports)
        self.joined = first.size < _SHORT_ROW and second.size > 1 and not has_index
        self.modes = tuple(map(self._mode, range(len(walk.ports))))
        elements = _BUFFERED_TILE if "buffered" in self.modes else _DIRECT_TILE
        if crossing:
            elements, width = _CROSSED_SIDE**2, min(first.size, _CROSSED_SIDE)
        else:
            width = min(first.size, elements)
        self.sides = width, min(second.size, elements // width)
        self.steps = (*self.sides, *[1] * len(others))
        pairs = zip(self.dimensions, self.steps, strict=True)
        self.counters = [Counter(-(-dimension.size // step)) for dimension, step in pairs]

    def _mode(self, position: int) -> str:
        port, (first, second, *_) = self.walk.ports[position], self.dimensions
        step, pitch = first.strides[position], second.strides[position]
        if port.role in ("index", "scalar"):
            return port.role
        if self.joined and pitch != step * first.size:
            return "buffered"
        if (
            step == 2 * port.dtype.itemsize
            and position < self.walk.inputs
            and port.dtype.kind != "c"
        ):
            return "alternate"
        return "run" if step == port.dtype.itemsize else "buffered" if step else "same"

    def place(self, position: int) -> Place:
        port = self.walk.ports[position]
        strides = [dimension.strides[position] for dimension in self.dimensions]
        first: Linear | int = 0 if port.role == "index" else Linear.of(Slot(port.slot))
        if port.role == "scalar":
            is_wide = port.dtype.itemsize > 8
            return Place(first, Linear.of(Slot(port.slot, high=True)) if is_wide else 0, 0)
        factors = zip(self.counters, strides, self.steps, strict=True)
        offset = Linear(self.offsets[position], {c: stride * step for c, stride, step in factors})
        return Place(offset + first, *strides[:2])

    def span(self, axis: int, scale: int = 1) -> Span:
        side = self.sides[axis]
        left = self.dimensions[axis].size - Linear.of(self.counters[axis]) * side
        return Span(left * scale, side * scale)

    def move(self, position: int) -> tuple[Place, Call]:
        """An operand's buffer, and the call that fills or drains it."""
        itemsize, (width, height) = self.walk.ports[position].dtype.itemsize, self.sides
        pitch = width * itemsize + (0 if self.joined or height == 1 else CACHE_LINE)
        buffer = Place(Buffer().holding(pitch * height), itemsize, pitch)
        array, spans = self.place(position), [self.span(0), self.span(1)]
        places = [array, buffer] if position < self.walk.inputs else [buffer, array]
        if self.joined or (height >= 8 and 0 < abs(array.pitch) < abs(array.step)):
            spans.reverse()
            places = [place._replace(step=place.pitch, pitch=place.step) for place in places]
        is_dense = places[0].step == places[1].pitch == itemsize <= 8
        turns = is_dense and min(width, height) >= SQUARE
        return buffer, Move(itemsize, turns).on(*spans, *places)


def _unwrapped(walk: Walk) -> Iterator[tuple[Walk, list[int]]]:
    """The blocks of a walk in which nothing wraps around, and where each operand's part starts."""
    stretches = [
        [(d.size - shift, 0, shift), (shift, d.size - shift, 0)][: 2 if shift else 1]
        for d, shift in zip(walk.dimensions, walk.shifts or itertools.repeat(0), strict=False)
    ]
    for block in itertools.product(*stretches):
        sizes, read, written = zip(*block, strict=True)
        offsets = [
            sum(map(operator.mul, read if p < walk.inputs else written, walk.strides(p)))
            for p in range(len(walk.ports))
        ]
        dimensions = (Dimension(n, d.strides) for n, d in zip(sizes, walk.dimensions, strict=True))
        yield replace(walk, dimensions=tuple(dimensions), shifts=()), offsets


def _stage(walk: Walk, offsets: Sequence[int]) -> Stage:
    tiles = _Tiles(walk, offsets)
    moves = {p: tiles.move(p) for p, mode in enumerate(tiles.modes) if mode == "buffered"}
    places = [moves[p][0] if p in moves else tiles.place(p) for p in range(len(walk.ports))]
    modes = ["run" if mode == "buffered" else mode for mode in tiles.modes]
    dtypes = tuple(port.dtype for port in walk.ports)
    kernel = Compute(walk.formula, tuple(modes), dtypes, walk.computed)
    spans = [tiles.span(0), tiles.span(1)]
    if tiles.joined:
        spans = [tiles.span(1, scale=tiles.sides[0]), Span(1, 1)]
    body = (
        *(call for position, (_, call) in moves.items() if position < walk.inputs),
        kernel.on(*spans, *places),
        *(call for position, (_, call) in moves.items() if position >= walk.inputs),
    )
    each = sum(dtypes[p].itemsize for p in walk.arrays) + walk.formula.cost + 8 * len(moves)
    threads = threads_for(walk.size * each, _WORK_PER_THREAD)
    return Stage(tuple(tiles.counters), body, threads)


def plan_walk(walk: Walk, name: str) -> Plan:
    stages = list(itertools.starmap(_stage, _unwrapped(walk)))
    slots = sum(port.role != "index" for port in walk.ports)
    return cpu_plan(f"buffered {name}" if len(stages[0].body) > 1 else name, [stages], slots)


def plan(task: Task[Mapped]) -> Plan:
    return plan_walk(Walk.of(task), "elementwise")
