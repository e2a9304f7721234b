"""The engine's two CPU kernels, each of which works on one tile."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cpu.kernels import vector_bytes
from ferrum_numba.backends.cpu.records import RecordKernel, Span
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.promotion import computed_as, real_dtype
from ferrum_numba.jit import memory, simd
from ferrum_numba.jit.bundles import leaves, spread
from ferrum_numba.jit.control import loop, where
from ferrum_numba.jit.native import branch, fill_bytes
from ferrum_numba.jit.values import Value
from ferrum_numba.tensor.elementwise.numbers import to_store
from ferrum_numba.tensor.elementwise.walk import Formula

SQUARE = 8  # the longest side of what `Move` transposes at a time
_MOST_LANES = 64
_STREAMING_BYTES = 32  # where memory is the limit; wider accesses split NumPy's cache lines
_LONG_FILL_BYTES = 4096
_COSTLY = 100  # instructions an element, past which two vectors at a time would not fit registers


class Place(NamedTuple):
    """A tile's address and strides. A scalar's bits are in its first word or two."""

    start: Any
    step: Any
    pitch: Any


@dataclass(frozen=True)
class Move(RecordKernel):
    """Copies a tile from one place to another, an element at a time.

    If it `turns`, the source is dense along rows and the target down columns, and whole squares
    are transposed in registers.
    """

    itemsize: int
    turns: bool = False

    records = Span, Span, Place, Place

    def run(self, *records: Any) -> None:
        (columns, rows), (source, target) = (span.size for span in records[:2]), records[2:]
        word = np.dtype(f"u{min(self.itemsize, 8)}")
        side = min(SQUARE, _STREAMING_BYTES // self.itemsize)
        whole_rows, whole_columns = (n & -side if self.turns else 0 for n in (rows, columns))

        def at(place: Place, row: Value, column: Value) -> Value:
            return place.start + row * place.pitch + column * place.step

        for row in loop(0, whole_rows, side) if self.turns else ():
            for column in loop(0, whole_columns, side):
                square = [memory.load(at(source, row + i, column), word, side) for i in range(side)]
                for i, vector in enumerate(simd.transposed(square)):
                    memory.store(at(target, row, column + i), vector)
        for row in loop(0, rows):
            for column in loop(
                where(row < whole_rows, whole_columns, 0) if self.turns else 0, columns
            ):
                element = memory.load(at(source, row, column), word, self.itemsize // word.itemsize)
                memory.store(at(target, row, column), element)


def _load_alternate(address: Value, dtype: DType, lanes: int, left: Value) -> Value:
    """The gaps are read too, but not the one after the last element."""
    part = memory.stored_as(dtype)
    both = branch(
        left > lanes,
        partial(memory.load, address, part, 2 * lanes),
        lambda: simd.masked_load(address, part, simd.first_lanes(2 * left - 1, 2 * lanes)),
    )
    return memory.decode(simd.deinterleave(both)[0], dtype)


def _fill(address: Value, dtype: DType, number: Any, count: Value) -> None:
    """`memset` need not read the lines that it overwrites, so it is used where it can be."""
    parts = [simd.reinterpret(part, np.uint8) for part in memory.encode_element(number, dtype)]
    byte, nbytes = parts[0].lane(0), count * dtype.itemsize

    def by_vectors() -> None:
        for at in loop(0, count, leaves(number)[0].lanes):
            simd.store_run(address + at * dtype.itemsize, dtype, number, count - at)

    is_one_byte = simd.all_lanes(simd.joined(parts) == byte) & (nbytes >= _LONG_FILL_BYTES)
    branch(~is_one_byte, by_vectors, lambda: fill_bytes(address, byte, nbytes))


@dataclass(frozen=True)
class Compute(RecordKernel):
    """Along a row, each operand is a "run", "alternate" elements, the "same" one or an "index",
    unless it is a "scalar".

    The end of a row goes through the same vector code as the rest, so that an element's bits do
    not depend on where it lies.
    """

    formula: Formula
    modes: tuple[str, ...]
    dtypes: tuple[DType, ...]
    computed: tuple[DType, ...]

    @property
    def records(self) -> tuple[Any, ...]:
        return Span, Span, *[Place] * len(self.modes)

    @property
    def lanes(self) -> int:
        pairs = zip(self.dtypes, self.modes, strict=True)
        varying = [dtype for dtype, mode in pairs if mode not in ("same", "scalar")]
        widest = max(computed_as(real_dtype(d)).itemsize for d in (*varying, *self.computed))
        if self.formula.cost <= 2 and all(dtype.itemsize == widest for dtype in varying):
            return _STREAMING_BYTES // widest
        vectors = 1 if self.formula.cost > _COSTLY else 2
        return min(_MOST_LANES, vectors * vector_bytes() // widest)

    def run(self, *records: Any) -> None:
        (columns, rows), places = (span.size for span in records[:2]), records[2:]
        lanes, inputs = self.lanes, len(self.modes) - len(self.computed)
        scalars = {
            position: spread(memory.from_bits(places[position][: 1 + (d.itemsize > 8)], d), lanes)
            for position, d in enumerate(self.dtypes)
            if self.modes[position] == "scalar"
        }
        steps = [
            dtype.itemsize if mode == "run" else place.step
            for dtype, mode, place in zip(self.dtypes, self.modes, places, strict=True)
        ]
        for row in loop(0, rows):
            firsts = [place.start + row * place.pitch for place in places]
            same = scalars | {
                position: spread(simd.load_elements(firsts[position], dtype), lanes)
                for position, dtype in enumerate(self.dtypes)
                if self.modes[position] == "same"
            }
            if len(self.computed) == 1 and all(position in same for position in range(inputs)):
                (number,) = self._results([same[position] for position in range(inputs)])
                _fill(firsts[-1], self.dtypes[-1], number, columns)
                continue
            for column in loop(0, columns, lanes):
                left = columns - column
                at = [first + column * step for first, step in zip(firsts, steps, strict=True)]
                numbers = [
                    same[i] if i in same else self._read(i, at[i], steps[i], left)
                    for i in range(inputs)
                ]
                for position, number in enumerate(self._results(numbers), inputs):
                    simd.store_run(at[position], self.dtypes[position], number, left)

    def _read(self, position: int, address: Value, step: Any, left: Value) -> Any:
        if self.modes[position] == "index":
            return simd.lane_numbers(self.lanes) * step + address
        read = simd.load_run if self.modes[position] == "run" else _load_alternate
        return read(address, self.dtypes[position], self.lanes, left)

    def _results(self, numbers: Sequence[Any]) -> list[Any]:
        results = to_store(self.formula(*numbers), self.computed, self.dtypes[len(numbers) :])
        return [spread(number, self.lanes) for number in results]
