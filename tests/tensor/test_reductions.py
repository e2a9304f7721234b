"""Reductions: every geometry, accuracy, and NumPy's edge cases. Whole numbers make sums exact."""

import warnings
from collections import defaultdict, deque

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ferrum_numba as fn
from ferrum_numba.tensor.reductions import cuda
from tests.comparing import in_double, noise, on, on_host
from tests.operations.layouts import Placed, any_layout

NAMES = (
    "sum", "prod", "mean", "var", "std", "min", "max", "argmin", "argmax", "any", "all",
    "count_nonzero", "nansum", "nanmean", "nanmin", "nanmax",
)  # fmt: skip
DTYPES = (
    "bool", "int8", "uint8", "int16", "uint32", "int64", "uint64", "float16", "bfloat16", "float32",
    "float64", "complex64", "complex128",
)  # fmt: skip


def whole_numbers(shape, dtype="float32"):
    return np.random.default_rng(0).integers(-9, 10, shape).astype(dtype)


def check(name, device, x, *arguments, array=None, **options):
    """As NumPy, with its dtype and the values that it gives in double precision."""
    result = getattr(fn, name)(on(device, x) if array is None else array, *arguments, **options)
    brain = x.dtype.name == "bfloat16"
    with warnings.catch_warnings(action="ignore"):
        model = np.asarray(getattr(np, name)(x.astype("f2") if brain else x, *arguments, **options))
        dtype = x.dtype if brain and model.dtype == "f2" else model.dtype
        exact = model
        if model.dtype.kind in "fc":
            exact = getattr(np, name)(in_double(x), *arguments, **options)
        result = np.asarray(on_host(result))
        assert (result.shape, result.dtype) == (model.shape, dtype)
        if model.dtype.kind not in "fc" or "min" in name or "max" in name:
            return np.testing.assert_array_equal(result, exact.astype(dtype))
        eps = 2.0**-7 if brain else np.finfo(dtype).eps
        tolerance = eps * (1 if dtype.itemsize == 2 else 8)
        np.testing.assert_allclose(in_double(result), in_double(exact.astype(dtype)), tolerance)


GEOMETRIES = [
    ((1,), None), ((), None), ((70_001,), None), ((700, 3), 1), ((90, 8), 1), ((37, 100), 1),
    ((9, 1027), 1), ((3, 40_000), 1), ((300, 2100), 1), ((9000, 3), 0), ((3, 2500), 0),
    ((1100, 132), 0), ((600, 67), 0), ((5, 300, 4), 1), ((6, 5, 70), (0, 2)), ((4, 5), ()),
    ((2, 3, 2, 3, 2, 3), (0, 2, 4)), ((7, 1, 5), 1),
]  # fmt: skip


@pytest.mark.parametrize(("shape", "axis"), GEOMETRIES, ids=str)
@pytest.mark.parametrize("name", ["sum", "var", "argmax"])
def test_geometry(name, shape, axis, device):
    if name != "argmax" or not isinstance(axis, tuple):
        check(name, device, whole_numbers(shape), axis)


@settings(max_examples=60)
@given(data=st.data(), name=st.sampled_from(["sum", "argmax"]), keepdims=st.booleans())
def test_any_axes_and_strides(device, data, name, keepdims):
    shape = data.draw(st.lists(st.sampled_from([1, 2, 3, 8, 41]), min_size=1, max_size=3))
    axis = st.integers(-len(shape), len(shape) - 1)
    axes = axis if name == "argmax" else st.sets(st.integers(0, len(shape) - 1)).map(tuple)
    x = Placed(whole_numbers(shape), device, data.draw(any_layout(len(shape))))
    check(name, device, x.values, data.draw(st.none() | axes), array=x.array, keepdims=keepdims)


@pytest.mark.parametrize("shape", [(8, 41), (41, 8), (4, 3, 40)], ids=str)
def test_a_flat_index_counts_in_c_order_whatever_the_strides(shape, device):
    for place in (1, 2, 3, 45, 300):
        x = np.zeros(shape, np.float32, order="F")
        x.flat[place::7] = 1
        array = fn.permute_dims(on(device, x.T), range(x.ndim)[::-1])
        assert on_host(fn.argmax(array)) == place


