"""A block's share of the work on tensor cores: its rows, what they see, and how they are written.

A warp has 16 rows. Of each 8 columns a lane holds two in its upper row and then two in its lower.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from ferrum_numba.backends.cuda import ptx, ptx_sync
from ferrum_numba.backends.cuda.ptx_matrix import pack_halves
from ferrum_numba.blas.cuda.hopper import WARP_ROWS
from ferrum_numba.blas.cuda.operands import Access
from ferrum_numba.blas.cuda.tiled import Load
from ferrum_numba.blas.cuda.tiled_loads import Shared
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import WIDEST_ACCESS
from ferrum_numba.dnn.attention.cuda.operands import Operands
from ferrum_numba.dnn.attention.cuda.rows import compute_row
from ferrum_numba.dnn.attention.cuda.views import Item, Line
from ferrum_numba.jit.bundles import Carried
from ferrum_numba.jit.control import Condition, both, either, loop, minimum, when, where
from ferrum_numba.jit.memory import encode
from ferrum_numba.jit.values import Value, constant

Sums = Sequence[Value]


def half_of(i: int) -> int:
    return i >> 1 & 1


def column_of(i: int) -> int:
    """After the lane's first."""
    return i // 4 * 8 + i % 2


def in_half(sums: Sums, half: int) -> list[Value]:
    return [x for i, x in enumerate(sums) if half_of(i) == half]


def swizzled(tile: Value, dtype: DType, pitch: int) -> Shared:
    """Rows in shared memory, as bulk copies lay them if the pitch is 128 bytes."""
    columns = pitch // dtype.itemsize
    return Shared(Load(Access(dtype, 1, 1), dtype, True, True, 0, columns, WIDEST_ACCESS), tile)


def _transposed(words: Sums, lane: Value) -> list[Value]:
    """Four words in each of four lanes."""
    words = list(words)
    for bit, i in (1, 0), (1, 2), (2, 0), (2, 1):
        upper, low, high = lane & bit != 0, words[i], words[i | bit]
        got = ptx_sync.shuffle("bfly", where(upper, low, high), bit)
        words[i], words[i | bit] = where(upper, got, low), where(upper, high, got)
    return words


