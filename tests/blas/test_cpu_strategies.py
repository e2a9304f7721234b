"""Each way that the CPU multiplies matrices: its edges, its threads and its accuracy."""

import mmap

import numpy as np
import pytest

import ferrum_numba as fn
from ferrum_numba.backends.cpu import pool
from ferrum_numba.blas.cpu import methods, planner
from tests.backends.processors import check_at_width, needs_mprotect
from tests.blas.cpu_strategies import STRATEGIES, check
from tests.blas.whole_numbers import whole
from tests.comparing import in_double, noise, relative_error
from tests.fft.cpu_strategies import stages_of


@pytest.fixture
def replan(monkeypatch):
    """Sets a planner's attributes, and forgets the plans that were made without them."""

    def change(module, **attributes):
        for name, value in attributes.items():
            monkeypatch.setattr(module, name, value)
        fn.plan_cache.clear()

    yield change
    fn.plan_cache.clear()


def kernels_of(a, b):
    return {call.kernel for stage in stages_of(fn.matmul, a, b) for call in stage.calls()}


@needs_mprotect
@pytest.mark.parametrize("name", STRATEGIES)
def test_right_and_within_the_arrays(name):
    check(STRATEGIES[name])


@needs_mprotect
@pytest.mark.parametrize("width", [32, pytest.param(16, marks=pytest.mark.exhaustive)])
def test_narrower_vector_units(width):
    check_at_width("tests.blas.cpu_strategies", width)


@pytest.mark.parametrize("axis", range(3), ids=["m", "n", "k"])
@pytest.mark.parametrize("order", "CF")
def test_both_sides_of_every_block(axis, order):
    """Tiles are 6 rows by 8 to 64 columns; blocks are 72 rows, and 256 or 512 deep and wide."""
    for size in (side + step for side in (72, 128, 256, 512) for step in (-1, 0, 1)):
        m, n, k = (size if i == axis else other for i, other in enumerate((78, 448, 512)))
        a, b = whole((m, k), "float32", 1).copy(order), whole((k, n), "float32", 2)
        np.testing.assert_array_equal(fn.matmul(a, b), a @ b)


@pytest.mark.parametrize("shape", [(3, 1003, 61), (35, 1, 4133), (3, 40, 40, 40)], ids=str)
def test_operands_too_large_for_the_cache(shape, replan):
    *batch, m, n, k = shape
    a, b = whole((*batch, m, k), "float32", 1), whole((*batch, k, n), "float32", 2)
    replan(methods, _UNCACHED_BYTES=0)
    assert all(kernel.prefetches for kernel in kernels_of(a, b))
    np.testing.assert_array_equal(fn.matmul(a, b), a @ b)


@pytest.mark.parametrize("n", [4096, 4163])
@pytest.mark.parametrize("m", [1, 7])
def test_threads_stream_their_own_columns_from_memory(m, n, replan):
    a, b = noise((m, 21), "float32", 1), noise((21, n), "float32", 2)
    replan(methods, _UNCACHED_BYTES=0)
    replan(planner, _CYCLES_PER_THREAD=100)
    results = []
    for threads in (1, 2, 4):
        replan(pool, thread_count=lambda threads=threads: threads)
        (stage,) = stages_of(fn.matmul, a, b)
        assert stage.threads == threads <= stage.items <= threads + 1
        results.append(fn.matmul(a, b))
        np.testing.assert_array_equal(results[-1], results[0])
    assert relative_error(results[0], in_double(a) @ in_double(b)) < 3e-7


@pytest.mark.parametrize(
    "name",
    [
        *("many blocks", "both transposed", "terms after many blocks", "few rows"),
        *("matrix by vector", "long dot", "long sums", "tiny batch"),
    ],
)
def test_the_thread_count_changes_no_bit(name, replan):
    strategy = STRATEGIES[name]
    *batch, m, n, k = strategy.shape
    orders = ["F" if order == "c" else "C" for order in strategy.orders]
    a, b = (
        noise((*batch, *shape), "float32", seed).copy(orders[seed])
        for seed, shape in enumerate([(m, k), (k, n)])
    )
    options = {"alpha": 2, "beta": 1, "c": np.ones((m, n), "f4")} if strategy.updates else {}
    replan(planner, _CYCLES_PER_THREAD=100)
    results = []
    for threads in (1, 2, 7):
        replan(pool, thread_count=lambda threads=threads: threads)
        used = stages_of(fn.blas.gemm, a, b, **options)[0].threads
        assert min(threads, 2) <= used <= threads
        results.append(fn.blas.gemm(a, b, **options))
    for result in results[1:]:
        np.testing.assert_array_equal(result, results[0])


@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [((1, 4_000_000), (4_000_000, 1)), ((1, 300_000), (300_000, 19)), ((78, 9000), (9000, 67))],
    ids=str,
)
def test_long_sums_of_one_sign_stay_accurate(a_shape, b_shape):
    a, b = np.abs(noise(a_shape, "float32", 1)), np.abs(noise(b_shape, "float32", 2))
    assert relative_error(fn.matmul(a, b), in_double(a) @ in_double(b)) < 3e-7


def test_a_new_size_needs_no_new_kernel():
    def of(*shape):
        return kernels_of(np.empty(shape, "f4"), np.empty(shape, "f4"))

    assert of(512, 512) == of(1024, 1024) == of(3072, 3072)
    assert of(1000, 4, 4) == of(77777, 4, 4)


@needs_mprotect
@pytest.mark.parametrize("order", "CF")
def test_offsets_past_32_bits(order):
    """Of the mapping, only the pages that hold the rows are ever touched."""
    values, pitch = whole((3, 67, 67), "float32"), 2**26 + 2**20
    memory = mmap.mmap(-1, 67 * pitch, flags=mmap.MAP_PRIVATE)
    spread = np.ndarray(values.shape, "f4", memory, strides=(512, pitch, 4))
    a, b, out = spread if order == "C" else spread.swapaxes(1, 2)
    a[...], b[...] = values[:2]
    expected = values[0] @ values[1]
    np.testing.assert_array_equal(fn.matmul(a, b), expected)
    np.testing.assert_array_equal(fn.matmul(values[0], values[1], out=out), expected)
