"""Attention with `mma.sync`, after FlashAttention-2 (Dao, 2023). It also decodes over pages."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx, ptx_async
from ferrum_numba.backends.cuda.elements import store_elements
from ferrum_numba.backends.cuda.ptx_matrix import load_matrices, mma
from ferrum_numba.blas.cuda.hopper import WARP_ROWS
from ferrum_numba.blas.cuda.splitting import PRODUCTS, split_pair
from ferrum_numba.blas.cuda.tiled_loads import Shared
from ferrum_numba.core.layout import WIDEST_ACCESS
from ferrum_numba.core.promotion import is_half
from ferrum_numba.dnn.attention.cuda.operands import Line, Operands
from ferrum_numba.dnn.attention.cuda.share import Share, Sums, swizzled
from ferrum_numba.dnn.attention.cuda.softmax import Gradients, Softmax, rescale
from ferrum_numba.dnn.attention.cuda.specs import SUMMARIES, Constants, TiledKernel
from ferrum_numba.jit.bundles import Carried
from ferrum_numba.jit.control import loop, when
from ferrum_numba.jit.gpu import cuda, cuda_jit, unrolled
from ferrum_numba.jit.values import Value

_ROW_LANES = 8  # that copy 128 bytes of one row


class _Tiles:
    """The block's shared memory: the resident arrays, and then the streamed in each stage."""

    def __init__(self, spec: TiledKernel, share: Share, memory: Value) -> None:
        self.spec, self.share, self.arrays, self.lane = spec, share, share.arrays, share.arrays.lane
        self.setting, self.memory, self.warp = spec.setting, memory, ptx.thread_index() >> 5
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
        column = (self.lane & _ROW_LANES - 1) * run
        for offset in range(0, self.setting.width(name), _ROW_LANES * run):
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

    def _copy(
        self, names: Sequence[str], tiles: Sums, rows: int, line: Callable[[Value], Line]
    ) -> None:
        own = ptx.thread_index() >> 3
        lines = {at: line(own + at) for at in range(0, rows, self.spec.resources.threads >> 3)}
        for (name, tile), row in itertools.product(zip(names, tiles, strict=True), lines):
            self._copy_row(name, self.shared(name, tile).at(own, 0), row, lines[row])

    def _start_step(self, step: Value) -> None:
        share, (item, first) = self.share, self.share.streamed(step)
        stop = self.arrays.given.queries if share.by_key else share.keys.stop

        def line(row: Value) -> Line:
            return self.arrays.stored(Line(item, first + row, first + row < stop))

        self._copy(self.setting.streamed, self.stage(step), self.spec.step, line)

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