def names_and_dtypes():
    for i, name in enumerate(NAMES):
        for j, dtype in enumerate(DTYPES):
            quick = (5 * i) % len(DTYPES) == j and name not in ("std", "all", "nanmax")
            yield pytest.param(name, dtype, marks=() if quick else pytest.mark.exhaustive)


@pytest.mark.parametrize(("name", "dtype"), list(names_and_dtypes()))
def test_dtype(name, dtype, device):
    x = noise((37, 301), dtype)
    if x.dtype.kind not in "biu":
        x = (np.round(in_double(x) * 4) + 0.5).astype(x.dtype)
        if name == "prod":  # of powers of two
            x = np.exp2(np.sign(x.real - 0.5)).astype(x.dtype) * (1j if x.dtype.kind == "c" else 1)
    for axis in (0, 1):
        check(name, device, x, axis)


@pytest.mark.parametrize(
    ("name", "source", "dtype"),
    [
        ("sum", "int16", "int8"),
        ("sum", "float32", "int32"),
        ("sum", "uint8", "float32"),
        ("sum", "float32", "bool"),
        ("prod", "int8", "complex128"),
        ("var", "float32", "float64"),
    ],
)
def test_items_are_converted_first(name, source, dtype, device):
    x = (
        (noise((5, 9), "float32") * 50)
        .astype("int16" if "int" in source else source)
        .astype(source)
    )
    result = on_host(getattr(fn, name)(on(device, x), 1, dtype))
    np.testing.assert_allclose(result, getattr(np, name)(x, 1, dtype), 1e-14, strict=True)


@pytest.mark.parametrize(("shape", "axis"), [((1 << 20,), 0), ((1 << 17, 4), 0)], ids=str)
def test_long_sums_do_not_drift(shape, axis, device):
    """Added one by one, these are off by a part in a hundred and in a thousand."""
    check("sum", device, np.full(shape, 0.1, np.float32), axis)


def test_half_precision_accumulates_in_float32(device):
    assert on_host(fn.sum(on(device, np.ones(5000, np.float16)))) == 5000
    assert on_host(fn.mean(on(device, np.full(5000, 60_000, np.float16)))) == 60_000


@pytest.mark.parametrize(
    ("shape", "axis"), [((32768,), 0), ((8192, 4), 0), ((4, 8192), 1)], ids=str
)
@pytest.mark.parametrize("outlier", [100, 1e4])
def test_variance_does_not_cancel(shape, axis, outlier, device):
    x = 100 + 0.01 * noise(shape, "float32")
    x.flat[0] = outlier
    check("var", device, x, axis)


def test_degrees_of_freedom(device):
    x = whole_numbers((4, 3))
    for options in ({"ddof": 1}, {"correction": 1.5}, {"ddof": 3}, {"ddof": 4}):
        check("var", device, x, 1, **options)
    check("var", device, np.full((2, 3), 3e38, np.float32), 1)
    with pytest.raises(ValueError, match="only one"):
        fn.std(on(device, x), ddof=1, correction=1)
    with pytest.raises(TypeError, match="floating-point"):
        fn.var(on(device, x), dtype=np.int32)


def names(*slow):
    """Those that mirror another run only in the long sweep."""
    return [pytest.param(n, marks=pytest.mark.exhaustive if n in slow else ()) for n in NAMES]


@pytest.mark.parametrize(
    "dtype", ["float32", pytest.param("complex64", marks=pytest.mark.exhaustive)]
)
@pytest.mark.parametrize("name", names("std", "argmin", "nanmax", "all"))
def test_nan_infinities_and_ties(name, dtype, device):
    nan, inf = np.nan, np.inf
    rows = [[1, nan, 3, nan], [inf] * 4, [-inf] * 4, [nan] * 4, [2, 5, 5, 2], [0, -0.0, 0, 0]]
    rows += [[inf, 1, -inf, 1], [0, inf, 1, 1]]
    x = np.repeat(np.array(rows, dtype), 3, axis=1)[:, 1:]
    if dtype == "complex64":  # whether an infinity spoils the other part is a matter of formula
        x = x[~np.isinf(x).any(1)] * (1 + 1j)
    check(name, device, x, 1)


