"""The filters against SciPy: on photographs, on drawn arguments, and at the engine's seams."""

import functools

import numpy as np
import pytest
import scipy.ndimage

import ferrum_numba as fn
from ferrum_numba.backends.cpu import pool
from ferrum_numba.core import tuning
from ferrum_numba.jit.boundaries import MODES
from ferrum_numba.ndimage.stencils import cuda
from tests.comparing import assert_close, in_double, noise, on, on_host
from tests.ndimage.drawing import Draws, check

CPU = fn.devices()[-1]
DISC = np.hypot(*np.ogrid[-3:4, -3:4]) <= 3
FAMILIES = ("correlation", "line", "gaussian", "box", "derivative", "grey", "binary")
SHAPES = [(37,), (20, 45), (3, 9, 33), (17, 21, 3), (1, 9, 3), (40, 2), (2, 3, 4, 5), (40, 300)]


@functools.cache
def camera():
    return pytest.importorskip("pywt.data").camera()


@functools.cache
def portrait():
    sample_data = pytest.importorskip("matplotlib.cbook").get_sample_data
    with sample_data("grace_hopper.jpg") as file:
        return pytest.importorskip("matplotlib.image").imread(file)


def part_of(image, device):
    """The interpreter gets a strip, which is still several tiles each way."""
    return image if device.type == "cpu" else image[100:140, 100:400]


@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_a_blurred_photograph(device, dtype):
    """Its sky is flat, where a truncated sum shows the order in which it was taken."""
    image = part_of(camera(), device).astype(dtype)
    check(device, "gaussian_filter", image, 2)
    assert fn.explain(fn.ndimage.gaussian_filter, on(device, image), 2).launches == 1


def test_a_colour_photograph(device):
    image = part_of(portrait(), device)[:, :99]
    options = {"axes": (0, 1), "mode": ["constant", "mirror"], "cval": 40}
    check(device, "uniform_filter", image, 3, **options)
    assert fn.explain(fn.ndimage.uniform_filter, on(device, image), 3, **options).launches == 1


def test_edges_and_shapes_of_a_photograph(device):
    image = part_of(camera(), device)
    check(device, "sobel", image, output="i2")
    check(device, "grey_opening", image, footprint=DISC)
    check(device, "binary_closing", image < 90, DISC, 2)


@pytest.mark.parametrize("mode", MODES)
def test_a_window_that_is_longer_than_the_image(device, mode):
    check(device, "correlate", noise((2, 3), "f4"), weights=noise((5, 8), "f8"), mode=mode, cval=2)
    check(device, "gaussian_filter", noise((3, 8), "f4"), 2, mode=mode, cval=2)


@pytest.mark.parametrize("family", FAMILIES)
def test_drawn_arguments(family):
    sweep(CPU, family, "u1", 8)


@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype", ["f4", "f8", "u1", "i2", "i4", "u8", "bool", "c8"])
@pytest.mark.parametrize("family", FAMILIES)
def test_drawn_arguments_in_every_dtype(device, family, dtype):
    if dtype != "c8" or family not in ("grey", "binary"):
        sweep(device, family, dtype, 48 if device.type == "cpu" else 8)


def sweep(device, family, dtype, count):
    for seed in range(count):
        shape = SHAPES[seed % len(SHAPES)]
        name, options = getattr(Draws(seed, shape, dtype), family)()
        arrays = ["mask", "weights", "footprint", "structure"] if seed % 3 else ["mask"]
        moved = [key for key in arrays if options.get(key) is not None]
        check(device, name, noise(shape, dtype, seed), moved=moved, **options)


