"""Short-time transforms and densities against SciPy's."""

import copy
import pickle
from functools import partial

import numpy as np
import pytest
import scipy.signal

import ferrum_numba as fn
from ferrum_numba.signal.spectral import cpu, pieces
from tests.comparing import in_double, noise, on, on_host
from tests.signal.spectral_models import assert_near, check, recordings


def compare(name, device, *arrays, **options):
    check(getattr(fn.signal, name), getattr(scipy.signal, name), device, *arrays, **options)


def is_fused(function, device, *arrays, **options):
    explained = fn.explain(function, *(on(device, x) for x in arrays), **options)
    return explained.algorithm.startswith("frames by") and "elementwise" not in explained.algorithm


def pick(random, *choices):
    return choices[random.integers(len(choices))]


@pytest.mark.parametrize("name", ["stft", "welch"])
def test_recordings(name, device):
    for x in recordings().values():
        compare(name, device, np.ascontiguousarray(x), nperseg=64, fs=8000)
        assert is_fused(getattr(fn.signal, name), device, x, nperseg=64)


@pytest.mark.parametrize("boundary", ["even", "odd", "constant"])
def test_boundaries_and_the_zeros_after_them(boundary, device):
    compare("stft", device, noise((2, 203), "f4"), nperseg=16, noverlap=3, boundary=boundary)


def test_a_linear_trend_and_an_odd_window(device):
    x = noise((2, 300), "f4") + np.linspace(-3, 3, 300, dtype="f4")
    compare("spectrogram", device, x, nperseg=27, nfft=40, detrend="linear", slack=2)


def test_two_signals_of_different_lengths_that_broadcast(device):
    x, y = noise((2, 1, 400), "f4"), noise((3, 330), "f4", 1)
    ours = fn.signal.csd(on(device, x), on(device, y), nperseg=20)[1]
    assert_near(ours, scipy.signal.csd(x, np.pad(y, ((0, 0), (0, 70))), nperseg=20)[1], np.float32)


def test_complex_data_has_two_sides(device):
    compare("welch", device, noise((300, 2), "c8"), nperseg=20, axis=0)
    compare("stft", device, noise((2, 100), "c8"), nperseg=20)


@pytest.mark.parametrize("frames", [8, 9, 700])
def test_every_frame_of_an_average_counts_once(frames, any_gpu):
    x = noise((2, 32 * (frames + 1)), "f4") * np.linspace(0, 2, 32 * (frames + 1), dtype="f4")
    for device in (any_gpu, fn.devices()[-1]):
        compare("welch", device, x, nperseg=64)


@pytest.mark.exhaustive
@pytest.mark.parametrize("detrend", [False, "constant"])
def test_samples_after_the_last_frame_spoil_no_average(detrend, device):
    x = noise((2, 32 * 300 + 20), "f4")
    x[:, -20:] = np.nan
    compare("welch", device, x, nperseg=64, detrend=detrend)


def test_a_large_offset_does_not_drown_the_noise(device):
    x = noise(5000, "f4") + np.float32(1000)
    exact = scipy.signal.welch(in_double(x), nperseg=64)[1]
    np.testing.assert_allclose(on_host(fn.signal.welch(on(device, x), nperseg=64)[1]), exact, 2e-4)


def test_frames_never_reach_memory(gpu):
    for device in (gpu, fn.devices()[-1]):
        x = fn.empty((8, 1 << 21), dtype="f4", device=device)
        for function in (fn.signal.stft, fn.signal.spectrogram, fn.signal.welch):
            explained = fn.explain(function, x, nperseg=1024, noverlap=768)
            assert explained.scratch_bytes < x.nbytes // 4


def test_long_frames_go_step_by_step_a_few_at_a_time(monkeypatch):
    monkeypatch.setattr(pieces, "_LEAST_ROOM", 0)
    monkeypatch.setattr(cpu, "_LARGEST_BUFFER_BYTES", 0)
    x, host = noise((2, 1501), "f4"), fn.devices()[-1]
    assert not is_fused(fn.signal.welch, host, x, nperseg=64, noverlap=60)
    assert fn.explain(fn.signal.welch, x, nperseg=64, noverlap=60).scratch_bytes < 2.1 * x.nbytes
    compare("welch", host, x, nperseg=64, noverlap=60)
    compare("stft", host, x, nperseg=64, noverlap=60, boundary="odd")


def test_a_function_that_detrends():
    x, host = noise((2, 200), "f4"), fn.devices()[-1]
    compare("welch", host, x, nperseg=64, detrend=lambda frame: frame - frame.mean())
    compare("stft", host, x.T, nperseg=64, axis=0, detrend=lambda frames: frames - frames[:1])


