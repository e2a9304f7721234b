"""What each GPU sorting kernel is specialised on, and its run-time constants."""

from __future__ import annotations

import pkgutil
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ferrum_numba.backends.cuda.division import Divisor
from ferrum_numba.backends.cuda.launch import Resources
from ferrum_numba.backends.cuda.limits import WARP
from ferrum_numba.tensor.sorting.keys import Keys, Order, Ranks

DIGIT_BITS = 8
DIGITS = 1 << DIGIT_BITS
THREADS = 256


class _Kernel:
    builder: ClassVar[str]

    @property
    def resources(self) -> Resources:
        return Resources(THREADS, follows=True)

    def build(self) -> Any:
        return pkgutil.resolve_name(f"{__package__}.{self.builder}")(self)


class NetworkConstants(NamedTuple):
    """A row of `length` gives `candidates` to 2**`levels` threads, and `kept` of them are stored.

    If `group_bits` is not 0, the candidates are `kept` chosen groups of 2**`group_bits` elements.
    """

    order: Order
    rows: int
    length: int
    candidates: int
    kept: int
    levels: int
    group_bits: int
    stores_values: int
    one: Any = np.uint32(1)
    minus_one: Any = np.uint32(2**32 - 1)


@dataclass(frozen=True)
class Network(_Kernel):
    """With no `position_bytes` it gives values; with 2, indices; with more it selects.

    One that `abridges` gives the indices of rows that fit a warp, in items of one 32-bit word.
    """

    keys: Keys
    position_bytes: int
    per_thread: int
    threads: int
    blocks_per_sm: int = 1
    abridges: bool = False
    builder = "network:build"

    @property
    def ranks(self) -> Ranks:
        return Ranks(self.keys, self.position_bytes)

    @property
    def selects(self) -> bool:
        return self.position_bytes > 2

    @property
    def item_bytes(self) -> int:
        if self.abridges or not self.position_bytes:
            return self.keys.word_bytes
        return sum(word.itemsize for word in self.ranks.words)

    @property
    def warp_bytes(self) -> int:
        """Each row of banks has a word of padding, which spreads a thread's items over them."""
        return self.per_thread * (WARP + 1) * self.item_bytes

    @property
    def resources(self) -> Resources:
        nbytes = self.threads // WARP * self.warp_bytes
        return Resources(self.threads, nbytes, self.blocks_per_sm, follows=True)


class CountConstants(NamedTuple):
    """A row is cut into `parts` of `part_length`."""

    order: Order
    length: int
    parts: Divisor
    part_length: int


@dataclass(frozen=True)
class CountDigits(_Kernel):
    keys: Keys
    count_bytes: int
    per_thread: int = 16
    builder = "radix:build_count"

    @property
    def resources(self) -> Resources:
        return Resources(THREADS, 4 * DIGITS * self.keys.size, follows=True)


class PassConstants(NamedTuple):
    """`digit` counts from the lowest byte. The last pass stores only the first `kept` of a row."""

    order: Order
    length: int
    tiles: Divisor
    digit: int
    has_positions: int
    kept: int
    stores_values: int
    minus_one: Any = np.int32(-1)


@dataclass(frozen=True)
class RadixPass(_Kernel):
    """`window` is how many earlier tiles a block looks at in one trip to memory."""

    keys: Keys
    position_bytes: int
    count_bytes: int
    per_thread: int
    threads: int
    blocks_per_sm: int
    window: int = 4
    builder = "radix:build_pass"

    @property
    def tile(self) -> int:
        return self.threads * self.per_thread

    @property
    def shared_sizes(self) -> tuple[int, ...]:
        """The ticket, each digit's place in the row, each warp's counts, positions, elements."""
        tables = 16, DIGITS * self.count_bytes, 4 * DIGITS * self.threads // WARP
        return *tables, self.tile * self.position_bytes, self.tile * self.keys.size

    @property
    def resources(self) -> Resources:
        return Resources(self.threads, sum(self.shared_sizes), self.blocks_per_sm, follows=True)


class BestConstants(NamedTuple):
    """A row has `groups` of 2**`group_bits` elements, and `warps` to read it."""

    order: Order
    rows: int
    length: int
    warps: Divisor
    groups: int
    group_bits: int


@dataclass(frozen=True)
class BestOfGroups(_Kernel):
    """A thread reads `pieces` of 4 consecutive elements, at addresses with this `alignment`."""

    keys: Keys
    alignment: int
    pieces: int = 4
    builder = "groups:build_best"

    piece: ClassVar[int] = 4
    group_bits: ClassVar[range] = range(2, 8)  # from one thread's piece to a warp's

    @property
    def per_warp(self) -> int:
        return WARP * self.piece * self.pieces


class GatherConstants(NamedTuple):
    """A row of `length` has `kept` chosen groups, and `blocks` to gather them."""

    order: Order
    length: int
    kept: int
    group_bits: int
    blocks: Divisor


@dataclass(frozen=True)
class GatherGroups(_Kernel):
    keys: Keys
    position_bytes: int
    builder = "groups:build_gather"
