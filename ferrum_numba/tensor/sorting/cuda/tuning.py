"""Block shapes and thresholds for GPU sorting, from timings on an H100."""

from __future__ import annotations

import functools
import math

from ferrum_numba.backends.cuda.limits import MAX_THREADS, Limits
from ferrum_numba.tensor.sorting.cuda.specs import BestOfGroups, Network, RadixPass
from ferrum_numba.tensor.sorting.keys import Keys

_LEAST_THREADS = 128
_STATIC_SHARED_BYTES = 1024  # room for the block scans' own

# Elements for a thread, threads, and blocks for an SM, by the bytes of an element and its position.
_RADIX_SHAPES = {4: (24, 256, 3), 8: (16, 256, 3), 12: (12, 256, 3), 16: (12, 256, 3)}

_LAUNCH_SECONDS = 4e-6
_SECONDS_PER_BYTE = 1 / 2.8e12
_SECONDS_PER_STAGE_BYTE = 3.5e-14  # for a byte of one item to go through one stage of a network


def network(keys: Keys, position_bytes: int, length: int, limits: Limits) -> Network | None:
    """The kernel for rows of this length, if they fit a block."""
    per_thread = 4 if length <= 4 else 16
    threads = max(_LEAST_THREADS, 1 << (-(-length // per_thread) - 1).bit_length())
    kernel = Network(keys, position_bytes, per_thread, threads)
    most_threads = MAX_THREADS if kernel.item_bytes == 4 else MAX_THREADS // 2  # for registers
    fits = threads <= most_threads and kernel.resources.shared_bytes <= limits.shared_per_block
    return kernel if fits else None


def radix_pass(keys: Keys, position_bytes: int, length: int, limits: Limits) -> RadixPass:
    count_bytes = 4 if length < 2**30 - 2**16 else 8  # two bits are flags, and padding counts too
    return RadixPass(
        keys, position_bytes, count_bytes, *_RADIX_SHAPES[keys.word_bytes + position_bytes]
    )


def _sort_seconds(keys: Keys, rows: int, length: int, limits: Limits) -> float:
    kernel = network(keys, 4, length, limits)
    if kernel is None:
        moved = rows * length * (keys.word_bytes + 4) * 2
        return (keys.size + 2) * 2 * _LAUNCH_SECONDS + 1.5 * keys.size * moved * _SECONDS_PER_BYTE
    bits = max(4, (length - 1).bit_length())
    slots = max(rows, limits.sm_count) << bits  # a row has one SM at most
    stages = bits * (bits + 1) / 2 + 15  # loading and storing cost as much as 15
    return _LAUNCH_SECONDS + slots * stages * kernel.item_bytes * _SECONDS_PER_STAGE_BYTE


def group_bits(keys: Keys, rows: int, length: int, kept: int, limits: Limits) -> int:
    """The log of the size of group through which to select, or 0 to sort the whole rows."""

    @functools.cache
    def best(length: int) -> tuple[float, int]:
        choices = [(_sort_seconds(keys, rows, length, limits), 0)]
        for bits in BestOfGroups.group_bits:
            groups = math.ceil(length / 2**bits)
            if kept << bits < length:
                reading = _LAUNCH_SECONDS + rows * (length + groups) * keys.size * _SECONDS_PER_BYTE
                last_step = _sort_seconds(keys, rows, kept << bits, limits)
                choices.append((reading + best(groups)[0] + last_step, bits))
        return min(choices)

    return best(length)[1]