class Share:
    """The `tile`-th `rows` of an item, past which `steps` tiles of `step` rows are streamed.

    If it `packs`, the item's head is one of keys, and the rows take its group of queries in turn.
    """

    def __init__(
        self, arrays: Operands, tile: Value, item: Item, rows: int, step: int, packs: bool
    ) -> None:
        self.arrays, self.item, self.step, self.packs = arrays, item, step, packs
        self.top, self.rows, self.by_key = tile * rows, rows, arrays.setting.by_key
        self.column, given = (arrays.lane & 3) * 2, arrays.given
        if self.by_key:
            self.start = self.top // step * step if arrays.setting.causal else 0
            self.per_head = self._steps_to(given.queries)
            self.steps = self.per_head * arrays.group
        else:
            self.keys = arrays.keys_of(item, step)
            self.start, last = self.keys.start, minimum(self.line(rows - 1).position, given.queries)
            self.steps = self._steps_to(arrays.stop_for(self.keys, last))

    def _steps_to(self, stop: Value) -> Value:
        count = stop - self.start
        return where(count > 0, count + (self.step - 1), 0) // self.step

    def line(self, row: Value | int) -> Line:
        """A resident row."""
        arrays, item, position = self.arrays, self.item, self.top + row
        if self.packs:
            number, position = position, arrays.per_group(position)
            item = (item[0] - position) * arrays.group + number, *item[1:]
        count = arrays.given.keys if self.by_key else arrays.given.queries
        return Line(item, position, position < count)

    def own_lines(self, warp: Value) -> list[Line]:
        return [self.line(warp * WARP_ROWS + (self.arrays.lane >> 2) + down) for down in (0, 8)]

    def streamed(self, step: Value) -> tuple[Item, Value]:
        """The item and the first row of a step."""
        if not self.by_key:
            item = self.item if self.packs else self.arrays.key_item(self.item)
            return item, self.start + step * self.step
        member = (step.view(np.uint32) // self.per_head.view(np.uint32)).view(np.int32)
        item = self.item[0] * self.arrays.group + member, *self.item[1:]
        return item, self.start + (step - member * self.per_head) * self.step

    def is_edge(self, first: Value) -> Condition:
        """Whether some row of the block must not see all of a step."""
        if self.by_key:
            is_last = first + self.step > self.arrays.given.queries
            return self.arrays.setting.causal and is_last | (first < self.top + self.rows)
        return first + self.step > self.arrays.stop_for(self.keys, self.line(0).position)

    def _terms(self, line: Line, item: Item, first: Value) -> list[Value]:
        """The mask's elements for the lane's columns of a row."""
        mask, column = self.arrays.views["mask"], first + self.column
        if self.by_key:
            steps = mask.steps._replace(down=mask.steps.across, across=mask.steps.down)
            form = replace(mask.form, dense=False)
            mask = mask._replace(form=form, steps=steps, columns=self.arrays.given.queries)
            line = line._replace(item=item)
        return [x for at in range(0, self.step, 8) for x in mask.read(line, column, at, 2)]

    def _sight(self, line: Line, first: Value) -> Callable[[int], Value]:
        """Whether a row sees the streamed row that is so many after `first`."""
        if self.by_key:
            start, stop = line.position - first, self.arrays.given.queries - first
            return lambda column: (start <= column) & (stop > column)
        stop = self.arrays.stop_for(self.keys, line.position) - first
        return lambda column: stop > column

    def scores(
        self, dots: Sums, lines: Sequence[Line], step: Value, terms: Sequence[Sums] | None = None
    ) -> Sums:
        """With minus infinity for the pairs that are hidden. `terms` are any mask's, by row."""
        arrays, (item, first) = self.arrays, self.streamed(step)
        if "mask" in arrays.views and not terms:
            terms = [self._terms(line, item, first) for line in lines]
        scores = Carried(
            tuple(
                arrays.score(x, terms[half_of(i)][i // 4 * 2 + i % 2] if terms else None, True)[0]
                for i, x in enumerate(dots)
            )
        )

        def trim() -> None:
            seen = [self._sight(line, first + self.column) for line in lines]
            pairs = enumerate(scores.get())
            scores.set(tuple(where(seen[half_of(i)](column_of(i)), x, -np.inf) for i, x in pairs))

        when(self.is_edge(first), trim)
        return scores.get()

    def words(self, numbers: Sums) -> list[Value]:
        """Rounded to half precision, in pairs."""
        setting, pairs = self.arrays.setting, zip(numbers[::2], numbers[1::2], strict=True)
        if setting.architecture >= 80:
            return [pack_halves(setting.kind, *pair) for pair in pairs]
        halves = ([encode(x, setting.dtype).astype(np.uint32) for x in pair] for pair in pairs)
        return [low | high << 16 for low, high in halves]

    def write(self, name: str, line: Line, row: Sums) -> Value:
        """The lane's part of a row. This gives whether it is all finite."""
        view, lane = self.arrays.views[name], self.arrays.lane
        row = row[: self.arrays.setting.width(name) // 4]
        wide = len(row) // 8 * 8 if view.form.run == 8 else 0
        for at in range(0, wide, 8):
            words, column = _transposed(self.words(row[at : at + 8]), lane), 4 * self.column
            wanted = view.has(line, column, 4 * at)
            ptx.store_global(*view.address(line, column, 4 * at), words, wanted)
        for at in range(wide, len(row), 2):
            view.write(line, row[at : at + 2], self.column, 4 * at)
        return reduce(lambda rest, x: rest + x * 0.0, row, self.arrays.number(0)) == 0

    def mend(self, warp: Value, lines: Sequence[Line], spoiled: Sequence[Condition]) -> None:
        """Compute again in plain arithmetic those of the warp's rows that are `spoiled`."""
        wanted = [both(x.valid, each) for x, each in zip(lines, spoiled, strict=True)]
        if not isinstance(either(*wanted), Value):
            return
        upper, lower = (ptx_sync.ballot(x) for x in wanted if isinstance(x, Value))

        def each_row() -> None:
            ptx.warp_barrier()  # the first results are stored
            for row in loop(constant(0, np.int32), WARP_ROWS, rolled=True):
                votes = where(row < 8, upper, lower) >> (4 * (row & 7)).view(np.uint32) & 15
                line = self.line(warp * WARP_ROWS + row)._replace(valid=True)
                when(votes != 0, partial(compute_row, self.arrays, line, self.step, mends=True))

        when(upper | lower != 0, each_row)
