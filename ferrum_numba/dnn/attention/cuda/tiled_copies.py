"""The tiles in shared memory of the kernel on `mma.sync`, which all its threads copy."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ferrum_numba.backends.cuda import ptx, ptx_async
from ferrum_numba.backends.cuda.elements import store_elements
from ferrum_numba.blas.cuda.tiled_loads import Shared
from ferrum_numba.core.layout import WIDEST_ACCESS
from ferrum_numba.dnn.attention.cuda.share import Share, Sums, swizzled
from ferrum_numba.dnn.attention.cuda.specs import TiledKernel
from ferrum_numba.dnn.attention.cuda.views import Line
from ferrum_numba.jit.control import loop, when
from ferrum_numba.jit.values import Value

ROW_LANES = 8  # that copy 128 bytes of one row


class Tiles:
    """The block's shared memory: the resident arrays, and then the streamed in each stage."""

    def __init__(self, spec: TiledKernel, share: Share, memory: Value) -> None:
        self.spec, self.share, self.arrays, self.lane = spec, share, share.arrays, share.arrays.lane
        self.setting, self.memory, self.warp = spec.setting, memory, ptx.thread_index() >> 5
        self.row = ptx.thread_index() >> 3
        self.resident = self._addresses(memory, spec.setting.resident, spec.rows)

    def _addresses(self, first: Value, names: Sequence[str], rows: int) -> list[Value]:
        return [first, first + rows * self.spec.pitch(names[0])][: len(names)]

    def stage(self, step: Value) -> list[Value]:
        spec, number = self.spec, (step.view(np.uint32) % self.spec.stages).view(np.int32)
        first = self.memory + spec.resident_bytes + number * spec.stage_bytes
        return self._addresses(first, self.setting.streamed, spec.step)

    def shared(self, name: str, tile: Value) -> Shared:
        return swizzled(tile, self.setting.dtype, self.spec.pitch(name))

    def _copy_row(self, name: str, target: Shared, row: int, line: Line) -> None:
        view, dtype = self.arrays.views[name], self.setting.dtype
        run = WIDEST_ACCESS // dtype.itemsize
        column = (self.lane & ROW_LANES - 1) * run
        for offset in range(0, self.setting.width(name), ROW_LANES * run):
            at, wanted = target.at(0, column).address(row, offset), view.has(line, column, offset)
            source = view.address(line, column, offset)
            if not view.form.is_wide:
                numbers = view.read(line, column, offset, run)
                store_elements(*at, dtype, numbers, WIDEST_ACCESS, store=ptx.store_shared)
            elif self.setting.architecture >= 80:
                assert isinstance(wanted, Value)
                ptx_async.copy_async(*at, source[0] + source[1], WIDEST_ACCESS, wanted)
            else:
                ptx.store_shared(*at, ptx.load_global(*source, np.uint32, 4, wanted))

    def own_rows(
        self, names: Sequence[str], rows: int, line: Callable[[Value], Line]
    ) -> list[tuple[int, int, Line]]:
        """Those that this thread helps to copy: which array's, how far down, and from where."""
        lines = {at: line(self.row + at) for at in range(0, rows, self.spec.resources.threads >> 3)}
        return [(i, at, lines[at]) for i in range(len(names)) for at in lines]

    def streamed_lines(self, step: Value) -> Callable[[Value], Line]:
        share, (item, first) = self.share, self.share.streamed(step)
        stop = self.arrays.given.queries if share.by_key else share.keys.stop
        return lambda row: self.arrays.stored(Line(item, first + row, first + row < stop))

    def _copy(
        self, names: Sequence[str], tiles: Sums, rows: int, line: Callable[[Value], Line]
    ) -> None:
        for i, row, source in self.own_rows(names, rows, line):
            self._copy_row(names[i], self.shared(names[i], tiles[i]).at(self.row, 0), row, source)

    def _start_step(self, step: Value) -> None:
        lines = self.streamed_lines(step)
        self._copy(self.setting.streamed, self.stage(step), self.spec.step, lines)

    def sweep(self, work: Callable[[Sums, Value], None]) -> None:
        """`work` takes a step's tiles and its number, while later steps are on their way."""
        ahead, steps = self.spec.stages - 1, self.share.steps
        copies = self.setting.architecture >= 80
        resident = self.setting.resident, self.resident, self.spec.rows, self.share.line
        when(steps > 0, partial(self._copy, *resident))
        for step in loop(-ahead, steps, rolled=True):
            if copies:
                ptx_async.wait_for_copies(ahead - 1)
            ptx.barrier()  # this step has landed, and every warp has finished the one before
            when(step + ahead < steps, partial(self._start_step, step + ahead))
            if copies:
                ptx_async.commit_copies()
            when(step >= 0, partial(work, self.stage(step), step))
