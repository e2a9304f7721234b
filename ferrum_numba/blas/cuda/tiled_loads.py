"""Moving an operand's tiles from global to shared memory, one step of k after another."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.backends.cuda.elements import load_elements, store_elements
from ferrum_numba.backends.cuda.ptx_async import copy_async
from ferrum_numba.blas.cuda.operands import Steps
from ferrum_numba.blas.cuda.tiled import Load
from ferrum_numba.blas.cuda.writing import load_run, narrowed
from ferrum_numba.blas.finishing import converted
from ferrum_numba.jit.control import Condition, when
from ferrum_numba.jit.native import Variable
from ferrum_numba.jit.values import Value

_BANKS_BYTES = 128


class Shared(NamedTuple):
    """A place in an operand's tile, `start` bytes into it before swizzling.

    A thread's place and a constant step from it never have a bit in common, so they are swizzled
    apart, and most of the step becomes the instruction's offset.
    """

    spec: Load
    tile: Value
    start: Any = 0

    def _offset(self, line: Any, k: Any) -> Any:
        row, column = self.spec.oriented(line, k)
        return row * self.spec.pitch + column * self.spec.stored.itemsize

    def at(self, line: Any, k: Any) -> Shared:
        return self._replace(start=self.start + self._offset(line, k))

    def address(self, line: int, k: int) -> tuple[Value, int]:
        spec = self.spec
        mask = max(0, min(spec.pitch, _BANKS_BYTES) - spec.granule)
        shift = (max(spec.pitch, _BANKS_BYTES) // spec.granule).bit_length() - 1
        start, step = (x ^ x >> shift & mask for x in (self.start, self._offset(line, k)))
        return self.tile + (start ^ step & mask), step & ~mask

    def run(self, line: int, k: int, count: int) -> list[Any]:
        """Along the shared row."""
        dtype = self.spec.stored
        alignment = count * dtype.itemsize
        return load_elements(*self.address(line, k), dtype, count, alignment, load=ptx.load_shared)


class Sources(NamedTuple):
    """For a step from a thread's first row and column. A run that does not exist is zeros."""

    address: Callable[[int, int], Value]
    exists: Callable[[int, int], Value]


class Loader:
    """Neighbouring threads take neighbouring runs of a shared row, up to so many `lanes`.

    A thread's runs are at its `row` and `column`, plus each of `rows` and `columns`.
    """

    def __init__(self, spec: Load, threads: int, lanes: int) -> None:
        (rows, columns), run, thread = spec.shape, spec.access.run, ptx.thread_index()
        self.spec, lanes = spec, min(lanes, columns // run)
        self.row, self.column = thread >> lanes.bit_length() - 1, (thread & lanes - 1) * run
        self.rows = range(0, rows, threads // lanes)
        self.columns = range(0, columns, lanes * run)
        self.takes_part: Condition = threads // lanes <= rows or self.row < rows

    def advance(self) -> Sources:
        """Those of the next tile."""
        raise NotImplementedError

    def start(self, stage: Value) -> Callable[[], None]:
        """Begin to move the next tile. The function that this returns completes that."""
        spec, access, size = self.spec, self.spec.access, self.spec.stored.itemsize
        sources, held = self.advance(), []
        own = Shared(spec, stage).at(*spec.oriented(self.row, self.column))
        for column in self.columns:
            for row in self.rows:
                at, target = sources.address(row, column), own.address(*spec.oriented(row, column))
                valid = sources.exists(row, column) & self.takes_part
                if spec.copies:
                    copy = partial(copy_async, *target, at, access.alignment, valid)
                    when(self.takes_part, copy)
                else:
                    held.append((target, load_run(access, at, 0, access.run, valid)))

        def complete() -> None:
            for target, run in held:
                elements = [converted(x, spec.stored) for x in run]
                store_elements(
                    *target, spec.stored, elements, access.run * size, self.takes_part,
                    ptx.store_shared,
                )  # fmt: skip

        return complete


class MatrixLoader(Loader):
    """`first` is the tile's first element, with `lines` and `depth` elements left from there."""

    def __init__(
        self, spec: Load, threads: int, first: Value, steps: Steps, lines: Value, depth: Value
    ) -> None:
        self._lines, self._depth = lines, Variable(depth)
        super().__init__(spec, threads, threads)
        self._down, self._across = spec.oriented(steps.down, steps.across)
        self._step = steps.across * spec.depth
        self._source = Variable(first + self._down * self.row + self._across * self.column)

    def advance(self) -> Sources:
        spec, source, depth = self.spec, self._source.get(), self._depth.get()
        self._source.set(source + self._step)
        self._depth.set(depth - spec.depth)
        rows, columns = spec.oriented(self._lines, narrowed(depth))
        rows, columns = rows - self.row, columns - self.column

        def address(row: int, column: int) -> Value:
            along = column * spec.stored.itemsize if spec.access.run > 1 else self._across * column
            return source + self._down * row + along

        return Sources(address, lambda row, column: (rows > row) & (columns > column))
