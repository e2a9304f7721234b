"""examples/whisper_features.py against a plain formula, and against Whisper's own extractor."""

import sys

import matplotlib.image
import numpy as np
import pytest
import scipy.io.wavfile

import ferrum_numba as fn
from examples import whisper_features as example
from tests.comparing import in_double, noise
from tests.signal.spectral_models import melspectrogram, recordings

# A band 80 dB below the peak has 1e4 times float32's error, of which a feature shows a fifth.
TOLERANCE = 1e4 * np.finfo(np.float32).eps / 5


def sounds():
    return [np.atleast_2d(each)[0] for each in recordings().values()]


def test_each_chunk_follows_the_formula():
    audio = np.concatenate([*sounds(), noise(example.CHUNK, "f4") / 1000])
    ours = example.whisper_features(fn.asarray(audio, device="cpu")).numpy()
    assert (ours.shape, ours.dtype) == ((2, 80, 3000), np.float32)
    chunks = np.pad(in_double(audio), (0, 2 * example.CHUNK - len(audio))).reshape(2, -1)
    for features, y in zip(ours, chunks, strict=True):
        options = {"n_fft": 400, "hop_length": 160, "n_mels": 80, "pad_mode": "reflect"}
        levels = melspectrogram(y=y, sr=16000, log="log10", **options)[:, :-1]
        exact = (np.maximum(levels, levels.max() - 8) + 4) / 4
        np.testing.assert_allclose(features, exact, 0, TOLERANCE)


@pytest.mark.models
@pytest.mark.parametrize("bands", [80, 128])
def test_the_reference_extractor(bands, device):
    from transformers import WhisperFeatureExtractor

    audio = np.concatenate(sounds())
    theirs = WhisperFeatureExtractor(feature_size=bands)(audio, sampling_rate=16000)
    ours = example.whisper_features(fn.asarray(audio, device=device), bands).numpy()
    np.testing.assert_allclose(ours, np.asarray(theirs.input_features), 0, TOLERANCE)


@pytest.fixture
def run(monkeypatch, tmp_path):
    def with_file(samples, rate):
        scipy.io.wavfile.write(tmp_path / "a.wav", rate, samples)
        monkeypatch.setenv("FERRUM_DEVICE", "cpu")
        arguments = tmp_path / "a.wav", "--picture", tmp_path / "a.png"
        monkeypatch.setattr(sys, "argv", ["whisper_features.py", *map(str, arguments)])
        example.main()
        return matplotlib.image.imread(tmp_path / "a.png")

    return with_file


def test_the_program_resamples_and_draws(run, capsys):
    picture = run(noise((8000, 2), "i2"), 8000)
    assert "1.00 s, features of shape (1, 80, 3000)" in capsys.readouterr().out
    brightness = picture[..., :3].sum(-1)[:, 200:700].mean(1)
    assert brightness[200:280].min() > brightness[35:50].max()  # nothing lies above 4 kHz


def test_a_file_with_no_samples(run, capsys):
    with pytest.raises(SystemExit, match="2"):
        run(np.zeros(0, np.int16), 8000)
    assert "at least one sample" in capsys.readouterr().err
