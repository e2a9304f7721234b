"""Short-time transforms, densities and audio features. The features' references are formulas.

A constant signal's spectrum is rounding error, so what divides by it is not given one.
"""

import numpy as np
import scipy.signal
from hypothesis import strategies as st

from tests.operations.records import Array, Mistake, Operation, Sample, elsewhere
from tests.signal import spectral_models

_DTYPES = ("float32", "float64", "complex64")
_SHAPES = st.tuples(st.integers(1, 3), st.integers(64, 400))
_MELS = {"n_mels": 6, "dtype": np.float64}


def _bad(message, *arguments, exception=ValueError, only_ours=False, **options):
    return Mistake(Sample(*arguments, **options), exception, message, only_ours=only_ours)


def _scipys(name, samples, mistakes, draws, dtypes=_DTYPES, **traits):
    reference, traits = getattr(scipy.signal, name), {"routine": False, **traits}
    return Operation(f"signal.{name}", reference, dtypes, samples, mistakes, draws, **traits)


def _segmented(name, signals, samples, mistakes, **traits):
    """Frames of 64 samples, whose kernels the other tests compile too."""

    def sample(shape):
        return Sample(*[Array(shape, broadcasts=signals == 1)] * signals, nperseg=64)

    usual = [(3, 330)] * signals
    shared = [
        _bad("less than nperseg", *usual, nperseg=8, noverlap=8),
        _bad("greater than or equal to nperseg", *usual, nperseg=8, nfft=7),
        _bad("Trend type", *usual, detrend="cubic"),
        _bad("length of window", *usual, window=np.ones(8), nperseg=9),
    ]
    return _scipys(
        name, [sample(usual[0]), *samples], shared + mistakes, _SHAPES.map(sample), **traits
    )


def _librosas(name, mistakes=(), dtypes=("float64",), **options):
    traits = {
        trait: options.pop(trait) for trait in ("terms", "hides_non_finite") if trait in options
    }

    def sample(shape):
        return Sample(y=Array(shape, broadcasts=False), n_fft=64, hop_length=16, **options)

    shared = [
        _bad("positive integer", y=Array((99,)), hop_length=0, only_ours=True),
        _bad("floating-point", y=Array((99,), "int16"), n_fft=2048),
        _bad("too large", y=Array((99,)), center=False, only_ours=True),
    ]
    return Operation(
        f"signal.{name}", getattr(spectral_models, name), dtypes, [sample((3, 330))],
        [*shared, *mistakes], _SHAPES.map(sample), routine=False, **traits,
    )  # fmt: skip


def _refused(message, **options):
    return _bad(message, y=Array((3000,)), only_ours=True, **options)


RECORDS = [
    _segmented(
        "stft",
        1,
        [],
        [_bad("boundary", (300,), boundary="wrap"), _bad("scaling", (300,), scaling="density")],
        dtypes=("float32", "float64"),
        routine=True,
    ),
    _segmented(
        "spectrogram",
        1,
        [Sample((200, 2), nperseg=64, axis=0, mode="magnitude")],
        [_bad("mode", (300,), mode="power")],
        dtypes=("float32", "float64"),
    ),
    _segmented(
        "welch",
        1,
        [Sample((2, 330), nperseg=64, average="median")],
        [_bad("average", (900,), average="mode"), _bad("scaling", (300,), scaling="psd")],
    ),
    _segmented("csd", 2, [], [_bad("broadcast", (2, 300), (3, 300))]),
    _segmented("coherence", 2, [], [], terms=lambda *_, **__: 64),
    _scipys(
        "periodogram",
        [Sample((9, 64)), Sample((2, 70), nfft=64)],
        [_bad("length of window", (9,), window=np.ones(8))],
        st.integers(1, 20).map(lambda signals: Sample((signals, 64))),
    ),
    _scipys(
        "istft",
        [Sample((2, 33, 9)), Sample((9, 33), time_axis=0, freq_axis=1)],
        [_bad("at least 2d", (9,)), _bad("differing", (9, 9), time_axis=0, freq_axis=0)],
        st.integers(2, 20).map(lambda frames: Sample((33, frames))),
        dtypes=("complex64", "complex128"),
    ),
    *elsewhere("signal/test_spectral.py", "signal.ShortTimeFFT"),
    _librosas(
        "melspectrogram",
        [
            _refused("norm", norm="area"),
            _refused("log", log="ln"),
            _refused("pad_mode", pad_mode="wrap"),
        ],
        terms=lambda **_: 64,
        **_MELS,
    ),
    _librosas("mfcc", [_refused("lifter", lifter=-1)], n_mfcc=4, hides_non_finite=True, **_MELS),
    _librosas("spectral_centroid"),
    _librosas("spectral_bandwidth"),
    _librosas(
        "spectral_rolloff", [_refused("roll_percent", roll_percent=1)], hides_non_finite=True
    ),
    _librosas("spectral_flatness", [_refused("amin", amin=0)]),
    Operation(
        "signal.power_to_db",
        spectral_models.power_to_db,
        ("float32", "float64"),
        [Sample((3, 40), top_db=None), Sample((3, 40), ref=2.0, top_db=10)],
        [
            _bad("amin", (9,), amin=0, only_ours=True),
            _bad("top_db", (9,), top_db=-1, only_ours=True),
        ],
        _SHAPES.map(Sample),
        domain=np.abs,
        hides_non_finite=True,
        routine=False,
    ),
]
