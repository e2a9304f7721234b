"""Searching, distinct values and quantiles agree with NumPy."""

import numpy as np
import pytest

import ferrum_numba as fn
from tests.comparing import noise, on, on_host
from tests.operations.layouts import BROADCASTS, LAYOUTS, Placed
from tests.operations.test_kinds import kind  # noqa: F401  (a fixture)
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


@pytest.mark.parametrize(
    ("options", "exception", "message"),
    [
        ({"side": "up"}, ValueError, "side must be"),
        ({"sorter": [0, 1]}, ValueError, "sorter must have the shape"),
        ({"sorter": [0, 1, 3]}, ValueError, "sorter: .*out of bounds"),
        ({"sorter": [0.0, 1.0, 2.0]}, TypeError, "sorter must hold integers"),
    ],
)
def test_searchsorted_refuses(options, exception, message, device):
    with pytest.raises(exception, match=message):
        fn.searchsorted(on(device, np.ones(3, np.float32)), 1, **options)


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
    ("shape", "axis"), [((100, 3), 0), ((2, 100, 2), -2), ((100,), 0), ((0, 2), 0), ((3, 0), 0)]
)
def test_unique_slices(shape, axis, device):
    x = noise(shape, "bool").astype(np.float32)
    expected = np.unique(x, True, True, True, axis)
    assert_equal(fn.unique(on(device, x), True, True, True, axis), expected)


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


def test_out(device):
    x, out = noise((3, 10), "float32"), on(device, np.zeros(3, np.float32))
    assert fn.median(on(device, x), 1, out) is out
    assert_near(out, np.median(x, 1))
    with pytest.raises(ValueError, match="out has shape"):
        fn.quantile(on(device, x), 0.5, out=out)


@pytest.mark.parametrize(
    ("call", "exception", "message"),
    [
        (lambda x: fn.quantile(x, 1.5), ValueError, "q must be from 0 to 1,"),
        (lambda x: fn.percentile(x, [5, np.nan]), ValueError, "q must be from 0 to 100"),
        (lambda x: fn.quantile(x, 0.5, method="mean"), ValueError, "method must be one of"),
        (lambda x: fn.quantile(x * 1j, 0.5), TypeError, "x must be real"),
        (lambda x: fn.quantile(x[:0], 0.5), IndexError, "no element"),
        (lambda x: fn.top_k(x, 4), ValueError, "k is 4; it must be from 0 to 3"),
        (lambda x: fn.top_k(x, -1), ValueError, "k is -1"),
        (lambda x: fn.top_k(x, 1.0), TypeError, "k must be an integer"),
        (lambda x: fn.top_k(x * 1j, 1), TypeError, "x has dtype complex64"),
        (lambda x: fn.searchsorted(x[None], x), ValueError, "x1 must have one axis"),
        (lambda x: fn.isin(x, {1, 2}), TypeError, "dtype"),
    ],
)
def test_mistake(call, exception, message):
    with pytest.raises(exception, match=message):
        call(np.ones(3, np.float32))


def each_function(xp, x, line):
    q = np.array([0.25, 0.5], np.float32)
    return (
        *xp.unique_all(x),
        xp.searchsorted(xp.sort(line), x),
        xp.searchsorted(line, 0.1, sorter=xp.argsort(line)),
        xp.isin(x, line),
        xp.isin(x, [*range(50), -3 + 1e-9]),
        xp.quantile(x, q, 1),
        xp.percentile(x, 50, 1, method="lower"),
    )


def check_each_function(arrays, values, read=on_host, narrows=False):
    results = (*each_function(fn, *arrays), *fn.top_k(arrays[0], 2))
    order = right_order(values[0], descending=True)[:, :2]
    expected = (*each_function(np, *values), np.take_along_axis(values[0], order, 1), order)
    for result, wanted in zip(results, expected, strict=True):
        assert type(result) is type(arrays[0])
        widened = np.int64 if narrows and wanted.dtype == np.int64 else None
        assert_near(np.asarray(read(result), widened), wanted)


def small_integers():
    return [noise(shape, "int8").astype(np.float32) for shape in [(2, 50), (100,)]]


def test_kinds(kind):  # noqa: F811
    values = small_integers()
    check_each_function([kind.make(each) for each in values], values, kind.read, kind.narrows)


@pytest.mark.parametrize("layout", ["reversed", "misaligned", "broadcast"])
def test_layouts(layout, device):
    placed = [Placed(x, device, (LAYOUTS | BROADCASTS)[layout]) for x in small_integers()]
    check_each_function([each.array for each in placed], [each.values for each in placed])
    for each in placed:
        each.assert_unchanged()


def test_offloaded(gpu):
    with fn.offload(gpu):
        check_each_function(small_integers(), small_integers())
