"""Each way in which a convolution can run, on problems that would be too small to get it."""

import contextlib
from unittest import mock

import numpy as np
import pytest

import ferrum_numba as fn
from ferrum_numba.backends.cpu import pool
from ferrum_numba.dnn.convolution.cuda import patches, planner, sliding, strips, ways
from tests.blas.forcing import hopper, only, tiled
from tests.comparing import assert_close, in_double, noise, on, on_host
from tests.dnn.convolving import channels_last, check, convolved
from tests.dnn.torch_calls import assert_each_close, ours
from tests.dnn.torch_calls import channels_last as in_pixels
from tests.operations.layouts import LAYOUTS, arranged

exhaustive = pytest.mark.exhaustive


@contextlib.contextmanager
def forced(gpu, wanted, pads_colours=False):
    if gpu.limits.architecture != 90:
        pytest.skip("needs Hopper")
    ranked = ways.ranked

    def chosen(problem, limits):
        found = (way for way in ranked(problem, limits) if way.pads_colours == pads_colours)
        return [way for way in found if wanted(way.method)]

    with (
        only(wanted),
        mock.patch.object(ways, "ranked", chosen),
        mock.patch.object(patches, "patches", return_value=[]),
    ):
        yield


PADDED = (2, 64, 9, 10), (64, 64, 3, 3), {"padding": 1}
RAGGED = (3, 72, 11, 9), (40, 72, 2, 3), {"stride": (2, 1), "padding": (1, 3), "dilation": (1, 2)}
GROUPED = (2, 128, 70), (48, 64, 3), {"groups": 2, "stride": 3}
VOLUME = (2, 40, 4, 5, 6), (16, 20, 2, 2, 2), {"groups": 2, "padding": (1, 0, 1)}
SPREAD = (2, 64, 5, 6), (64, 32, 4, 4), {"stride": 2, "padding": 1, "output_padding": 0}
PATCHES = (2, 3, 16, 32), (24, 3, 8, 8), {"stride": 8, "padding": (1, 8)}
WIDE = (3, 64, 9, 10), (136, 64, 2, 1), {"padding": (1, 0)}


def case(method, problem, dtype, layout, *marks):
    name = f"{problem[0]}-{dtype}-{layout.__name__}".replace(" ", "")
    return pytest.param(method, problem, dtype, layout, marks=marks, id=name)


@pytest.mark.parametrize(
    ("method", "problem", "dtype", "layout"),
    [
        case(hopper(128, 64), PADDED, "float16", channels_last),
        case(hopper(64, 64), RAGGED, "bfloat16", arranged),
        case(hopper(64, 64, planes=3, split=True), RAGGED, "float32", arranged),
        case(hopper(64, 32), GROUPED, "float16", channels_last),
        case(tiled("f16", 64, packs=False), RAGGED, "float16", channels_last),
        case(tiled("wide", 32, packs=True), VOLUME, "float32", arranged),
        case(tiled("f16", 128, packs=False), VOLUME, "float16", arranged),
        case(tiled("f16", 64, packs=False), PATCHES, "float16", arranged),
        case(hopper(192, 128, (1, 2)), WIDE, "float16", channels_last),
        case(tiled("f16", 16, packs=False), VOLUME, "float16", channels_last),
        case(hopper(256, 64), WIDE, "float16", channels_last, exhaustive),
        case(hopper(128, 64, (2, 2)), WIDE, "bfloat16", channels_last, exhaustive),
        case(hopper(64, 64), RAGGED, "float16", channels_last, exhaustive),
        case(hopper(64, 32), VOLUME, "float16", channels_last, exhaustive),
        case(hopper(64, 32), SPREAD, "float16", channels_last, exhaustive),
        case(hopper(128, 128, planes=3), PADDED, "float32", channels_last, exhaustive),
        case(hopper(64, 32, planes=3), GROUPED, "float32", arranged, exhaustive),
        case(tiled("f16", 128, packs=True), RAGGED, "float16", arranged, exhaustive),
        case(tiled("bf16", 32, False, False), VOLUME, "bfloat16", arranged, exhaustive),
        case(tiled("split", 64, packs=False), RAGGED, "float32", arranged, exhaustive),
        case(tiled("f64", 32, packs=False), SPREAD, "float64", channels_last, exhaustive),
    ],
)
def test_implicit_products(gpu, method, problem, dtype, layout):
    with forced(gpu, method):
        assert check(gpu, *problem[:2], dtype, layout, **problem[2]).startswith("implicit")


