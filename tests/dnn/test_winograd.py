"""Winograd's method on the CPU, which must not show in the results."""

from unittest import mock

import numpy as np
import pytest

import ferrum_numba as fn
from ferrum_numba.backends.cpu import pool
from tests.comparing import assert_close, in_double, noise
from tests.dnn.convolving import channels_last, check, convolved
from tests.operations.layouts import LAYOUTS, arranged

exhaustive = pytest.mark.exhaustive
CPU = fn.devices()[-1]

MANY_SQUARES = (2, 37, 19, 35), (45, 37, 3, 3), {"padding": 1}
FEW_SQUARES = (3, 40, 7, 7), (70, 40, 3, 3), {"padding": 1}
UNPADDED = (1, 40, 13, 71), (70, 40, 3, 3), {}
DEEP = (1, 531, 9, 40), (130, 531, 3, 3), {"padding": (0, 2)}
TRANSPOSED = (2, 40, 9, 12), (40, 70, 3, 3), {"padding": (1, 0), "output_padding": 0}


def padded(x, weight):
    return fn.dnn.conv2d(x, weight, padding=1)


def by_winograd(x, weight):
    assert fn.explain(padded, x, weight).algorithm == "Winograd"
    return padded(x, weight)


def operands(problem):
    return noise(problem[0], "float32"), noise(problem[1], "float32", 1)


@pytest.mark.parametrize("layout", [arranged, channels_last])
@pytest.mark.parametrize("problem", [MANY_SQUARES, FEW_SQUARES, UNPADDED, DEEP, TRANSPOSED])
def test_shapes(problem, layout):
    assert check(CPU, *problem[:2], "float32", layout, **problem[2]) == "Winograd"


@exhaustive
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_dtypes_and_layouts(dtype, layout):
    shape, weight, options = FEW_SQUARES
    assert check(CPU, shape, weight, dtype, LAYOUTS[layout], **options) == "Winograd"


def test_a_residual_and_an_activation():
    (x, weight), residual = operands(FEW_SQUARES), noise((3, 70, 7, 7), "float32", 2)
    result = fn.dnn.conv_bn_act(x, weight, padding=1, residual=residual, activation="relu")
    exact = convolved(in_double(x), weight, padding=1) + residual
    assert_close(result, np.maximum(exact, 0), terms=360)


@pytest.mark.parametrize("problem", [MANY_SQUARES, FEW_SQUARES])
def test_small_integers_are_exact_and_infinities_are_passed_on(problem):
    x, weight = (np.round(8 * each) for each in operands(problem))
    x[0, 3, 0, 0], x[0, 4, 1, 1], x[1, 19, 6, 5], x[1, 0, 3, -1] = np.inf, -np.inf, np.nan, np.inf
    weight[5, 7, 0, 2] = np.inf
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(by_winograd(x, weight), convolved(x, weight, padding=1))


def test_points_that_overflow():
    x, weight = operands(FEW_SQUARES)
    x, weight = np.sign(x) * np.float32(3e38), weight * np.float32(1e-30)
    assert_close(by_winograd(x, weight), convolved(in_double(x), weight, padding=1), terms=360)


@pytest.mark.parametrize("factor", [1e2, 1e3, 1e4, 1e6, 1e30])
@pytest.mark.parametrize(
    "where", [np.s_[1, 3, 5, 6], np.s_[..., 11, :], np.s_[..., 17], np.s_[..., 13:, 8:]]
)
def test_huge_pixels_do_not_reach_results_through_taps_of_zero(where, factor):
    x, weight = operands(MANY_SQUARES)
    weight[:, :, 2] = weight[:, :, 1, 2] = 0  # as in a causal model of images
    x[where] *= factor
    exact = convolved(in_double(x), weight, padding=1)
    typical = np.sqrt(convolved(in_double(x) ** 2, weight**2, padding=1))
    assert np.max(np.abs(by_winograd(x, weight) - exact) / typical) < 5e-5


def test_a_huge_pixel_in_every_square():
    x, weight = operands(MANY_SQUARES)
    weight[:, 3] = np.diag([0, 1, 0])
    x[:, 3, ::2, ::2] = 1e20
    exact = convolved(in_double(x), weight, padding=1)
    assert_close(by_winograd(x, weight)[..., 1::2], exact[..., 1::2], terms=333)


@pytest.mark.parametrize("shape", [(1, 200, 24, 24), (1, 200, 44, 20), (6, 200, 7, 7)])
def test_the_number_of_threads_changes_no_bit(shape):
    x, weight = noise(shape, "float32"), noise((144, 200, 3, 3), "float32")
    x[0, 0, 4, 5] = 1e4
    results = []
    for threads in (1, 3, 32):
        fn.plan_cache.clear()
        with mock.patch.object(pool, "thread_count", return_value=threads):
            results.append(by_winograd(x, weight))
    fn.plan_cache.clear()
    assert all(np.array_equal(results[0], other) for other in results[1:])


@pytest.mark.parametrize(
    ("shape", "filters"), [((1, 8, 56, 56), 64), ((1, 64, 56, 56), 2), ((1, 256, 3, 3), 256)]
)
def test_it_is_not_chosen_where_the_transforms_cost_too_much(shape, filters):
    x, weight = np.empty(shape, np.float32), np.empty((filters, shape[1], 3, 3), np.float32)
    assert fn.explain(padded, x, weight).algorithm != "Winograd"
