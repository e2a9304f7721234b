"""Audio features against plain formulas and, among the exhaustive tests, against librosa."""

import warnings

import numpy as np
import pytest

import ferrum_numba as fn
from ferrum_numba.signal.spectral import cpu, cuda
from tests.comparing import in_double, noise, on, on_host
from tests.signal import spectral_models as models
from tests.signal.spectral_models import assert_near, check, recordings
from tests.signal.test_spectral import pick

SHAPES = ("spectral_centroid", "spectral_bandwidth", "spectral_rolloff", "spectral_flatness")
WHISPER = {"sr": 16000, "n_fft": 400, "hop_length": 160, "n_mels": 80, "pad_mode": "reflect"}


def test_log_mel_of_recordings_is_one_kernel(device):
    for y in map(np.ascontiguousarray, recordings().values()):
        levels = on_host(fn.signal.melspectrogram(y=on(device, y), log="log10", **WHISPER))
        assert levels.dtype == np.float32
        exact = np.maximum(models.melspectrogram(y=in_double(y), **WHISPER), 1e-10)
        assert_near(10 ** (in_double(levels) / 2), np.sqrt(exact), np.float32)
    explained = fn.explain(fn.signal.melspectrogram, y=on(device, y), log="log10", **WHISPER)
    assert explained.launches == 1


def test_a_nan_spoils_only_its_frames(device):
    y = noise(4000, "f4")
    y[2000] = np.nan
    levels = on_host(fn.signal.melspectrogram(y=on(device, y), log="log10", **WHISPER))
    np.testing.assert_array_equal(np.isnan(levels), np.isnan(models.melspectrogram(y=y, **WHISPER)))


@pytest.mark.parametrize("name", SHAPES[:3])
def test_silence_has_no_frequency(name):
    assert not getattr(fn.signal, name)(y=np.zeros(300), n_fft=64).any()


def test_a_reference_that_is_a_function():
    powers = noise((3, 40), "f4") ** 2
    exact = models.power_to_db(in_double(powers), ref=float(powers.max()), top_db=30)
    for S in (powers, fn.asarray(powers, device="cpu")):
        assert_near(fn.signal.power_to_db(S, ref=fn.max, top_db=30), exact, np.float32)


@pytest.fixture(scope="module")
def librosa():
    return pytest.importorskip("librosa")


def by_name(function, name):
    return lambda array, **options: function(**{name: array}, **options)