@pytest.mark.parametrize(
    "dtype", ["float32", pytest.param("bfloat16", marks=exhaustive), "float16"]
)
def test_every_architecture(any_gpu, dtype):
    check(any_gpu, (2, 8, 6, 5), (12, 8, 3, 2), dtype, channels_last, padding=1)


@pytest.mark.parametrize(
    ("method", "dtype", "arrange"),
    [(hopper(64, 64), "float16", in_pixels), (hopper(64, 64, planes=3), "float32", np.array)],
)
def test_a_residual_on_hopper(gpu, method, dtype, arrange):
    x, weight = arrange(noise((3, 40, 5, 6), dtype)), noise((40, 40, 3, 3), dtype, 1)
    with forced(gpu, method):
        result = ours(gpu, "conv_bn_act", x, weight, padding=1, residual=x, activation="relu")
    exact = convolved(in_double(x), weight, padding=1) + x
    assert_close(result, np.maximum(exact, 0), terms=360)


@pytest.mark.parametrize(
    "method", [hopper(64, 64, planes=3), pytest.param(tiled("split", 64), marks=exhaustive)]
)
def test_split_float32_is_exact_and_passes_on_infinities(gpu, method):
    random = np.random.default_rng(0)
    x, weight = (
        np.float32(random.integers(1, 32, size)) for size in ((2, 20, 7, 6), (24, 20, 3, 3))
    )
    x[:, 7], weight[:, 7, 1, 1] = random.integers(2049, 4096, (2, 7, 6)), 2049
    x[0, 3, 0, 0], x[0, 4, 1, 1], x[1, 19, 6, 5], x[1, 0, 0, 5] = np.inf, -np.inf, np.nan, np.inf
    with forced(gpu, method), np.errstate(invalid="ignore"):
        result = fn.dnn.conv2d(on(gpu, x), on(gpu, weight), padding=1)
        np.testing.assert_array_equal(on_host(result), convolved(x, weight, padding=1))


DEPTHWISE = (2, 12, 9, 10), (12, 1, 7, 7), {"groups": 12, "padding": 3}
DOUBLING = (2, 3, 9, 19), (6, 1, 3, 3), {"groups": 3, "stride": 2, "dilation": (3, 1)}
STEM = (2, 3, 9, 24), (40, 3, 7, 7), {"stride": 2, "padding": 3}
LONG = (1, 8, 96), (8, 4, 29), {"groups": 2, "padding": 5}
LARGE = (1, 4, 9, 20), (4, 1, 5, 17), {"groups": 4, "padding": "same", "dilation": (1, 2)}
NARROW = (2, 24, 5, 9), (12, 8, 3, 3), {"groups": 3, "padding": 1}
CUBES = (2, 70, 4, 5, 6), (70, 1, 2, 3, 2), {"groups": 70}


@pytest.mark.parametrize(
    ("sides", "problem", "dtype", "layout"),
    [
        case((4, 8), DEPTHWISE, "float16", channels_last),
        case((2, 4), DOUBLING, "float32", arranged),
        case((1, 8), (STEM[0], (35, 3, 7, 7), STEM[2]), "float32", arranged),
        case((1, 4), (STEM[0], (42, 3, 3, 3), STEM[2]), "float16", channels_last, exhaustive),
        case((4, 4), DEPTHWISE, "bfloat16", arranged, exhaustive),
        case((1, 4), STEM, "float32", channels_last, exhaustive),
        case((1, 8), LONG, "float16", arranged),
        case((2, 4), NARROW, "float16", channels_last),
        case((1, 2), NARROW, "float64", channels_last, exhaustive),
        case((1, 7), LONG, "bfloat16", channels_last, exhaustive),
        case((2, 2), LARGE, "float32", channels_last, exhaustive),
        case((2, 2), CUBES, "float64", channels_last, exhaustive),
    ],
)
def test_direct_patches(gpu, sides, problem, dtype, layout):
    ranked = patches.patches
    fn.plan_cache.clear()
    with mock.patch.object(
        patches, "patches", lambda *given: [x for x in ranked(*given) if x[1:3] == sides]
    ):
        assert check(gpu, *problem[:2], dtype, layout, arranged, **problem[2]).startswith("direct")


