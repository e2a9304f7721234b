"""Loading and storing a vector of elements, however they lie in memory."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.core.dtypes import DType
from ferrum_numba.jit import simd
from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.control import Condition, both, when, where
from ferrum_numba.jit.memory import decode, load, store, stored_as
from ferrum_numba.jit.native import branch
from ferrum_numba.jit.ramps import Ramp, ramps, verdict
from ferrum_numba.jit.values import BOOL, Value, constant, select, shuffle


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

    def _runs(self, index: Any, mask: Any, parts: int) -> list[_Run]:
        """The access as runs through nearby memory, if it can be stated so."""
        if self.form.lanes is Lanes.ADJACENT:
            return [_Run(self.address + index * self.stride, 1, parts, self._stored, mask)]
        found: list[Ramp] = ramps(index) if self.form.lanes is Lanes.ALONG else []
        if not simd.has_mask_registers() and any(abs(ramp.step) > 1 for ramp in found):
            return []
        size = parts * self._stored.itemsize
        return [
            _Run(self.address + first * size, step, parts, self._stored, both(mask, holds))
            for first, step, holds in found
        ]

    def _is_one_word(self, parts: int) -> bool:
        """Whether one gather can fetch both parts."""
        return parts == 2 and self._stored == np.float32

    def _addresses(self, index: Any, parts: int) -> Value:
        if self.form.lanes is Lanes.ALONG:
            return self.address + index * (parts * self._stored.itemsize)
        lines = simd.lane_numbers(self.vectors.width) * self.lane_stride
        return self.address + index * self.stride + lines

    def _load(self, index: Any, mask: Any, parts: int) -> list[Value]:
        stored = self._stored
        if runs := self._runs(index, mask, parts):
            return functools.reduce(
                lambda merged, run: [
                    select(run.mask, new, old) for new, old in zip(run.load(), merged, strict=True)
                ],
                runs[1:],
                runs[0].load(),
            )
        addresses = self._addresses(index, parts)
        if self._is_one_word(parts):
            pairs = simd.gather(addresses, np.dtype(np.float64), mask)
            return list(simd.deinterleave(simd.reinterpret(pairs, stored)))
        return [simd.gather(addresses + i * stored.itemsize, stored, mask) for i in range(parts)]

    def _store(self, index: Any, parts: list[Value], mask: Any) -> None:
        if runs := self._runs(index, mask, len(parts)):
            for run in runs:
                run.store(parts)
            return
        addresses = self._addresses(index, len(parts))
        if self._is_one_word(len(parts)):
            parts = [simd.reinterpret(simd.interleave(*parts), np.float64)]
        for i, part in enumerate(parts):
            simd.scatter(addresses + i * part.dtype.itemsize, part, mask)


@dataclass(frozen=True)
class _Run:
    """Lane i is the element `i * step` places after `first`. An element has `parts` numbers."""

    first: Value
    step: int
    parts: int
    dtype: DType
    mask: Any

    @functools.cached_property
    def _owners(self) -> list[int | None]:
        """The lane that each number of the spanned memory belongs to."""
        lanes, gap = range(self.mask.lanes), [None] * (abs(self.step) - 1)
        elements = [
            owner for lane in lanes[:: 1 if self.step > 0 else -1] for owner in (lane, *gap)
        ]
        return [owner for owner in elements for _ in range(self.parts)]

    def _lowest(self) -> Value:
        last = (self.mask.lanes - 1) * self.step
        return self.first + min(0, last) * self.parts * self.dtype.itemsize

    def _masked(self, whole: Callable[[], Any], some: Callable[[Value], Any], none: Any) -> Any:
        """Most vectors are full or empty, and need no mask to be worked out."""
        owners, width = self._owners, self.mask.lanes

        def partly() -> Any:
            picks = [width if owner is None else owner for owner in owners]
            return some(shuffle(picks, self.mask, constant(False, BOOL, width)))

        def fully() -> Any:
            if None not in owners:
                return whole()
            return some(simd.constants([owner is not None for owner in owners], BOOL))

        everywhere, nowhere = verdict(self.mask)
        return branch(everywhere, fully, lambda: branch(nowhere, lambda: none, partly))

    def load(self) -> list[Value]:
        if self.step == 0:
            return [self._load_one(part) for part in range(self.parts)]
        owners, at = self._owners, self._lowest()
        span = self._masked(
            lambda: load(at, self.dtype, len(owners)),
            lambda mask: simd.masked_load(at, self.dtype, mask),
            constant(0, self.dtype, len(owners)),
        )
        starts = [owners.index(lane) for lane in range(self.mask.lanes)]
        return [shuffle([start + part for start in starts], span) for part in range(self.parts)]

    def _load_one(self, part: int) -> Value:
        value = branch(
            ~simd.any_lane(self.mask),
            lambda: constant(0, self.dtype),
            lambda: load(self.first + part * self.dtype.itemsize, self.dtype),
        )
        return select(self.mask, value, 0)

    def store(self, parts: list[Value]) -> None:
        at, width = self._lowest(), self.mask.lanes
        picks = [(owner or 0) + i % self.parts * width for i, owner in enumerate(self._owners)]

        def span() -> Value:
            return shuffle(picks, *parts)

        self._masked(lambda: store(at, span()), lambda m: simd.masked_store(at, span(), m), None)