@pytest.mark.parametrize(
    "name", names("std", "all", "mean", "nansum", "count_nonzero", "nanmax", "argmin")
)
def test_no_elements(name, device):
    x = np.zeros((3, 0), np.float32)
    check(name, device, np.zeros((0, 3), np.float32), 1)
    if "min" in name or "max" in name:
        with pytest.raises(ValueError, match="needs elements"):
            getattr(fn, name)(on(device, x), 1)
    else:
        check(name, device, x, 1)


def test_identity_elements_are_not_seen(device):
    assert on_host(fn.min(on(device, np.full(2, np.inf, np.float32)))) == np.inf
    assert on_host(fn.argmax(on(device, np.full(1, -np.inf, np.float32)))) == 0
    assert on_host(fn.argmax(on(device, np.full((50, 70), -np.inf, np.float32).T))) == 0


@pytest.mark.parametrize("place", [0, 700, 70_000, 600_000])
def test_the_first_true_settles_it(place, device):
    x = np.zeros(600_001 if device.type == "cpu" else 70_001, bool)
    x[place::3] = True
    for name, data in (("argmax", x), ("any", x), ("all", ~x)):
        check(name, device, data)


def test_only_the_whole_product_can_overflow(device):
    rows = [np.arange(300), [1e30] * 150 + [1e-30] * 150, [1e30] * 300, [1e-44, 1e38] + [1] * 298]
    x = np.array(rows, np.float32)
    expected = [0, (float(x[1, 0]) * float(x[1, -1])) ** 150, np.inf, x[3, 0] * x[3, 1]]
    np.testing.assert_allclose(on_host(fn.prod(on(device, x), 1)), expected, 1e-5)


def test_numpy_gets_scalars_and_its_old_names():
    assert type(fn.sum(np.ones(3, np.float32))) is np.float32
    assert (fn.amin, fn.amax) == (fn.min, fn.max)


@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_lazy_flags(place):
    torch = pytest.importorskip("torch")
    z = torch.tensor([1 + 2j, 3 + 4j], device=place)
    assert fn.sum(z.conj().imag).item() == -6


def test_offloading_cuts_only_axes_that_keep_their_place(gpu, monkeypatch):
    monkeypatch.setattr("ferrum_numba.tensor.staging.CHUNK_BYTES", 4096)
    monkeypatch.setattr("ferrum_numba.tensor.staging._idle", defaultdict(deque))
    x = whole_numbers((300, 20))
    with fn.offload(gpu):
        for axis in (0, 1):
            np.testing.assert_array_equal(fn.sum(x, axis), x.sum(axis))


@pytest.mark.parametrize(
    ("name", "shape", "dtype"),
    [
        ("sum", (20003, 3), "float32"),
        pytest.param("argmax", (2, 5004, 3), "float32", marks=pytest.mark.exhaustive),
        pytest.param("var", (3001, 3), "float32", marks=pytest.mark.exhaustive),
        pytest.param("min", (3002, 6), "int32", marks=pytest.mark.exhaustive),
        pytest.param("sum", (3001, 7), "float64", marks=pytest.mark.exhaustive),
        pytest.param("sum", (3001, 3), "complex64", marks=pytest.mark.exhaustive),
    ],
)
def test_short_rows_are_read_several_at_a_time(name, shape, dtype, gpu, monkeypatch):
    monkeypatch.setattr(cuda, "_WORTH_PACKING", 1000)
    x = noise(shape, dtype) if name == "argmax" else whole_numbers(shape, dtype)
    first = fn.explain(getattr(fn, name), on(gpu, x), axis=-2).plans[0].launches[0].kernel
    assert (first.columns, first.run) == (shape[-1], 16 // x.itemsize)
    check(name, gpu, x, axis=-2)
