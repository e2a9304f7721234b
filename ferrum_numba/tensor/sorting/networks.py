"""Sorting networks and bisection over staged values, for GPU registers and CPU vectors alike."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from ferrum_numba.jit.bundles import Carried, choose, repeating
from ferrum_numba.jit.values import Value, constant, select
from ferrum_numba.tensor.sorting.keys import Item, precedes

Comparator = Callable[[Item, Item], tuple[Item, Item]]


def in_order(a: Item, b: Item) -> tuple[Item, Item]:
    swap = precedes(b, a)
    return choose(swap, b, a), choose(swap, a, b)


def halvings(count: int) -> list[int]:
    """The distances at which to compare, in turn, to sort `count` items that rise and then fall."""
    return [count >> step for step in range(1, count.bit_length())]


def bitonic_masks(count: int) -> Iterator[int]:
    """Ordering every item i with item i ^ mask, for each mask in turn, sorts `count` items."""
    for half in reversed(halvings(count)):
        yield from (2 * half - 1, *halvings(half))


def _odd_even_pairs(count: int) -> Iterator[tuple[int, int]]:
    """Batcher's other network, which has fewer comparisons but no pattern that suits a vector."""
    for half in reversed(halvings(count)):
        for distance in halvings(2 * half):
            for start in range(distance % half, count - distance, 2 * distance):
                for i in range(start, start + distance):
                    if i // (2 * half) == (i + distance) // (2 * half):
                        yield i, i + distance


def _compared(
    items: Sequence[Item], pairs: Iterator[tuple[int, int]], in_order: Comparator
) -> list[Item]:
    result = list(items)
    for low, high in pairs:
        result[low], result[high] = in_order(result[low], result[high])
    return result


def sort_registers(items: Sequence[Item], in_order: Comparator) -> list[Item]:
    return _compared(items, _odd_even_pairs(len(items)), in_order)


def merge_registers(items: Sequence[Item], in_order: Comparator) -> list[Item]:
    """Sort items that rise and then fall."""
    count = len(items)
    return _compared(
        items, ((i, i + d) for d in halvings(count) for i in range(count) if not i & d), in_order
    )


def order_neighbours(items: Sequence[Item], first: int) -> list[Item]:
    """Each pair of neighbours from `first` on."""
    return _compared(items, ((i, i + 1) for i in range(first, len(items) - 1, 2)), in_order)


def bisect(
    length: Value, tests: Sequence[Callable[[Value], Value]], lanes: int = 1
) -> tuple[Value, ...]:
    """For each test, at how many leading positions of range(length) it holds.

    The searches take the same number of steps and go together, so their loads overlap. Each
    of a test's `lanes` is a search of its own.
    """
    state = Carried((length, (constant(0, length.dtype, lanes),) * len(tests)))
    with repeating() as stop_if:
        left, counts = state.get()
        stop_if(left <= 0)
        further = [count + (left - (left >> 1)) for count in counts]
        holds = [test(end - 1) for test, end in zip(tests, further, strict=True)]
        state.set((left >> 1, tuple(map(select, holds, further, counts))))
    return state.get()[1]