def test_the_inverse_takes_no_scratch_on_the_gpu(gpu):
    spectra = fn.empty((8, 513, 1000), dtype="c8", device=gpu)
    assert fn.explain(fn.signal.istft, spectra, noverlap=768).scratch_bytes == 0


def test_the_inverse_of_a_changed_spectrum(device):
    spectra = noise((2, 33, 90), "c8")
    compare("istft", device, spectra, noverlap=48)
    compare("istft", device, spectra[..., :3], noverlap=40, window="hamming", boundary=False)
    with pytest.warns(UserWarning, match="NOLA"):
        fn.signal.istft(on(device, spectra), noverlap=0)


def test_a_capture_replays_with_new_data(gpu):
    def both(x):
        return fn.signal.welch(x, nperseg=64), fn.signal.stft(x, nperseg=64)

    first, second = (noise((2, 600), "f4", seed) for seed in range(2))
    graph = fn.capture(both, on(gpu, first))
    fn.plan_cache.clear()
    (frequencies, density), (_, times, spectra) = graph(on(gpu, second))
    models = *scipy.signal.welch(second, nperseg=64), *scipy.signal.stft(second, nperseg=64)[1:]
    for ours, model in zip((frequencies, density, times, spectra), models, strict=True):
        assert_near(ours, model, np.float32)


def test_an_absurd_length_is_refused(device):
    with pytest.raises(MemoryError):
        fn.signal.stft(on(device, noise(300, "f4")), nfft=2**45)


def both_classes(*arguments, **options):
    return (each.ShortTimeFFT(*arguments, **options) for each in (fn.signal, scipy.signal))


def test_the_class_transforms_and_inverts(device):
    ours, model = both_classes(scipy.signal.get_window("hann", 20), 6, 100.0)
    x = noise((2, 150), "f8")
    check(ours.stft, model.stft, device, x)
    check(ours.istft, model.istft, device, model.stft(x), k1=150)


def test_the_class_in_single_precision():
    ours, model = both_classes(np.hanning(64), 16, 1.0, phase_shift=None)
    x = noise((2, 500), "f4")
    assert ours.stft(x).dtype == np.complex128
    assert ours.stft(x, dtype=np.complex64).dtype == np.complex64
    assert_near(ours.stft(x, dtype=np.float32), model.stft(x), np.float32)


def test_the_class_has_its_models_attributes():
    ours = fn.signal.ShortTimeFFT.from_window("hann", 8.0, 16, 12, scale_to="psd")
    model = scipy.signal.ShortTimeFFT.from_window("hann", 8.0, 16, 12, scale_to="psd")
    assert {name for name in dir(model) if name[0] != "_"} <= set(dir(ours))
    before = copy.copy(ours)
    ours.mfft = model.mfft = 32
    assert (before.mfft, pickle.loads(pickle.dumps(ours)).mfft) == (16, 32)
    np.testing.assert_array_equal(ours.f, model.f)
    assert ours.extent(100) == model.extent(100)
    with pytest.raises(ValueError, match="Complex-valued"):
        ours.stft(noise(100, "c8"))


def drawn_signal(random, length, dtypes=("f4", "f4", "f8", "c8", "c16", "i2", "f2")):
    batch = pick(random, (), (1,), (3,), (11,), (2, 3))
    axis = int(random.integers(len(batch) + 1))
    x = noise((*batch[:axis], length, *batch[axis:]), pick(random, *dtypes), random.integers(99))
    return pick(random, x, x, np.flip(x, axis), np.asfortranarray(x)), axis - pick(
        random, 0, x.ndim
    )


