"""Searching, distinct values and quantiles agree with NumPy."""

import numpy as np
import pytest

import ferrum_numba as fn
from ferrum_numba.tensor.sorting import uniqueness
from tests.comparing import noise, on, on_host
from tests.sorting.rows import REALS, assert_same_bits, awkward, comparable, right_order

METHODS = (
    *("inverted_cdf", "averaged_inverted_cdf", "closest_observation", "interpolated_inverted_cdf"),
    *("hazen", "weibull", "linear", "median_unbiased", "normal_unbiased"),
    *("lower", "higher", "midpoint", "nearest"),
)


def dtypes(*quick, among=(*REALS, "complex64", "complex128")):
    marks = {name: () if name in quick else pytest.mark.exhaustive for name in among}
    return pytest.mark.parametrize("dtype", [pytest.param(n, marks=m) for n, m in marks.items()])


def assert_equal(results, expected):
    results, expected = (r if isinstance(r, tuple) else (r,) for r in (results, expected))
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(comparable(on_host(result)), wanted, strict=True)


def assert_near(result, expected):
    expected = np.asarray(expected)
    tolerance = 8 * np.finfo(expected.dtype).eps if expected.dtype.kind in "fc" else 0
    np.testing.assert_allclose(on_host(result), expected, tolerance, tolerance, strict=True)


@dtypes("float32")
@pytest.mark.parametrize("side", ["left", "right"])
def test_searchsorted(dtype, side, device):
    x, values = awkward((100,), dtype), awkward((3, 31), dtype, seed=1)
    values[0] = x[:31]
    order = right_order(x)
    expected = np.searchsorted(comparable(x[order]), comparable(values), side)
    assert_equal(fn.searchsorted(on(device, x[order]), on(device, values), side), expected)
    result = fn.searchsorted(on(device, x), on(device, values), side, sorter=on(device, order))
    assert_equal(result, expected)


@pytest.mark.parametrize("value", [2, 0.1, np.float32(0.1), np.nan, 2**24 + 1, [0.5, 3], []])
def test_searchsorted_for_numbers_does_not_round_them(value, device):
    x = np.array([0.1, 0.5, 2, 2**24, np.nan], np.float32)
    for side in ("left", "right"):
        assert_equal(fn.searchsorted(on(device, x), value, side), np.searchsorted(x, value, side))


def test_searchsorted_among_complex_numbers():
    x, values = np.sort(awkward((70,), "complex64")), awkward((30,), "complex64", seed=1)
    for side in ("left", "right"):
        assert_equal(fn.searchsorted(x, values, side), np.searchsorted(x, values, side))


def test_searchsorted_in_a_list_or_in_nothing(device):
    values = noise(9000, "float32")
    for edges in ([-1, 0, 1], []):
        result = fn.searchsorted(edges, on(device, values))
        assert type(result) is type(on(device, values))
        assert_equal(result, np.searchsorted(edges, values))


@pytest.mark.parametrize("function", [fn.searchsorted, fn.isin])
def test_arrays_on_two_devices_are_refused(function, gpu):
    with pytest.raises(ValueError, match="x2 is on cpu but x1 is on cuda"):
        function(on(gpu, np.ones(3)), np.ones(3))


@dtypes("float32")
def test_isin(dtype, device):
    x, tests = awkward((3, 31), dtype), awkward((2, 50), dtype, seed=1)
    tests[0, :20] = x[1, :20]
    for invert in (False, True):
        expected = np.isin(comparable(x), comparable(tests), invert=invert)
        assert_equal(fn.isin(on(device, x), on(device, tests), invert=invert), expected)


@dtypes("float32")
def test_isin_of_many_values_among_few(dtype):
    x = awkward((3, 1031), dtype)
    tests = np.concatenate([x[1, :5], awkward((7,), dtype, seed=1)])
    assert "bisection" not in fn.explain(fn.isin, x, tests).algorithm
    assert_equal(fn.isin(x, tests), np.isin(comparable(x), comparable(tests)))


@pytest.mark.parametrize("dtype", ["u1", "i2", "i4", "u8", "f2", "bfloat16", "f4", "f8"])
@pytest.mark.parametrize(("count", "entries"), [(0, 20), (1, 2), (65, 64), (40_001, 3000)])
def test_isin_through_a_hash_table(dtype, count, entries):
    dtype = np.dtype(dtype).name
    x, tests = awkward((2 * count,), dtype)[::-2], awkward((3 * entries,), dtype, seed=1)[::3]
    x[::3] = np.resize(tests, x[::3].shape)
    assert not count or "hash table" in fn.explain(fn.isin, x, tests).algorithm
    assert_equal(fn.isin(x, tests), np.isin(comparable(x), comparable(tests)))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("first", [np.nan, -np.nan, 0.0, -0.0, np.inf, -np.inf])
def test_isin_whichever_entry_marks_the_empty_slots(first, dtype):
    x = np.array([np.nan, -np.nan, 0.0, -0.0, np.inf, -np.inf, 1, 2], dtype)
    tests = np.array([first, 2, 3], dtype)
    assert_equal(fn.isin(x, tests), (x[:, None] == tests).any(1))


@pytest.mark.parametrize("entries", [1 << 17, (1 << 17) + 1])
def test_isin_at_the_largest_table_that_few_values_allow(entries):
    tests, x = np.arange(entries) << 40, np.arange(-500, 500) << 39
    assert_equal(fn.isin(x, tests), np.isin(x, tests))


@pytest.mark.parametrize("tests", [[], 2.0, [0.5, 2], [1e300, 1]])
def test_isin_a_list(tests, device):
    x = np.array([0.5, 1, 2, np.nan], np.float32)
    assert_equal(fn.isin(on(device, x), tests), np.isin(x, tests))


