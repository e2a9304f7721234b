"""How a batch is split."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ferrum_numba.distributed import Throughput
from ferrum_numba.distributed.shares import split


def workers(*speeds):
    return [Throughput(name, "cpu", *speed) for name, speed in enumerate(speeds)]


@pytest.mark.parametrize(
    ("items", "speeds", "expected"),
    [
        (400, [(3, 0), (1, 0)], {0: 300, 1: 100}),
        (10_000, [(1, 0), (500, 0)], {1: 10_000}),
        (2, [(3, 0), (1, 0)], {0: 2}),
        (100, [(10, 0), (10, 4)], {0: 70, 1: 30}),
        (100, [(10, 0), (1000, 20)], {0: 100}),
        (0, [(1, 0), (2, 0)], {1: 0}),
    ],
)
def test_shares(items, speeds, expected):
    assert split(items, workers(*speeds)) == expected


@given(
    st.integers(1, 30),
    st.lists(st.tuples(st.floats(0.1, 100), st.floats(0, 3)), min_size=3, max_size=3),
)
def test_a_split_is_within_a_twentieth_of_the_best(items, speeds):
    def seconds(shares):
        return max(speeds[i][1] + n / speeds[i][0] for i, n in shares.items() if n)

    pairs = itertools.product(range(items + 1), repeat=2)
    best = min(seconds({0: a, 1: b, 2: items - a - b}) for a, b in pairs if a + b <= items)
    shares = split(items, workers(*speeds))
    assert sum(shares.values()) == items
    assert seconds(shares) <= best / 0.9499