def drawn_sizes(random):
    size = pick(random, 2, 3, 7, 16, 25, 32, 50, 64, 67, 101, 128, 250, 400, 512)
    overlap = pick(random, None, 0, -3, size - 1 - size // 8, int(random.integers(size)))
    nfft = pick(random, None, None, size + 1, 2 * size)
    length = size + pick(random, 0, 1, 3 * size, int(random.integers(12 * size)))
    window = pick(random, "hamming", ("kaiser", 4.0), random.uniform(0.5, 1, size))
    return length, {"nperseg": size, "noverlap": overlap, "nfft": nfft, "window": window}


@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", range(120))
def test_drawn_functions(seed, device):
    random = np.random.default_rng(seed)
    length, options = drawn_sizes(random)
    x, axis = drawn_signal(random, length)
    name = ("stft", "spectrogram", "welch", "csd", "periodogram", "coherence")[seed % 6]
    trends = (False, "constant", "linear")[: options["nperseg"] // 2 + 1]
    options |= {
        "axis": axis,
        "detrend": pick(random, *trends),
        "fs": pick(random, 1.0, 8000),
        "slack": 2,
    }
    options["return_onesided"] = pick(random, True, True, False)
    arrays = [x]
    if name == "stft":
        options["boundary"] = pick(random, None, "even", "odd", "constant", "zeros")
        options |= {"padded": pick(random, True, False), "scaling": pick(random, "psd", "spectrum")}
    elif name == "spectrogram":
        options["mode"] = pick(random, "psd", "complex", "magnitude")
    elif name == "periodogram":
        del options["nperseg"], options["noverlap"]
        options |= {"window": "hamming", "nfft": pick(random, None, length + 5, length // 2 + 3)}
    elif name == "coherence":
        del options["return_onesided"]
        options |= {"detrend": False, "slack": 100}  # it divides by powers that may be small
    else:
        options["average"] = pick(random, "mean", "mean", "median")
        options["scaling"] = pick(random, "density", "spectrum")
    if name in ("csd", "coherence"):
        arrays.append(noise(x.shape, x.dtype, 100))
    compare(name, device, *arrays, **options)


@pytest.mark.exhaustive
@pytest.mark.parametrize("mode", ["angle", "phase"])
@pytest.mark.parametrize("axis", [0, -1])
def test_phases(mode, axis, device):
    options = {"nperseg": 32, "detrend": False, "mode": mode, "axis": axis, "slack": 100}
    compare("spectrogram", device, noise((90, 100), "f8"), **options)


@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", range(24))
def test_drawn_inverses(seed, device):
    random = np.random.default_rng(seed)
    _, options = drawn_sizes(random)
    onesided, n = pick(random, True, False), options["nfft"] or options["nperseg"]
    shape = [
        n // 2 + 1 if onesided else n,
        pick(random, 1, 2, 7, 40),
        *pick(random, (), (3,), (2, 2)),
    ]
    order = random.permutation(len(shape))
    spectra = noise(shape, pick(random, "c8", "c16", "f4"), seed).transpose(order)
    options |= dict(zip(("freq_axis", "time_axis"), map(int, np.argsort(order)), strict=False))
    options |= {"boundary": pick(random, True, False), "scaling": pick(random, "psd", "spectrum")}
    compare("istft", device, spectra, input_onesided=onesided, **options)


@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", range(48))
def test_drawn_classes(seed, device):
    random = np.random.default_rng(seed)
    size, mode = (
        pick(random, 5, 16, 33, 50),
        ("onesided", "onesided2X", "twosided", "centered")[seed % 4],
    )
    window = random.uniform(0.5, 1, size) * pick(
        random, 1, 1, 1 if "one" in mode else np.exp(1j * np.arange(size))
    )
    length = pick(random, size - size // 2, size, 9 * size + 2)
    x, axis = drawn_signal(random, length, ("f8", "f4", "i2") if "one" in mode else ("f8", "c8"))
    ours, model = both_classes(
        window, int(random.integers(1, size + 1)), 10.0, fft_mode=mode,
        mfft=pick(random, None, size + 3) if x.ndim < 3 else None,
        scale_to=pick(random, "psd", "magnitude"), phase_shift=pick(random, 0, None, -2),
    )  # fmt: skip
    options = {"padding": pick(random, "zeros", "edge", "even", "odd"), "axis": axis, "slack": 8}
    options |= pick(random, {}, {}, {"p0": 0, "p1": 1}, {"k_offset": pick(random, -1, 2)})
    trend = (
        pick(random, None, "constant", "linear")
        if x.dtype.itemsize == 8 != x.real.itemsize * 2
        else None
    )
    check(ours.stft_detrend, model.stft_detrend, device, x, detr=trend, **options)
    check(ours.spectrogram, model.spectrogram, device, x, **options)
    check(ours.spectrogram, model.spectrogram, device, x, noise(x.shape, x.dtype, 100), **options)
    spectra = noise(model.stft(x, axis=axis).shape, "c16")
    span = pick(random, {}, {"k1": length}, {"k0": length // 3} if length > size else {})
    inverses = (partial(each.istft, f_axis=axis % x.ndim, **span) for each in (ours, model))
    check(*inverses, device, spectra, slack=2)


@pytest.mark.exhaustive
@pytest.mark.parametrize("size", [1024, 1009, 4096, 16384, 70000])
@pytest.mark.parametrize("name", ["stft", "welch"])
def test_long_frames(name, size, device):
    compare(name, device, noise((2, 5 * size + 1), "f4"), nperseg=size, detrend="linear")
