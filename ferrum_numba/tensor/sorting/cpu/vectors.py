"""Bitonic networks over the lanes of SIMD vectors. An item is a tuple of vectors, one a word."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ferrum_numba.jit.bundles import each
from ferrum_numba.jit.values import Value, shuffle
from ferrum_numba.tensor.sorting.keys import Item
from ferrum_numba.tensor.sorting.networks import bitonic_masks, halvings, in_order


def reverse(item: Item) -> Item:
    return tuple(shuffle(range(word.lanes)[::-1], word) for word in item)


class _Network:
    """Lanes are never shuffled back: `numbers` says which of the network's wires each one is."""

    def __init__(self, items: Sequence[Item], numbers: list[list[int]]) -> None:
        self.items, self.numbers, self.lanes = list(items), numbers, items[0][0].lanes

    def _places(self) -> dict[int, tuple[int, int]]:
        return {n: (row, lane) for row, ns in enumerate(self.numbers) for lane, n in enumerate(ns)}

    def _pick(self, places: Sequence[tuple[int, int]]) -> Item:
        rows = list(dict.fromkeys(row for row, _ in places))
        picks = [lane + self.lanes * rows.index(row) for row, lane in places]

        def pick(*words: Value) -> Value:
            return shuffle(picks, *words)

        return each(pick, *(self.items[row] for row in rows))

    def _compare(self, mask: int) -> None:
        """Two vectors at a time, so that a comparison fills all the lanes."""
        places, waiting = self._places(), list(range(len(self.items)))
        while waiting:
            row = waiting.pop(0)
            other, _ = places[self.numbers[row][0] ^ mask]
            other = row ^ 1 if other == row else other
            waiting.remove(other)
            lows = sorted(n for n in self.numbers[row] + self.numbers[other] if n < n ^ mask)
            highs = [n ^ mask for n in lows]
            pair = in_order(*(self._pick([places[n] for n in side]) for side in (lows, highs)))
            self.items[row], self.items[other] = pair
            self.numbers[row], self.numbers[other] = lows, highs

    def run(self, masks: Iterable[int]) -> list[Item]:
        for mask in masks:
            self._compare(mask)
        places = [place for _, place in sorted(self._places().items())]
        return [
            self._pick(places[at : at + self.lanes]) for at in range(0, len(places), self.lanes)
        ]


def _in_turn(items: Sequence[Item]) -> list[list[int]]:
    lanes = items[0][0].lanes
    return [list(range(row * lanes, (row + 1) * lanes)) for row in range(len(items))]


def sort_lanes(items: Sequence[Item]) -> list[Item]:
    """Sort all the lanes of two, four or more vectors."""
    count = len(items) * items[0][0].lanes
    return _Network(items, _in_turn(items)).run(bitonic_masks(count))


def merge_lanes(items: Sequence[Item]) -> list[Item]:
    """The same, for lanes that rise and then fall."""
    count = len(items) * items[0][0].lanes
    return _Network(items, _in_turn(items)).run(halvings(count))
