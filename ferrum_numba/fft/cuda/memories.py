"""One line's elements in global memory, in shared memory, or across a cluster."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.backends.cuda.elements import load_parts, store_parts
from ferrum_numba.core.dtypes import DType
from ferrum_numba.fft.cuda.specs import Access
from ferrum_numba.jit import memory
from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.control import Condition, both
from ferrum_numba.jit.indices import Index, staged
from ferrum_numba.jit.trace import remember
from ferrum_numba.jit.values import Value, constant

# By an access's `by_columns` and `once`.
_LOADS = {
    (False, False): ptx.load_global,
    (False, True): ptx.load_once,
    (True, False): ptx.load_with_cache_line,
    (True, True): ptx.load_once_with_cache_line,
}


class Memory(Protocol):
    """With `pair`, real elements 2 * index and 2 * index + 1 move as one Complex."""

    def load(self, index: Any, valid: Condition, pair: bool = False) -> Complex: ...

    def store(self, index: Any, value: Complex, valid: Condition, pair: bool = False) -> None: ...


def registers(value: Complex, precision: DType, count: int = 2) -> list[Value]:
    parts = (value.real, value.imag)[:count]
    return [part if isinstance(part, Value) else constant(part, precision) for part in parts]


def address_of(base: Value, index: Any, stride: Any) -> tuple[Value, int]:
    """base + index * stride, as a register that neighbouring elements share and a constant."""
    if not isinstance(index, Index):
        if isinstance(index, Value):
            return base + index.astype(base.dtype) * stride, 0
        index = Index(offset=index)
    varying = index.varying
    start = remember(
        (base, varying, stride), lambda: base + varying.staged().astype(base.dtype) * stride
    )
    if isinstance(stride, int):
        return start, index.offset * stride
    return start + stride * index.offset, 0


def look_up(table: Value, index: Any, precision: DType, valid: Condition = True) -> Complex:
    address = address_of(table, index, 2 * precision.itemsize)
    return Complex(*ptx.load_table(*address, precision, 2, valid))


@dataclass(frozen=True, eq=False)
class GlobalLine:
    """A line past the end of the batch reads as the last one and, not `exists`, is not written."""

    access: Access
    precision: DType
    start: Value
    step: Value
    exists: Condition

    @property
    def _parts(self) -> int:
        return 2 if self.access.dtype.kind == "c" else 1

    def _locate(self, index: Any, pair: bool) -> tuple[Value, int]:
        stride = self.access.dtype.itemsize if self.access.contiguous else self.step
        return address_of(self.start, 2 * index if pair else index, stride)

    def load(self, index: Any, valid: Condition, pair: bool = False) -> Complex:
        if pair and not self.access.contiguous:
            return Complex(*(self.load(2 * index + i, valid).real for i in (0, 1)))
        dtype, count = self.access.dtype, 2 if pair else self._parts
        stored = load_parts(
            *self._locate(index, pair),
            memory.stored_as(dtype),
            count,
            self.access.alignment,
            valid,
            _LOADS[self.access.by_columns, self.access.once],
        )
        return Complex(*(memory.decode(part, dtype).astype(self.precision) for part in stored))

    def store(self, index: Any, value: Complex, valid: Condition, pair: bool = False) -> None:
        if pair and not self.access.contiguous:
            self.store(2 * index, Complex(value.real), valid)
            self.store(2 * index + 1, Complex(value.imag), valid)
            return
        parts = registers(value, self.precision, 2 if pair else self._parts)
        store = ptx.store_once if self.access.once else ptx.store_global
        wanted = both(valid, self.exists)
        store_parts(*self._locate(index, pair), parts, self.access.alignment, wanted, store)


@dataclass(frozen=True, eq=False)
class DenseLine:
    """A line that starts `origin` elements into a gapless tile, which has `remaining` elements.

    Threads that run on from line to line then need no address of their own for each.
    """

    tile: GlobalLine
    origin: Index
    remaining: Value

    def _within(self, index: Any, valid: Condition, pair: bool) -> tuple[Any, Condition]:
        position = index + (self.origin // 2 if pair else self.origin)
        return position, both(valid, position * (1 + pair) < self.remaining)

    def load(self, index: Any, valid: Condition, pair: bool = False) -> Complex:
        return self.tile.load(*self._within(index, valid, pair), pair)

    def store(self, index: Any, value: Complex, valid: Condition, pair: bool = False) -> None:
        position, valid = self._within(index, valid, pair)
        self.tile.store(position, value, valid, pair)


@dataclass(frozen=True, eq=False)
class SharedLine:
    """`start` counts complex elements from `base`, even if the line's own are `real`.

    A line of complex elements may have them `step` apart.
    """

    base: Value
    precision: DType
    start: Any
    real: bool = False
    step: int = 1

    def _locate(self, index: Any, pair: bool) -> tuple[Value, int, int]:
        count = 1 if self.real and not pair else 2
        position = self.start * (2 // count) + index * self.step
        return *address_of(self.base, position, count * self.precision.itemsize), count

    def load(self, index: Any, valid: Condition, pair: bool = False) -> Complex:
        address, offset, count = self._locate(index, pair)
        return Complex(*ptx.load_shared(address, offset, self.precision, count, valid))

    def store(self, index: Any, value: Complex, valid: Condition, pair: bool = False) -> None:
        address, offset, count = self._locate(index, pair)
        ptx.store_shared(address, offset, registers(value, self.precision, count), valid)


@dataclass(frozen=True, eq=False)
class TransposedLine:
    """Row `row` of a plane, stored so that each of its elements lands in a line of its own.

    Those lines are `pitch` apart from `start`, with `lines_per_block` in each block of the cluster.
    """

    base: Value
    precision: DType
    start: Any
    row: Any
    pitch: int
    real: bool
    lines_per_block: int | None

    def load(self, index: Any, valid: Condition, pair: bool = False) -> Complex:
        raise TypeError("a transposed line is only written")

    def store(self, index: Any, value: Complex, valid: Condition, pair: bool = False) -> None:
        if pair:
            self.store(2 * index, Complex(value.real), valid)
            self.store(2 * index + 1, Complex(value.imag), valid)
            return
        base, count, write = self.base, 1 if self.real else 2, ptx.store_shared
        if self.lines_per_block is not None:
            rank, index = index // self.lines_per_block, index % self.lines_per_block
            base, write = (
                remember((self.base, "in block", rank), lambda: self._in(rank)),
                ptx.store_cluster,
            )
        position = (self.start + index * self.pitch) * (2 // count) + self.row
        address = address_of(base, position, count * self.precision.itemsize)
        write(*address, registers(value, self.precision, count), valid)

    def _in(self, rank: Any) -> Value:
        rank = staged(rank)
        return ptx.address_in_block(
            self.base, rank if isinstance(rank, Value) else constant(rank, np.int32)
        )
