"""How a warp multiplies the tiles of `tiled_copies` with `mma.sync`, for each dtype."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.backends.cuda.ptx_matrix import load_matrices, mma, mma_doubles
from ferrum_numba.blas.cuda.hopper import WARP_ROWS
from ferrum_numba.blas.cuda.splitting import PRODUCTS, split_pair
from ferrum_numba.blas.cuda.tiled_loads import Shared
from ferrum_numba.dnn.attention.cuda.share import Sums, swizzled
from ferrum_numba.dnn.attention.cuda.specs import SUMMARIES
from ferrum_numba.dnn.attention.cuda.tiled_copies import ROW_LANES, Tiles
from ferrum_numba.dnn.attention.cuda.views import Line
from ferrum_numba.jit.bundles import Carried
from ferrum_numba.jit.control import loop, when
from ferrum_numba.jit.values import Value, constant


class Halves(Tiles):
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
        real, start = self.arrays.real, view.address(line)[0]
        offsets = range(0, real.itemsize * self.spec.step, 8 * real.itemsize)
        return [x for at in offsets for x in ptx.load_global(start, at, real, 2)]


class Doubles(Halves):
    """A patch is read element by element. Depth may come in any order that both sides share."""

    def patch(self, x: Shared, row: int, column: int, transposed: bool) -> Sequence[Any]:
        across, along = self.lane >> 2, self.share.column
        if transposed:
            own, corners = x.at(along, across), [(i, j) for j in (0, 8) for i in (0, 8)]
            numbers = [own.run(row + i + k, column + j, 1)[0] for i, j in corners for k in (0, 1)]
        else:
            own, corners = x.at(across, 2 * along), [(i, j) for j in (0, 2) for i in (0, 8)]
            numbers = [y for i, j in corners for y in own.run(row + i, column + j, 2)]
        return self.operand(numbers)

    def operand(self, weights: Sums) -> Sequence[Any]:
        return [*zip(weights[::2], weights[1::2], strict=True)]

    def multiply(self, a: Sequence[Any], b: Sequence[Any], sums: Sums) -> Sums:
        for upper, lower, right in zip(a[::2], a[1::2], b, strict=True):
            left = [upper[0], lower[0], upper[1], lower[1]]
            sums = mma_doubles(left, right, sums, self.setting.architecture)
        return sums


class Singles(Doubles):
    """float32 as three bfloat16 planes. Tensor cores truncate, so sums grow by rounded adds."""

    def operand(self, weights: Sums) -> Sequence[Any]:
        return [*map(partial(split_pair, "bf16", 3), weights[::2], weights[1::2])]

    def multiply(self, a: Sequence[Any], b: Sequence[Any], sums: Sums) -> Sums:
        part: Sums = [self.arrays.number(0)] * 4
        for i, j in PRODUCTS[3]:
            part = Halves.multiply(self, [x[i] for x in a], [y[j] for y in b], part)
        return [*map(operator.add, sums, part)]


class Planes(Singles):
    """float32 that is split once for all the warps, on its way into shared memory."""

    def shared(self, name: str, tile: Value) -> Shared:
        return swizzled(tile, np.dtype(np.uint16), self.spec.pitch(name) // 3)

    def _planes(self, x: Shared) -> list[Shared]:
        rows = self.spec.rows if any(x.tile is tile for tile in self.resident) else self.spec.step
        return [x._replace(tile=x.tile + i * rows * x.spec.pitch) for i in range(3)]

    def patch(self, x: Shared, row: int, column: int, transposed: bool) -> Sequence[Any]:
        planes = (Halves.patch(self, each, row, column, transposed) for each in self._planes(x))
        return [*zip(*planes, strict=True)]

    def _runs(
        self, names: Sequence[str], rows: int, line: Callable[[Value], Line]
    ) -> list[tuple[int, int, int, Line]]:
        return [
            (i, row, offset, source)
            for i, row, source in self.own_rows(names, rows, line)
            for offset in range(0, self.setting.width(names[i]), 4 * ROW_LANES)
        ]

    def _read(self, names: Sequence[str], runs: Sequence[Any]) -> tuple[Sums, ...]:
        views, column = [self.arrays.views[x] for x in names], (self.lane & ROW_LANES - 1) * 4
        return tuple(tuple(views[i].read(line, column, at, 4)) for i, _, at, line in runs)

    def _store(self, names: Sequence[str], tiles: Sums, runs: Sequence[Any], found: Any) -> None:
        for (i, row, offset, _), numbers in zip(runs, found, strict=True):
            own = self.shared(names[i], tiles[i]).at(self.row, (self.lane & ROW_LANES - 1) * 4)
            by_plane = zip(*self.operand(numbers), strict=True)
            for plane, words in zip(self._planes(own), by_plane, strict=True):
                ptx.store_shared(*plane.address(row, offset), words)

    def sweep(self, work: Callable[[Sums, Value], None]) -> None:
        spec, names, first = self.spec, self.setting.resident, constant(0, np.int32)
        runs = self._runs(names, spec.rows, self.share.line)
        self._store(names, self.resident, runs, self._read(names, runs))
        names, tiles = self.setting.streamed, self.stage(first)
        runs = self._runs(names, spec.step, self.streamed_lines(first))
        ahead = Carried(self._read(names, runs))

        def fetch(step: Value) -> None:
            ahead.set(self._read(names, self._runs(names, spec.step, self.streamed_lines(step))))

        for step in loop(0, self.share.steps, rolled=True):
            ptx.barrier()  # every warp has finished the step before
            self._store(names, tiles, runs, ahead.get())
            when(step + 1 < self.share.steps, partial(fetch, step + 1))
            ptx.barrier()
            work(tiles, step)
