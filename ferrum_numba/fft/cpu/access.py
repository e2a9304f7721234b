"""Loading and storing a vector of elements, however they lie in memory."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.core.dtypes import DType
from ferrum_numba.jit import simd
from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.control import Condition, both, when, where
from ferrum_numba.jit.memory import decode, load, store, stored_as
from ferrum_numba.jit.ramps import ramps
from ferrum_numba.jit.runs import Anywhere, Run, Strided
from ferrum_numba.jit.values import Value, constant, select


class Lanes(enum.Enum):
    """Where the lanes of a vector come from."""

    ALONG = enum.auto()  # elements of one contiguous line
    ADJACENT = enum.auto()  # one element of several lines that lie side by side
    SPLIT = enum.auto()  # a work buffer: all the real parts, then all the imaginary ones
    SHARED = enum.auto()  # one element of one line, for every lane
    STRIDED = enum.auto()  # anywhere
    ROWS = enum.auto()  # one element of several contiguous lines, reached only by transposing


class Form(NamedTuple):
    dtype: DType
    lanes: Lanes


class Vectors(NamedTuple):
    """The registers that a kernel computes in."""

    precision: DType
    width: int

    @property
    def part_bytes(self) -> int:
        return self.width * self.precision.itemsize

    @property
    def element_bytes(self) -> int:
        """The size of a vector of complex numbers."""
        return 2 * self.part_bytes

    def filled(self, part: Any) -> Value:
        if isinstance(part, Value):
            return part.broadcast(self.width)
        return constant(part, self.precision, self.width)

    def load(self, address: Value) -> Complex:
        """A `SPLIT` element."""
        parts = (address, address + self.part_bytes)
        return Complex(*(load(at, self.precision, self.width) for at in parts))

    def store(self, address: Value, z: Complex) -> None:
        store(address, self.filled(z.real))
        store(address + self.part_bytes, self.filled(z.imag))

    def load_scalar(self, address: Value) -> Complex:
        parts = (address, address + self.precision.itemsize)
        return Complex(*(load(at, self.precision) for at in parts))

    def first_lanes(self, count: Value, per_lane: int = 1) -> Value:
        """The mask of the first `count` lanes, for vectors with `per_lane` numbers in each."""
        lanes = simd.constants([i // per_lane for i in range(per_lane * self.width)], np.int32)
        return lanes < where(count < self.width, count, self.width).astype(np.int32)

    def number(self, bits: Value) -> Value:
        return bits.view(np.float64).astype(self.precision)


@dataclass(frozen=True)
class Access:
    """One array's lines. Lanes outside `live` are never touched.

    With lanes along a line an index is a vector; with lanes across lines it is a scalar.
    """

    vectors: Vectors
    form: Form
    address: Value
    stride: Any
    lane_stride: Any
    live: Value

    @property
    def _stored(self) -> DType:
        return stored_as(self.form.dtype)

    @property
    def _parts(self) -> int:
        return 2 if self.form.dtype.kind == "c" else 1

    def load(self, index: Any, valid: Condition = True) -> Complex:
        if valid is False:
            return Complex(0.0)
        if self.form.lanes in (Lanes.SPLIT, Lanes.SHARED):
            return where(valid, self._load_whole(where(valid, index, 0)), Complex(0.0))
        return self._decoded(self._load(index, both(self.live, valid), self._parts))

    def store(self, index: Any, z: Complex, valid: Condition = True) -> None:
        parts = [self.vectors.filled(part) for part in (z.real, z.imag)[: self._parts]]
        if self.form.lanes is Lanes.SPLIT:
            when(valid, lambda: self._store_whole(index, parts))
        elif valid is not False:
            self._store(index, parts, both(self.live, valid))

    def load_pair(self, pair: Any) -> Complex:
        if self.form.lanes is Lanes.ALONG:
            return self._decoded(self._load(pair, self.live, 2))
        return Complex(self.load(2 * pair).real, self.load(2 * pair + 1).real)

    def store_pair(self, pair: Any, z: Complex) -> None:
        if self.form.lanes is Lanes.ALONG:
            self._store(pair, [self.vectors.filled(z.real), self.vectors.filled(z.imag)], self.live)
        else:
            self.store(2 * pair, Complex(z.real))
            self.store(2 * pair + 1, Complex(z.imag))

    def _decoded(self, parts: list[Value]) -> Complex:
        dtype, precision = self.form.dtype, self.vectors.precision
        return Complex(*(decode(part, dtype).astype(precision) for part in parts))

    def _load_whole(self, index: Any) -> Complex:
        lanes = self.vectors.width if self.form.lanes is Lanes.SPLIT else 1
        at, apart = self.address + index * self.stride, lanes * self._stored.itemsize
        return self._decoded(
            [load(at + i * apart, self._stored, lanes) for i in range(self._parts)]
        )

    def _store_whole(self, index: Any, parts: list[Value]) -> None:
        for i, part in enumerate(parts):
            store(self.address + index * self.stride + i * self.vectors.part_bytes, part)

    def _runs(self, index: Any, mask: Any, parts: int) -> list[Run | Strided | Anywhere]:
        """The access as runs whose masks do not overlap."""
        stored, lanes = self._stored, self.form.lanes
        stride = parts * stored.itemsize if lanes is Lanes.ALONG else self.stride
        if lanes is Lanes.ADJACENT:
            return [Run(self.address + index * stride, 1, parts, stored, mask)]
        if not isinstance(index, Value) or index.lanes == 1:
            return [Strided(self.address + index * stride, self.lane_stride, parts, stored, mask)]
        runs: list[Run | Strided | Anywhere] = []
        for first, step, holds in ramps(index):
            at, some = self.address + first * stride, both(mask, holds)
            if lanes is Lanes.ALONG and (abs(step) == 1 or (step and simd.has_mask_registers())):
                runs.append(Run(at, step, parts, stored, some))
            else:
                runs.append(Strided(at, step and step * stride, parts, stored, some))
        return runs or [Anywhere(self.address + index * stride, parts, stored, mask)]

    def _load(self, index: Any, mask: Any, parts: int) -> list[Value]:
        first, *others = self._runs(index, mask, parts)
        merged = first.load()
        for run in others:
            merged = [select(run.mask, *pair) for pair in zip(run.load(), merged, strict=True)]
        return merged

    def _store(self, index: Any, parts: list[Value], mask: Any) -> None:
        for run in self._runs(index, mask, len(parts)):
            run.store(parts)
