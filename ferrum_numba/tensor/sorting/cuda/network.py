"""Rows that fit a block are sorted in registers, by a bitonic network.

A row is padded to a power of two of slots, and each thread owns some consecutive ones. Every
comparison puts the lesser item first, so padding never moves and warps that hold only padding exit.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cuda import collectives, ptx, ptx_async, ptx_sync
from ferrum_numba.backends.cuda.limits import WARP
from ferrum_numba.jit.bundles import Carried, choose, from_words, pairwise, repeating, to_words
from ferrum_numba.jit.control import loop, minimum, when
from ferrum_numba.jit.gpu import cuda, cuda_jit, unrolled
from ferrum_numba.jit.values import Value, constant, select
from ferrum_numba.tensor.sorting.cuda.groups import position_of_candidate
from ferrum_numba.tensor.sorting.cuda.specs import Network, NetworkConstants
from ferrum_numba.tensor.sorting.keys import Item, padded, precedes, unsigned
from ferrum_numba.tensor.sorting.networks import (
    in_order,
    merge_registers,
    order_neighbours,
    sort_registers,
)

_TAGS = 1 << 15  # more than a block's slots, and far fewer than the bit patterns of NaN
_SLOT_BITS = 10  # for a warp's slots
_SLOT = (1 << _SLOT_BITS) - 1
_SHORT_RUN = 4  # among 1024 uniform floats, one row in 10,000 has a longer one


class _Slot(NamedTuple):
    """`row` counts from the block's first."""

    row: Value
    column: Value
    in_batch: Value