def test_isin_is_exact_across_signedness():
    signed, unsigned = np.array([-1, 2**62, 2**62 + 1]), np.array([2**64 - 1, 2**62], np.uint64)
    assert fn.isin(signed, unsigned).tolist() == [False, True, False]
    assert fn.isin(unsigned, signed).tolist() == [False, True]


@dtypes("float32", "complex64")
@pytest.mark.parametrize("shape", [(4, 25), (0, 3), ()])
def test_unique_family(dtype, shape, device):
    x = awkward(shape, dtype)
    values, indices, inverse, counts = np.unique_all(comparable(x))
    array = on(device, x)
    assert_equal(fn.unique_all(array), (values, indices, inverse, counts))
    assert_equal(fn.unique_inverse(array), (values, inverse))
    assert_equal(fn.unique_counts(array), (values, counts))
    assert_same_bits(fn.unique_values(array), x.ravel()[indices])
    for equal_nan in (True, False):
        expected = np.unique(comparable(x), True, True, True, equal_nan=equal_nan)
        assert_equal(fn.unique(array, True, True, True, equal_nan=equal_nan), expected)
        assert_equal(fn.unique(array, equal_nan=equal_nan), expected[0])


@pytest.mark.parametrize(
    ("dtype", "least", "span"),
    [
        ("int8", -128, 256),
        pytest.param("uint64", 2**64 - 50, 50, marks=pytest.mark.exhaustive),
        pytest.param("int64", -(2**63), 50, marks=pytest.mark.exhaustive),
        pytest.param("int32", 0, 2**20, marks=pytest.mark.exhaustive),
    ],
)
def test_unique_integers_of_a_narrow_range_are_counted(dtype, least, span, device, monkeypatch):
    monkeypatch.setattr(uniqueness, "_WORTH_COUNTING", 1)
    offsets = np.random.default_rng(0).integers(span, size=(20, 10)).astype(object)
    x = (least + offsets).astype(dtype)
    assert_equal(fn.unique_counts(on(device, x).T), tuple(np.unique_counts(x)))


@pytest.mark.parametrize(
    ("shape", "axis"), [((100, 3), 0), ((2, 100, 2), -2), ((100,), 0), ((0, 2), 0), ((3, 0), 0)]
)
def test_unique_slices(shape, axis, device):
    x = noise(shape, "bool").astype(np.float32)
    expected = np.unique(x, True, True, True, axis)
    assert_equal(fn.unique(on(device, x), True, True, True, axis), expected)


@pytest.mark.parametrize("width", [9, 37])
@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize("alike", [0, 5])
def test_unique_of_wide_rows(alike, dtype, width):
    """Rows repeat, and may differ only after their first columns."""
    rows = awkward((12, width), "complex64").view("f4")[:, :width].astype(dtype)
    rows[:6] = np.nan_to_num(rows[:6])
    rows[:, :alike], rows[1, :-1] = rows[0, :alike], rows[0, :-1] if alike else 7
    x = rows[np.random.default_rng(0).integers(12, size=30)]
    values, indices, inverse, counts = np.unique(x, True, True, True, 0)
    assert_equal(fn.unique(x, True, True, True, 0), (values, indices, inverse, counts))


@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize("axis", [None, 1, (0, 2), (-1, 1)])
def test_axes_and_nan(axis, keepdims, device):
    x = noise((3, 11, 4), "float32")
    x[1, 2, 3] = np.nan if axis else 0
    array, options = on(device, x), {"axis": axis, "keepdims": keepdims}
    assert_near(fn.median(array, **options), np.median(x, **options))
    assert_near(fn.percentile(array, 30, **options), np.percentile(x, 30, **options))
    q = np.array([[0, 0.25], [0.875, 1]], np.float32)
    assert_near(fn.quantile(array, on(device, q), **options), np.quantile(x, q, **options))
    options["method"] = "lower"
    assert_near(fn.quantile(array, 0.4, **options), np.quantile(x, 0.4, **options))


@pytest.mark.parametrize("method", METHODS)
def test_method(method):
    q = np.concatenate([np.linspace(0, 1, 41), noise(20, "float64") % 1])
    for count in (1, 2, 5, 10, 13):
        x = noise((2, count), "float64")
        assert_near(fn.quantile(x, q, 1, method=method), np.quantile(x, q, 1, method=method))


@dtypes("int32", among=["int32", "uint8", "float16", "float32", "float64"])
@pytest.mark.parametrize("form", [float, int, np.float32, np.atleast_1d])
def test_result_dtypes(dtype, form):
    x, q = noise((3, 10), dtype), form(0.25)
    for name, arguments, options in [
        ("median", (), {}),
        ("percentile", (form(25),), {}),
        ("quantile", (q,), {}),
        ("quantile", (q,), {"method": "nearest"}),
    ]:
        ours, model = (getattr(xp, name)(x, *arguments, 1, **options) for xp in (fn, np))
        exact = getattr(np, name)(x.astype(np.float64), *arguments, 1, **options)
        assert_near(ours, exact.astype(model.dtype))


def test_median_of_extremes_and_of_nothing(device):
    largest, least = np.finfo(np.float32).max, np.finfo(np.float32).smallest_subnormal
    x = np.array([largest, np.inf, least], np.float32)
    assert_equal(fn.median(on(device, np.tile(x, (10, 1))), 0), x)
    assert_equal(fn.median(on(device, np.ones((2, 0))), 1), np.full(2, np.nan))


def test_median_of_complex_numbers():
    x = noise((3, 10), "complex64")
    assert_near(fn.median(x, 1), np.median(x, 1))