def depthwise(shape, taps, **options):
    return shape, (shape[1], 1, *taps), {"groups": shape[1], **options}


@pytest.mark.parametrize(
    ("band", "problem", "dtype", "layout"),
    [
        case((1, 7, 5), depthwise((2, 40, 9, 10), (5, 3), padding=2), "float16", channels_last),
        *(
            case(band, problem, dtype, channels_last, exhaustive)
            for band, problem, dtype in [
                ((1, 7, 9), depthwise((1, 32, 9, 9), (7, 7), padding=3), "bfloat16"),
                ((2, 4, 2), depthwise((2, 72, 9, 11), (3, 3), padding=1, stride=2), "float16"),
                ((2, 8, 3), depthwise((1, 20, 4, 3), (2, 1), padding=(6, 0)), "float32"),
                ((1, 4, 4), depthwise((2, 18, 3, 8, 5), (1, 2, 3), stride=(1, 2, 1)), "float64"),
            ]
        ),
    ],
)
def test_sliding_bands(gpu, band, problem, dtype, layout):
    if gpu.limits.architecture < 80:
        pytest.skip("needs asynchronous copies")
    fn.plan_cache.clear()
    with mock.patch.object(sliding, "bands", return_value=[sliding.Band(*band)]):
        assert check(gpu, *problem[:2], dtype, layout, arranged, **problem[2]).startswith("sliding")


@exhaustive
def test_a_sliding_band_has_every_term_and_keeps_a_nan_to_its_windows(gpu):
    x, weight = in_pixels(noise((2, 24, 9, 10), "float32")), noise((24, 1, 3, 3), "float32", 1)
    x[0, 3, 4, 5], mean, variance = np.nan, noise((24,), "float32", 2), np.full(24, 4, np.float32)
    options = {"padding": 1, "groups": 24}
    fused = {"residual": noise(x.shape, "float32", 3), "activation": "relu", "eps": 0}
    result = ours(gpu, "conv_bn_act", x, weight, mean, variance, **options, **fused)
    exact = (convolved(in_double(x), weight, **options) - mean[:, None, None]) / 2
    assert_each_close(result, np.maximum(exact + fused["residual"], 0))


@pytest.mark.parametrize(
    "layout", [channels_last, pytest.param(LAYOUTS["odd-address"], marks=exhaustive)]
)
def test_padded_colours(gpu, layout):
    with forced(gpu, tiled("f16", 128), pads_colours=True):
        assert "padded" in check(gpu, *STEM[:2], "float16", layout, **STEM[2])


@contextlib.contextmanager
def in_strips(gpu, method):
    with forced(gpu, method), mock.patch.object(strips, "_LEAST_PRODUCTS", 0):
        yield


SLANTED = (3, 5, 11, 14), (33, 5, 3, 4), {"stride": (1, 3), "padding": (4, 2), "dilation": (2, 1)}
CLIP = (2, 3, 4, 5, 9), (32, 3, 2, 3, 3), {"padding": (0, 1, 1)}
WAVE = (2, 6, 50), (32, 6, 9), {"stride": 4, "padding": 3}
WIDENING = (2, 8, 5, 6), (8, 32, 4, 4), {"stride": 2, "padding": 1, "output_padding": 1}