@pytest.mark.parametrize(("shape", "axis"), [((300, 5), 0), ((1, 1500), 1)])
def test_paired_taps_that_do_not_fit_one_box(device, shape, axis):
    image = np.repeat(noise(shape, "u1"), 2, axis)
    image[: len(image) // 2] = 255
    check(device, "gaussian_filter1d", image, shape[axis] / 3, axis, radius=shape[axis] // 2)


@pytest.mark.parametrize("name", ["uniform_filter", "maximum_filter"])
@pytest.mark.parametrize(
    ("shape", "size"), [((150, 700), (67, 255)), ((30, 20, 3), (1100, 64, 1)), ((20000,), 9001)]
)
def test_long_boxes(name, shape, size):
    check(CPU, name, noise(shape, "u1"), size, mode="wrap")
    check(CPU, name, noise(shape, "f4"), size, mode="constant", cval=1.5)


def test_threads_and_a_transposed_input_change_no_bit(monkeypatch):
    image, results = camera().astype("f4"), []
    for threads, x in (1, image), (3, image), (3, np.asfortranarray(image)):
        monkeypatch.setattr(pool, "thread_count", lambda count=threads: count)
        fn.plan_cache.clear()
        results.append(fn.ndimage.gaussian_filter(x, 2))
    assert all(each.flags.c_contiguous and np.array_equal(each, results[0]) for each in results)


def test_a_zero_weight_hides_a_nan_except_along_one_axis(device):
    x, weights = np.ones((5, 6), "f4"), np.array([[1, 0, 1]], "f4")
    x[2, 3] = np.nan
    for name, taps in ("correlate", weights), ("correlate1d", weights[0]):
        for given in taps, on(device, taps):
            result = on_host(getattr(fn.ndimage, name)(on(device, x), given))
            np.testing.assert_array_equal(result, getattr(scipy.ndimage, name)(x, taps))


def test_extremes_ignore_nan_unless_there_is_nothing_else(device):
    x = np.array([np.nan, np.nan, np.nan, 2, np.inf, np.nan, -1], "f4")
    result = on_host(fn.ndimage.maximum_filter1d(on(device, x), 3))
    np.testing.assert_array_equal(result, [np.nan, np.nan, 2, np.inf, np.inf, np.inf, -1])


def test_flat_regions_stay_flat():
    largest = np.full((9, 9), np.finfo("f4").max / 2, "f4")
    assert not fn.ndimage.gaussian_filter(np.full((9, 9), 0.7, "f4"), 2, (0, 1)).any()
    assert (fn.ndimage.uniform_filter(np.ones((9, 9), "f4"), 7) == 1).all()
    np.testing.assert_allclose(fn.ndimage.uniform_filter(largest, 7), largest, 1e-6)


@pytest.mark.parametrize("cval", [np.inf, -1, 300, 2.5])
def test_a_constant_that_the_dtype_does_not_hold(cval):
    name = "minimum_filter" if cval > 0 else "maximum_filter"
    check(CPU, name, noise((9, 12), "u1"), 3, mode="constant", cval=cval)


@pytest.mark.parametrize("sigma", [0, 0.5, (0.5, 0.5, 0)])
def test_output_may_be_the_input_or_any_view(device, sigma):
    x = noise((9, 12, 8), "f4")
    exact, there = scipy.ndimage.gaussian_filter(in_double(x), sigma), on(device, x.copy())
    gaps = on(device, np.zeros((8, 24, 9), "f4"))
    view = fn.permute_dims(gaps[::-1, ::2], (2, 1, 0))
    for output in view, there:
        assert fn.ndimage.gaussian_filter(there, sigma, output=output) is output
        assert_close(output, exact, 1.0)
    assert not on_host(gaps)[:, 1::2].any()


def test_a_real_dtype_is_promoted_for_complex_weights():
    x, weights = noise(20, "f4"), np.array([1j, 2])
    with pytest.warns(UserWarning, match="promoting"):
        result = fn.ndimage.correlate1d(x, weights, output=np.float32)
    assert result.dtype == np.complex64
    assert_close(result, scipy.ndimage.correlate1d(in_double(x), weights))


@pytest.mark.parametrize(("name", "shape"), [("convolve", (3, 4)), ("correlate1d", (5,))])
def test_new_weights_for_a_small_image_need_no_new_plan(name, shape, monkeypatch):
    x, function = noise((9, 12), "f4"), getattr(fn.ndimage, name)
    first, second = (noise(shape, "f8", seed) for seed in (1, 2))
    x[4, 4], first.flat[1], second.flat[1] = np.nan, 0, 0
    planned = function(fn.asarray(x, device=CPU), second).numpy()
    function(x, first)
    monkeypatch.setattr("ferrum_numba.core.tasks.make_plan", None)
    assert function(x, second).tobytes() == planned.tobytes()


def test_a_footprint_overrules_a_size():
    x = noise((9, 12), "u1")
    with pytest.warns(UserWarning, match="ignoring size"):
        result = fn.ndimage.minimum_filter(x, 2, DISC)
    np.testing.assert_array_equal(result, scipy.ndimage.minimum_filter(x, footprint=DISC))


@pytest.mark.parametrize("iterations", [0, pytest.param(10**9, marks=pytest.mark.exhaustive)])
def test_dilation_until_nothing_changes(device, iterations):
    mask, seed = camera()[100:112, 150:170] < 90, np.zeros((12, 20), bool)
    seed[-1, -1] = True
    check(device, "binary_dilation", seed, iterations=iterations, mask=mask, moved=["mask"])


@pytest.mark.parametrize("iterations", [0, 300])
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((900,), {}),
        ((9, 500), {"border_value": 1}),
        ((40, 700), {"structure": np.ones((3, 2)), "origin": (1, 0)}),
        ((30, 400), {"structure": [[0, 1, 1], [1, 1, 0]]}),
        ((5, 400, 3), {"structure": np.ones((3, 3)), "axes": (0, 1)}),
    ],
)
def test_spreading_far(shape, options, iterations):
    random = np.random.default_rng(0)
    seeds, mask = np.zeros(shape, bool), random.random(shape) < (0.9 if shape[1:] else 1)
    seeds.flat[[0, 17, -1]] = True
    for given in ({"mask": mask}, {}):
        check(CPU, "binary_dilation", seeds, iterations=iterations, **given, **options)
        check(CPU, "binary_erosion", ~seeds, iterations=iterations, **given, **options)


