"""Gather and scatter on the CPU. A thread walks in C order, so the last of several writes stays."""

from __future__ import annotations

import array
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np

from ferrum_numba.backends.cpu.kernels import as_callable, load_kernel
from ferrum_numba.backends.cpu.pool import run_parts, threads_for
from ferrum_numba.core.layout import Dimension
from ferrum_numba.core.plans import Plan, Runner, Task
from ferrum_numba.jit.control import both, loop, where
from ferrum_numba.jit.memory import load, store
from ferrum_numba.jit.native import Variable, branch, copy_bytes, prefetch
from ferrum_numba.jit.values import Value, constant
from ferrum_numba.tensor.indexing.moves import (
    DENSE,
    FIRST_INDEX,
    INDEXED,
    BadIndexError,
    Lookup,
    Move,
    Walk,
    picks,
    resolved,
    summed_as,
)

_WORDS_PER_THREAD = 1 << 16  # so many scattered accesses outlast waking a thread
_CACHED_BYTES = 8 << 20  # over a smaller range, prefetching costs more than the misses
_AHEAD = 24  # elements
_SHORT_RUN = 7  # words, which threads never share
_LONG_RUN_BYTES = 256  # from which the C library copies faster


def _moved(addresses: list[Value], count: Value, strides: list[Value]) -> list[Value]:
    return [at + count * stride for at, stride in zip(addresses, strides, strict=True)]


def _place(addresses: list[Value], positions: list[Value], lookups: list[Lookup]) -> Value:
    offsets = (p * lookup.stride for p, lookup in zip(positions, lookups, strict=True))
    return sum(offsets, addresses[INDEXED])


