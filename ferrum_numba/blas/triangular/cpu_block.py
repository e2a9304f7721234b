"""Solving by, or multiplying by, a small triangle on the CPU. Lanes are columns of `b`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from ferrum_numba.backends.cpu.program import Kernel
from ferrum_numba.blas.sums import multiply_add, zero
from ferrum_numba.blas.triangular.arithmetic import Reciprocal, diagonal_term
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.promotion import real_dtype
from ferrum_numba.jit import simd, spaced
from ferrum_numba.jit.bundles import Carried, leaves, shaped_like, spread
from ferrum_numba.jit.control import loop, minimum, when, where
from ferrum_numba.jit.memory import load, store
from ferrum_numba.jit.values import Value
from ferrum_numba.tensor.elementwise.numbers import cast

_ROWS = 4  # whose sums are in registers together


class _Arguments(NamedTuple):
    """`a` is a lower triangle, whose rows belong with those of the buffer from `first_row` on."""

    a: Any
    a_item: Any
    a_down: Any
    a_across: Any
    b: Any
    b_item: Any
    b_down: Any
    b_across: Any
    out: Any
    out_item: Any
    out_down: Any
    out_across: Any
    buffer: Any
    first_row: Any
    row_step: Any
    n: Any
    columns_left: Any
    items_left: Any
    items: Any
    unit_diagonal: Any


@dataclass(frozen=True)
class TriangularBlock(Kernel):
    """Copies `vectors` of columns into a buffer, works on them there, and copies them out.

    `orders` say whether `b` and the result are dense "across", dense "down" or "scattered".
    """

    solves: bool
    conjugate: bool
    source: DType
    dtype: DType
    orders: tuple[str, str]
    lanes: int
    vectors: int
    Arguments = _Arguments

    @property
    def vector_bytes(self) -> int:
        return self.lanes * self.dtype.itemsize

    def _get(self, address: Value) -> Any:
        """In the buffer, a vector's real parts come before its imaginary parts."""
        part = real_dtype(self.dtype)
        offsets = range(0, self.vector_bytes, self.lanes * part.itemsize)
        return shaped_like(zero(self.dtype), (load(address + i, part, self.lanes) for i in offsets))

    def _put(self, address: Value, number: Any) -> None:
        for i, part in enumerate(leaves(number)):
            store(address + i * self.lanes * part.dtype.itemsize, part)

    def emit(self, given: _Arguments) -> None:
        for item in loop(0, minimum(given.items_left, given.items)):
            b, out = given.b + item * given.b_item, given.out + item * given.out_item
            self._each_vector(given, partial(self._copy_in, given, b))
            for done in loop(0, given.n, _ROWS):
                top = done if self.solves else (given.n - 1 & -_ROWS) - done
                self._rows(given, given.a + item * given.a_item, top)
            self._each_vector(given, partial(self._copy_out, given, out))

    def _each_vector(self, given: _Arguments, copy: Callable[[Value, Value], None]) -> None:
        for column in loop(0, self.vectors * self.lanes, self.lanes):
            copy(given.buffer + column * self.dtype.itemsize, column)

    def _copy_in(self, given: _Arguments, b: Value, buffer: Value, column: Value) -> None:
        pitch, count, lanes = (
            self.vectors * self.vector_bytes,
            given.columns_left - column,
            self.lanes,
        )
        if self.orders[0] == "down":
            last = given.columns_left - 1
            starts = [b + minimum(column + j, last) * given.b_across for j in range(lanes)]
            for row in loop(0, given.n, lanes):
                at, rows = row * self.dtype.itemsize, given.n - row
                square = [spaced.read(x + at, None, self.dtype, lanes, rows) for x in starts]
                for i, number in enumerate(_transposed(square)):
                    self._put(buffer + (row + i) * pitch, number)
            return
        step = None if self.orders[0] == "across" else given.b_across
        for row in loop(0, given.n):
            address = b + row * given.b_down + column * given.b_across
            if lanes == 1:
                self._put(buffer + row * pitch, simd.load_elements(address, self.dtype))
            else:
                at_most = minimum(count, lanes)
                self._put(
                    buffer + row * pitch, spaced.read(address, step, self.dtype, lanes, at_most)
                )

    def _copy_out(self, given: _Arguments, out: Value, buffer: Value, column: Value) -> None:
        pitch, lanes = self.vectors * self.vector_bytes, self.lanes
        count, first = minimum(given.columns_left - column, lanes), out + column * given.out_across
        if self.orders[1] == "down":
            for row in loop(0, given.n, lanes):
                square = [self._get(buffer + (row + i) * pitch) for i in range(lanes)]
                for j, number in enumerate(_transposed(square)):
                    address = first + row * given.out_down + j * given.out_across
                    rows = where(j < count, given.n - row, 0)
                    spaced.write(address, None, self.dtype, number, rows)
            return
        for row in loop(0, given.n):
            address, number = first + row * given.out_down, self._get(buffer + row * pitch)
            if lanes == 1:
                simd.store_elements(address, self.dtype, number)
            else:
                step = None if self.orders[1] == "across" else given.out_across
                spaced.write(address, step, self.dtype, number, count)

    def _rows(self, given: _Arguments, a: Value, top: Value) -> None:
        """Left-looking. Rows past the last stand in for it, and are not stored."""
        rows = [minimum(top + i, given.n - 1) for i in range(_ROWS)]
        starts = [a + row * given.a_down for row in rows]
        offsets = range(0, self.vectors * self.vector_bytes, self.vector_bytes)

        def element(i: int, k: Value) -> Any:
            found = cast(
                simd.load_elements(starts[i] + k * given.a_across, self.source), self.dtype
            )
            return found.conjugate() if self.conjugate else found

        def held(k: Value) -> list[Any]:
            return [self._get(given.first_row + k * given.row_step + at) for at in offsets]

        def keep(k: Value, numbers: Sequence[Any]) -> None:
            for at, number in zip(offsets, numbers, strict=True):
                self._put(given.first_row + k * given.row_step + at, number)

        sums = [Carried((spread(zero(self.dtype), self.lanes),) * self.vectors) for _ in rows]

        def add(k: Value, x: Sequence[Any], first: int) -> None:
            for i in range(first, _ROWS):
                sums[i].set(tuple(map(partial(multiply_add, element(i, k)), x, sums[i].get())))

        for k in loop(0, top):
            add(k, held(k), 0)
        is_unit = given.unit_diagonal != 0
        for i, row in enumerate(rows):
            pairs, diagonal = list(zip(held(row), sums[i].get(), strict=True)), element(i, row)
            if self.solves:
                divided = Reciprocal.of(diagonal).times
                x = results = [where(is_unit, b - total, divided(b - total)) for b, total in pairs]
            else:
                x = [b for b, _ in pairs]
                results = [diagonal_term(diagonal, b, is_unit) + total for b, total in pairs]
            add(row, x, i + 1)
            when(top + i < given.n, partial(keep, row, results))


def _transposed(square: Sequence[Any]) -> list[Any]:
    planes = map(simd.transposed, zip(*map(leaves, square), strict=True))
    return [shaped_like(square[0], parts) for parts in zip(*planes, strict=True)]
