"""Where tiles lie on the chip, and whether they fit."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from ferrum_numba.backends.cpu.kernels import vector_bytes
from ferrum_numba.backends.cuda.limits import WARP, Limits
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.integers import power_of_two
from ferrum_numba.core.layout import WIDEST_ACCESS
from ferrum_numba.core.promotion import real_dtype
from ferrum_numba.jit.control import where

_THREADS_OF_SEVERAL_TEAMS = 128
_MOST_MEMBERS = 512  # which leaves each 128 registers
_FOR_REDUCTIONS = 8 << 10  # of static shared memory
_SECOND_CACHE = 384 << 10  # what can be counted on, on any core


def room_for_tiles(limits: Limits) -> int:
    return limits.shared_per_block - _FOR_REDUCTIONS


class Extent(NamedTuple):
    rows: int
    columns: int
    dtype: DType


class Room(NamedTuple):
    """A block has `teams` teams of `members`, each with its own copy of every tile.

    Rows have an odd pitch, and the copies lie an odd number of times `members` elements apart, so
    that neither a row nor a column meets a bank twice. `starts` and `apart` are in bytes.
    """

    members: int
    teams: int
    starts: tuple[int, ...]
    apart: tuple[int, ...]
    nbytes: int
    fits: bool

    @staticmethod
    def of(extents: Sequence[Extent], members: int, limits: Limits) -> Room:
        members = min(power_of_two(members), _MOST_MEMBERS)
        apart = tuple(
            (-(-rows * (columns | 1) // members) | 1) * members * dtype.itemsize
            for rows, columns, dtype in extents
        )
        most = room_for_tiles(limits)
        teams = _THREADS_OF_SEVERAL_TEAMS // members if members <= WARP else 1
        while teams * members > WARP and teams > 1 and 4 * teams * sum(apart) > most:
            teams //= 2
        sizes = (teams * each + -teams * each % WIDEST_ACCESS for each in apart)
        *starts, nbytes = accumulate(sizes, initial=0)
        return Room(members, teams, tuple(starts), apart, nbytes, nbytes <= most)


class Lanes(NamedTuple):
    """Each element of a tile is a vector, or two for a complex one. `starts` are in bytes."""

    lanes: int
    starts: tuple[int, ...]
    nbytes: int

    @property
    def fits(self) -> bool:
        return self.nbytes <= _SECOND_CACHE


def lanes_for(dtype: DType) -> int:
    return vector_bytes() // real_dtype(dtype).itemsize


def pitch_of(columns: Any) -> Any:
    """In elements. A column of a power of two would fall in few of the cache's sets."""
    return where(columns & 15 == 0, columns + 1, columns)


def in_lanes(extents: Sequence[Extent]) -> Lanes:
    """The first tile fills a register."""
    lanes = lanes_for(extents[0].dtype)
    sizes = (rows * pitch_of(columns) * dtype.itemsize * lanes for rows, columns, dtype in extents)
    *starts, nbytes = accumulate((size + -size % vector_bytes() for size in sizes), initial=0)
    return Lanes(lanes, tuple(starts), nbytes)
