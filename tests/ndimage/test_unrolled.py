"""The GPU's kernels that are compiled for a window, which small images are made to use here."""

import numpy as np
import pytest
import scipy.ndimage
import scipy.signal

import ferrum_numba as fn
from ferrum_numba.ndimage.stencils import cuda_strips
from tests.comparing import assert_close, in_double, noise, on, on_host
from tests.ndimage.drawing import Draws, check
from tests.ndimage.test_filters import DISC, FAMILIES

exhaustive = pytest.mark.exhaustive
SHAPES = [
    (70, 300),
    (9001,),
    (41, 75, 3),
    (2, 35, 64),
    (3, 4000),
    (3000, 2),
    (700, 7),
    (2, 150, 9, 3),
]


@pytest.fixture(autouse=True)
def every_size(monkeypatch):
    monkeypatch.setattr(cuda_strips, "_WORTH_COMPILING", 1)
    fn.plan_cache.clear()
    yield
    fn.plan_cache.clear()


@pytest.mark.parametrize(
    ("name", "shape", "dtype", "options"),
    [
        ("convolve", (70, 75), "f4", {"weights": noise((3, 4), "f4"), "moved": ["weights"]}),
        ("grey_erosion", (70, 300), "i1", {"footprint": DISC, "mode": "constant", "cval": 3}),
        ("gaussian_filter1d", (24_001,), "f4", {"sigma": 1}),
        pytest.param(
            "correlate", (41, 75, 3), "u1", {"weights": noise((3, 4, 1), "f8")}, marks=exhaustive
        ),
        pytest.param(
            "correlate", (70, 300), "f4", {"weights": noise((15, 15), "f8")}, marks=exhaustive
        ),
        pytest.param("grey_dilation", (40, 41), "u1", {"structure": 7.0 * DISC}, marks=exhaustive),
        pytest.param("gaussian_filter1d", (12_001,), "u1", {"sigma": 2}, marks=exhaustive),
        pytest.param(
            "maximum_filter1d", (12_001, 2), "f4", {"size": 6, "axis": 0}, marks=exhaustive
        ),
    ],
)
def test_patches(gpu, name, shape, dtype, options):
    x, arguments = noise(shape, dtype), {k: v for k, v in options.items() if k != "moved"}
    assert fn.explain(getattr(fn.ndimage, name), on(gpu, x), **arguments).algorithm == "patches"
    check(gpu, name, x, **options)


@pytest.mark.parametrize(
    ("name", "shape", "dtype", "options"),
    [
        ("uniform_filter", (700, 6), "f4", {"size": (4, 15), "mode": "constant", "cval": 2}),
        pytest.param(
            "gaussian_filter", (2, 150, 9, 3), "u1", {"sigma": (0, 1, 1, 0)}, marks=exhaustive
        ),
        pytest.param("grey_dilation", (400, 5), "i1", {"structure": 7.0 * DISC}, marks=exhaustive),
        pytest.param("correlate1d", (700, 6), "c16", {"weights": [1, 2, 4]}, marks=exhaustive),
        pytest.param(
            "convolve", (400, 7), "f4", {"weights": noise((3, 4), "f4"), "moved": ["weights"]},
            marks=exhaustive,
        ),
    ],
)  # fmt: skip
def test_short_rows(gpu, name, shape, dtype, options):
    x, arguments = noise(shape, dtype), {k: v for k, v in options.items() if k != "moved"}
    assert fn.explain(getattr(fn.ndimage, name), on(gpu, x), **arguments).algorithm == "whole rows"
    check(gpu, name, x, **options)


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("uniform_filter", (101, 20)),
        pytest.param("minimum_filter", (3, 129), marks=exhaustive),
        pytest.param("gaussian_filter", 10, marks=exhaustive),
    ],
)
def test_long_lines(gpu, name, size):
    check(gpu, name, noise((50, 500), "f4"), size)


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("f4", {"mode": "constant", "cval": 2}),
        pytest.param("f4", {"order": (1, 0)}, marks=exhaustive),
        pytest.param("u1", {}, marks=exhaustive),
        pytest.param("c16", {"sigma": (1, 8)}, marks=exhaustive),
    ],
)
@pytest.mark.parametrize("is_one_wave", [True, pytest.param(False, marks=exhaustive)])
def test_tiles_that_march(gpu, monkeypatch, dtype, options, is_one_wave):
    monkeypatch.setattr(cuda_strips._Planner, "_marching", lambda *_: (3, 2, is_one_wave))
    check(gpu, "gaussian_filter", noise((135, 70), dtype), **{"sigma": 1} | options)


def test_a_nan_spoils_only_the_boxes_that_hold_it(gpu):
    x = noise((50, 500), "f4")
    x[20, 200] = np.nan
    spoiled = scipy.ndimage.maximum_filter(np.isnan(x), (101, 20))
    result = on_host(fn.ndimage.uniform_filter(on(gpu, x), (101, 20)))
    np.testing.assert_array_equal(np.isnan(result), spoiled)


@exhaustive
@pytest.mark.parametrize("dtype", ["f4", "f8", "c8", "i4"])
@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize(
    ("shape", "taps"), [((25_000,), (12,)), ((70, 90), (3, 5)), ((600, 7), (3, 4))]
)
def test_direct_convolutions_of_reversed_views(any_gpu, shape, taps, mode, dtype):
    x = noise(shape, dtype) if dtype != "i4" else noise(shape, "i1").astype(dtype)
    weights = noise(taps, "i1").astype(x.real.dtype)
    ours = fn.signal.convolve(*(fn.flip(on(any_gpu, a)) for a in (x, weights)), mode, "direct")
    exact = scipy.signal.convolve(np.flip(in_double(x)), np.flip(weights), mode, "direct")
    assert_close(on_host(ours).astype(np.result_type(dtype, "f4")), exact, terms=weights.size)


@exhaustive
@pytest.mark.parametrize("dtype", ["f4", "f8", "u1", "i2", "u8", "bool", "c8"])
@pytest.mark.parametrize("family", FAMILIES)
def test_drawn_arguments(gpu, family, dtype):
    if dtype == "c8" and family in ("grey", "binary"):
        pytest.skip("complex numbers have no order")
    for seed, shape in enumerate(SHAPES):
        name, options = getattr(Draws(seed, shape, dtype), family)()
        arrays = ["mask", "weights", "footprint", "structure"] if seed % 3 else ["mask"]
        moved = [key for key in arrays if options.get(key) is not None]
        check(gpu, name, noise(shape, dtype, seed), moved=moved, **options)