@pytest.mark.parametrize(
    ("method", "problem", "dtype", "layout"),
    [
        case(hopper(128, 64), STEM, "float16", channels_last),
        case(hopper(64, 64), SLANTED, "bfloat16", arranged, exhaustive),
        case(hopper(64, 64), SLANTED, "float16", LAYOUTS["odd-address"], exhaustive),
        case(hopper(64, 32), CLIP, "float16", channels_last, exhaustive),
        case(hopper(64, 32), WAVE, "float16", arranged, exhaustive),
        case(hopper(64, 32), WIDENING, "float16", channels_last, exhaustive),
        case(tiled("f16", 64, packs=False), STEM, "float16", arranged, exhaustive),
    ],
)
def test_strips(gpu, method, problem, dtype, layout):
    with in_strips(gpu, method):
        assert "strips" in check(gpu, *problem[:2], dtype, layout, **problem[2])


def test_a_nan_in_a_strip_spoils_only_its_windows(gpu):
    x, weight = (in_pixels(noise(shape, "float16")) for shape in STEM[:2])
    x[0, 1, 4, 12] = x[1, 2, 0, 0] = np.nan
    with in_strips(gpu, hopper(128, 64)):
        result = on_host(ours(gpu, "conv2d", x, weight, **STEM[2]))
    np.testing.assert_array_equal(np.isnan(result), np.isnan(convolved(x, weight, **STEM[2])))


@exhaustive
def test_the_phases_of_a_transposed_layer_are_packed_in_one_launch(gpu):
    x, weight = (on(gpu, noise(shape, "float32")) for shape in SPREAD[:2])
    with forced(gpu, hopper(64, 32, planes=3)):
        check(gpu, *SPREAD[:2], "float32", **SPREAD[2])
        plan = fn.explain(lambda *given: fn.dnn.conv_transpose2d(*given, **SPREAD[2]), x, weight)
    assert plan.launches == 5


def test_a_problem_beyond_int32_is_cut_into_pieces(gpu):
    fn.plan_cache.clear()
    with mock.patch.object(planner, "MOST_PLACES", 16):
        check(gpu, (2, 5, 2, 40), (9, 5, 2, 3), "float32", padding=(0, 2), stride=(1, 2))
    fn.plan_cache.clear()


@pytest.mark.parametrize("layout", [arranged, channels_last, LAYOUTS["gaps"]])
@pytest.mark.parametrize("weight_shape", [(70, 40, 2, 3), (40, 1, 3, 5), (30, 4, 2, 3)])
def test_cpu_blocks(weight_shape, layout):
    cpu, groups = fn.devices()[-1], 40 // weight_shape[1]
    check(cpu, (3, 40, 5, 203), weight_shape, "float32", layout, padding=2, groups=groups)


@pytest.mark.parametrize("weight_shape", [(70, 40, 2, 3), (40, 1, 5, 5)])
def test_the_number_of_threads_changes_no_bit(weight_shape):
    x, weight = noise((1, 40, 60, 60), "float32"), noise(weight_shape, "float32")
    results = []
    for threads in (1, 3):
        fn.plan_cache.clear()
        with mock.patch.object(pool, "thread_count", return_value=threads):
            results.append(fn.dnn.conv2d(x, weight, padding=1, groups=40 // weight_shape[1]))
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize(
    ("shape", "taps", "dtype", "options"),
    [
        ((2, 96, 5, 45), (3, 3), "float32", {"padding": 1}),
        ((2, 96, 9, 7), (3, 3), "float32", {"padding": (4, 0), "stride": 2, "dilation": (2, 1)}),
        pytest.param(
            (2, 96, 5, 6), (3, 4), "float32", {"stride": 2, "output_padding": 1}, marks=exhaustive
        ),
        pytest.param((3, 160, 300), (4,), "float32", {"padding": 3}, marks=exhaustive),
        pytest.param(
            (1, 48, 4, 6, 5), (1, 2, 3), "float64", {"padding": (0, 1, 1)}, marks=exhaustive
        ),
    ],
)
def test_cpu_depthwise_in_place(shape, taps, dtype, options):
    cpu, weight = fn.devices()[-1], (shape[1], 1, *taps)
    assert "in place" in check(cpu, shape, weight, dtype, channels_last, groups=shape[1], **options)
