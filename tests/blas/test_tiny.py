"""The GPU kernel for batches of tiny matrices."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ferrum_numba as fn
from ferrum_numba.blas.general import multiply_matrices
from ferrum_numba.blas.problem import Settings
from tests.blas.whole_numbers import PLACEMENTS, check_product, whole
from tests.comparing import on
from tests.operations.layouts import LAYOUTS


def case(a, b, dtype="float32", *layouts, routine=False, **options):
    name = f"{a}{b}{dtype}{layouts}{[*options]}".replace(" ", "").replace("'", "")
    marks = [] if routine else [pytest.mark.exhaustive]
    return pytest.param(a, b, dtype, layouts, options, id=name, marks=marks)


CASES = [
    case((257, 32, 32), (257, 32, 32), routine=True),
    case((259, 7, 13), (259, 13, 11), "complex64", "columns", "gaps", "padded", routine=True),
    case((300, 4, 8), (300, 8, 8), "bfloat16", c=(300, 4, 8), beta=2, alpha=3, routine=True),
    case((16385, 3), (3, 3), bias=(3,), epilogue="relu", routine=True),
    case((40, 1, 5, 2), (1, 30, 2, 3), "float64", "odd-address", routine=True),
    case((600, 4, 4), (600, 4, 1), "int8", "transposed", "transposed", "transposed", routine=True),
    *(case((261, n, n), (261, n, n)) for n in (1, 2, 4, 5, 6, 7, 8, 12, 16, 17, 24, 31, 40)),
    *(case((261, n, n), (261, n, n), "float16") for n in (3, 16, 32)),
    *(case((261, 9, 9), (261, 9, 9), x) for x in ("bool", "uint16", "int64", "complex128")),
    *(
        case((264, 8, 12), (264, 12, 16), "float32", *layouts)
        for name in ("columns", "transposed", "reversed", "padded", "misaligned", "odd-address")
        for layouts in ([name], ["contiguous", name, name])
    ),
    case((300, 32, 32), (300, 32, 32), "complex128"),
    case((300, 6, 6), (300, 6, 6), ("float16", "complex64")),
    case((300, 6, 6), (300, 6, 6), "float32", "broadcast", "gaps"),
    case((300, 32, 32), (300, 32, 1)),
    case((300, 1, 32), (300, 32, 32)),
    case((300, 1, 101), (300, 101, 1), "float16"),
    case((16385, 65), (65,)),
    case((3000, 1, 7), (3000, 7, 1)),
    case((300, 9, 1), (300, 1, 9)),
    case((3, 3), (3, 16388)),
    *(case((m, 32), (32, 32)) for m in (16385, 16388)),
    case((3, 6000, 4), (3, 4, 4), c=(3, 6000, 4), beta=1),
    case((3, 600, 4, 4), (3, 600, 4, 4), "float32", "padded", bias=(3, 1, 1, 1)),
]


@pytest.mark.parametrize(("a", "b", "dtype", "layouts", "options"), CASES)
def test_values(gpu, a, b, dtype, layouts, options):
    check_product(gpu, a, b, dtype, layouts, "tiny", **options)


@pytest.mark.parametrize("dtype", ["float32", pytest.param("uint8", marks=pytest.mark.exhaustive)])
def test_a_batch_that_ends_within_a_wide_access(any_gpu, dtype):
    check_product(any_gpu, (301, 3, 3), (301, 3, 3), dtype, algorithm="tiny")


@pytest.mark.exhaustive
@settings(max_examples=40)
@given(
    st.sampled_from([(259,), (3, 101), (2, 516)]),
    st.tuples(*[st.sampled_from([1, 2, 3, 4, 6, 8, 13, 16, 32])] * 3),
    st.sampled_from(["float32", "float16", "complex64", "int8"]),
    st.tuples(*[st.sampled_from(list(names)) for names in (PLACEMENTS, PLACEMENTS, LAYOUTS)]),
)
def test_drawn_sizes_and_layouts(gpu, batch, sizes, dtype, layouts):
    check_product(gpu, (*batch, *sizes[:2]), (*batch, *sizes[1:]), dtype, layouts)


def test_a_triangle_of_conjugates(gpu):
    a, before = whole((260, 3, 2), "complex64"), whole((260, 3, 3), "complex64", 1)
    x, out = on(gpu, a), on(gpu, before)
    settings = Settings(conjugate=(False, True), triangle="lower")
    assert "tiny" in fn.explain(multiply_matrices, settings, x, x.mT, out=out).algorithm
    multiply_matrices(settings, x, x.mT, out=out)
    np.testing.assert_array_equal(out.numpy(), np.tril(a @ a.conj().mT) + np.triu(before, 1))


def test_a_few_matrices_compile_nothing_for_their_size(gpu):
    x = fn.zeros((10, 5, 5), "float32", device=gpu)
    assert "tiny" not in fn.explain(fn.matmul, x, x).algorithm


@pytest.mark.parametrize("n", [3, 32])
def test_memory_is_crossed_once_in_whole_sectors(gpu, interpreted, n):
    x = fn.zeros((256, n, n), "float32", device=gpu)
    with interpreted.profile() as reports:
        x @ x
    (traffic,) = reports
    assert traffic.global_sectors == {"load": 2 * x.nbytes // 32, "store": x.nbytes // 32}
    assert traffic.bank_conflicts.total() <= 0.1 * traffic.shared_wavefronts.total()
