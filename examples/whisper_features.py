"""Turn a WAV file, or a generated sweep, into Whisper's log-mel features, and save a picture.

    python -m examples.whisper_features speech.wav --picture speech.png

One kernel cuts the frames, transforms them, sums their power in mel bands and takes the logarithm,
on the GPU if there is one. The picture needs matplotlib.
"""

import argparse
import struct
from typing import Any

import numpy as np
import scipy.io.wavfile
import scipy.signal

import ferrum_numba as fn
from examples.spectrum import to_float

RATE, FRAME, HOP = 16000, 400, 160
CHUNK = 30 * RATE  # the samples that the model hears at a time
DECADES = 8  # of power, below a chunk's peak, that the features keep


def whisper_features(audio: fn.Tensor, bands: int = 80) -> fn.Tensor:
    """(chunks, bands, 3000) features from float32 samples at 16 kHz, padded with silence."""
    chunks = fn.pad(audio, (0, -len(audio) % CHUNK)).reshape(-1, CHUNK)
    levels = fn.signal.melspectrogram(
        y=chunks,
        sr=RATE,
        n_fft=FRAME,
        hop_length=HOP,
        n_mels=bands,
        pad_mode="reflect",
        log="log10",
    )[..., :-1]
    return _scaled(levels, levels.max(axis=(1, 2), keepdims=True))


@fn.fuse
def _scaled(level: Any, peak: Any) -> Any:
    return (max(level, peak - DECADES) + 4) / 4


def sweep() -> tuple[int, np.ndarray]:
    """Three seconds of a tone that rises from 100 Hz to 7 kHz."""
    return RATE, 0.5 * scipy.signal.chirp(np.arange(3 * RATE) / RATE, 100, 3, 7000, "logarithmic")


def save_picture(features: np.ndarray, seconds: float, title: str, path: str) -> None:
    from matplotlib.figure import Figure

    heard = np.hstack(list(features))[:, : max(1, round(seconds * RATE / HOP))]
    figure = Figure(figsize=(10, 3.5), layout="constrained")
    axes = figure.subplots()
    extent = 0, heard.shape[1] * HOP / RATE, 0, len(heard)
    image = axes.imshow(heard, "magma", origin="lower", aspect="auto", extent=extent)
    axes.set(xlabel="Time (s)", ylabel="Mel band")
    axes.set_title(title, parse_math=False)
    figure.colorbar(image, label="Feature")
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wav", nargs="?", help="a WAV file (default: a generated sweep)")
    parser.add_argument("--picture", default="whisper_features.png", help="where to save it")
    parser.add_argument("--bands", type=int, choices=(80, 128), default=80, help="128 for large-v3")
    arguments = parser.parse_args()
    path, name = arguments.wav, arguments.wav or "A generated sweep"
    try:
        rate, samples = sweep() if path is None else scipy.io.wavfile.read(path)
    except (OSError, ValueError, struct.error, UnboundLocalError, ZeroDivisionError) as error:
        parser.error(f"cannot read {path} as an uncompressed WAV file: {error}")
    if not samples.size or rate <= 0 or not np.isfinite(samples).all():
        parser.error(f"{path} needs at least one sample, a rate above 0, and no NaN or infinity")

    audio = fn.asarray(to_float(samples).reshape(len(samples), -1)).mean(axis=1)
    if rate != RATE:
        audio = fn.signal.resample_poly(audio, RATE, rate)
    features = whisper_features(audio, arguments.bands)
    print(
        f"{name}: {len(samples) / rate:.2f} s, features of shape {features.shape} on {audio.device}"
    )
    try:
        save_picture(features.numpy(), len(samples) / rate, name, arguments.picture)
    except (OSError, ValueError, ImportError) as error:
        parser.error(f"cannot save {arguments.picture}: {error}")
    print(f"Saved {arguments.picture}")


if __name__ == "__main__":
    main()