@pytest.mark.exhaustive
@pytest.mark.parametrize("heights", [[-4.0, 1, -4], [4.0, 0, 1], [-4.0, -4, 0]])
def test_a_negative_fill_wraps_around_in_uint64(device, heights):
    x, options = np.array([5, 9, 6, 7, 100], "u8"), {"mode": "constant", "cval": -2.5}
    check(device, "grey_erosion", x, structure=np.array(heights), **options)


@pytest.mark.parametrize("name", ["binary_erosion", "binary_dilation"])
def test_an_empty_structure(device, name):
    check(device, name, noise((9, 12), "u1"), structure=np.zeros((3, 3), bool), moved=["structure"])


@pytest.mark.parametrize("mask", [None, noise((9, 12), "u1") // 50])
@pytest.mark.parametrize("dtype", ["bool", "u1"])
def test_binary_morphology_in_place(dtype, mask):
    x = noise((9, 12), "bool").astype(dtype)
    expected = scipy.ndimage.binary_closing(x, mask=mask)
    assert fn.ndimage.binary_closing(x, output=x, mask=mask) is x
    np.testing.assert_array_equal(x, expected)


def test_a_captured_filter_replays_on_new_data(gpu):
    first, second = noise((9, 12), "f4"), noise((9, 12), "f4", 1)
    weights = noise((3, 3), "f8")
    replay = fn.capture(lambda x: fn.ndimage.correlate(x, weights), on(gpu, first))
    assert_close(replay(on(gpu, second)), scipy.ndimage.correlate(in_double(second), weights))


def test_a_blur_is_coalesced_and_free_of_bank_conflicts(interpreted):
    x = fn.asarray(noise((128, 480), "f4"), device="cuda")
    with interpreted.profile() as reports:
        fn.ndimage.gaussian_filter(x, 2)
    (report,) = reports
    assert report.global_sectors["load"] * 32 <= 1.6 * x.nbytes  # the margins, mostly from L2
    assert report.global_sectors["store"] * 32 == x.nbytes
    assert not any(report.bank_conflicts.values())


@pytest.mark.exhaustive
def test_every_strip_that_the_tuner_may_choose(gpu):
    x = noise((40, 300), "f4")
    with tuning.trial({}) as asked:
        fn.explain(fn.ndimage.gaussian_filter, on(gpu, x), 1)
    ((question, strips),) = asked.items()
    for strip in strips:
        fn.plan_cache.clear()
        with tuning.trial({question: strip}):
            check(gpu, "gaussian_filter", x, 1)
    fn.plan_cache.clear()


@pytest.mark.exhaustive
def test_the_kernels_for_very_long_axes(gpu, monkeypatch):
    monkeypatch.setattr(cuda, "_LONG_AXIS", 1)
    fn.plan_cache.clear()
    check(gpu, "gaussian_filter", noise((9, 20, 45), "f4"), 1, mode="constant")
    check(gpu, "correlate", noise((3, 70, 300), "f4"), weights=noise((2, 3, 4), "f8"))
    fn.plan_cache.clear()


@pytest.mark.exhaustive
def test_more_than_32_bits_of_elements():
    x = np.zeros(2**32 + 100, bool)
    x[-50] = True
    result = fn.ndimage.maximum_filter1d(x, 3)
    assert result[-51:-48].all()
    assert np.count_nonzero(result) == 3
