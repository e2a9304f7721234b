"""`upfirdn` and `resample_poly` against SciPy, on every way through the engine."""

from pathlib import Path

import numpy as np
import pytest
import scipy.io.wavfile
import scipy.signal

import ferrum_numba as fn
from ferrum_numba import signal
from ferrum_numba.core import tuning
from ferrum_numba.core.registry import as_device
from ferrum_numba.signal.polyphase.problem import EXTENSIONS
from tests.comparing import assert_close, in_double, noise, on, on_host

exhaustive = pytest.mark.exhaustive
CPU = as_device("cpu")
TAPS = noise(30, "float32", 1)


def check_upfirdn(device, h, x, *arguments, taps_there=False, **options):
    given = on(device, h) if taps_there else h
    ours = signal.upfirdn(given, on(device, x), *arguments, **options)
    assert ours.dtype == scipy.signal.upfirdn(h, x, *arguments, **options).dtype
    exact = scipy.signal.upfirdn(in_double(h), in_double(x), *arguments, **options)
    assert_close(ours, exact, terms=len(h))


def check_resampling(device, x, up, down, *arguments, **options):
    ours = signal.resample_poly(on(device, x), up, down, *arguments, **options)
    assert ours.dtype == scipy.signal.resample_poly(x, up, down, *arguments, **options).dtype
    exact = scipy.signal.resample_poly(in_double(x), up, down, *arguments, **options)
    assert_close(ours, exact, terms=20 * max(1, down / up))


@pytest.mark.parametrize("mode", EXTENSIONS)
@pytest.mark.parametrize("size", [2, 5, 40])
def test_a_mode_reaches_many_lengths_beyond_the_ends(device, mode, size):
    check_upfirdn(device, TAPS, noise(size, "float32"), 2, 3, mode=mode, cval=1.5)


@pytest.mark.parametrize("mode", EXTENSIONS)
def test_one_element_is_extended_without_dividing_by_zero(mode):
    model = mode if mode in ("constant", "antisymmetric") else "edge"
    exact = scipy.signal.upfirdn(TAPS, [3.0], mode=model)
    assert_close(signal.upfirdn(TAPS, [3.0], mode=mode), exact, terms=len(TAPS))


@pytest.mark.parametrize(("up", "down"), [(1, 2), (3, 1), (160, 147), (4, 6), (1, 10)])
def test_ratios_over_several_tiles(device, up, down):
    x = noise((2, 20_000 if device.type == "cpu" else 5000), "float32")
    plan = fn.explain(signal.resample_poly, on(device, x), up, down, 1)
    assert (plan.algorithm, plan.launches) == ("polyphase tiles", 1)
    check_resampling(device, x, up, down, 1)


@pytest.mark.parametrize(
    ("shape", "axis"), [((300, 2), 0), ((40, 70), 0), ((70, 40), 1), ((2, 3, 20, 5), 2)]
)
def test_columns_and_short_lines(device, shape, axis):
    check_upfirdn(device, TAPS, noise(shape, "float32"), 3, 2, axis, "antireflect")


@pytest.mark.parametrize("taps_there", [False, True])
@pytest.mark.parametrize(("up", "down"), [(2, 100_000), (100_003, 99_991)])
def test_a_cycle_too_long_for_a_tile_is_summed_directly(device, up, down, taps_there):
    h, x = noise(300_000 if up > 2 else 200, "float32"), noise(50 if up > 2 else 300_000, "float32")
    plan = fn.explain(signal.upfirdn, h, on(device, x), up, down)
    assert plan.algorithm == "polyphase, direct"
    check_upfirdn(device, h, x, up, down, mode="wrap", taps_there=taps_there)


def test_a_line_longer_than_32_bits_can_count(device):
    x = fn.broadcast_to(on(device, np.ones(1, np.float32)), (2**33,))
    result = signal.upfirdn(np.array([1, 2, 4], np.float32), x, 1, 2**31)
    np.testing.assert_array_equal(on_host(result), [1, 7, 7, 7, 6])


@pytest.mark.parametrize(
    ("taps", "data", "cval", "taps_there"),
    [
        ("float32", "float32", 0, True),
        ("float32", "complex64", 0, False),
        ("complex64", "complex64", 2 - 1j, False),
        *(
            pytest.param(taps, data, cval, there, marks=exhaustive)
            for taps, data, cval in [
                ("float32", "complex64", 2),
                ("float64", "complex64", 2j),
                ("complex64", "float32", 1),
                ("complex128", "int16", 1j),
                ("complex128", "complex128", 0),
                ("int8", "uint8", 0),
                ("float16", "float16", 0),
            ]
            for there in (False, True)
        ),
    ],
)
def test_dtypes_of_taps_and_data(device, taps, data, cval, taps_there):
    h, x = noise(9, taps), noise((2, 50), data, 1)
    check_upfirdn(device, h, x, 2, 3, cval=cval, taps_there=taps_there)


@pytest.mark.parametrize("taps_there", [False, True])
def test_a_nan_spreads_as_in_scipy_through_taps_that_are_zero(device, taps_there):
    h, x = np.array([1, -0.0, 2, 0, 0, 3, 4], np.float32), noise(200, "float32")
    x[[0, 50, 120]] = np.nan, np.inf, -np.inf
    ours = signal.upfirdn(on(device, h) if taps_there else h, on(device, x), 3, 2)
    np.testing.assert_allclose(on_host(ours), scipy.signal.upfirdn(h, x, 3, 2), atol=1e-5)