class _Halves(_Tiles):
    """A `Multiplier` of 16-bit operands, which it reads as 16 x 16 patches."""

    def zeros(self, name: str) -> tuple[Value, ...]:
        return (self.arrays.number(0),) * (self.setting.width(name) // 2)

    def patch(self, x: Shared, row: int, column: int, transposed: bool) -> Sequence[Any]:
        """The lane's pairs in the upper left, lower left, upper right and lower right quarters."""
        own = x.at(self.lane & 15, (self.lane >> 4) * 8)
        return load_matrices(*own.address(row, column), 4, transposed)

    def operand(self, weights: Sums) -> Sequence[Any]:
        return self.share.words(weights)

    def multiply(self, a: Sequence[Any], b: Sequence[Any], sums: Sums) -> Sums:
        kind = self.setting.kind
        if self.setting.architecture >= 80:
            return mma((16, 8, 16), kind, a, b, sums)
        return mma((16, 8, 8), kind, a[2:], b[1:], mma((16, 8, 8), kind, a[:2], b[:1], sums))

    def _add(self, sums: list[Value], column: int, a: Any, left: Any, right: Any) -> None:
        for at, b in (column // 2, left), (column // 2 + 4, right):
            sums[at : at + 4] = self.multiply(a, b, sums[at : at + 4])

    def dots(self, which: int, tile: Value) -> Sums:
        name, sums = self.setting.streamed[which], [self.arrays.number(0)] * (self.spec.step // 2)
        own = self.shared(name, self.resident[which]).at(self.warp * WARP_ROWS, 0)
        for k in range(0, self.setting.width(name), 16):
            a = self.patch(own, 0, k, False)
            for row in range(0, self.spec.step, 16):
                b = self.patch(self.shared(name, tile), row, k, False)
                self._add(sums, row, a, b[::2], b[1::2])
        return sums

    def mix(self, weights: Any, which: int, tile: Value, sums: Sums) -> Sums:
        name, sums = self.setting.streamed[which], list(sums)
        for row in range(0, self.spec.step, 16):
            for column in range(0, self.setting.width(name), 16):
                b = self.patch(self.shared(name, tile), row, column, True)
                self._add(sums, column, weights[row // 4 : row // 4 + 4], b[:2], b[2:])
        return sums

    def wait(self, pending: int, sums: Sums) -> tuple[Value, ...]:
        return tuple(sums)

    def summaries(self, which: int, tile: Value, step: Value) -> Sums:
        item, first = self.share.streamed(step)
        view, line = (
            self.arrays.views[SUMMARIES[which]],
            Line(item, first + self.share.column, True),
        )
        offsets = range(0, 4 * self.spec.step, 32)
        return [x for at in offsets for x in ptx.load_global(view.address(line)[0], at, "f4", 2)]


class _Singles(_Halves):
    """float32 as three bfloat16 planes. Tensor cores truncate, so sums grow by rounded adds."""

    def patch(self, x: Shared, row: int, column: int, transposed: bool) -> Sequence[Any]:
        across, along = self.lane >> 2, self.share.column
        corners = [(row + i, column + j) for j in (0, 8) for i in (0, 8)]
        if transposed:
            own = x.at(along, across)
            return self.operand([own.run(i + k, j, 1)[0] for i, j in corners for k in (0, 1)])
        return self.operand([y for corner in corners for y in x.at(across, along).run(*corner, 2)])

    def operand(self, weights: Sums) -> Sequence[Any]:
        return [*map(partial(split_pair, "bf16", 3), weights[::2], weights[1::2])]

    def multiply(self, a: Sequence[Any], b: Sequence[Any], sums: Sums) -> Sums:
        part: Sums = [self.arrays.number(0)] * 4
        for i, j in PRODUCTS[3]:
            part = super().multiply([x[i] for x in a], [y[j] for y in b], part)
        return [*map(operator.add, sums, part)]


def _attend(tiles: _Halves) -> None:
    softmax, sums = Softmax(tiles.share, tiles.warp), Carried(tiles.zeros("value"))

    def add(stage: Sums, step: Value) -> None:
        weights, factors = softmax.weigh(tiles.dots(0, stage[0]), step)
        rescale(sums, factors)
        sums.set(tuple(tiles.mix(tiles.operand(weights), 1, stage[1], sums.get())))

    tiles.sweep(add)
    softmax.finish(sums.get())


def build(spec: TiledKernel) -> Any:
    setting = spec.setting

    @unrolled
    def own_tile(memory: Value, buffers: tuple[Value, ...], given: Constants) -> None:
        arrays = Operands(setting, buffers, given)
        tile, *item = arrays.locate(ptx.block_index())
        if not setting.by_key:  # the longest first
            tile = given.grid[0].size.astype(np.int32) - 1 - tile
        share = Share(arrays, tile, item, spec.rows, spec.step, packs=not setting.wants)
        kind = _Halves if is_half(setting.dtype) else _Singles
        tiles = kind(spec, share, ptx.shared_address(memory))
        if not setting.wants:
            return _attend(tiles)
        gradients = Gradients(share, tiles.warp, tiles)
        tiles.sweep(gradients.add)
        gradients.finish()

    @cuda_jit
    def tiled_attention(buffers: tuple[int, ...], constants: Constants) -> None:
        """Each warp owns 16 resident rows, and all of them share the streamed tiles."""
        own_tile(cuda.shared.array(0, np.uint8), buffers, constants)

    return tiled_attention
