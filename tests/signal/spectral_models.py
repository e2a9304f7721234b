"""Recordings, comparisons, and librosa's features as plain formulas, which load at once."""

import sysconfig
import warnings
from pathlib import Path

import matplotlib
import numpy as np
import scipy.fft
import scipy.io
import scipy.signal

from tests.comparing import in_double, on, on_host


def recordings():
    """Float32 signals that come with our test dependencies, and with most builds of Python."""
    files = {
        "tone": Path(scipy.io.__file__).parent / "tests/data/test-44100Hz-le-1ch-4bytes.wav",
        "plucked string": Path(sysconfig.get_path("stdlib"), "test/audiodata/pluck-pcm16.wav"),
    }
    found = {
        "nerve": np.fromfile(Path(matplotlib.get_data_path(), "sample_data/membrane.dat"), "f4")
    }
    for name, path in files.items():
        if path.exists():
            with warnings.catch_warnings(action="ignore"):  # of chunks that are not audio
                samples = scipy.io.wavfile.read(path)[1]
            found[name] = (samples.T / np.iinfo(samples.dtype).max).astype(np.float32)
    return found


def assert_near(ours, exact, precision, slack=1):
    """Within rounding in this precision, relative to the largest of the results."""
    ours = on_host(ours)
    assert ours.shape == exact.shape
    bound = 16 * slack * np.finfo(precision).eps * np.abs(exact).max(initial=0)
    assert np.abs(ours - exact).max(initial=0) <= bound


def check(ours, model, device, *arrays, slack=1, **options):
    """The model's dtypes, shapes and warnings, and the values that it gives in double precision."""
    with warnings.catch_warnings(record=True, action="always") as given:
        warnings.filterwarnings("ignore", module=r"numba(_cuda)?\.")  # imported by the first call
        results = ours(*(on(device, x) for x in arrays), **options)
    with warnings.catch_warnings(record=True, action="always") as expected:
        likes = model(*arrays, **options)
    assert {each.category for each in given} == {each.category for each in expected}
    with warnings.catch_warnings(action="ignore"):
        exacts = model(*map(in_double, arrays), **options)
    each = (x if isinstance(x, tuple) else (x,) for x in (results, likes, exacts))
    for result, like, exact in zip(*each, strict=True):
        assert result.dtype == like.dtype
        assert_near(result, exact, like.dtype, slack)


def magnitudes(y, n_fft=2048, hop_length=512, pad_mode="constant", center=True):
    if not y.ndim or y.dtype.kind != "f":
        raise ValueError("not audio")
    padded = np.pad(in_double(y), [(0, 0)] * (y.ndim - 1) + [(n_fft // 2 * center,) * 2], pad_mode)
    frames = np.lib.stride_tricks.sliding_window_view(padded, n_fft, -1)[..., ::hop_length, :]
    spectra = np.fft.rfft(frames * scipy.signal.get_window("hann", n_fft))
    return np.abs(spectra).swapaxes(-1, -2).astype(np.result_type(y, np.float32))


def mel_filters(sr, n_fft, n_mels):
    """Slaney's, each of unit area."""
    top = 3 * sr / 400 if sr < 2000 else 15 + 27 * np.log(sr / 2000) / np.log(6.4)
    mels = np.linspace(0, top, n_mels + 2)
    corners = np.where(mels < 15, 200 * mels / 3, 1000 * 6.4 ** ((mels - 15) / 27))
    hertz = np.arange(n_fft // 2 + 1) * sr / n_fft
    triples = np.lib.stride_tricks.sliding_window_view(corners, 3)
    return np.array([np.interp(hertz, each, [0, 2 / np.ptp(each), 0]) for each in triples])


def melspectrogram(*, y, sr=22050, n_fft=2048, n_mels=128, dtype=np.float32, log=None, **framing):
    spectra = magnitudes(y, n_fft, **framing)
    bands = mel_filters(sr, n_fft, n_mels) @ in_double(spectra) ** 2
    if log:
        bands = {"log": np.log(10), "log10": 1, "db": 10}[log] * np.log10(np.maximum(bands, 1e-10))
    return bands.astype(np.result_type(spectra, dtype))


def power_to_db(S, *, ref=1.0, amin=1e-10, top_db=80.0):
    levels = 10 * np.log10(np.maximum(S, amin) / max(ref, amin))
    return levels if top_db is None else np.maximum(levels, levels.max() - top_db)


def mfcc(*, y, n_mfcc=20, **options):
    levels = power_to_db(melspectrogram(y=y, **options))
    return scipy.fft.dct(levels, axis=-2, norm="ortho")[..., :n_mfcc, :].copy()


def _spectrum(y, sr, n_fft, hop_length):
    spectra = magnitudes(y, n_fft, hop_length)
    totals = spectra.sum(-2, keepdims=True)
    return spectra / np.where(totals == 0, 1, totals), np.fft.rfftfreq(n_fft, 1 / sr)[:, None]


def spectral_centroid(*, y, sr=22050, n_fft=2048, hop_length=512):
    shares, hertz = _spectrum(y, sr, n_fft, hop_length)
    return (shares * hertz).sum(-2, keepdims=True)


def spectral_bandwidth(*, y, sr=22050, n_fft=2048, hop_length=512):
    shares, hertz = _spectrum(y, sr, n_fft, hop_length)
    centroid = (shares * hertz).sum(-2, keepdims=True)
    return np.sqrt((shares * (hertz - centroid) ** 2).sum(-2, keepdims=True))


def spectral_rolloff(*, y, sr=22050, n_fft=2048, hop_length=512, roll_percent=0.85):
    shares, hertz = _spectrum(y, sr, n_fft, hop_length)
    return hertz[(shares.cumsum(-2) < roll_percent).sum(-2, keepdims=True), 0]


def spectral_flatness(*, y, n_fft=2048, hop_length=512):
    powers = np.maximum(magnitudes(y, n_fft, hop_length) ** 2, 1e-10)
    return np.exp(np.log(powers).mean(-2, keepdims=True)) / powers.mean(-2, keepdims=True)
