"""Passes that follow each other through a batch so closely that their data stays in the L2 cache.

The batch's items are grouped into chunks, and each pass's tiles of a chunk are cut into slices.
A step is one slice of every pass, each `lag` steps behind the one before, and the grid is the
steps in order. Scratch that only the chain uses shrinks to a ring of places for a few chunks.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ferrum_numba.backends.cuda.division import Divisor
from ferrum_numba.backends.cuda.filling import fill
from ferrum_numba.backends.cuda.launch import Buffer, Launch
from ferrum_numba.fft.cuda import cost
from ferrum_numba.fft.cuda.passes import End, Pass, buffers_of, constants_of, demand_of, kernel_of
from ferrum_numba.fft.cuda.schedules import Schedule, Target, in_sequence, quickest
from ferrum_numba.fft.cuda.specs import (
    COUNTER_BYTES,
    ChainConstants,
    ChainKernel,
    LinesKernel,
    Link,
    Side,
)

# As fractions of the L2 cache: a chunk, the most that may wait between passes, and the least
# that does not stay there between separate launches.
_CHUNK, _MOST_WAITING, _LEAST_BATCH = 1 / 48, 0.45, 0.6
_MOST_PASSES = 3
_SEATS = 16  # the fewest tiles in a slice
_SLACK = 0.75  # of the resident blocks, how many start between a tile and one that waits for it
_RING_ALIGNMENT = 256
_SLOWDOWN = 1.27  # of a chain on an H100, against the model's times for its passes
_CONVOLVING = 1.11  # a further factor, if one of them is a convolution


class _Pace(NamedTuple):
    """For each pass, a chunk's `tiles` and a slice's `seats`. The `lag` counts steps."""

    tiles: list[int]
    seats: list[int]
    slices: int
    lag: int

    @staticmethod
    def of(tiles: list[int], resident: int) -> _Pace:
        slices = -(-min(tiles) // _SEATS)
        seats = [-(-each // slices) for each in tiles]
        return _Pace(tiles, seats, slices, slices + math.ceil(_SLACK * resident / sum(seats)))

    def chunks_within(self, lags: int) -> float:
        return lags * self.lag / self.slices


def _region(end: End) -> Buffer:
    assert end.view is not None
    return Buffer(end.view.slot, end.offset)


def _with_items(p: Pass, items: int, count: int) -> Pass:
    return replace(p, sizes=(*p.sizes[:-1], p.sizes[-1] // items * count))


def _item_bytes(passes: Sequence[Pass], items: int) -> dict[Buffer, int]:
    """From one item to the next in each intermediate, if the passes agree on disjoint items."""
    strides, reaches = defaultdict(set), defaultdict(list)
    for p in (_with_items(each, items, 1) for each in passes):
        for end in (p.entry, p.exit):
            assert end.view is not None
            steps = zip((*p.sizes, end.view.length), (*end.strides, end.view.stride), strict=True)
            reaches[_region(end)].append(sum((size - 1) * abs(step) for size, step in steps))
            strides[_region(end)].add(p.sizes[-1] * end.strides[-1])
    *between, _ = written = [_region(p.exit) for p in passes]
    if any(len(strides[r]) > 1 for r in written):  # an item would overwrite one yet to be read
        return {}
    if any(max(reaches[r]) >= min(strides[r]) for r in between):
        return {}
    return {region: min(strides[region]) for region in between}


def _once(side: Side) -> Side:
    return replace(side, access=side.access and replace(side.access, once=True))


def _link(
    whole: Pass, part: Pass, kernel: LinesKernel, counts: Sequence[int], rings: dict[Buffer, Buffer]
) -> tuple[Link, list[Buffer]]:
    ends = part.entry, part.exit, part.response
    buffers = buffers_of(*ends)
    steps = [part.sizes[-1] * end.strides[-1] if end.view else 0 for end in ends]
    by_place = tuple(step * (b in rings) for step, b in zip(steps, buffers, strict=True))
    by_chunk = tuple(step - near for step, near in zip(steps, by_place, strict=True))
    tiles, seats = map(np.uint32, counts)
    link = Link(constants_of(part, kernel), whole.lines, tiles, seats, by_chunk, by_place)
    return link, [rings.get(buffer, buffer) for buffer in buffers]


def _chain(passes: Sequence[Pass], target: Target, reserved: int | None) -> Schedule | None:
    """Other launches need `reserved` bytes of the scratch; None if the chain has it to itself."""
    limits, items = target.limits, math.gcd(*(p.sizes[-1] for p in passes))
    largest = max(p.lines * p.size for p in passes) * 2 * passes[0].precision.itemsize // items
    count, cache = max(1, round(_CHUNK * limits.l2_bytes / largest)), limits.l2_bytes
    if (
        largest * items < _LEAST_BATCH * cache
        or largest * (len(passes) - 1) > _MOST_WAITING * cache
        or any(_region(a.exit) != _region(b.entry) for a, b in pairwise(passes))
        or not (item_bytes := _item_bytes(passes, items))
    ):
        return None
    choice = cost.choose_chain(tuple(demand_of(p, limits.sm_count) for p in passes), limits)
    if choice is None:
        return None
    parts, chunks = [_with_items(p, items, count) for p in passes], -(-items // count)
    kernels = list(map(kernel_of, parts, choice.parts))
    kernels[0] = replace(kernels[0], entry=_once(kernels[0].entry))
    kernels[-1] = replace(kernels[-1], exit=_once(kernels[-1].exit))
    tiles = [-(-p.lines // kernel.tile.lines) for p, kernel in zip(parts, kernels, strict=True)]
    pace = _Pace.of(tiles, limits.sm_count * kernels[0].tile.blocks_per_sm)
    if pace.chunks_within(len(passes) - 1) * count * largest > _MOST_WAITING * cache:
        return None

    # The first pass is a lag behind the last one's use of the same place.
    places = min(chunks, math.ceil(pace.chunks_within(len(passes))))
    rings, used = {}, reserved or 0
    for region, nbytes in item_bytes.items():
        is_spare = region.slot == target.scratch_slot and region.offset >= target.scratch_offset
        if is_spare and reserved is None:
            rings[region] = Buffer(region.slot, target.scratch_offset + used)
            used += -(-places * count * nbytes // _RING_ALIGNMENT) * _RING_ALIGNMENT
    counters = Buffer(target.scratch_slot, target.scratch_offset + used)
    counter_bytes = chunks * len(passes) * COUNTER_BYTES

    counts = zip(pace.tiles, pace.seats, strict=True)
    linked = [_link(*each, rings) for each in zip(passes, parts, kernels, counts, strict=True)]
    links, buffers = zip(*linked, strict=True)
    seats, slices, ring = map(Divisor.of, (sum(pace.seats), pace.slices, places))
    launch = Launch(
        ChainKernel(tuple(kernels), has_ring=bool(rings)),
        (chunks * pace.slices + (len(passes) - 1) * pace.lag) * sum(pace.seats),
        (*(buffer for each in buffers for buffer in each), counters),
        ChainConstants(links, seats, slices, ring, np.uint32(pace.lag), np.uint32(chunks)),
        as_tuple=True,
    )
    time = sum(p.lines * p.size * each for p, each in zip(passes, choice.times, strict=True))
    convolves = any(x.core.method != "stockham" or x.demand.transforms > 1 for x in choice.parts)
    return Schedule(
        (fill(counters, counter_bytes), launch),
        f"a chain of {', '.join(kernel.description for kernel in kernels)}",
        _SLOWDOWN * (_CONVOLVING if convolves else 1) * time + 2 * cost.LAUNCH_TIME,
        used + counter_bytes,
    )


def _with_a_chain(
    parts: Sequence[Schedule], target: Target, shared: int, scratch_bytes: int
) -> Iterator[Schedule | None]:
    for count in range(2, _MOST_PASSES + 1):
        for first in range(len(parts) - count + 1):
            before, after = parts[:first], parts[first + count :]
            passes = [part.only_pass for part in parts[first : first + count] if part.only_pass]
            reserved = shared if before or after else None
            if len(passes) == count and (chain := _chain(passes, target, reserved)):
                needed = max(chain.scratch_bytes, scratch_bytes if before or after else 0)
                total = in_sequence([*before, chain, *after])
                yield total and replace(total, scratch_bytes=needed)


def chained(parts: Sequence[Schedule | None], target: Target, shared: int) -> Schedule | None:
    """The parts in sequence, with some as a chain if that is quicker.

    They hand data on in the first `shared` bytes of the spare scratch, and their own comes after.
    """
    apart = in_sequence(parts)
    if apart is None:
        return None
    apart = replace(apart, scratch_bytes=shared + apart.scratch_bytes)
    chains = _with_a_chain(list(filter(None, parts)), target, shared, apart.scratch_bytes)
    return quickest([apart, *chains])
