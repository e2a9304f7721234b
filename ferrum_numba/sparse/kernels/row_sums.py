"""The product of two sparse matrices, each row of which is a weighted sum of rows of the second.

A first pass counts each row's entries, and a second `fills` them in, sorted by column.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx_sync
from ferrum_numba.backends.cuda.collectives import warp_reduce
from ferrum_numba.core.device import Device
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout
from ferrum_numba.jit.bundles import Carried, repeating
from ferrum_numba.jit.control import loop, minimum, while_loop
from ferrum_numba.jit.native import Variable
from ferrum_numba.jit.simd import count_bits
from ferrum_numba.jit.values import Value, constant, select
from ferrum_numba.sparse.kernels.access import (
    member_of,
    read,
    read_index,
    read_line,
    total_of,
    write,
)
from ferrum_numba.sparse.kernels.merging import PAIR
from ferrum_numba.sparse.kernels.routines import Pass, Routine, Work, operation

_INT64 = np.dtype(np.int64)
_WORD_BITS, _LOG_BITS = 64, 6


@dataclass(frozen=True)
class _RowSums(Routine):
    dtype: DType
    index: DType
    fills: bool


@dataclass(frozen=True)
class MergeRows(_RowSums):
    """On the GPU: each thread of a team walks one sorted row, and the least column goes next."""

    members: int

    @property
    def team(self) -> int:
        return self.members

    def emit(self, item: Value, given: Any) -> None:
        first, stop = read_line(given.a_indptr, item, self.index)
        member, ended = member_of(self.team), int(np.iinfo(self.index).max)
        has_row = first + member < stop
        factor = read(given.a_values, first + member, self.dtype, self.fills and has_row)
        source = read_index(given.a_indices, first + member, self.index, has_row)
        start, end = read_line(given.b_indptr, source, self.index, has_row)

        def head(place: Value) -> tuple[Value, ...]:
            column = select(
                place < end, read(given.b_indices, place, self.index, place < end), ended
            )
            return (
                place,
                column,
                read(given.b_values, place, self.dtype, self.fills and place < end),
            )

        heads, target = Carried(head(start)), Variable(read(given.places, item, _INT64, self.fills))
        with repeating() as stop_if:
            place, column, value = heads.get()
            least = warp_reduce(column, minimum, self.team)
            stop_if(ptx_sync.ballot(least < ended) == 0)
            takes, writes = column == least, (least < ended) & (member == 0)
            heads.set(head(place + takes.astype(_INT64)))
            if self.fills:
                total = total_of(select(takes, factor * value, 0), self.team)
                write(given.out, target.get(), total, writes)
                write(given.columns, target.get(), least, writes)
            target.set(target.get() + writes.astype(_INT64))
        write(given.out, item, target.get(), not self.fills and member == 0)


@dataclass(frozen=True)
class ScatterRows(_RowSums):
    """On the CPU: a thread takes the rows between two `cuts`, and has a word for each column.

    To fill, a tree of `depth` levels of bits marks the columns that it has met, which gives them
    back in order without a sort.
    """

    depth: int

    def _terms(self, given: Any, row: Value) -> Iterator[tuple[Value, Value]]:
        for entry in loop(*read_line(given.a_indptr, row, self.index)):
            factor = read(given.a_values, entry, self.dtype)
            source = read_index(given.a_indices, entry, self.index)
            for place in loop(*read_line(given.b_indptr, source, self.index), rolled=True):
                column = read_index(given.b_indices, place, self.index)
                yield column, factor * read(given.b_values, place, self.dtype)

    def _count(self, given: Any, row: Value, last_met_in: Value) -> None:
        count, mark = Variable(constant(0, _INT64)), (row + 1).astype(self.index)
        for column, _ in self._terms(given, row):
            count.set(count.get() + (read(last_met_in, column, self.index) != mark).astype(_INT64))
            write(last_met_in, column, mark)
        write(given.out, row, count.get())

    def _marked(self, levels: list[Value], word: Any) -> Iterator[Value]:
        """The leaves below a word of the first level, in order. It clears the words as it goes."""
        bits = Variable(read(levels[0], word, _INT64))
        write(levels[0], word, constant(0, _INT64))
        for _ in while_loop(lambda: bits.get() != 0):
            left = bits.get()
            bits.set(left & left - 1)
            below = word * _WORD_BITS + count_bits(~left & left - 1)
            yield from self._marked(levels[1:], below) if levels[1:] else [below]

    def _fill(self, given: Any, row: Value, sums: Value) -> None:
        levels = [sums + _sum_bytes(given.width, self.dtype)]
        for level in range(1, self.depth):
            levels.append(levels[-1] + _level_bytes(given.width, level))
        for column, term in self._terms(given, row):
            write(sums, column, read(sums, column, self.dtype) + term)
            for level, words in enumerate(levels):
                bit = column >> _LOG_BITS * level
                word = bit >> _LOG_BITS if words is not levels[-1] else 0
                write(words, word, read(words, word, _INT64) | 1 << (bit & _WORD_BITS - 1))
        target = Variable(read(given.places, row, _INT64))
        for column in self._marked(levels[::-1], 0):
            write(given.out, target.get(), read(sums, column, self.dtype))
            write(given.columns, target.get(), column.astype(self.index))
            write(sums, column, constant(0, self.dtype))
            target.set(target.get() + 1)

    def emit(self, item: Value, given: Any) -> None:
        work = given.scratch + item * given.work_bytes
        for word in loop(0, given.work_bytes >> 3):
            write(work, word, constant(0, _INT64))
        for row in loop(read(given.cuts, item, _INT64), read(given.cuts, item + 1, _INT64)):
            (self._fill if self.fills else self._count)(given, row, work)


def _sum_bytes(width: Any, dtype: DType) -> Any:
    return width * dtype.itemsize + 63 & -64


def _level_bytes(width: Any, level: int) -> Any:
    return ((width >> min(_LOG_BITS * level, 63)) + 1) * _INT64.itemsize


def _plan(a_values: Layout, a_indices: Layout, a_indptr: Layout, *others: Any) -> Work:
    """With `entries` None it counts."""
    device: Device
    *_, cuts, device, width, longest, entries = others
    dtype, index, fills = a_values.dtype, a_indices.dtype, entries is not None
    if device.type == "cuda":
        team = max(4, 1 << (longest - 1).bit_length())
        only, scratch = Pass(MergeRows(dtype, index, fills, team), a_indptr.size - 1, {}), 0
    else:
        depth = max(3, -(-width.bit_length() // _LOG_BITS)) if fills else 0
        nbytes = _sum_bytes(width, dtype if fills else index)
        nbytes += sum(_level_bytes(width, level + 1) for level in range(depth))
        parts, numbers = cuts.size - 1, {"width": width, "work_bytes": nbytes}
        only, scratch = (
            Pass(ScatterRows(dtype, index, fills, depth), parts, numbers, 1 << 62),
            parts * nbytes,
        )
    if not fills:
        return Work((a_indptr.size - 1,), _INT64, "count entries", [only], scratch)
    columns = {"columns": Layout.contiguous((entries,), index)}
    return Work((entries,), dtype, "sum rows", [only], scratch, columns)


ROW_SUMS = operation("spgemm", _plan, *PAIR, "places", "cuts")
