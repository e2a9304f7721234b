"""Block shapes and thresholds for GPU sorting, from timings on an H100."""

from __future__ import annotations

import functools
import math
from dataclasses import replace

from ferrum_numba.backends.cuda.limits import REGISTERS_PER_SM, WARP, Limits
from ferrum_numba.tensor.sorting.cuda.specs import BestOfGroups, Network, RadixPass
from ferrum_numba.tensor.sorting.keys import Keys

_LEAST_THREADS = 128
_LEAST_ABRIDGED = 128  # slots; a shorter network costs less than finishing after it
_STATIC_SHARED_BYTES = 1024  # room for the block scans' own
_LARGE_PER_SM = 1 << 15  # elements from which large tiles keep every SM busy

# Elements for a thread, and threads, by the bytes of a key and its position. Two blocks fit an SM.
_LARGE_TILES = {4: (32, 384), 8: (24, 256), 12: (20, 256), 16: (12, 256)}
_SMALL_TILES = {4: (16, 256), 8: (16, 256), 12: (12, 256), 16: (8, 256)}
_COST_OF_SMALL_TILES = 1.25

_COST_OF_GATHERING = 1.4  # groups must be ordered and copied out before radix passes
_LAUNCH_SECONDS = 3e-6
_SECONDS_PER_BYTE = 1 / 2.8e12
_SECONDS_PER_STAGE_BYTE = 2.5e-14  # for a byte of one item to go through one stage of a network


def network(
    keys: Keys, position_bytes: int, rows: int, length: int, limits: Limits
) -> Network | None:
    """The kernel for rows of this length, if they fit a block."""
    slots = max(4, 1 << (length - 1).bit_length())
    kernel = Network(keys, position_bytes, min(slots, 16), _LEAST_THREADS)
    large = rows * length >= _LARGE_PER_SM * limits.sm_count
    if kernel.selects:
        kernel = replace(kernel, per_thread=min(slots, 8))  # finding candidates takes registers
    elif large and kernel.item_bytes <= 8 and slots > 512 and 4 * length > 3 * slots:
        kernel = replace(kernel, per_thread=32)  # fewer shuffles, but coarser padding
    if (
        position_bytes == 2
        and keys.size == 4
        and _LEAST_ABRIDGED <= slots <= WARP * kernel.per_thread
    ):
        kernel = replace(kernel, abridges=True)
    threads = max(_LEAST_THREADS, slots // kernel.per_thread)
    registers = 64 if kernel.per_thread * kernel.item_bytes <= 128 else 128
    blocks = REGISTERS_PER_SM // (registers * threads)
    if kernel.abridges:
        blocks //= 2  # more would spill, and be no quicker
    elif threads == _LEAST_THREADS:
        blocks = blocks * 3 // 4  # small blocks fill an SM well enough to afford more registers
    kernel = replace(kernel, threads=threads, blocks_per_sm=blocks)
    return kernel if blocks and kernel.resources.shared_bytes <= limits.shared_per_block else None


def radix_pass(
    keys: Keys, position_bytes: int, rows: int, length: int, limits: Limits
) -> RadixPass:
    count_bytes = 4 if length < 2**30 - 2**16 else 8  # two bits are flags, and padding counts too
    small, large = (
        RadixPass(
            keys, position_bytes, count_bytes, *tiles[keys.word_bytes + position_bytes], blocks
        )
        for tiles, blocks in ((_SMALL_TILES, 3), (_LARGE_TILES, 2))
    )
    fits = 2 * (large.resources.shared_bytes + _STATIC_SHARED_BYTES) <= limits.shared_per_sm
    small_cost, large_cost = (length + -length % kernel.tile for kernel in (small, large))
    busy = rows * length >= _LARGE_PER_SM * limits.sm_count
    return large if fits and busy and large_cost < _COST_OF_SMALL_TILES * small_cost else small


def _sort_seconds(keys: Keys, rows: int, length: int, limits: Limits) -> float:
    kernel = network(keys, 4, rows, length, limits)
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
                if network(keys, 4, rows, kept << bits, limits) is None:
                    last_step *= _COST_OF_GATHERING
                choices.append((reading + best(groups)[0] + last_step, bits))
        return min(choices)

    return best(length)[1]
