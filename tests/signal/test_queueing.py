"""Every function only queues work on a GPU, so it can be explained, captured or put on a stream."""

from functools import partial

import numpy as np
import pytest
import scipy.signal

import ferrum_numba as fn
from tests.comparing import noise, on, on_host
from tests.signal.spectral_models import assert_near

signal = fn.signal
SOS = scipy.signal.butter(4, 0.2, output="sos").astype("f4")
RATIO = [each.astype("f4") for each in scipy.signal.butter(2, 0.2)]
TAPS, PLANE = noise(40, "f4"), noise((2, 3), "f4")
SLICES = signal.ShortTimeFFT(np.hanning(64), 16, 1.0)
AUDIO = {"n_fft": 64, "hop_length": 32}

# Of a float32 array of shape (2, 4500), which is long enough for a recursive filter to look back.
CALLS = {
    "convolve": lambda x: signal.convolve(x[0], TAPS),
    "correlate": lambda x: signal.correlate(x[0], x[1, :300]),
    "fftconvolve": lambda x: signal.fftconvolve(x, x[:, :100], axes=1),
    "oaconvolve": lambda x: signal.oaconvolve(x, TAPS[None], axes=1),
    "convolve2d": lambda x: signal.convolve2d(x, PLANE),
    "correlate2d": lambda x: signal.correlate2d(x, PLANE, "same", "symm"),
    "hilbert": lambda x: signal.hilbert(x, 64),
    "resample": lambda x: signal.resample(x[:, :64], 128, x[0, :64], 1, "hann"),
    "upfirdn": lambda x: (signal.upfirdn(TAPS, x, 3, 2), signal.upfirdn(x[0, :9], x, 3, 2)),
    "resample_poly": lambda x: signal.resample_poly(x, 3, 2, 1, padtype="mean"),
    "decimate": lambda x: (signal.decimate(x, 3, 4), signal.decimate(x, 3, None, "fir", -1, False)),
    "detrend": lambda x: (signal.detrend(x, bp=[9]), signal.detrend(x, type="constant")),
    "sosfilt": lambda x: signal.sosfilt(SOS, x, zi=np.ones((2, 2, 2), "f4")),
    "lfilter": lambda x: signal.lfilter(*RATIO, x, zi=x[:, :2]),
    "sosfiltfilt": lambda x: signal.sosfiltfilt(SOS, x),
    "filtfilt": lambda x: (signal.filtfilt(*RATIO, x), signal.filtfilt(TAPS, np.float32(1), x)),
    "stft": lambda x: signal.stft(x, nperseg=64),
    "istft": lambda x: signal.istft(signal.stft(x, nperseg=64)[2]),
    "spectrogram": lambda x: signal.spectrogram(x, nperseg=64, mode="magnitude"),
    "ShortTimeFFT": lambda x: (SLICES.istft(SLICES.stft(x)), SLICES.spectrogram(x, x[::-1])),
    "welch": lambda x: (
        signal.welch(x, nperseg=64),
        signal.welch(x, 1, "hann", 64, average="median"),
    ),
    "periodogram": lambda x: signal.periodogram(x, nfft=64),
    "csd": lambda x: signal.csd(x, x[::-1], nperseg=64),
    "coherence": lambda x: signal.coherence(x, x[::-1] + x, nperseg=64),
    "melspectrogram": lambda x: signal.melspectrogram(y=x, n_mels=8, pad_mode="symmetric", **AUDIO),
    "mfcc": lambda x: signal.mfcc(y=x, n_mels=8, **AUDIO),
    "power_to_db": lambda x: signal.power_to_db(x * x, ref=fn.max),
    "spectral_centroid": lambda x: signal.spectral_centroid(y=x, freq=TAPS[:33], **AUDIO),
    "spectral_bandwidth": lambda x: signal.spectral_bandwidth(y=x, **AUDIO),
    "spectral_rolloff": lambda x: signal.spectral_rolloff(S=abs(x)),
    "spectral_flatness": lambda x: signal.spectral_flatness(y=x, **AUDIO),
    "dwt": lambda x: signal.dwt(x, "db2"),
    "idwt": lambda x: signal.idwt(x, x[::-1], "db2"),
    "wavedec": lambda x: signal.wavedec(x, "db2", level=2),
    "waverec": lambda x: signal.waverec([x[:, :6], x[:, :6], x[:, :9]], "db2"),
    "dwt2": lambda x: signal.dwt2(x, "db2"),
    "idwt2": lambda x: signal.idwt2((x, (x, None, x)), "db2"),
    "wavedec2": lambda x: signal.wavedec2(x, "haar"),
    "waverec2": lambda x: signal.waverec2([x, (x, x, x)], "haar"),
}