class _Block:
    def __init__(self, spec: Network, shared: Value, constants: Any) -> None:
        self.spec, self.keys, self.order = spec, spec.keys, constants.order
        self.constants, self.shared = constants, ptx.shared_address(shared)
        # Most maxima are a + b - minimum, since the multipliers are idle while comparisons queue.
        self.multiplies = itertools.cycle((True, False, True))
        self.thread = ptx.thread_index()
        self.lane, self.warp = self.thread & WARP - 1, self.thread >> 5
        self.levels = constants.levels.astype(np.int32)
        self.slot_bits = self.levels + (spec.per_thread.bit_length() - 1)
        self.candidates = constants.candidates.astype(np.int32)
        self.first_row = ptx.block_index().astype(np.int64) * (spec.threads >> self.levels)
        self.rows = minimum(constants.rows - self.first_row, spec.threads).astype(np.int32)

    def slot(self, number: Value) -> _Slot:
        row = number >> self.slot_bits
        return _Slot(row, number & (1 << self.slot_bits) - 1, row < self.rows)

    def has_work(self, thread: Value) -> Value:
        """Whether a thread's warp holds anything but padding."""
        first = self.slot((thread & -WARP) * self.spec.per_thread)
        return first.in_batch & (first.column < self.candidates)

    def striped_slots(self) -> list[_Slot]:
        """The slots that this thread loads and stores: a warp's are consecutive each time."""
        first = self.warp * (WARP * self.spec.per_thread) + self.lane
        return [self.slot(first + WARP * step) for step in range(self.spec.per_thread)]

    def address(self, array: Value, size: int, length: Value, row: Value, column: Value) -> Value:
        if self.spec.selects:
            offset = row.astype(np.int64) * length + column
        else:
            offset = (row * length.astype(np.int32) + column.astype(np.int32)).view(np.uint32)
        return array + self.first_row * length * size + offset.astype(np.int64) * size

    def read(self, source: Value, row: Value, position: Value, wanted: Value) -> Value:
        address = self.address(source, self.keys.size, self.constants.length, row, position)
        return ptx.load_global(address, 0, self.keys.stored, 1, wanted)[0]

    def read_striped(self, source: Value) -> list[Value]:
        return [
            self.read(source, row, column, in_batch & (column < self.candidates))
            for row, column, in_batch in self.striped_slots()
        ]

    def _load_candidates(self, source: Value, chosen: Value) -> list[tuple[Value, Value]]:
        """Elements and their positions. Padding has the position after the row's last."""
        constants, places = self.constants, []
        for row, column, in_batch in self.striped_slots():
            present = in_batch & (column < self.candidates)
            groups = self.address(chosen, 8, constants.kept, row, constant(0, np.int32))
            position = position_of_candidate(groups, column, constants.group_bits, present)
            position = select(present, minimum(position, constants.length), constants.length)
            places.append((row, position.astype(unsigned(self.spec.position_bytes))))
        return [(self.read(source, row, at, at < self.end(at)), at) for row, at in places]

    def end(self, like: Value) -> Value:
        return self.constants.length.astype(like.dtype)

    def load(self, source: Value, chosen: Value) -> Iterator[Item]:
        spec = self.spec
        if spec.selects:
            held = self.transposed(self._load_candidates(source, chosen), to_striped=False)
        else:
            first = self.slot(self.thread * spec.per_thread).column
            own = self.transposed(self.read_striped(source), to_striped=False)
            held = [(stored, first + step) for step, stored in enumerate(own)]
        for stored, position in held:
            key = self.keys.encode(stored, self.order)
            if spec.position_bytes:
                yield padded(spec.ranks.join(key, position), position < self.end(position))
            else:
                yield padded((self.tag(key, position),), position < self.end(position))

    def tag(self, key: Value, position: Value) -> Value:
        """Zeros and NaNs take their positions into their keys, to stay in order and be reread."""
        keys = self.keys
        if not keys.floating:
            return key
        tagged = (key & -2 * _TAGS) + position.astype(keys.word)
        return select(keys.is_ambiguous(key), tagged, select(key > keys.zero, key + _TAGS, key))

    def untag(self, key: Value, source: Value, row: Value, wanted: Value) -> Value:
        keys = self.keys
        if not keys.floating:
            return keys.decode(key, self.order)
        tagged = (key - keys.zero < _TAGS) | (key >= keys.last & -2 * _TAGS)
        reread = self.read(source, row, key & _TAGS - 1, wanted & tagged)
        plain = keys.decode(select(key > keys.zero, key - _TAGS, key), self.order)
        return select(tagged, reread, plain)

    def store(self, held: Sequence[Value], source: Value, values: Value, indices: Value) -> None:
        """`held` are positions, or keys if there are none."""
        spec, kept, size = self.spec, self.constants.kept, self.keys.size
        pending = []
        for word, (row, column, in_batch) in zip(held, self.striped_slots(), strict=True):
            wanted = in_batch & (column < kept.astype(np.int32))
            if not spec.position_bytes:
                pending.append((row, column, wanted, self.untag(word, source, row, wanted)))
                continue
            address = self.address(indices, 8, kept, row, column)
            ptx.store_global(address, 0, [word.astype(np.int64)], wanted)
            if spec.selects:
                wanted &= self.constants.stores_values != 0
                pending.append((row, column, wanted, self.read(source, row, word, wanted)))
        for row, column, wanted, stored in pending:
            ptx.store_global(self.address(values, size, kept, row, column), 0, [stored], wanted)

    def transposed(self, bundles: Sequence[Any], to_striped: bool) -> list[Any]:
        """Between a thread's consecutive slots and its striped ones, within the warp."""
        count = self.spec.per_thread
        region, first = self.shared + self.warp * self.spec.warp_bytes, self.lane * count
        own = region + 4 * (first + (first >> 5)), 4
        striped = region + 4 * self.lane, 4 * (WARP + 1)
        (written, write_step), (read, read_step) = (own, striped) if to_striped else (striped, own)
        planes = [4 * (WARP + 1) * count * i for i in range(len(to_words(bundles[0])))]
        for step, bundle in enumerate(bundles):
            for plane, word in zip(planes, to_words(bundle), strict=True):
                ptx.store_shared(written, plane + step * write_step, [word])
        ptx.warp_barrier()
        words = [
            [ptx.load_shared(read, plane + step * read_step, np.uint32)[0] for plane in planes]
            for step in range(count)
        ]
        ptx.warp_barrier()  # the region is written again later
        return [from_words(bundles[0], each) for each in words]

    def replaced(self, condition: Value, item: Item, other: Item) -> Item:
        pairs = zip(item, other, strict=True)
        return tuple(ptx.replace_if(condition, a, b, self.constants.one) for a, b in pairs)

    def in_order(self, a: Item, b: Item) -> tuple[Item, Item]:
        if len(a) == 1:
            if not next(self.multiplies):
                return in_order(a, b)
            least, constants = minimum(a[0], b[0]), self.constants
            total = ptx.mad(a[0], constants.one, b[0])
            return (least,), (ptx.mad(least, constants.minus_one, total),)
        swap = precedes(b, a)
        return choose(swap, b, a), self.replaced(swap, b, a)

    def compare_across(self, held: Carried, distance: Value, mirrored: bool) -> None:
        """Order this thread's items with those of a thread `distance` away, or of its mirror."""
        mask = 2 * distance - 1 if mirrored else distance
        upper = self.thread & distance != 0

        def keep(mine: Sequence[Item], theirs: Sequence[Item]) -> None:
            pairs = zip(mine, theirs[::-1] if mirrored else theirs, strict=True)
            held.set(tuple(self.replaced(precedes(b, a) ^ upper, a, b) for a, b in pairs))

        def within_warp() -> None:
            mine = held.get()
            keep(mine, [collectives.shuffle("bfly", item, mask) for item in mine])

        def between_warps() -> None:
            mine, partner = held.get(), self.thread ^ mask
            words = to_words(mine)
            offsets = range(0, 4 * WARP * len(words), 16 * WARP)

            def mailbox(thread: Value) -> Value:
                return self.shared + (thread >> 5) * self.spec.warp_bytes + 16 * (thread & WARP - 1)

            def receive() -> None:
                parts = [ptx.load_shared(mailbox(partner), at, np.uint32, 4) for at in offsets]
                keep(mine, from_words(mine, [word for part in parts for word in part]))

            for part, offset in enumerate(offsets):
                ptx.store_shared(mailbox(self.thread), offset, words[4 * part : 4 * part + 4])
            ptx.barrier()
            when(self.has_work(partner), receive)
            ptx.barrier()  # the next exchange overwrites the mailboxes

        if self.spec.abridges:
            return within_warp()
        when(distance < WARP, within_warp)
        when(distance >= WARP, between_warps)

    def sort(self, items: Sequence[Item]) -> Sequence[Item]:
        """Items travel as words of 32 bits, the most significant first."""
        split = [tuple(to_words(item[::-1])[::-1]) for item in items]
        held = Carried(tuple(sort_registers(split, self.in_order)))
        for level in loop(0, self.levels):
            self.compare_across(held, 1 << level, mirrored=True)
            for step in loop(0, level):
                self.compare_across(held, 1 << level - 1 - step, mirrored=False)
            held.set(tuple(merge_registers(held.get(), self.in_order)))
        return [from_words(items[0][::-1], words[::-1])[::-1] for words in held.get()]

    def sorted_words(self, source: Value, chosen: Value) -> list[Value]:
        """Of this thread's slots: positions, or keys if there are none."""
        spec, items = self.spec, self.sort(list(self.load(source, chosen)))
        return [spec.ranks.position(item) if spec.position_bytes else item[0] for item in items]


