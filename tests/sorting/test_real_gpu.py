"""Sizes and graphs that only a real GPU can show."""

import numpy as np
import pytest

import ferrum_numba as fn
from tests.sorting.rows import assert_same_bits, awkward, check_top_k, right_order

pytestmark = pytest.mark.gpu

HUGE = 2**32 + 2**20


@pytest.fixture
def torch(gpu):
    module = pytest.importorskip("torch")
    if gpu.memory_bytes < 70 << 30:
        pytest.skip("needs 70 GiB of GPU memory")
    yield module
    module.cuda.empty_cache()


def pieces(x):
    return x.reshape(-1).split(2**28)


@pytest.mark.usefixtures("whole_card")
def test_one_row_past_32_bits(torch):
    x = torch.empty(HUGE, dtype=torch.uint8, device="cuda").random_(0, 250)
    x[HUGE - 5], x[7] = 255, 254
    counts = sum(torch.bincount(piece, minlength=256) for piece in pieces(x))
    result = fn.sort(x)
    assert all((piece[1:] >= piece[:-1]).all() for piece in pieces(result))
    values = torch.arange(256, device="cuda").to(torch.uint8)
    assert torch.equal(fn.searchsorted(result, values, side="right"), counts.cumsum(0))
    assert fn.top_k(x, 2).indices.tolist() == [HUGE - 5, 7]
    order = fn.argsort(x)
    for indices, expected in zip(pieces(order), pieces(result), strict=True):
        assert torch.equal(x[indices], expected)
        assert ((indices[1:] > indices[:-1]) | (expected[1:] > expected[:-1])).all()


@pytest.mark.parametrize("length", [2**10, 2**20])
@pytest.mark.usefixtures("whole_card")
def test_rows_past_32_bits_in_all(length, torch):
    x = torch.empty((HUGE // length, length), dtype=torch.float16, device="cuda").normal_()
    result, best = fn.sort(x), fn.top_k(x, 3)
    for rows in (slice(0, 2), slice(len(x) // 2 - 1, len(x) // 2 + 1), slice(-2, None)):
        assert torch.equal(result[rows], x[rows].sort().values)
        assert torch.equal(best.indices[rows], x[rows].argsort(stable=True, descending=True)[:, :3])


@pytest.mark.parametrize("k", [1, 50, 1000, 5000, 100_000])
def test_top_k_of_many_long_rows(k, gpu):
    check_top_k(awkward((40, 131072), "float32"), gpu, k)


def test_a_graph_sorts_new_data_each_time(gpu):
    def work(x):
        return fn.argsort(x), fn.top_k(x, 10).indices, fn.median(x, axis=1)

    graph = fn.capture(work, fn.asarray(awkward((3, 100_001), "int32"), device=gpu))
    for seed in (1, 2):
        x = awkward((3, 100_001), "int32", seed)
        order, best, middle = graph(fn.asarray(x, device=gpu))
        assert_same_bits(order, right_order(x))
        assert_same_bits(best, right_order(x, descending=True)[:, :10])
        assert_same_bits(middle, np.median(x, axis=1))
