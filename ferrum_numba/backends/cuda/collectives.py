"""Reductions and scans across a warp or a block, of bundles of staged values.

`combine(earlier, later)` must be associative but need not commute: threads combine in the order of
their numbers, by a fixed tree. Every thread of the warp or block makes the same call. A count of
lanes or threads may be a staged value, so that one kernel serves any block size.
"""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

import numpy as np

from ferrum_numba.backends.cuda import ptx, ptx_sync
from ferrum_numba.backends.cuda.limits import MAX_THREADS, WARP
from ferrum_numba.jit.bundles import Carried, Combine, choose, from_words, to_words
from ferrum_numba.jit.control import Condition, loop, minimum, when, where
from ferrum_numba.jit.memory import static_shared
from ferrum_numba.jit.values import Value, constant

PUBLISHED = 1 << 32  # beside each 32 bits left for another block, so that no fence is needed


class Scanned(NamedTuple):
    """A thread's prefix with and without its own value. The first thread has no `exclusive`."""

    inclusive: Any
    exclusive: Any
    total: Any


def _members(lanes: Value | int) -> Value | int:
    if isinstance(lanes, int):
        return ptx_sync.ALL_LANES >> WARP - lanes
    return constant(ptx_sync.ALL_LANES, np.uint32) >> (WARP - lanes).astype(np.uint32)


def _distances(width: int) -> list[int]:
    return [1 << step for step in range((width - 1).bit_length())]


def shuffle(
    mode: Literal["up", "down", "bfly", "idx"],
    bundle: Any,
    lane: Value | int,
    width: int = WARP,
    lanes: Value | int = WARP,
) -> Any:
    """`ptx_sync.shuffle` for values of any dtype, in a warp that has only its first `lanes`."""
    members = _members(lanes)
    words = [ptx_sync.shuffle(mode, word, lane, width, members) for word in to_words(bundle)]
    return from_words(bundle, words)


def reduce_to_first_lane(
    bundle: Any, combine: Combine, width: int = WARP, lanes: Value | int = WARP
) -> Any:
    """The total of each group of `width` lanes, a power of two, in that group's first lane."""
    whole = isinstance(lanes, int) and lanes % width == 0
    for distance in _distances(width):
        present = whole or ptx_sync.lane_index() + distance < lanes
        later = shuffle("down", bundle, distance, width, lanes)
        bundle = choose(present, combine(bundle, later), bundle)
    return bundle


def warp_reduce(bundle: Any, combine: Combine, width: int = WARP, lanes: Value | int = WARP) -> Any:
    """The total of each group of `width` lanes, in all of them."""
    return shuffle("idx", reduce_to_first_lane(bundle, combine, width, lanes), 0, width, lanes)


def warp_scan(bundle: Any, combine: Combine, width: int = WARP, lanes: Value | int = WARP) -> Any:
    """The inclusive prefix within each group of `width` lanes."""
    for distance in _distances(width):
        earlier = shuffle("up", bundle, distance, width, lanes)
        present = ptx_sync.lane_index() & (width - 1) >= distance
        bundle = choose(present, combine(earlier, bundle), bundle)
    return bundle


class SharedBundles:
    """Static shared memory for `count` bundles like `example`, free of bank conflicts."""

    def __init__(self, example: Any, count: int) -> None:
        self._example, self._pitch = example, 4 * count
        self._offsets = range(0, self._pitch * len(to_words(example)), self._pitch)
        self._address = ptx.shared_address(static_shared(self._offsets.stop))

    def put(self, position: Value | int, bundle: Any, where: Condition = True) -> None:
        for offset, word in zip(self._offsets, to_words(bundle), strict=True):
            ptx.store_shared(self._address + 4 * position, offset, [word], where)

    def send(self, rank: Value, position: Value, bundle: Any, where: Condition) -> None:
        """`put`, in a block of the cluster."""
        address = ptx.address_in_block(self._address + 4 * position, rank)
        for offset, word in zip(self._offsets, to_words(bundle), strict=True):
            ptx.store_cluster(address, offset, [word], where)

    def get(self, position: Value | int, where: Condition = True) -> Any:
        address = self._address + 4 * position
        words = [ptx.load_shared(address, at, np.uint32, 1, where)[0] for at in self._offsets]
        return from_words(self._example, words)


def ticket(counter: Value) -> Value:
    """The block's number, a uint32, in the order of starting. The counter begins at zero."""
    first, one = ptx.thread_index() == 0, constant(1, np.uint32)
    shared = SharedBundles(one, 1)
    shared.put(0, ptx_sync.atomic("add", counter, 0, one, first), first)
    ptx.barrier()
    return shared.get(0)


