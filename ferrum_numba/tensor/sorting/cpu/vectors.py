"""Bitonic networks over the lanes of SIMD vectors. An item is a tuple of vectors, one a word."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence

from ferrum_numba.jit.bundles import each
from ferrum_numba.jit.values import shuffle
from ferrum_numba.tensor.sorting.keys import Item
from ferrum_numba.tensor.sorting.networks import halvings, in_order, merge_registers, sort_registers

Network = Callable[[Sequence[Item]], list[Item]]


def _picked(picks: Iterable[int], *items: Item) -> Item:
    return each(functools.partial(shuffle, list(picks)), *items)


def _crossed(item: Item, mask: int) -> Item:
    return _picked((lane ^ mask for lane in range(item[0].lanes)), item)


def reverse(item: Item) -> Item:
    return _crossed(item, item[0].lanes - 1)


def _traded(a: Item, b: Item, bit: int) -> tuple[Item, Item]:
    """The lanes of both whose numbers lack the bit, and then those that have it. Undoes itself."""
    lanes = a[0].lanes
    low = [(lane ^ bit) + lanes if lane & bit else lane for lane in range(lanes)]
    return _picked(low, a, b), _picked((lane + bit for lane in low), a, b)


def _zipped(a: Item, b: Item) -> tuple[Item, Item]:
    lanes = a[0].lanes
    low = [lane // 2 + lane % 2 * lanes for lane in range(lanes)]
    return _picked(low, a, b), _picked((lane + lanes // 2 for lane in low), a, b)


def _signed(network: Network) -> Network:
    """AVX2 compares 64-bit words only as signed, so their top bits are inverted meanwhile."""

    def flipped(items: Sequence[Item], kind: str) -> list[Item]:
        return [tuple((word ^ -1 << 63).view(f"{kind}8") for word in item) for item in items]

    @functools.wraps(network)
    def run(items: Sequence[Item]) -> list[Item]:
        if items[0][0].dtype.itemsize < 8:
            return network(items)
        return flipped(network(flipped(items, "i")), "u")

    return run


def _merged_columns(items: Sequence[Item], span: int) -> list[Item]:
    """Each `span` columns in order, one after another, from their two halves in order."""
    rows, lanes = list(items), items[0][0].lanes
    blend = [lane + lanes * bool(lane & span // 2) for lane in range(lanes)]
    for i in range(len(rows) // 2):
        low, high = in_order(rows[i], _crossed(rows[~i], span - 1))
        a, b = _picked(blend, low, high), _crossed(_picked(blend, high, low), span - 1)
        for bit in halvings(span // 2):
            a, b = _traded(*in_order(*_traded(a, b, bit)), bit)
        rows[i], rows[~i] = a, b
    return merge_registers(rows, in_order)


@_signed
def sort_lanes(items: Sequence[Item]) -> list[Item]:
    """Sort all the lanes of two, four or more vectors.

    Until the end the order runs down the columns, so that most comparisons need no shuffle.
    """
    rows, half = sort_registers(items, in_order), len(items) // 2
    for span in reversed(halvings(2 * items[0][0].lanes)[:-1]):
        rows = _merged_columns(rows, span)
    for _ in halvings(len(rows)):
        rows = [row for pair in map(_zipped, rows[:half], rows[half:]) for row in pair]
    return rows


@_signed
def merge_lanes(items: Sequence[Item]) -> list[Item]:
    """The same, for lanes that rise and then fall."""
    rows = merge_registers(items, in_order)
    merged: list[Item] = []
    for a, b in zip(rows[::2], rows[1::2], strict=True):
        for bit in halvings(a[0].lanes):
            a, b = in_order(*_traded(a, b, bit))
        merged += _zipped(a, b)
    return merged
