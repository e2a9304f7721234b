"""Frames that no single kernel holds: the GPU's two passes, and the scratch of either back end."""

from functools import partial

import numpy as np
import pytest
import scipy.signal

import ferrum_numba as fn
from ferrum_numba.signal.spectral import cpu, cuda, pieces
from tests.comparing import noise, on, on_host
from tests.signal.spectral_models import assert_near, check
from tests.signal.test_spectral import both_classes, compare, drawn_signal, pick


@pytest.fixture
def all_frames_long(monkeypatch, fresh_plans):
    monkeypatch.setattr(cuda, "fits", lambda *_: False)
    monkeypatch.setattr(cpu, "_LARGEST_BUFFER_BYTES", 0)
    monkeypatch.setattr(pieces, "_LEAST_ROOM", 0)


def test_two_passes(gpu, all_frames_long):
    compare("welch", gpu, noise((2, 1500), "f4") + 3, nperseg=256, noverlap=200)


def test_a_long_frame_takes_two_launches(gpu):
    x = fn.empty((4, 1 << 19), dtype="f4", device=gpu)
    assert len(fn.explain(fn.signal.stft, x, nperseg=1 << 16).plans[0].launches) == 2


@pytest.mark.parametrize("name", ["stft", "welch"])
@pytest.mark.parametrize("frames", [2, 9])
def test_scratch_is_within_twice_the_operands(name, frames, device):
    x, results = fn.empty((4, frames << 16), dtype="f4", device=device), []
    function = partial(getattr(fn.signal, name), x, nperseg=1 << 16, noverlap=7 << 13)
    explained = fn.explain(lambda: results.append(function()[-1]))
    assert explained.scratch_bytes <= 2 * (x.nbytes + results[0].nbytes)


@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", range(24))
def test_drawn(seed, device, all_frames_long):
    random = np.random.default_rng(seed)
    n = pick(random, 256, 17 * 18, 17 * 19, 18 * 20, 16 * 25, 960)
    size, name = pick(random, n, n, n - 37), ("stft", "welch", "spectrogram", "csd")[seed % 4]
    x, axis = drawn_signal(random, size * pick(random, 1, 2, 11) + 5)
    options = {
        "nperseg": size,
        "nfft": n,
        "noverlap": pick(random, 0, size // 2, size - 40),
        "detrend": pick(random, False, "constant", "linear"),
        "return_onesided": pick(random, True, True, False),
    }
    if name == "stft":
        options["boundary"] = pick(random, "even", "odd", "constant", "zeros")
    arrays = (x, noise(x.shape, x.dtype, 100))[: 1 + (name == "csd")]
    compare(name, device, *arrays, axis=axis, slack=2, **options)


@pytest.mark.exhaustive
@pytest.mark.parametrize("mode", ["onesided2X", "centered"])
def test_weighted_bins(mode, gpu, all_frames_long):
    ours, model = both_classes(np.hamming(300), 70, 1.0, fft_mode=mode, mfft=306, scale_to="psd")
    check(ours.stft, model.stft, gpu, noise((2, 900), "f8"), padding="even", slack=2)


@pytest.mark.exhaustive
def test_a_window_on_the_gpu(gpu, all_frames_long):
    x, window = noise((2, 1500), "f4"), np.hamming(256).astype("f4")
    ours = fn.signal.welch(on(gpu, x), window=on(gpu, window))[1]
    assert_near(ours, scipy.signal.welch(x, window=window)[1], np.float32)


@pytest.mark.exhaustive
def test_the_first_and_last_bins_are_real(gpu, all_frames_long):
    for n in (17 * 18, 18 * 21):
        spectra = on_host(fn.signal.stft(on(gpu, noise(1000, "f4")), nperseg=n)[2])
        assert not spectra[[0, -1]].imag.any()


@pytest.mark.exhaustive
def test_very_many_pieces_are_added_in_double_precision(all_frames_long, monkeypatch):
    monkeypatch.setattr(pieces, "_ROOM_FOR_MANY", 0)
    compare("welch", fn.devices()[-1], noise(1800, "f4"), nperseg=1024, noverlap=1023)
