"""A small window over rows that are so short that a tile holds many of them whole."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx, ptx_async
from ferrum_numba.backends.cuda.division import divided
from ferrum_numba.backends.cuda.elements import load_elements
from ferrum_numba.jit.control import both, loop, when, where
from ferrum_numba.jit.gpu import cuda_jit, unrolled
from ferrum_numba.jit.memory import static_shared
from ferrum_numba.jit.native import branch
from ferrum_numba.jit.values import Value, constant
from ferrum_numba.ndimage.stencils.arithmetic import Weight, located, tapped
from ferrum_numba.ndimage.stencils.cuda_specs import NarrowKernel, Strips
from ferrum_numba.ndimage.stencils.cuda_strip_block import weighted_line
from ferrum_numba.ndimage.stencils.cuda_tile import Tile, get, put, wide


class _Block:
    """A thread keeps to one place in the rows, so it folds each tap's column only once."""

    def __init__(self, spec: NarrowKernel, buffers: Sequence[Value], given: Strips) -> None:
        self.spec, self.form, self.given, self.buffers = spec, spec.form, given, buffers
        self.tile = Tile(spec.form, spec.access, given.tiles, buffers[-1], spec.depth)
        self.itemsize, length = spec.form.total.itemsize, max(spec.columns) * spec.depth
        self.pitch, self.apart = length * self.itemsize, spec.height // spec.steps
        self.row, self.place = divided(self.tile.thread, length)
        self.works = self.row < self.apart
        self.unused = iter(given.weights)

    def _new_box(self, rows: int) -> Value:
        """The address of the thread's first row in it."""
        return ptx.shared_address(static_shared(rows * self.pitch)) + self.row * self.pitch

    def _keep(self, box: Value, below: int, number: Any, wanted: Any = True) -> None:
        address = box + self.place * self.itemsize
        put(address, below * self.pitch, self.form.total, [number], wanted)

    def _copy_box(self) -> Value:
        spec, tile = self.spec, self.tile
        rows = spec.height + spec.windows[0][0][0] - 1
        planes = zip(tile.first, tile.outer, strict=False)
        plane = sum((index * axis.step for index, axis in planes), self.buffers[0])
        place = where(self.place < spec.columns[0] * spec.depth, self.place, 0)
        source, top = plane + wide(place) * tile.columns.step, tile.first[-2]
        box, stop = self._new_box(rows), where(self.works, rows - self.row, 0)

        def inside() -> None:
            belows, first = range(0, rows, self.apart), source + (top + self.row) * tile.rows.step
            hops = [self.apart * tile.rows.step] * (len(belows) - 1)
            loaded = list(map(tile.read, itertools.accumulate([first, *hops])))
            for below, x in zip(belows, loaded, strict=True):
                self._keep(box, below, self.form.entered(x), stop > below)

        def anywhere() -> None:
            for below in loop(constant(0, np.int32), stop, self.apart, rolled=True):
                row, is_there = located(tile.rows, top + self.row + below)
                x = self.form.entered(tile.read(source + row * tile.rows.step))
                self._keep(box + below * self.pitch, 0, where(is_there, x, tile.fill))

        ptx_async.follow_earlier_launches(spec.resources.follows)
        branch((top >= 0) & (top + rows + self.apart <= tile.rows.size), inside, anywhere)
        return box

    def _weight(self, position: int, down: int, across: int) -> Weight:
        rule, spec = self.form.rules[position], self.spec
        if not spec.has_operand:
            given = next(self.unused)
            return Weight(None if rule.weights is None else given)
        assert rule.weights is not None
        first, *steps = self.given.weights
        address = self.buffers[1] + first + down * steps[0] + across * steps[1]
        return Weight.of(rule, *load_elements(address, 0, rule.weights, 1, spec.access.weights))

    def _totals(self, position: int, box: Value) -> Iterator[Any]:
        """Of a pass, for each of the thread's rows. Only the last pass goes across."""
        spec, tile, rule = self.spec, self.tile, self.form.rules[position]
        (taps, present), (column, channel) = spec.windows[position], divided(self.place, spec.depth)
        columns: list[tuple[Value, Any]] = [(box + self.place * self.itemsize, True)]
        if position == len(spec.windows) - 1:
            found = (located(tile.columns, tile.first[-1] + column + i) for i in range(taps[1]))
            places = ((at.astype(np.int32) * spec.depth + channel, ok) for at, ok in found)
            columns = [(box + at * self.itemsize, not spec.fills or ok) for at, ok in places]
        weights = [self._weight(position, *tap) for tap in np.ndindex(taps)]

        def read(below: int, tap: int) -> Any:
            address, is_there = columns[tap % taps[1]]
            (x,) = get(address, (below + tap // taps[1]) * self.pitch, self.form.total)
            return where(is_there, x, tile.fill)

        for below in range(0, spec.height, self.apart):
            if rule.order not in ("plain", "first apart"):
                yield weighted_line(rule, weights, partial(read, below), [0])[0]
                continue
            total = self.form.identity()
            for turn, tap in enumerate(np.flatnonzero(list(present)).tolist()):
                sign = int(rule.order == "first apart" and not turn)
                total = tapped(rule, total, read(below, tap), weights[tap], sign)
            yield total

    def _hand_on(self, box: Value, following: Value) -> None:
        for step, total in enumerate([*self._totals(0, box)]):
            number = self.form.handed_on(total, self.given.divisors[0])
            self._keep(following, step * self.apart, number)

    def _write(self, box: Value) -> None:
        tile, address = self.tile, self.tile.address(self.row, self.place)
        for step, total in enumerate(self._totals(len(self.spec.windows) - 1, box)):
            wanted = self.row + step * self.apart < tile.height
            tile.write(address, [total], self.given.divisors[1], wanted)
            address += self.apart * tile.rows.out_step

    def run(self) -> None:
        box = self._copy_box()
        ptx.barrier()
        if len(self.spec.windows) > 1:
            first, box = box, self._new_box(self.spec.height)
            when(self.works, partial(self._hand_on, first, box))
            ptx.barrier()
        when(both(self.works, self.place < self.tile.length), partial(self._write, box))


def build(spec: NarrowKernel) -> Any:
    @unrolled
    def filter_tile(buffers: tuple[Value, ...], given: Strips) -> None:
        _Block(spec, buffers, given).run()

    @cuda_jit
    def narrow_filter(buffers: tuple[int, ...], constants: Strips) -> None:
        """Neighbouring threads take neighbouring elements, across the ends of the rows."""
        filter_tile(buffers, constants)

    return narrow_filter