def drawn_call(random):
    n = pick(random, 32, 63, 100, 256, 400, 512)
    y = pick(random, *recordings().values(), noise((2, 3, 9 * n), "f4"), noise(n // 2, "f4"))
    y = y[..., : 20 * n + 1].astype(pick(random, "f4", "f8"))
    size = pick(random, None, None, n - 7)
    return y, {
        "n_fft": n,
        "hop_length": pick(random, None, n // 4, n // 3 + 1),
        "win_length": size,
        "window": pick(
            random, "hann", ("tukey", 0.5), 4.0, np.hanning, random.uniform(size=size or n)
        ),
        "center": y.shape[-1] < n or pick(random, True, True, False),
        "pad_mode": pick(random, "constant", "reflect", "edge", "symmetric"),
    }


def spectrum_of(librosa, y, options):
    with warnings.catch_warnings(action="ignore"):
        return np.abs(librosa.stft(y, **options))


@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", range(32))
def test_drawn_mel_spectrograms(seed, device, librosa):
    random = np.random.default_rng(seed)
    y, options = drawn_call(random)
    name, array = pick(random, ("y", y), ("y", y), ("S", spectrum_of(librosa, y, options)))
    options |= {
        "sr": pick(random, 8000, 22050),
        "power": pick(random, 2.0, 2.0, 1.0, 1.5),
        "n_mels": pick(random, 1, 13, 40, 128),
        "fmin": pick(random, 0.0, 60.0),
        "fmax": pick(random, None, 3500.0),
        "htk": pick(random, False, True),
        "norm": pick(random, "slaney", "slaney", None, 1, np.inf),
        "dtype": y.dtype,
    }
    pair = (by_name(each.melspectrogram, name) for each in (fn.signal, librosa.feature))
    narrowness = options["n_mels"] if y.dtype == np.float64 else 0  # magnifies a corner's last bit
    check(*pair, device, array, slack=8 + narrowness // 2, **options)


@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", range(12))
def test_drawn_cepstra(seed, device, librosa):
    random = np.random.default_rng(seed)
    y, options = drawn_call(random)
    options |= {"n_mels": 16, "n_mfcc": pick(random, 5, 16), "lifter": pick(random, 0, 22)}
    options |= {"dct_type": pick(random, 1, 2, 3), "norm": pick(random, "ortho", None)}
    pair = (by_name(each.mfcc, "y") for each in (fn.signal, librosa.feature))
    check(*pair, device, y, slack=100, **options)  # a band 80 dB down has few digits


@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("feature", SHAPES)
def test_drawn_shapes(feature, seed, device, librosa):
    random = np.random.default_rng(seed)
    y, options = drawn_call(random)
    S = spectrum_of(librosa, y, options)
    name, array = ("S", S) if seed % 2 else ("y", y)
    if feature == "spectral_flatness":
        options |= {"power": pick(random, 2.0, 1.0, 0.7), "amin": pick(random, 1e-10, 1e-2)}
    else:
        options["freq"] = pick(
            random, None, None, random.uniform(size=S.shape[-2]), random.uniform(size=S.shape)
        )
    if feature == "spectral_bandwidth":
        options |= {"p": pick(random, 2, 1, 2.5), "norm": pick(random, True, False)}
        options["centroid"] = pick(random, None, None, random.uniform(size=S[..., :1, :].shape))
    if feature == "spectral_rolloff":
        options["roll_percent"] = pick(random, 0.85, 0.1)
    with warnings.catch_warnings(action="ignore"):
        ours = getattr(fn.signal, feature)(**{name: on(device, array)}, **options)
        like, exact = (
            getattr(librosa.feature, feature)(**{name: x}, **options)
            for x in (array, in_double(array))
        )
    given = [x for x in (array, options.get("freq"), options.get("centroid")) if x is not None]
    assert ours.dtype == (np.result_type(*given) if librosa.__version__ < "1" else like.dtype)
    assert_near(ours, exact, array.dtype, slack=100)  # the faintest bins count as much as any


@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype", ["f4", "f8", "i4", "c8"])
@pytest.mark.parametrize("options", [{}, {"ref": 3, "top_db": None}, {"ref": np.max, "top_db": 9}])
def test_decibels(dtype, options, device, librosa):
    check(fn.signal.power_to_db, librosa.power_to_db, device, noise((3, 50), dtype), **options)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["melspectrogram", "mfcc", *SHAPES])
def test_the_plain_formulas_are_librosas(name, librosa):
    y = noise((2, 5000), "f8")
    assert_near(getattr(models, name)(y=y), getattr(librosa.feature, name)(y=y), np.float32)


@pytest.mark.parametrize(
    ("name", "n_fft"),
    [
        pytest.param(name, n, marks=[pytest.mark.exhaustive] * ((name, n) != (SHAPES[2], 64)))
        for name in SHAPES
        for n in (6, 63, 64, 400, 2048, 4096)
    ],
)
def test_shapes_of_audio_need_no_spectrogram(name, n_fft, device):
    """A rolloff of noise is nowhere near a tie."""
    y, options = noise((2, 5 * n_fft), "f4"), {"n_fft": n_fft, "hop_length": n_fft // 2}
    function = getattr(fn.signal, name)
    exact = getattr(models, name)(y=in_double(y), **options)
    ours = function(y=on(device, y), **options)
    assert ours.dtype == np.float32
    assert_near(ours, exact, np.float32, slack=4)
    if n_fft == 64:
        explained = fn.explain(function, y=on(device, y), **options)
        assert (explained.launches, explained.scratch_bytes) == (1 + (name != SHAPES[-1]), 0)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", SHAPES)
def test_shapes_of_frames_that_fit_no_kernel(name, device, monkeypatch):
    monkeypatch.setattr(cuda, "fits", lambda *_: False)
    monkeypatch.setattr(cpu, "_suits", lambda *_: False)
    n_fft = 2**17 if device.type == "cpu" else 70
    y, options = noise((2, 5 * n_fft), "f4"), {"n_fft": n_fft, "hop_length": n_fft // 2}
    exact = getattr(models, name)(y=in_double(y), **options)
    assert_near(getattr(fn.signal, name)(y=on(device, y), **options), exact, np.float32, slack=4)
