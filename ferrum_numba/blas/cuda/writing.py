"""Reading runs of a matrix, and finishing and storing results, in `@unrolled` code."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.backends.cuda.addressing import strided_offsets
from ferrum_numba.backends.cuda.elements import load_elements, store_elements
from ferrum_numba.blas.cuda.operands import Access, Ending, Steps, Targets
from ferrum_numba.blas.sums import add
from ferrum_numba.core.layout import WIDEST_ACCESS
from ferrum_numba.jit.bundles import pairwise
from ferrum_numba.jit.control import Condition, both, loop, minimum, where
from ferrum_numba.jit.memory import from_bits
from ferrum_numba.jit.values import Value

_FAR = 1 << 30  # beyond any tile
_LINE_BYTES = 128

Sums = list[list[Any]]
Places = Sequence[tuple[Value, Value]]
# From the row and column at which each of a thread's runs starts, and their sums, to better sums.
Mend = Callable[[Places, Sums], Sums]


def narrowed(distance: Value) -> Value:
    """An int64 as an int32 that compares in the same way with any place in a tile."""
    return where(distance < -_FAR, -_FAR, minimum(distance, _FAR)).astype(np.int32)


def address_of(first: Value, steps: Steps, item: Sequence[Value], row: Any, column: Any) -> Value:
    """`item` has a coordinate for each batch axis."""
    for place, step in zip((row, column, *item), (*steps[:2], *steps.batch), strict=False):
        first += step * (place.astype(np.int64) if isinstance(place, Value) else place)
    return first


def load_run(
    access: Access, address: Value, across: Value | int, count: int, valid: Condition = True
) -> list[Any]:
    """`count` elements of a row, or zeros."""
    dtype, run = access.dtype, min(access.run, count)
    if access.repeats:
        return load_elements(address, 0, dtype, 1, access.alignment, valid) * count
    elements = []
    for start in range(0, count, run):
        at = (address, start * dtype.itemsize) if run > 1 else (address + across * start, 0)
        elements += load_elements(
            *at, dtype, run, min(access.alignment, run * dtype.itemsize), valid
        )
    return [x.conjugate() for x in elements] if access.conjugate else elements


class Writer:
    """Writes a tile of one item's result. Rows and columns are int32s from (`top`, `left`).

    `buffers` are the `ending_buffers`. `rows` and `columns` are how many are left from there.
    """

    def __init__(
        self,
        ending: Ending,
        buffers: Sequence[Value],
        given: Targets,
        item: Sequence[Value],
        top: Value,
        left: Value,
    ) -> None:
        self.ending, self._steps, self._given = ending, given.steps, given
        self.top, self.left = top, left = top.astype(np.int64), left.astype(np.int64)
        self.rows, self.columns = narrowed(given.m - top), narrowed(given.n - left)
        self._diagonal = narrowed(top - left)
        words, self._origins = iter(buffers), []
        accesses = ending.out, *(access for _, access in ending.terms)
        for access, steps in zip(accesses, given.steps, strict=True):
            if access.by_value:
                bits = [next(words) for _ in range(0, access.dtype.itemsize, 8)]
                self._origins.append(from_bits(bits, access.dtype))
            else:
                row = 0 if given.folds else top
                self._origins.append(address_of(next(words), steps, item, row, left))

    def wants(self, row: Any, column: Any) -> Condition:
        return both((self.rows > row) & (self.columns > column), self._in_triangle(row, column))

    def wants_any(self, rows: int, columns: int) -> Condition:
        """Whether a tile of this size reaches the triangle."""
        lower = self.ending.triangle == "lower"
        return self._in_triangle(*((rows - 1, 0) if lower else (0, columns - 1)))

    def _in_triangle(self, row: Any, column: Any) -> Condition:
        if not self.ending.triangle:
            return True
        below = self._diagonal + row - column
        return below >= 0 if self.ending.triangle == "lower" else below <= 0

    def _address(self, which: int, access: Access, row: Any, column: Any) -> Value:
        origin, steps, given = self._origins[which], self._steps[which], self._given
        if given.folds:
            strides, position = (steps.down, *given.folded[which]), self.top.astype(np.int32) + row
            origin += strided_offsets(position.view(np.uint32), given.folds, strides)[0]
            row = 0
        if access.run > 1:
            return address_of(origin, steps, (), row, 0) + column * access.dtype.itemsize
        return address_of(origin, steps, (), row, 0 if access.repeats else column)

    def terms(self, row: Any, column: Any, count: int, valid: Condition) -> list[dict[str, Any]]:
        """The terms of each element of a run."""
        found: list[dict[str, Any]] = [{} for _ in range(count)]
        for which, (name, access) in enumerate(self.ending.terms, 1):
            elements = [self._origins[which]] * count
            if not access.by_value:
                address = self._address(which, access, row, column)
                elements = load_run(access, address, self._steps[which].across, count, valid)
            for terms, element in zip(found, elements, strict=True):
                terms[name] = element
        return found

    def prefetch(self, term: str, shape: tuple[int, int], thread: Value, threads: int) -> None:
        """Start to bring a term's tile into L2, if there is such a term."""
        ending = self.ending
        outer, inner = shape[::-1] if ending.by_columns else shape
        for which, (name, access) in enumerate(ending.terms, 1):
            run = min(inner, _LINE_BYTES // access.dtype.itemsize)
            runs = inner // run
            for first in range(0, outer * runs if name == term else 0, threads):
                line, along = (thread + first) // runs, (thread + first) % runs * run
                row, column = (along, line) if ending.by_columns else (line, along)
                wanted = both(self.wants(row, column), line < outer)
                ptx.prefetch(self._address(which, access, row, column), wanted)

    def write(
        self, runs: Sequence[tuple[Any, Any, Sequence[Any]]], valid: Condition = True
    ) -> None:
        """Each run is a row, a column and `out.run` sums. All the loads precede the stores."""
        out = self.ending.out
        wanted = [both(valid, self.wants(row, column)) for row, column, _ in runs]
        terms = [self.terms(*run[:2], out.run, ok) for run, ok in zip(runs, wanted, strict=True)]
        for (row, column, sums), others, ok in zip(runs, terms, wanted, strict=True):
            results = list(map(self.ending.finish, sums, others))
            address = self._address(0, out, row, column)
            store_elements(address, 0, out.dtype, results, out.alignment, ok)

    def drain(
        self,
        slices: Sequence[Value],
        pitch: int,
        corner: tuple[Any, Any],
        shape: tuple[int, int],
        thread: Value,
        threads: int,
        mend: Mend | None = None,
    ) -> None:
        """Write a block of sums that is the total of `slices` of shared memory."""
        dtype, run = self.ending.accumulator, self.ending.out.run
        alignment = min(WIDEST_ACCESS, run * dtype.itemsize)

        def summed(row: Value, column: Value, offset: int) -> list[Any]:
            at = row * pitch + column * dtype.itemsize
            parts = [
                tuple(
                    load_elements(first + at, offset, dtype, run, alignment, load=ptx.load_shared)
                )
                for first in slices
            ]
            return list(pairwise(add, parts))

        by_columns = self.ending.by_columns and run == 1
        outer, inner = shape[::-1] if by_columns else shape
        lanes = inner // run
        apart, along = threads // lanes, (thread & lanes - 1) * run
        steps = range(0, apart * max(1, min(outer // apart, 16 // run, 8)), apart)
        last = minimum(self.columns - corner[1] if by_columns else self.rows - corner[0], outer)
        for line in loop(thread >> lanes.bit_length() - 1, last, steps.stop, rolled=True):
            row, column = (along, line) if by_columns else (line, along)
            moves = [(0, step) if by_columns else (step, 0) for step in steps]
            sums = [summed(row, column, i * pitch + j * dtype.itemsize) for i, j in moves]
            places = [(row + i + corner[0], column + j + corner[1]) for i, j in moves]
            if mend is not None:
                sums = mend(places, sums)
            self.write([(*place, run) for place, run in zip(places, sums, strict=True)])
