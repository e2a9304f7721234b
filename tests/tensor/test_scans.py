"""Scans: every geometry and dtype. Whole numbers make the sums exact."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ferrum_numba as fn
from tests.comparing import in_double, noise, on, on_host
from tests.operations.layouts import Placed, any_layout
from tests.tensor.test_reductions import DTYPES, whole_numbers

GEOMETRIES = [
    ((1,), 0), ((4352,), 0), ((4353,), 0), ((2000, 3), 1), ((90, 100), 1), ((3, 9001), 1),
    ((9000, 3), 0), ((3, 2500), 0), ((140, 70), 0), ((9000, 32), 0), ((300, 3, 4), 1),
    ((2, 300, 40), 1), ((33, 4400), 1), ((40, 200, 32), 1), ((5, 0), 1),
    pytest.param((1_200_000,), 0, marks=pytest.mark.exhaustive),
]  # fmt: skip


def check(device, x, array=None, name="cumulative_sum", **options):
    result = getattr(fn, name)(on(device, x) if array is None else array, **options)
    np.testing.assert_array_equal(on_host(result), getattr(np, name)(x, **options), strict=True)


@pytest.mark.parametrize("include_initial", [False, True])
@pytest.mark.parametrize(("shape", "axis"), GEOMETRIES, ids=str)
def test_geometry(shape, axis, include_initial, device):
    check(device, whole_numbers(shape), axis=axis, include_initial=include_initial)


@settings(max_examples=40)
@given(data=st.data(), include_initial=st.booleans())
def test_any_axis_and_strides(device, data, include_initial):
    shape = data.draw(st.lists(st.sampled_from([1, 2, 3, 8, 41]), min_size=1, max_size=3))
    x = Placed(whole_numbers(shape), device, data.draw(any_layout(len(shape))))
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    check(device, x.values, x.array, axis=axis, include_initial=include_initial)


@pytest.mark.parametrize(
    ("shape", "algorithm"),
    [((9, 100), "whole lines"), ((9000, 5000), "walk"), ((3, 5000), "look back")],
)
def test_algorithm(shape, algorithm, gpu):
    x = fn.broadcast_to(fn.empty(shape[1], dtype=np.float32, device=gpu), shape)
    assert fn.explain(fn.cumsum, x, 1).algorithm == algorithm


def dtypes(*quick):
    return [pytest.param(d, marks=() if d in quick else pytest.mark.exhaustive) for d in DTYPES]


@pytest.mark.parametrize("dtype", dtypes("bool", "float16", "complex128"))
def test_sums_of_each_dtype(dtype, device):
    x = noise((2, 5000), dtype)
    exact = np.cumsum(x, 1)
    if x.dtype.kind not in "biu":
        x = np.round(in_double(x) * 4).astype(x.dtype)
        exact = np.cumsum(in_double(x), 1).astype(x.dtype)  # NumPy itself stalls in half precision
    np.testing.assert_array_equal(on_host(fn.cumsum(on(device, x), 1)), exact, strict=True)


@pytest.mark.parametrize("dtype", dtypes("int8", "float32"))
def test_products_of_each_dtype(dtype, device):
    x = noise((2, 5000), dtype)
    if x.dtype.kind in "iu":
        x |= 1  # odd numbers never wrap to zero
    elif x.dtype.kind != "b":
        x[...] = np.resize([2, -1, 0.5, 1, -1], x.shape) * (1j if x.dtype.kind == "c" else 1)
    check(device, x, name="cumulative_prod", axis=1, include_initial=True)


def test_a_zero_holds_a_product_that_would_overflow(device):
    check(device, np.arange(5000, dtype=np.float32), name="cumulative_prod")


def test_a_line_is_not_spoiled_by_the_one_before(device):
    x = whole_numbers((60, 50))
    x[3, 49], x[5, 0], x[7, 20] = np.nan, np.inf, -np.inf
    check(device, x, axis=1)


def test_numpys_forms_flatten(device):
    for name in ("cumsum", "cumprod"):
        check(device, np.float32([[1, 2, 3], [4, 5, 6]]).T, name=name)
    check(device, np.array(3, np.float32))
    check(device, np.float32([0, 2, 0]), name="cumsum", dtype=bool)


@pytest.mark.parametrize(("shape", "axis"), [((9001,), 0), ((300, 40), 0)], ids=str)
def test_in_place(shape, axis, device):
    x = whole_numbers(shape)
    array = on(device, x.copy())
    assert fn.explain(fn.cumsum, array, axis, out=array).scratch_bytes < x.nbytes // 10
    np.testing.assert_array_equal(on_host(fn.cumsum(array, axis, out=array)), x.cumsum(axis))


def test_look_back_starts_afresh_in_each_replay(gpu):
    graph = fn.capture(fn.cumsum, on(gpu, np.zeros(20_000, np.float32)))
    for x in (whole_numbers(20_000), np.ones(20_000, np.float32)):
        np.testing.assert_array_equal(graph(on(gpu, x)).numpy(), x.cumsum())


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(1 << 24,), (1 << 22, 3), (1 << 16, 300)], ids=str)
def test_long_chains_are_accurate_and_repeat_their_bits(shape, gpu):
    x = np.abs(noise(shape, "float32"))
    array = on(gpu, x)
    first = fn.cumsum(array, 0).numpy()
    np.testing.assert_allclose(first, x.cumsum(0, np.float64), 8 * np.finfo(np.float32).eps)
    assert all(fn.cumsum(array, 0).numpy().tobytes() == first.tobytes() for _ in range(5))
