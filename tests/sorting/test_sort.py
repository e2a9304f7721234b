"""`sort`, `argsort` and `top_k` give the one stable order, on each of their paths."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ferrum_numba as fn
from ferrum_numba.backends.cpu import pool
from ferrum_numba.tensor.sorting import problems
from ferrum_numba.tensor.sorting.cpu import planner as cpu_planner
from ferrum_numba.tensor.sorting.cuda import planner as gpu_planner
from ferrum_numba.tensor.sorting.cuda import tuning
from tests.sorting.rows import (
    REALS,
    assert_same_bits,
    awkward,
    check_argsort,
    check_sort,
    check_top_k,
)

BOTH = pytest.mark.parametrize("check", [check_sort, check_argsort])
exhaustive = pytest.mark.exhaustive


@pytest.fixture
def replan():
    """For tests that change a planner's choices."""
    fn.plan_cache.clear()
    yield
    fn.plan_cache.clear()


def plan_of(function, shape, device, *arguments, dtype="float32"):
    return fn.explain(function, fn.empty(shape, dtype=dtype, device=device), *arguments)


@BOTH
@pytest.mark.parametrize("length", [16, 100, 255, 257, 512, 513, 1025, 1600, 2048])
def test_short_rows(check, length, device):
    check(awkward((4100 // length, length), "float32", length), device, descending=length % 2)


@pytest.mark.parametrize("length", [16, 100, 512])
@pytest.mark.parametrize("run", [1, 3, 4, 5, 600])
def test_argsort_of_keys_that_differ_only_in_their_last_bits(length, run, gpu):
    random = np.random.default_rng(run)
    leading = random.permuted(np.tile(np.arange(length) // run, (9, 1)), axis=1)
    bits = 0x3F800000 + (leading << 10) + random.integers(0, 1 << 10, leading.shape)
    check_argsort(bits.astype(np.int32).view(np.float32), gpu, descending=run % 2)


@BOTH
@pytest.mark.parametrize("shape", [(2, 16385), (1, 20480), (1, 50001)])
def test_long_rows(check, shape, device):
    algorithm = plan_of(fn.sort, shape, device).algorithm
    assert algorithm in ("radix", "network, quicksort", "network, merge")
    check(awkward(shape, "float32"), device, descending=shape[1] % 2)


@pytest.mark.parametrize(
    ("check", "dtype", "shape"),
    [
        (check_sort, "float64", (300, 3)),
        (check_argsort, "int64", (300, 3)),
        (check_sort, "bfloat16", (300, 4)),
        (check_argsort, "float16", (300, 4)),
        (check_sort, "uint16", (300, 1)),
        (check_argsort, "int8", (2, 16400)),
        (check_argsort, "bool", (16400,)),
    ],
)
def test_other_dtypes(check, dtype, shape, device):
    for descending in (False, True):
        check(awkward(shape, dtype), device, descending=descending)


@exhaustive
@pytest.mark.parametrize("length", [7, 700, 5000, 33000])
@pytest.mark.parametrize("dtype", REALS)
def test_every_dtype(dtype, length, device):
    x = awkward((3, length), dtype)
    for descending in (False, True):
        check_sort(x, device, descending=descending)
        check_argsort(x, device, descending=descending)
        check_top_k(x, device, 5, largest=descending)


@pytest.mark.parametrize("shape", [(100, 5, 3), pytest.param((16400, 2), marks=exhaustive)])
def test_columns(shape, device):
    x = awkward(shape, "float32")
    check_sort(x, device, 0)
    check_argsort(x, device, 0)
    check_top_k(x, device, 70, 0)


@BOTH
@pytest.mark.parametrize("descending", [False, True])
def test_complex(check, descending, device):
    check(awkward((20, 100, 2), "complex64"), device, 1, descending)


def test_flattening_and_numpys_arguments(device):
    x = awkward((5, 20), "float32")
    tensor = fn.asarray(x, device=device)
    assert_same_bits(fn.sort(tensor.T, None, "quicksort"), np.sort(x.T, None, "stable"))
    assert_same_bits(fn.argsort(tensor, None, stable=False), np.argsort(x, None, "stable"))


@pytest.mark.parametrize("shape", [(0,), (0, 5), (5, 0)])
def test_nothing_to_sort(shape, device):
    x = np.empty(shape, np.float32)
    check_sort(x, device)
    check_argsort(x, device)
    check_top_k(x, device, 0)


ROWS = {
    "awkward": lambda shape: awkward(shape, "float32"),
    "rising": lambda shape: np.sort(awkward(shape, "float32")),
    "constant": lambda shape: np.full(shape, -np.inf, np.float32),
    "mostly NaN": lambda shape: np.where(awkward(shape, "uint16") % 999 == 7, 1, np.float32("nan")),
}


@pytest.mark.parametrize("rows", ROWS)
@pytest.mark.parametrize("largest", [False, True])
def test_top_k_through_groups(rows, largest, device):
    shape = (2, 20001)
    assert "best of groups" in plan_of(fn.top_k, shape, device, 50).algorithm
    check_top_k(ROWS[rows](shape), device, 50, largest=largest)


@pytest.mark.parametrize(("length", "k"), [(20000, 1), (100, 100), (16400, 9000), (16400, 16400)])
def test_top_k_at_the_extremes(length, k, device):
    check_top_k(awkward((2, length), "float32"), device, k)


@pytest.mark.parametrize("rows", ["awkward", "mostly NaN"])
def test_top_k_of_more_groups_than_fit_a_block(rows, gpu, monkeypatch, replan):
    monkeypatch.setattr(tuning, "group_bits", lambda _, rows, n, *others: 5 * (n == 10001))
    launches = plan_of(fn.top_k, (2, 10001), gpu, 300).plans[0].launches
    assert "GatherGroups" in [type(launch.kernel).__name__ for launch in launches]
    x = ROWS[rows]((2, 10001))
    x[0, -1] = np.inf  # so that the short last group is chosen
    check_top_k(x, gpu, 300)


def test_rows_take_turns_with_the_scratch(gpu, monkeypatch, replan):
    monkeypatch.setattr(problems, "_NEGLIGIBLE_BYTES", 0)
    assert plan_of(fn.top_k, (3, 9001), gpu, 2300).launches == 2 * 6
    check_top_k(awkward((3, 9001), "float32"), gpu, 2300)


def test_rows_take_turns_with_the_threads_scratch(monkeypatch, replan):
    monkeypatch.setattr(pool, "thread_count", lambda: 4)
    assert plan_of(fn.top_k, (5, 40001), "cpu", 10500).scratch_bytes < 4 * 40001 * 16
    check_top_k(awkward((5, 40001), "float32"), "cpu", 10500)


@settings(max_examples=8)
@given(st.data(), st.integers(129, 1000), st.booleans())
def test_drawn_rows_with_many_ties(device, data, length, descending):
    palette = data.draw(st.lists(st.floats(width=32), min_size=1, max_size=5))
    x = np.random.default_rng(length).choice(np.array(palette, np.float32), (2, length))
    check_sort(x, device, descending=descending)
    check_top_k(x, device, data.draw(st.integers(1, 9)), largest=descending)


@exhaustive
def test_wide_counts_and_positions(gpu, monkeypatch, replan):
    """What rows of billions use."""
    narrow = tuning.radix_pass
    monkeypatch.setattr(tuning, "radix_pass", lambda *a: replace(narrow(*a), count_bytes=8))
    monkeypatch.setattr(gpu_planner, "_position_bytes", lambda length: 8)
    x = awkward((2, 16400), "int16")
    check_argsort(x, gpu)
    check_top_k(x, gpu, 3)


@exhaustive
@BOTH
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("length", [1000, 4096, 9000, 16384, 70000])
def test_large_batches(check, dtype, length, any_gpu):
    """Enough for the kernels with more elements a thread."""
    rows = -(-(any_gpu.limits.sm_count << 15) // length)
    check(awkward((rows, length), dtype), any_gpu)


@pytest.mark.parametrize("shape", [(150001,), (2, 70000, 2), (40, 5000)])
def test_threads_share_rows_or_their_steps(shape, monkeypatch, replan):
    monkeypatch.setattr(pool, "thread_count", lambda: 3)
    x, axis = awkward(shape, "float32"), int(np.argmax(shape))
    stages = plan_of(fn.sort, shape, "cpu", axis).plans[0].launches
    assert (stages[0].threads, len(stages) > 1) == (3, shape[axis] > 5000)
    check_sort(x, "cpu", axis)
    check_argsort(x, "cpu", axis)
    check_top_k(x, "cpu", 20, axis)


@BOTH
@pytest.mark.parametrize("length", [129, 1000, 9001])
def test_rows_with_a_pattern_on_the_cpu(check, length):
    rising = np.arange(length, dtype="float32")
    rows = [rising, -rising, rising * 0, rising * np.nan, rising % 2, rising % 111, rising // 100]
    check(np.stack([*rows, np.minimum(rising, rising[::-1])]), "cpu")


@BOTH
@pytest.mark.parametrize("order", "CF")
def test_columns_are_transposed_on_the_cpu(check, order, monkeypatch, replan):
    monkeypatch.setattr(cpu_planner, "_WORTH_TRANSPOSING", 0)
    x = np.asarray(awkward((300, 17), "float32"), order=order)
    assert "copy" in fn.explain(fn.sort, x, 0).algorithm
    check(x, "cpu", 0, descending=order == "F")


@pytest.mark.parametrize("width", [32, pytest.param(16, marks=exhaustive)])
def test_narrower_vectors(width, monkeypatch, replan):
    monkeypatch.setattr(cpu_planner, "vector_bytes", lambda: width)
    check_sort(awkward((3, 1000), "float32"), "cpu")
    check_top_k(awkward((3, 1000), "float32"), "cpu", 3)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("shape", [(500, 1000), (40, 100_000), (100_000, 40), (1, 2**22)])
@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "float64"])
def test_scratch_is_at_most_twice_the_operands(dtype, shape, axis, device, monkeypatch):
    monkeypatch.setattr(pool, "thread_count", lambda: 16)
    count, size = np.prod(shape), np.dtype(dtype).itemsize
    for function, result_size in [(fn.sort, size), (fn.argsort, 8)]:
        scratch = plan_of(function, shape, device, axis, dtype=dtype).scratch_bytes
        assert scratch <= 2 * count * (size + result_size) + 4096
    large = (100, 10, 4, 2) if count > shape[axis] else ()  # a lone row takes more for these
    for k in {1, *(shape[axis] // share for share in (1000, 1, *large))}:
        scratch = plan_of(fn.top_k, shape, device, k, axis, dtype=dtype).scratch_bytes
        assert scratch <= 2 * (count * size + count // shape[axis] * k * (size + 8)) + 4096, k


def test_short_rows_stay_on_the_chip(gpu):
    plan = plan_of(fn.argsort, (100, 1024), gpu)
    assert (plan.launches, plan.scratch_bytes) == (1, 0)


@pytest.mark.parametrize("largest", [True, pytest.param(False, marks=pytest.mark.exhaustive)])
def test_the_one_best_is_a_nan_only_if_all_are(largest, gpu):
    x = np.full((4, 300), np.nan, np.float32)
    x[1, 200], x[2, [7, 290]], x[3, [5, 9]] = (-np.inf if largest else np.inf), 1, (-0.0, 0.0)
    check_top_k(x, gpu, 1, largest=largest)
