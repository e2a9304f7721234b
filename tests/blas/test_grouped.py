"""`grouped_gemm`."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ferrum_numba as fn
from ferrum_numba.core.plans import are_apart
from tests.blas.test_gemm import assert_equal
from tests.blas.whole_numbers import whole
from tests.comparing import on, on_host

grouped_gemm = fn.blas.grouped_gemm
SIZES = [(0, 7, 10), (9, 7, 10), (20, 33, 10), (9, 0, 10), (1, 8, 12), (70, 5, 66)]
A = [whole((m, k), "float32", 1) for m, k, _ in SIZES]
B = [whole((k, n), "float32", 2) for _, k, n in SIZES]
C = [whole((m, n), "float32", 3) for m, _, n in SIZES]


def assert_each_equal(results, expected):
    assert type(results) is list
    for result, exact in zip(results, expected, strict=True):
        assert_equal(on_host(result), exact)


def test_shapes_of_every_sort_in_one_plan(device):
    a, b = ([on(device, x) for x in arrays] for arrays in (A, B))
    assert len(fn.explain(grouped_gemm, a, b).plans) == 1
    assert_each_equal(grouped_gemm(a, b), map(np.matmul, A, B))


def test_terms_and_updating_c(device):
    a, b, c = ([on(device, x.copy()) for x in arrays[1:3]] for arrays in (A, B, C))
    bias = [x[0] for x in b]
    results = grouped_gemm(a, b, c, alpha=2.0, beta=-1.0, bias=bias, epilogue="relu", out=c)
    assert [*map(id, results)] == [*map(id, c)]
    assert_each_equal(c, [np.maximum(2 * A[i] @ B[i] - C[i] + B[i][0], 0) for i in (1, 2)])


@pytest.mark.parametrize("count", [2, 8])
def test_inputs_are_read_as_they_were_before_the_call(count):
    x = [whole((4, 4), "float32", seed) for seed in range(count)]
    squares = [each @ each for each in x]
    assert_each_equal(grouped_gemm(x, x, out=x[::-1]), squares)


def test_a_thousand_products():
    outs = [np.empty_like(C[1]) for _ in range(1000)]
    assert_each_equal(grouped_gemm([A[1]] * 1000, [B[1]] * 1000, out=outs), [A[1] @ B[1]] * 1000)


def test_no_products():
    assert grouped_gemm([], []) == []


def test_offload(gpu):
    with fn.offload(gpu):
        assert fn.explain(grouped_gemm, A, B).backend == "cuda"
        assert_each_equal(grouped_gemm(A, B), map(np.matmul, A, B))


@given(st.lists(st.tuples(st.integers(1, 30), st.integers(0, 6)), max_size=6), st.integers(0, 6))
def test_sorting_finds_the_overlaps_that_pairs_do(spans, inputs):
    bytes_of = [set(range(start, start + size)) for start, size in spans]
    shared = [x & y for i, x in enumerate(bytes_of) for y in bytes_of[max(i + 1, inputs) :]]
    extents, pointers = [(0, size) for _, size in spans], [start for start, _ in spans]
    assert are_apart(extents, pointers, inputs) == (not any(shared))
