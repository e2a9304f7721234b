"""The GPU kernel for one pass of a reduction."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx, ptx_async
from ferrum_numba.backends.cuda.collectives import reduce_interleaved
from ferrum_numba.backends.cuda.division import coordinates_of, quotient
from ferrum_numba.backends.cuda.elements import load_elements, store_elements
from ferrum_numba.core.layout import alignment_of
from ferrum_numba.jit.bundles import Carried, leaves, shaped_like
from ferrum_numba.jit.control import Condition, loop, minimum, when, where
from ferrum_numba.jit.gpu import cuda_jit, unrolled
from ferrum_numba.jit.values import Value, constant
from ferrum_numba.tensor.reductions.cuda import THREADS, Constants, ReduceKernel, log2
from ferrum_numba.tensor.reductions.passes import Axis, planes
from ferrum_numba.tensor.reductions.reducer import Chunk


def offsets_at(coordinates: Sequence[Value], axes: Sequence[Axis]) -> Axis:
    """How far a place is from the origin, in each of the strides. Its `size` is None."""
    wide = [coordinate.astype(np.int64) for coordinate in coordinates]
    terms = [[c * stride for stride in axis[1:]] for c, axis in zip(wide, axes, strict=True)]
    return Axis(None, *(sum(column[1:], column[0]) for column in zip(*terms, strict=True)))


class _Thread:
    """One thread's share: every `group`-th access of one part of its output, or of its columns."""

    def __init__(self, spec: ReduceKernel, source: Value, given: Constants) -> None:
        self.spec, self.source, self.given = spec, source, given
        self.reducer = spec.recipe.reducer()
        thread, block = ptx.thread_index(), ptx.block_index().view(np.uint32)
        group, apart = given.group.astype(np.int32), given.apart.astype(np.int32)
        self.group, self.apart = 1 << group, 1 << apart
        self.member = thread >> apart & self.group - 1
        slot = where(apart > 0, thread & self.apart - 1, thread >> group)

        part = quotient(block, given.tiles)
        counter = np.uint64 if spec.wide else np.uint32
        tile = (block - part * given.tiles.size.astype(np.uint32)).astype(counter)
        output = (tile << (log2(THREADS) - group).astype(counter)) + slot.astype(counter)
        output *= spec.columns
        self.has_output = output < given.outputs.astype(counter)
        at = offsets_at(coordinates_of(output, given.sizes), given.kept)
        along, start = given.along, part.astype(np.int64) * given.span
        self.first = at.source + start * along.source
        self.target = at.target + part.astype(np.int64) * along.target
        self.position = at.position + start * along.position
        length = minimum(along.size - start, given.span).astype(np.int32)
        self.length = where(self.has_output, length, 0)
        self.states = Carried((self.reducer.identity,) * spec.columns)

    def _load(self, offset: Value, count: int, valid: Condition) -> list[Any]:
        spec, reducer = self.spec, self.reducer
        if not spec.reads_states:
            dtype = spec.recipe.source
            alignment = spec.alignments[0] if count == 1 else alignment_of(count * dtype.itemsize)
            return load_elements(self.source + offset, 0, dtype, count, alignment, valid)
        starts = planes(self.source, self.given.source_pitch, reducer.fields)
        values = [
            ptx.load_global(start + offset * field.itemsize, 0, field, 1, valid)[0]
            for start, field in zip(starts, reducer.fields, strict=False)
        ]
        return [shaped_like(reducer.identity, values)]

    def take(self, start: Any, stop: Value, loads: int, run: int) -> None:
        """Add this thread's share of a range of its part, whose length is a multiple of `run`."""
        reducer, along, columns = self.reducer, self.given.along, self.spec.columns
        step = self.group * run
        for i in loop(start + self.member * run, stop, step * loads):
            offset, valid, held = self.first + i.astype(np.int64) * along.source, [], []
            for k in range(loads):
                valid.append(k == 0 or i + k * step < stop)
                held.append(self._load(offset, run * columns, valid[-1]))
                offset += step.astype(np.int64) * along.source

            def position(column: int, number: Value, i: Value = i) -> Value:
                index = i + (number >> log2(run)) * step + (number & run - 1)
                first = self.position + column * self.given.kept[0].position
                return first + index.astype(np.int64) * along.position

            valid = [each_valid for each_valid in valid for _ in range(run)]
            by_column = [[x for items in held for x in items[c::columns]] for c in range(columns)]
            if self.spec.reads_states:
                fresh = [reducer.merge(states, valid) for states in by_column]
            else:
                fresh = [
                    reducer.gather(Chunk(items, valid, partial(position, c)))
                    for c, items in enumerate(by_column)
                ]
            self.states.set(self.combine(self.states.get(), fresh))

    def take_all(self) -> None:
        run = self.spec.run
        if run == 1:
            return self.take(0, self.length, self.spec.loads, 1)
        elements_in = (self.source + self.first).astype(np.int32) >> log2(self.spec.alignments[0])
        head = minimum(-elements_in & run - 1, self.length)
        tail = head + (self.length - head & -run)
        self.take(head, tail, self.spec.loads, run)
        for end in loop(constant(0, np.int32), where(tail - head < self.length, 2, 0)):
            self.take(end * tail, where(end > 0, self.length, head), 1, 1)

    def combine(self, a: Sequence[Any], b: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(map(self.reducer.combine, a, b))

    def write(self, target: Value, states: Sequence[Any]) -> None:
        spec, reducer = self.spec, self.reducer
        for column, state in enumerate(states):
            offset = self.target + column * self.given.kept[0].target
            if spec.writes_states:
                starts = planes(target, self.given.target_pitch, reducer.fields)
                for start, value in zip(starts, leaves(state), strict=False):
                    ptx.store_global(start + offset * value.dtype.itemsize, 0, [value])
                continue
            result = reducer.finish(state, self.given.divisor)
            numbers = result if isinstance(result, tuple) else [result]
            store_elements(target + offset, 0, spec.recipe.result, numbers, spec.alignments[1])


def build(spec: ReduceKernel) -> Any:
    @unrolled
    def reduce_part(source: Value, target: Value, given: Constants) -> None:
        thread = _Thread(spec, source, given)
        ptx_async.follow_earlier_launches()
        thread.take_all()
        states = reduce_interleaved(
            thread.states.get(), thread.combine, thread.apart, thread.group, THREADS
        )
        when(thread.has_output & (thread.member == 0), lambda: thread.write(target, states))

    @cuda_jit
    def reduce(source: int, target: int, constants: Constants) -> None:
        """A block takes one part of the axis for a tile of outputs, each shared by a group.

        Along rows a group's threads are neighbours. Down columns, neighbours have neighbouring
        outputs. Either way a warp's accesses lie side by side.
        """
        reduce_part(source, target, constants)

    return reduce