def flattened(results):
    if isinstance(results, tuple | list):
        return [array for each in results for array in flattened(each)]
    return [on_host(results)]


def assert_same(results, expected):
    for ours, theirs in zip(flattened(results), flattened(expected), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_every_function_of_arrays_is_here():
    on_the_host = {"choose_conv_method", "correlation_lags", "dwt_max_level"}
    assert set(signal.__all__) == {*CALLS, *on_the_host}


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", CALLS)
def test_explained_captured_offloaded_and_on_a_stream(name, gpu):
    function, host = CALLS[name], noise((2, 4500), "f4")
    x, other = on(gpu, host), on(gpu, noise(host.shape, "f4", 1))
    expected = function(x)
    assert fn.explain(function, x).backend == "cuda"

    graph = fn.capture(function, other)
    graph(other)  # leaves its scratch for the next replay
    assert_same(graph(x), expected)

    with fn.cuda.Stream(gpu):
        assert_same(function(x + 0), expected)

    with fn.offload(gpu):
        offloaded = function(host)
    for ours, theirs in zip(flattened(offloaded), flattened(expected), strict=True):
        assert_near(ours, theirs, np.float32, slack=4)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", sorted(set(CALLS) - {"ShortTimeFFT", "csd", "coherence", "idwt"}))
def test_pytorch_in_and_out(name):
    torch, x = pytest.importorskip("torch"), noise((2, 4500), "f4")
    results = [CALLS[name](torch.from_numpy(x))]
    assert_same(results, CALLS[name](x))
    while results:
        if isinstance(result := results.pop(), tuple | list):
            results += result
        else:
            assert isinstance(result, torch.Tensor)


def test_coefficients_on_the_gpu_are_read_anew_and_never_captured(gpu):
    x, sos = on(gpu, noise(50, "f4")), on(gpu, SOS)
    for gain in 1, 2:
        sos[0, :3] = on(gpu, SOS[0, :3] * gain)
        assert_near(signal.sosfilt(sos, x), gain * scipy.signal.sosfilt(SOS, x.numpy()), np.float32)
    with pytest.raises(fn.CaptureError):
        fn.capture(partial(signal.sosfilt, sos), x)


def _inverted(x, window, **options):
    return signal.istft(signal.stft(x, nperseg=64)[2], 3.0, window, **options)


def _with_complex_window(x, window):
    return signal.welch(x, 2.0, window * (1 + 2j) + 1j, return_onesided=False)


WINDOWED = {
    "welch": (64, lambda x, w: signal.welch(x, 3.0, w)),
    "csd": (27, lambda x, w: signal.csd(x, x[::-1], 3.0, w, nfft=40, scaling="spectrum")),
    "stft": (27, lambda x, w: signal.stft(x, 3.0, w, 27, nfft=40)),
    "spectrogram": (64, lambda x, w: signal.spectrogram(x, 3.0, w, detrend=lambda f: f * 2)),
    "periodogram": (700, lambda x, w: signal.periodogram(x, 3.0, w)),
    "far reflections": (
        2048,
        lambda x, w: signal.mfcc(y=x, window=w, pad_mode="reflect", n_mels=8),
    ),
    "median": (64, lambda x, w: signal.welch(x, 3.0, w, average="median")),
    "complex": (64, _with_complex_window),
    "istft": (64, _inverted),
    "istft of a density": (51, partial(_inverted, nperseg=51, noverlap=40, scaling="psd")),
    "mel": (
        51,
        lambda x, w: signal.melspectrogram(y=x, window=w, win_length=51, n_mels=8, **AUDIO),
    ),
}


@pytest.mark.filterwarnings("ignore:n_fft=2048 is too large")
@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.exhaustive] * (n != "welch")) for n in WINDOWED]
)
def test_a_window_on_the_gpu_is_read_there(name, gpu):
    size, function = WINDOWED[name]
    x, window = noise((2, 700), "f4"), 0.5 + noise(size, "f4", 1) ** 2
    graph = fn.capture(function, on(gpu, x), on(gpu, np.ones_like(window)))
    results = graph(on(gpu, x), on(gpu, window))
    for ours, theirs in zip(flattened(results), flattened(function(x, window)), strict=True):
        assert ours.dtype == theirs.dtype
        assert_near(ours, theirs, np.float32)