class _AbridgingBlock(_Block):
    """An item is its slot in the warp, under as many of its key's leading bits as fit in a word.

    That sorts all but the runs of items whose leading bits agree. The run's number and the key's
    other bits then take their place. A few exchanges sort short runs, and the network any others.
    """

    def _in_detail(self, words: Sequence[Value]) -> list[Item]:
        before = collectives.shuffle("up", words[-1], 1)
        starts = [a ^ b > _SLOT for a, b in itertools.pairwise([before, *words])]
        starts[0] |= self.slot(self.thread * self.spec.per_thread).column == 0
        starts[0] &= self.lane > 0
        counts = list(itertools.accumulate(start.astype(np.uint32) for start in starts))
        earlier = collectives.warp_scan(counts[-1], operator.add) - counts[-1]
        region = self.shared + self.warp * self.spec.warp_bytes
        items: list[Item] = []
        for word, count in zip(words, counts, strict=True):
            slot = word & _SLOT
            (key,) = ptx.load_shared(region + 4 * (slot + (slot >> 5)).view(np.int32), 0, np.uint32)
            items.append(((earlier + count << _SLOT_BITS | key & _SLOT) << _SLOT_BITS | slot,))
        return items

    def _beyond(self, items: Sequence[Item]) -> tuple[Item, Item]:
        """The items on either side of this thread's. The warp's ends have their own."""
        before = choose(self.lane > 0, collectives.shuffle("up", items[-1], 1), items[0])
        after = choose(self.lane < WARP - 1, collectives.shuffle("down", items[0], 1), items[-1])
        return before, after

    def _with_short_runs_sorted(self, items: Sequence[Item]) -> Sequence[Item]:
        for _ in range(_SHORT_RUN // 2):
            items = order_neighbours(items, 0)
            before, after = self._beyond(items)
            items = order_neighbours([before, *items, after], 0)[1:-1]
        return items

    def _is_sorted(self, items: Sequence[Item]) -> Value:
        pairs = itertools.pairwise([*items, self._beyond(items)[1]])
        return ptx_sync.ballot(pairwise(operator.or_, [precedes(b, a) for a, b in pairs])) == 0

    def sorted_words(self, source: Value, chosen: Value) -> list[Value]:
        keys = [
            select(slot.column < self.candidates, self.keys.encode(x, self.order), self.keys.last)
            for x, slot in zip(self.read_striped(source), self.striped_slots(), strict=True)
        ]
        first = (self.lane * self.spec.per_thread).view(np.uint32)
        own = enumerate(self.transposed(keys, to_striped=False))  # they stay in shared memory
        held = Carried(tuple((key & ~_SLOT | first + step,) for step, key in own))
        is_detailed = Carried(constant(False, np.bool_))
        with repeating() as stop_if:
            held.set(tuple(self.sort(held.get())))
            stop_if(is_detailed.get())
            detailed = self._in_detail([word for (word,) in held.get()])
            held.set(tuple(self._with_short_runs_sorted(detailed)))
            stop_if(self._is_sorted(held.get()))
            is_detailed.set(constant(True, np.bool_))
        ptx.warp_barrier()  # the keys are about to be overwritten
        return [self.slot(word.view(np.int32)).column for (word,) in held.get()]


def build(spec: Network) -> Any:
    @unrolled
    def sort_block(
        shared: Value, source: Value, values: Value, indices: Value, chosen: Value, constants: Any
    ) -> None:
        block = (_AbridgingBlock if spec.abridges else _Block)(spec, shared, constants)
        ptx_async.follow_earlier_launches()

        def work() -> None:
            held = block.sorted_words(source, chosen)
            block.store(block.transposed(held, to_striped=True), source, values, indices)

        when(block.has_work(block.thread), work)

    @cuda_jit
    def sort_network(
        source: int, values: int, indices: int, chosen: int, constants: NetworkConstants
    ) -> None:
        """Threads exchange items by shuffles within a warp, and through shared memory beyond."""
        shared = cuda.shared.array(0, np.complex128)  # aligned for the widest access
        sort_block(shared, source, values, indices, chosen, constants)

    return sort_network
