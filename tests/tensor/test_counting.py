"""`nonzero`, `histogram` and `bincount`, against NumPy."""

import math

import numpy as np
import pytest

import ferrum_numba as fn
from tests.comparing import noise, on, on_host
from tests.tensor.test_reductions import whole_numbers
from tests.tensor.test_scans import dtypes


def assert_same(results, expected):
    assert len(results) == len(expected)
    for result, model in zip(results, expected, strict=True):
        np.testing.assert_array_equal(on_host(result), model, strict=True)


def check_nonzero(x, array):
    assert_same(fn.nonzero(array), np.nonzero(x))
    assert_same([fn.flatnonzero(array), fn.argwhere(array)], [np.flatnonzero(x), np.argwhere(x)])


@pytest.mark.parametrize("share", [0, 0.002, 0.5, 1])
@pytest.mark.parametrize("shape", [(1,), (4096,), (13_001,), (3, 0), (70, 130), (9000, 1)], ids=str)
def test_nonzero(shape, share, device):
    x = np.random.default_rng(0).random(shape) < share
    check_nonzero(x, on(device, x))


@pytest.mark.parametrize("dtype", dtypes("float16", "complex64"))
def test_nonzero_of_each_dtype(dtype, device):
    x = noise((3, 4, 50), dtype)
    x[noise(x.shape, bool)] = 0
    if x.dtype.kind not in "biu":
        x[0, 0, :3] = np.nan, -0.0, 1j if x.dtype.kind == "c" else 1e-7
    check_nonzero(x, on(device, x))


def around(edges, dtype):
    """Each edge and its neighbours, and values that are in no bin."""
    with np.errstate(over="ignore"):
        x = np.asarray(edges).astype(dtype)
    if x.dtype.kind != "f":
        return np.concatenate([x - 1, x, x + 1])
    beyond = np.array([np.nan, np.inf, -np.inf], dtype)
    return np.concatenate([np.nextafter(x, beyond[2]), x, np.nextafter(x, beyond[1]), beyond])


@pytest.mark.parametrize(
    ("dtype", "bins", "limits"),
    [
        ("float32", 256, (-4, 4)),
        ("float32", 1000, (0.1, 0.7)),
        ("float32", 77, (np.float64(0.1), np.float64(0.7))),
        ("float32", 100, (1000, 1000.01)),
        ("float32", 20_000, (-1, 3)),
        ("float32", 3, (2, 2)),
        ("float32", 1, (0, 1e-44)),
        ("float32", [-np.inf, -1e300, 0.1, 0.1, 0.3, 7, 1e300], None),
        ("float32", [0, 1, 1], None),
        ("float32", np.geomspace(1e-3, 1e3, 50), None),
        ("float64", 49, (-1 / 3, 0.9)),
        ("float16", 30, (0.1, 7)),
        ("uint8", 256, (0, 256)),
        ("uint8", 7, (3.5, 200)),
        ("int64", [2**60, 2**60 + 2, 2**60 + 5], None),
    ],
    ids=lambda value: str(value)[:24],
)
def test_every_value_at_an_edge_gets_numpys_bin(dtype, bins, limits, device):
    x = around(np.histogram_bin_edges(np.empty(0, dtype), bins, limits), dtype)
    assert_same(fn.histogram(on(device, x), bins, limits), np.histogram(x, bins, limits))


@pytest.mark.parametrize("dtype", dtypes("float32", "uint8"))
@pytest.mark.filterwarnings("ignore:Converting input from bool")
def test_the_range_comes_from_the_data(dtype, device):
    x = noise((40, 500), dtype)
    if x.dtype.kind == "c":
        with pytest.raises(TypeError, match="real or imaginary"):
            fn.histogram(on(device, x))
        return
    for part in (x, x[:1, :1], x[:0]):
        model = part.astype(np.float32) if dtype == "bfloat16" else part
        assert_same(fn.histogram(on(device, part)), np.histogram(model))


def test_edges_and_limits_may_be_on_the_device(device):
    x, edges = noise(500, "float32"), np.float32([-1, 0, 0.5, 3])
    array = on(device, x)
    assert_same(fn.histogram(array, on(device, edges)), np.histogram(x, edges))
    assert_same(fn.histogram(array, 5, (fn.min(array), fn.max(array))), np.histogram(x, 5))


def test_density(device):
    x, edges = noise(500, "float32"), [-1, 0, 0.5, 3]
    for weights in (None, np.abs(whole_numbers(500))):
        given = None if weights is None else on(device, weights)
        result, _ = fn.histogram(on(device, x), edges, density=True, weights=given)
        expected, _ = np.histogram(x, edges, density=True, weights=weights)
        np.testing.assert_allclose(on_host(result), expected, 1e-15, strict=True)


@pytest.mark.parametrize("bins", [5, 3000])
def test_each_bins_sum_is_accurate_at_its_own_scale(bins, device):
    x = np.random.default_rng(0).integers(bins, size=9000)
    weights = noise(9000, "float64") * np.geomspace(1e-310, 1e300, bins)[x]
    result = on_host(fn.bincount(on(device, x), on(device, weights)))
    exact = [math.fsum(weights[x == i]) for i in range(x.max() + 1)]
    assert (np.abs(result - exact) <= 1e-15 * np.bincount(x, np.abs(weights))).all()
    if device.type == "cuda":  # where the order of the additions is not fixed
        backwards = fn.bincount(on(device, x[::-1]), on(device, weights[::-1]))
        assert backwards.numpy().tobytes() == result.tobytes()


def test_weights_that_are_not_finite_spoil_only_their_bins(device):
    x = np.repeat(np.arange(6), 2)
    weights = np.array([1, 2, np.inf, 1, -np.inf, 1, np.inf, -np.inf, np.nan, 1, 1e308, 1e308])
    assert_same([fn.bincount(on(device, x), on(device, weights))], [np.bincount(x, weights)])


@pytest.mark.parametrize(
    ("x", "minlength"),
    [
        (noise(20_000, "uint8"), 0),
        (noise(100, "bool"), 4),
        (np.random.default_rng(0).zipf(1.3, 30_000) % 50_000, 0),
        (np.zeros(0, np.int64), 0),
        (np.zeros(0, np.int64), 3),
    ],
    ids=["bytes", "booleans", "skewed", "empty", "empty-with-length"],
)
def test_bincount(x, minlength, device):
    assert_same([fn.bincount(on(device, x), None, minlength)], [np.bincount(x, None, minlength)])


def test_a_histogram_with_a_range_can_be_captured(gpu):
    graph = fn.capture(lambda x: fn.histogram(x, 9, (-2, 2)), on(gpu, np.zeros(900, np.float32)))
    for seed in range(2):
        x = noise(900, "float32", seed)
        assert_same(graph(on(gpu, x)), np.histogram(x, 9, (-2, 2)))