@pytest.mark.parametrize("padtype", ["line", "mean", "median", "minimum", "maximum"])
def test_padtypes(padtype):
    check_resampling(CPU, noise((41, 3), "f4") + 2, 3, 2, padtype=padtype)


@exhaustive
@pytest.mark.parametrize("dtype", ["float64", "complex128", "int16"])
@pytest.mark.parametrize("padtype", [*EXTENSIONS, "mean", "median", "minimum", "maximum"])
def test_every_padtype(device, padtype, dtype):
    check_resampling(device, noise((41, 3), dtype) + 2, 3, 2, padtype=padtype)


def test_the_background_of_integers_does_not_wrap_around():
    x = np.array([30000, -30000, 20000, 5] * 5, np.int16)
    exact = scipy.signal.resample_poly(x.astype(float), 2, 1, padtype="minimum")
    assert_close(signal.resample_poly(x, 2, 1, padtype="minimum"), exact, terms=20)


@pytest.mark.parametrize(
    "window", ["hann", 8.0, ("tukey", 0.3), [1, 3], TAPS.astype(float)[:1], TAPS]
)
def test_windows_and_taps(window):
    x = noise(50, "float64")
    exact = scipy.signal.resample_poly(x, 5, 3, window=window)
    assert_close(signal.resample_poly(x, 5, 3, window=window), exact, terms=20)


@exhaustive
def test_a_window_on_the_gpu_is_left_unchanged(gpu):
    x, window = noise(50, "float32"), on(gpu, TAPS)
    ours = signal.resample_poly(on(gpu, x), 5, 3, window=window)
    assert_close(ours, scipy.signal.resample_poly(in_double(x), 5, 3, window=TAPS), terms=20)
    np.testing.assert_array_equal(window.numpy(), TAPS)


def test_equal_rates_copy_and_empty_lines_give_what_scipy_gives():
    x = np.arange(5)
    same = signal.resample_poly(x, 7, 7)
    assert same.dtype == x.dtype
    assert (same == x).all()
    assert not np.shares_memory(same, x)
    assert signal.resample_poly(np.zeros((0, 2)), 3, 2).shape == (0, 2)
    np.testing.assert_array_equal(signal.upfirdn([1, 2, 3], np.zeros(0)), [0, 0])
    with pytest.raises(ValueError, match="nothing to extend"):
        signal.upfirdn([1, 2, 3], np.zeros(0), mode="edge")


def test_taps_that_change_in_place_are_noticed_and_a_graph_keeps_its_own(gpu):
    h, x = TAPS.copy(), noise(40, "float32")
    graph = fn.capture(lambda x: signal.upfirdn(h, x, 2, 3), on(gpu, x))
    h[7] += 1
    check_upfirdn(gpu, h, x, 2, 3)
    exact = scipy.signal.upfirdn(TAPS, in_double(x), 2, 3)
    assert_close(graph(on(gpu, x)), exact, terms=len(h))


@pytest.mark.filterwarnings("ignore::scipy.io.wavfile.WavFileWarning")
@pytest.mark.parametrize(
    ("name", "rate"),
    [
        ("test-44100Hz-2ch-32bit-float-be.wav", 48000),
        pytest.param("test-44100Hz-le-1ch-4bytes.wav", 16000, marks=exhaustive),
        pytest.param("test-48000Hz-2ch-64bit-float-le-wavex.wav", 44100, marks=exhaustive),
    ],
)
def test_recordings(device, name, rate):
    recorded, samples = scipy.io.wavfile.read(Path(scipy.io.__file__).parent / "tests/data" / name)
    check_resampling(device, samples.astype(samples.dtype.newbyteorder("=")), rate, recorded)


def test_memory_is_crossed_once(interpreted, gpu):
    x = on(gpu, noise(40_000, "float32"))
    with interpreted.profile() as reports:
        y = signal.resample_poly(x, 1, 2)
    (traffic,) = reports
    assert 32 * traffic.global_sectors["store"] <= 1.02 * y.nbytes
    assert 32 * traffic.global_sectors["load"] < 2 * x.nbytes  # with the weights, which are cached
    assert traffic.bank_conflicts.total() < 0.1 * traffic.shared_wavefronts.total()


@exhaustive
@pytest.mark.parametrize(("up", "down", "shape"), [(1, 2, (9000,)), (7, 5, (900, 3))])
def test_every_tile_that_the_autotuner_is_offered(any_gpu, up, down, shape):
    x = noise(shape, "float32")
    with tuning.trial({}) as asked:
        fn.explain(signal.resample_poly, on(any_gpu, x), up, down)
    ((question, answers),) = asked.items()
    for answer in answers:
        fn.plan_cache.clear()
        with tuning.trial({question: answer}):
            check_resampling(any_gpu, x, up, down)
    fn.plan_cache.clear()


@exhaustive
@pytest.mark.parametrize("seed", range(60))
def test_drawn_problems(device, seed):
    random = np.random.default_rng(seed)
    up, down = random.choice([1, 1, 2, 3, 4, 7, 12, 40], 2).tolist()
    shape = random.permutation([*random.choice([1, 2, 3, 9, 33], 2), random.integers(2, 99)])
    axis = int(shape.argmax())
    x = np.asarray(noise(shape, "float64", seed), order=random.choice(["C", "F"]))
    h = noise(int(random.integers(1, 90)), "float64", seed)
    check_upfirdn(device, h, x, up, down, axis, random.choice(list(EXTENSIONS)).item())