@dataclass(frozen=True)
class MoveKernel:
    """Takes the addresses of the arrays' pointers and of its constants. It skips a bad index, and
    sets the word after the pointers.

    The constants: a size and a stride for each index, the number of planes and of dimensions, and a
    size and each array's stride for each dimension. The first two dimensions make up a plane.
    With `in_runs`, the first is contiguous on both sides, and one look at the indices serves it.
    A `short_run`, such as a point's coordinates, has its length compiled in.
    """

    gathers: bool
    word_bytes: int
    summed_as: str
    index_dtypes: tuple[str, ...]
    in_runs: bool
    prefetches: bool
    short_run: int = 0

    def _ends(self, dense: Value, indexed: Value) -> tuple[Value, Value]:
        return (indexed, dense) if self.gathers else (dense, indexed)

    def _move(self, dense: Value, indexed: Value) -> None:
        if self.summed_as:
            store(indexed, load(indexed, self.summed_as) + load(dense, self.summed_as))
        else:
            source, target = self._ends(dense, indexed)
            part = min(self.word_bytes, 8)
            store(target, load(source, f"u{part}", self.word_bytes // part))

    def _move_run(self, dense: Value, indexed: Value, words: Any) -> None:
        def word_by_word() -> None:
            for word in loop(0, words):
                self._move(dense + word * self.word_bytes, indexed + word * self.word_bytes)

        nbytes = words * self.word_bytes
        source, target = self._ends(dense, indexed)
        is_short = bool(self.summed_as) or nbytes < _LONG_RUN_BYTES
        branch(is_short, word_by_word, lambda: copy_bytes(target, source, nbytes))

    def _indices(self, addresses: list[Value]) -> list[Value]:
        return [*map(load, addresses[FIRST_INDEX:], self.index_dtypes)]

    def _visit(self, here: list[Value], lookups: list[Lookup], run: Any, verdict: Value) -> None:
        """Indices that count from the start take the fewest instructions."""

        def move_if_inside(positions: list[Value], otherwise: Callable[[], None]) -> None:
            pairs = zip(positions, lookups, strict=True)
            inside = reduce(both, (p.view(np.uint64) < k.size.view(np.uint64) for p, k in pairs))
            move = partial(self._move_run, here[DENSE], _place(here, positions, lookups), run)
            branch(inside, move, otherwise)

        def from_either_end() -> None:
            positions = [resolved(i, k.size)[0] for i, k in zip(indices, lookups, strict=True)]
            move_if_inside(positions, lambda: store(verdict, constant(1, np.int64)))

        indices = self._indices(here)
        move_if_inside([index.astype(np.int64) for index in indices], from_either_end)

    def _walk(
        self, first: list[Value], count: Value, strides: list[Value], lookups: list[Lookup],
        run: Any, verdict: Value,
    ) -> None:  # fmt: skip
        with_hints = count - _AHEAD if self.prefetches else 0
        for at in loop(0, with_hints) if self.prefetches else ():
            ahead = _moved(first, at + _AHEAD, strides)
            prefetch(_place(ahead, [i.astype(np.int64) for i in self._indices(ahead)], lookups))
            self._visit(_moved(first, at, strides), lookups, run, verdict)
        for at in loop(where(with_hints > 0, with_hints, 0), count):
            self._visit(_moved(first, at, strides), lookups, run, verdict)

    def _emit(self, pointers: Value, constants: Value) -> None:
        def words(address: Value, count: int) -> list[Value]:
            return [load(address + 8 * i, np.int64) for i in range(count)]

        arrays = 2 + len(self.index_dtypes)
        starts, verdict = words(pointers, arrays), pointers + 8 * arrays
        *pairs, planes, rank = words(constants, 2 * arrays - 2)
        lookups = [*map(Lookup, pairs[::2], pairs[1::2])]
        table, entry = constants + 8 * (2 * arrays - 2), 8 * (1 + arrays)
        (width, *across), (height, *down) = (words(table + i * entry, 1 + arrays) for i in (0, 1))
        for plane in loop(0, planes):
            rest, corner = Variable(plane.view(np.uint64)), [Variable(at) for at in starts]
            for dimension in loop(2, rank):
                size, *strides = words(table + dimension * entry, 1 + arrays)
                coordinate = (rest.get() % size.view(np.uint64)).view(np.int64)
                rest.set(rest.get() // size.view(np.uint64))
                for variable, stride in zip(corner, strides, strict=True):
                    variable.set(variable.get() + coordinate * stride)
            first = [variable.get() for variable in corner]
            if self.in_runs:
                self._walk(first, height, down, lookups, self.short_run or width, verdict)
            else:
                for row in loop(0, height):
                    self._walk(_moved(first, row, down), width, across, lookups, 1, verdict)

    def build(self) -> Callable[..., None]:
        from ferrum_numba.jit.host import unrolled

        @unrolled
        def body(pointers: Value, constants: Value) -> None:
            self._emit(pointers, constants)

        def move(pointers: int, constants: int) -> None:
            body(pointers, constants)

        return move


def _parts(move: Move, walk: Walk) -> list[tuple[list[int], array.array[int]]]:
    """For each thread, the offsets of its arrays and its kernel's constants."""
    unit = Dimension(1, (0,) * len(walk.slots))
    dimensions = [*walk.dimensions, unit][: max(2, len(walk.dimensions))]
    words = math.prod(dimension.size for dimension in dimensions)
    threads = threads_for(words, _WORDS_PER_THREAD)
    anywhere = move.action == "gather" or move.unique
    # Threads that wrote to the same element would race, and those in one cache line would crawl.
    free = [
        (min(axis.size, threads), at)
        for at, axis in enumerate(dimensions)
        if anywhere or (not picks(axis) and axis.size * abs(axis.strides[1]) >= 256 * threads)
        if at or axis.size > _SHORT_RUN
    ]
    threads, shared = max(free, default=(1, 0))
    whole, parts = dimensions[shared], []
    for part in range(threads):
        first, last = (whole.size * end // threads for end in (part, part + 1))
        dimensions[shared] = Dimension(last - first, whole.strides)
        constants = [number for lookup in walk.lookups for number in lookup]
        constants += math.prod(axis.size for axis in dimensions[2:]), len(dimensions)
        constants += [number for axis in dimensions for number in (axis.size, *axis.strides)]
        parts.append(([first * stride for stride in whole.strides], array.array("q", constants)))
    return parts


def plan(task: Task[Move]) -> Plan:
    move, walk = task.problem, Walk.of(task)
    gathers, parts = move.action == "gather", _parts(move, walk)
    word, (dense_step, indexed_step, *others) = walk.word_bytes, walk.dimensions[0].strides
    in_runs = dense_step == indexed_step == word and not any(others)
    far = sum(size * abs(stride) for size, stride in walk.lookups) > _CACHED_BYTES
    width = walk.dimensions[0].size
    short_run = width if in_runs and width <= _SHORT_RUN else 0
    kernel = MoveKernel(gathers, word, summed_as(move), walk.index_dtypes, in_runs, far, short_run)

    def load_runner() -> Runner:
        function = as_callable(load_kernel(kernel), 2)

        def run(stream: int, *pointers: int) -> None:
            def work(part: int) -> None:
                offsets, constants = parts[part]
                places = zip(walk.slots, offsets, strict=True)
                words = array.array("q", [*(pointers[slot] + at for slot, at in places), 0])
                function(words.buffer_info()[0], constants.buffer_info()[0])
                if words[-1] and move.check:
                    raise BadIndexError("an index is out of bounds")

            run_parts(work, len(parts))

        return Runner(run)

    return Plan(move.action, (kernel,), 0, load_runner)
