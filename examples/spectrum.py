"""Print the spectrum and the strongest tones of a WAV file, or of a generated chord.

The signal is cut into overlapping frames. One kernel windows each frame, transforms it and squares
the result, on the GPU if there is one; the average over the frames is Welch's estimate.
"""

import argparse
import math
import struct

import numpy as np
import scipy.io.wavfile
import scipy.signal

import ferrum_numba as fn

FRAME = 4096
FRAMES_AT_ONCE = 1024  # bounds the memory that a long recording takes
SHORTEST = 16  # samples
TONES = 5
RANGE_DB = 80  # shown below the strongest band; tones are listed within half of it
NOTES = ("C", "C#", "D", "D#", "E", "F", "F#", "G", "G#", "A", "A#", "B")


def chord() -> tuple[int, np.ndarray]:
    """Two seconds of A minor, with a little noise."""
    rate = 44100
    time = np.arange(2 * rate) / rate
    notes = (440.0, 0.5), (523.25, 0.25), (659.26, 0.125)
    tones = sum(amplitude * np.sin(2 * np.pi * hertz * time) for hertz, amplitude in notes)
    return rate, tones + np.random.default_rng(0).normal(0, 0.003, time.size)


def to_float(samples: np.ndarray) -> np.ndarray:
    """Any WAV sample format as float32, with full scale at 1. Only 8-bit samples are unsigned."""
    full_scale = 1.0 if samples.dtype.kind == "f" else 2.0 ** (8 * samples.itemsize - 1)
    return samples.astype(np.float32) / full_scale - (samples.dtype.kind == "u")


def power_spectrum(channels: np.ndarray, length: int) -> np.ndarray:
    """The mean power in each bin; over a full-scale sine wave's bins, it adds up to 1."""
    window = scipy.signal.get_window("hann", length)
    window *= 2 / np.sqrt(length * np.sum(window**2))
    frames = np.lib.stride_tricks.sliding_window_view(channels, length, axis=1)
    last = frames.shape[1] - 1
    starts = np.linspace(0, last, 1 + math.ceil(2 * last / length), dtype=int)
    total = np.zeros(length // 2 + 1)
    for channel in frames:  # not mixed down, since channels in opposite phase would cancel
        for some in np.array_split(starts, math.ceil(len(starts) / FRAMES_AT_ONCE)):
            block = to_float(channel[some])
            on_device = fn.asarray(block - block.mean(axis=1, keepdims=True))
            power = fn.fft.plan(
                on_device,
                "rfft",
                prologue=lambda sample, index: sample * window[index],
                epilogue=lambda value, index: abs(value) ** 2,
            )
            total += power(on_device).numpy().sum(axis=0, dtype=np.float64)
    return total / (len(channels) * len(starts))


def decibels(power: float) -> float:
    return 10 * np.log10(max(power, 1e-20))


def print_octaves(hertz: np.ndarray, power: np.ndarray) -> None:
    octaves = np.round(np.log2(hertz[1:] / 1000))
    levels = {k: decibels(power[1:][octaves == k].sum()) for k in np.unique(octaves) if k >= -5}
    print("\nOctave bands (a full-scale sine wave is 0 dB)")
    for octave, level in levels.items():
        bar = "#" * round((level - max(levels.values()) + RANGE_DB) / 2)
        print(f"{1000 * 2**octave:9.0f} Hz {level:7.1f}  {bar}")


def print_tones(hertz: np.ndarray, power: np.ndarray) -> None:
    floor = max(power.max() * 10 ** (-RANGE_DB / 20), 10 * np.median(power))
    peaks, _ = scipy.signal.find_peaks(power, height=floor, distance=3)
    print("\nStrongest tones" if peaks.size else "\nNo tone stands out.")
    for peak in sorted(peaks, key=lambda peak: -power[peak])[:TONES]:
        lobe = slice(max(peak - 2, 0), peak + 3)  # the window spreads a tone over these bins
        frequency = np.average(hertz[lobe], weights=power[lobe])
        octave, note = divmod(round(12 * np.log2(frequency / 440)) + 57, 12)
        print(f"{frequency:9.1f} Hz {decibels(power[lobe].sum()):7.1f}  {NOTES[note]}{octave}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wav", nargs="?", help="a WAV file (default: a generated chord)")
    path = parser.parse_args().wav
    try:
        rate, samples = chord() if path is None else scipy.io.wavfile.read(path)
    except (OSError, ValueError, struct.error, UnboundLocalError, ZeroDivisionError) as error:
        parser.error(f"cannot read {path} as an uncompressed WAV file: {error}")
    if len(samples) < SHORTEST or rate <= 0:
        parser.error(f"{path} has {len(samples)} samples at {rate} Hz; {SHORTEST} are needed")
    if not np.isfinite(samples).all():
        parser.error(f"{path} has samples that are NaN or infinite")

    channels = np.atleast_2d(samples.T)
    length = min(FRAME, fn.fft.prev_fast_len(len(samples), real=True))
    hertz, power = fn.fft.rfftfreq(length, 1 / rate), power_spectrum(channels, length)
    device = fn.default_device()
    print(f"{path or 'A generated chord'}: {len(samples) / rate:.2f} s at {rate} Hz", end=", ")
    print("mono" if len(channels) == 1 else f"{len(channels)} channels")
    print(f"Transformed in frames of {length} samples on {device} ({device.name})")
    if power.any():
        print_octaves(hertz, power)
        print_tones(hertz, power)
    else:
        print("\nIt is silent.")


if __name__ == "__main__":
    main()
