"""Moving a masked vector of elements between memory and registers, on the CPU.

An element is `parts` numbers side by side, and in registers each part has a vector of its own.
Most masks are full or empty, and those take a quick path.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrum_numba.jit import simd
from ferrum_numba.jit.memory import load, store
from ferrum_numba.jit.native import branch
from ferrum_numba.jit.ramps import verdict
from ferrum_numba.jit.values import BOOL, Value, constant, select, shuffle


def _by_mask(mask: Value, full: Callable[[], Any], partial: Callable[[], Any], empty: Any) -> Any:
    everywhere, nowhere = verdict(mask)
    return branch(everywhere, full, lambda: branch(nowhere, lambda: empty, partial))


def _packed(parts: list[Value]) -> Value:
    return parts[0] if len(parts) == 1 else simd.interleave(*parts)


def _unpacked(elements: Value, parts: int) -> list[Value]:
    return [elements] if parts == 1 else list(simd.deinterleave(elements))


@dataclass(frozen=True)
class Anywhere:
    """Each lane has an address of its own."""

    addresses: Value
    parts: int
    dtype: np.dtype[Any]
    mask: Any

    @property
    def _is_one_word(self) -> bool:
        return self.parts == 2 and self.dtype == np.float32

    def load(self) -> list[Value]:
        if self._is_one_word:
            words = simd.gather(self.addresses, np.dtype(np.float64), self.mask)
            return _unpacked(simd.reinterpret(words, self.dtype), 2)
        offsets = range(0, self.parts * self.dtype.itemsize, self.dtype.itemsize)
        return [simd.gather(self.addresses + offset, self.dtype, self.mask) for offset in offsets]

    def store(self, parts: list[Value]) -> None:
        words = [simd.reinterpret(_packed(parts), np.float64)] if self._is_one_word else parts
        for i, word in enumerate(words):
            simd.scatter(self.addresses + i * word.dtype.itemsize, word, self.mask)


@dataclass(frozen=True)
class Strided:
    """Lane i is `i * stride` bytes after `first`. One access a lane is quicker than a gather."""

    first: Value
    stride: Any
    parts: int
    dtype: np.dtype[Any]
    mask: Any

    def _addresses(self) -> list[Value]:
        return [self.first + lane * self.stride for lane in range(self.mask.lanes)]

    def _anywhere(self) -> Anywhere:
        addresses = self.first + simd.lane_numbers(self.mask.lanes) * self.stride
        return Anywhere(addresses, self.parts, self.dtype, self.mask)

    def _load_shared(self) -> list[Value]:
        element = branch(
            ~simd.any_lane(self.mask),
            lambda: constant(0, self.dtype, self.parts),
            lambda: load(self.first, self.dtype, self.parts),
        )
        return [select(self.mask, element.lane(part), 0) for part in range(self.parts)]

    def load(self) -> list[Value]:
        if isinstance(self.stride, int) and self.stride == 0:
            return self._load_shared()
        elements = _by_mask(
            self.mask,
            lambda: simd.joined([load(at, self.dtype, self.parts) for at in self._addresses()]),
            lambda: _packed(self._anywhere().load()),
            constant(0, self.dtype, self.parts * self.mask.lanes),
        )
        return _unpacked(elements, self.parts)

    def store(self, parts: list[Value]) -> None:
        def lane_by_lane() -> None:
            elements = _packed(parts)
            for lane, at in enumerate(self._addresses()):
                store(at, shuffle(range(lane * self.parts, (lane + 1) * self.parts), elements))

        _by_mask(self.mask, lane_by_lane, lambda: self._anywhere().store(parts), None)


@dataclass(frozen=True)
class Run:
    """Lane i is the element `i * step` places after `first`. The step is small, and not 0."""

    first: Value
    step: int
    parts: int
    dtype: np.dtype[Any]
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
        owners, width = self._owners, self.mask.lanes

        def partly() -> Any:
            picks = [width if owner is None else owner for owner in owners]
            return some(shuffle(picks, self.mask, constant(False, BOOL, width)))

        def fully() -> Any:
            if None not in owners:
                return whole()
            return some(simd.constants([owner is not None for owner in owners], BOOL))

        return _by_mask(self.mask, fully, partly, none)

    def load(self) -> list[Value]:
        owners, at = self._owners, self._lowest()
        span = self._masked(
            lambda: load(at, self.dtype, len(owners)),
            lambda mask: simd.masked_load(at, self.dtype, mask),
            constant(0, self.dtype, len(owners)),
        )
        starts = [owners.index(lane) for lane in range(self.mask.lanes)]
        return [shuffle([start + part for start in starts], span) for part in range(self.parts)]

    def store(self, parts: list[Value]) -> None:
        at, width = self._lowest(), self.mask.lanes
        picks = [(owner or 0) + i % self.parts * width for i, owner in enumerate(self._owners)]

        def span() -> Value:
            return shuffle(picks, *parts)

        self._masked(lambda: store(at, span()), lambda m: simd.masked_store(at, span(), m), None)
