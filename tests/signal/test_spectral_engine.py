"""The variants of the kernels that ordinary calls on this machine do not reach."""

import numpy as np
import pytest
import scipy.signal

import ferrum_numba as fn
from ferrum_numba.backends.cpu import pool
from ferrum_numba.backends.cpu.kernels import vector_bytes
from ferrum_numba.core import tuning
from ferrum_numba.signal.spectral import cuda_specs
from tests.backends.processors import check_at_width
from tests.comparing import in_double, noise, on, on_host
from tests.signal import spectral_models as models
from tests.signal import test_audio, test_spectral
from tests.signal.spectral_models import assert_near
from tests.signal.test_spectral import compare

pytestmark = pytest.mark.exhaustive


def check_log_mel(device, y, **options):
    ours = fn.signal.melspectrogram(y=on(device, y), log="db", dtype=y.dtype, **options)
    assert_near(ours, models.melspectrogram(y=in_double(y), log="db", **options), y.dtype, slack=8)


CALLS = {
    "stft": lambda device, x: compare("stft", device, x, nperseg=1024, noverlap=768),
    "welch": lambda device, x: compare("welch", device, x, nperseg=1024, noverlap=768),
    "csd": lambda device, x: compare("csd", device, x, x[::-1] + x, nperseg=400, detrend="linear"),
    "istft": lambda device, x: compare(
        "istft", device, scipy.signal.stft(x, nperseg=64, noverlap=48)[2], noverlap=48
    ),
    "log-mel": lambda device, x: check_log_mel(device, x, **test_audio.WHISPER),
    "long mel": lambda device, x: check_log_mel(device, x),
}


@pytest.mark.parametrize("name", CALLS)
def test_every_kernel_that_tuning_may_choose(name, gpu, fresh_plans):
    x = noise((3, 6001), "f4")
    with tuning.trial({}) as asked:
        CALLS[name](gpu, x)
    ((question, answers),) = (each for each in asked.items() if each[0].family == "spectra")
    for answer in answers[1:]:
        fn.plan_cache.clear()
        with tuning.trial({question: answer}):
            CALLS[name](gpu, x)


@pytest.mark.parametrize("name", CALLS)
def test_lines_counted_in_64_bits(name, any_gpu, monkeypatch, fresh_plans):
    monkeypatch.setattr(cuda_specs, "_NARROW_LINES", 0)
    CALLS[name](any_gpu, noise((3, 3000), "f4"))


def test_samples_beyond_32_bits(device):
    """The signal repeats one sample, and its two frames are 2**32 apart."""
    x = fn.broadcast_to(fn.asarray(np.float32([3]), device=device), (2**32 + 8,))
    options = {"window": "boxcar", "nperseg": 16, "noverlap": 16 - 2**32, "padded": False}
    sums = on_host(fn.signal.stft(x, **options)[2])[0]
    np.testing.assert_allclose(sums, [1.5, 3], 1e-6)


@pytest.mark.parametrize("name", ["stft", "welch"])
def test_threads_change_no_bit(name, monkeypatch, fresh_plans):
    x, results = noise((2, 300000), "f4"), []
    for threads in (1, 3):
        monkeypatch.setattr(pool, "thread_count", lambda threads=threads: threads)
        fn.plan_cache.clear()
        results.append(getattr(fn.signal, name)(x)[-1])
    np.testing.assert_array_equal(*results)
    assert_near(results[0], getattr(scipy.signal, name)(x)[-1], np.float32)


def test_samples_before_the_first(device):
    transform = fn.signal.ShortTimeFFT(np.hamming(20), 3, 1.0)
    x = noise(50, "f8")
    spectra = transform.stft(on(device, x))
    assert_near(transform.istft(spectra, -5, 9), np.pad(x, 5)[:14], np.float64)


def test_features_in_a_capture(gpu):
    def features(y):
        cepstra = fn.signal.mfcc(y=y, n_fft=64, n_mels=8, n_mfcc=8, lifter=3)
        levels = fn.signal.power_to_db(y * y, ref=fn.max)
        return cepstra, levels, *(getattr(fn.signal, f)(y=y, n_fft=64) for f in test_audio.SHAPES)

    first, second = (on(gpu, noise((2, 1500), "f4", seed)) for seed in range(2))
    for replayed, direct in zip(fn.capture(features, first)(second), features(second), strict=True):
        np.testing.assert_array_equal(replayed.numpy(), direct.numpy())


@pytest.mark.parametrize("width", [16, 32])
def test_narrower_vectors(width):
    check_at_width(__name__, width)


if __name__ == "__main__":
    host = fn.devices()[-1]
    for dtype in ("f4", "f8"):
        for call in CALLS.values():
            call(host, noise((3, 20001), dtype))
    test_spectral.test_complex_data_has_two_sides(host)
    test_spectral.test_the_class_transforms_and_inverts(host)
    print(vector_bytes())
