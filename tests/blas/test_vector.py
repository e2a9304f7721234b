"""The GPU kernel for a matrix times a few vectors."""

import numpy as np
import pytest

import ferrum_numba as fn
from tests.blas.test_tiny import case
from tests.blas.whole_numbers import check_product
from tests.comparing import assert_close, in_double, noise, on

CASES = [
    case((131, 260), (260,), routine=True),
    case((260,), (260, 132), routine=True),
    case((37, 1001), (1001,), "float16", alpha=2, bias=(37,), epilogue="relu", routine=True),
    case((2, 300), (300, 264), "bfloat16", routine=True),
    case((5, 67, 200), (5, 200, 3), "complex64", "reversed", "gaps", "padded", routine=True),
    case((70, 1, 100), (70, 100, 1), "int16", "transposed", "transposed", routine=True),
    *(
        case((m, 256), (256, 260), "float32", "contiguous", x)
        for m in (2, 4)
        for x in ("contiguous", "columns")
    ),
    *(case((259, 256), (256, n)) for n in (2, 3)),
    *(
        case((68, 144), (144,), x, layout)
        for x in ("bool", "uint8", "bfloat16", "int64", "float64", "complex128")
        for layout in ("contiguous", "columns")
    ),
    *(
        case((68, 144), (144,), "float32", *layouts)
        for name in ("reversed", "padded", "misaligned", "odd-address", "broadcast", "constant")
        for layouts in ([name], ["contiguous", name])
    ),
    case((68, 144), (144,), ("float16", "complex64")),
    case((3, 2, 9, 64), (3, 1, 64, 1), c=(3, 2, 9, 1), beta=2),
    case((300, 1, 64), (300, 64, 1)),
    case((9, 1), (1,)),
    case((1,), (1,)),
]


@pytest.mark.parametrize(("a", "b", "dtype", "layouts", "options"), CASES)
def test_values(gpu, a, b, dtype, layouts, options):
    check_product(gpu, a, b, dtype, layouts, "by vectors", **options)


@pytest.mark.parametrize(
    ("a", "b"), [((100_004,), (100_004,)), ((30_001,), (30_001, 4))], ids=["dot", "across"]
)
def test_few_results_are_summed_in_parts(any_gpu, a, b):
    check_product(any_gpu, a, b, "float32", algorithm="parts", alpha=2)


def test_a_long_sum_of_positive_numbers_stays_accurate(gpu):
    x = np.abs(noise(1 << 19, "float32"))
    assert_close(fn.dot(on(gpu, x), on(gpu, x)), np.dot(in_double(x), in_double(x)))


@pytest.mark.parametrize("order", "CF")
def test_the_matrix_is_read_once_in_whole_sectors(gpu, interpreted, order):
    a = fn.zeros((512, 512), "float32", device=gpu)
    x = a[0]
    with interpreted.profile() as reports:
        (a if order == "C" else a.T) @ x
    (traffic,) = reports
    assert 32 * traffic.global_sectors["load"] <= 1.3 * a.nbytes