class _Block:
    """Where a thread stands in a block. `thread` is its number if the block is not 1-D."""

    def __init__(self, threads: Value | int, thread: Value | None) -> None:
        self.thread = ptx.thread_index() if thread is None else thread
        self.warp, self.lane = self.thread >> 5, self.thread & (WARP - 1)
        self.warps: Any = (threads + WARP - 1) >> 5
        whole = isinstance(threads, int) and threads % WARP == 0
        self.lanes = WARP if whole else minimum(threads - self.warp * WARP, WARP)

    def across_warps(self, total: Any, holds_it: Value, combine: Combine) -> tuple[Any, Any]:
        """The total of the warps before this one, unless it is the first, and that of them all."""
        known = isinstance(self.warps, int)
        totals = SharedBundles(total, self.warps if known else MAX_THREADS // WARP)
        totals.put(self.warp, total, holds_it)
        ptx.barrier()
        first = totals.get(0)
        carried = Carried((first, first))
        for warp in range(1, self.warps) if known else loop(1, self.warps):
            before, running = carried.get()
            before = choose(self.warp == warp, running, before)
            carried.set((before, combine(running, totals.get(warp))))
        ptx.barrier()  # a loop may bring another warp back here, to overwrite its total
        return carried.get()


def block_reduce(
    bundle: Any, combine: Combine, threads: Value | int, thread: Value | None = None
) -> Any:
    """The block's total, in every thread. Has two barriers and static shared memory of its own."""
    block = _Block(threads, thread)
    total = reduce_to_first_lane(bundle, combine, lanes=block.lanes)
    return block.across_warps(total, block.lane == 0, combine)[1]


def block_scan(
    bundle: Any,
    combine: Combine,
    threads: Value | int,
    thread: Value | None = None,
    initial: Any = None,
) -> Scanned:
    """Prefixes across the block, at the cost of `block_reduce`. All start with any `initial`."""
    block = _Block(threads, thread)
    within = warp_scan(bundle, combine, lanes=block.lanes)
    before, total = block.across_warps(within, block.lane == block.lanes - 1, combine)
    inclusive = choose(block.warp > 0, combine(before, within), within)
    exclusive = choose(block.lane > 0, shuffle("up", inclusive, 1, lanes=block.lanes), before)
    if initial is None:
        return Scanned(inclusive, exclusive, total)
    exclusive = choose(block.thread > 0, combine(initial, exclusive), initial)
    return Scanned(combine(initial, inclusive), exclusive, combine(initial, total))


def reduce_interleaved(
    bundle: Any, combine: Combine, apart: Value, group: Value, threads: int
) -> Any:
    """The total of each `group` of threads whose numbers are `apart`, in its first thread.

    Both are powers of two, and the same throughout the block. Groups that span warps cost a barrier
    and shared memory, which must not be written again, as in a loop, before another barrier.
    """
    total, end, thread = Carried(bundle), apart * group, ptx.thread_index()
    for distance in _distances(WARP):

        def within_warp(distance: int = distance) -> None:
            total.set(combine(total.get(), shuffle("down", total.get(), distance)))

        when((apart <= distance) & (distance < end), within_warp)

    def across_warps() -> None:
        totals, step = SharedBundles(bundle, threads), where(apart > WARP, apart, WARP)
        totals.put(thread, total.get())
        ptx.barrier()
        for distance in loop(step, where(thread & (end - apart) == 0, end, 0), step):
            total.set(combine(total.get(), totals.get(thread + distance)))

    when((end > WARP) & (group > 1), across_warps)
    return total.get()


def scan_interleaved(
    bundle: Any, combine: Combine, identity: Any, apart: int, threads: int
) -> Scanned:
    """Prefixes among the threads whose numbers are multiples of `apart`, a power of two, apart.

    Has one barrier, and needs another before a loop comes back to it.
    """
    thread, lane, within = ptx.thread_index(), ptx_sync.lane_index(), identity
    if apart < WARP:
        for distance in _distances(WARP)[apart.bit_length() - 1 :]:
            earlier = shuffle("up", bundle, distance)
            bundle = choose(lane >= distance, combine(earlier, bundle), bundle)
        within = choose(lane >= apart, shuffle("up", bundle, apart), identity)
    step = max(apart, WARP)
    turn, own = thread >> step.bit_length() - 1, thread & apart - 1
    totals = SharedBundles(bundle, threads // step * apart)
    totals.put(turn * apart + own, bundle, apart >= WARP or lane >= WARP - apart)
    ptx.barrier()
    before, total = identity, totals.get(own)
    for later in range(1, threads // step):
        before = choose(turn == later, total, before)
        total = combine(total, totals.get(later * apart + own))
    return Scanned(combine(before, bundle), combine(before, within), total)
