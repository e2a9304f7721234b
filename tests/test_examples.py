"""The programs in examples/."""

import os
import re
import runpy
import subprocess
import sys
import wave
from pathlib import Path

import numpy as np
import pytest
import scipy.io.wavfile

ROOT = Path(__file__).parents[1]
RATE = 8000


def in_a_new_process(*arguments, **environment):
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = os.environ | environment | {"PYTHONPATH": path}
    done = subprocess.run(
        [sys.executable, *arguments], cwd=ROOT, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def spectrum(monkeypatch, capsys):
    def run(*arguments, device="cpu"):
        monkeypatch.setenv("FERRUM_DEVICE", str(device))
        monkeypatch.setattr(sys, "argv", ["spectrum.py", *map(str, arguments)])
        runpy.run_path(str(ROOT / "examples" / "spectrum.py"), run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.fixture
def wav(tmp_path):
    def write(samples):
        scipy.io.wavfile.write(tmp_path / "a file.wav", RATE, samples)
        return tmp_path / "a file.wav"

    return write


def tones(output):
    rows = re.findall(r"([\d.]+) Hz +(\S+)  ([A-G]#?\d)", output)
    return [(round(float(hertz)), round(float(level)), note) for hertz, level, note in rows]


def half_scale_a4(count=9000):
    return 0.5 * np.sin(2 * np.pi * 440 * np.arange(count) / RATE)


def test_the_generated_chord(spectrum, device):
    output = spectrum(device=device)
    assert tones(output) == [(440, -6, "A4"), (523, -12, "C5"), (659, -18, "E5")]
    assert f"on {device} ({device.name})" in output


@pytest.mark.parametrize(
    ("dtype", "scale", "offset"),
    [("u1", 2**7, 128), ("i2", 2**15, 0), ("i4", 2**31, 0), ("f4", 1, 0), ("f8", 1, 0.25)],
)
def test_every_sample_format_gives_the_same_answer(spectrum, wav, dtype, scale, offset):
    samples = (half_scale_a4() * scale + offset).astype(dtype)
    assert tones(spectrum(wav(samples))) == [(440, -6, "A4")]


def test_24_bit_samples(spectrum, tmp_path):
    words = (half_scale_a4() * 2**31).astype("<i4")
    with wave.open(str(tmp_path / "deep.wav"), "wb") as file:
        file.setparams((1, 3, RATE, 0, "NONE", ""))
        file.writeframes(words.view(np.uint8).reshape(-1, 4)[:, 1:].tobytes())
    assert tones(spectrum(tmp_path / "deep.wav")) == [(440, -6, "A4")]


def test_channels_in_opposite_phase(spectrum, wav):
    output = spectrum(wav(np.outer(half_scale_a4(), [1, -1] * 3)))
    assert "6 channels" in output
    assert tones(output) == [(440, -6, "A4")]


def test_a_short_file(spectrum, wav):
    assert tones(spectrum(wav(half_scale_a4(301)))) == [(440, -6, "A4")]


def test_silence_and_a_sound_at_the_very_end(spectrum, wav):
    samples = np.zeros(9000, np.float32)
    assert "It is silent" in spectrum(wav(samples))
    samples[-600:] = half_scale_a4(600)
    assert tones(spectrum(wav(samples)))[0][2] == "A4"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        (b"", "cannot read"),
        (b"ID3 an MP3 file", "cannot read"),
        (b"RIFF\x04\x00\x00\x00WAVE", "cannot read"),
        (b"RIFF\x24\x00\x00\x00WAVEfmt \x10\x00", "cannot read"),
        (np.zeros((0, 2), np.int16), "has 0 samples"),
        (np.full(100, np.nan), "NaN or infinite"),
    ],
)
def test_a_file_that_cannot_be_used(spectrum, wav, tmp_path, capsys, content, message):
    path = wav(content) if isinstance(content, np.ndarray) else tmp_path / "bad.wav"
    if isinstance(content, bytes):
        path.write_bytes(content)
    with pytest.raises(SystemExit, match="2"):
        spectrum(path)
    assert message in capsys.readouterr().err


def test_vector_add_says_when_there_is_no_gpu():
    output = in_a_new_process("examples/vector_add.py", CUDA_VISIBLE_DEVICES="")
    assert "needs an NVIDIA GPU" in output


def test_a_users_kernel_compiles_once_the_package_is_imported():
    program = (
        "import runpy, sys, ferrum_numba.cuda; assert 'numba' not in sys.modules;"
        "from numba import cuda, float32;"
        "kernel = runpy.run_path('examples/vector_add.py')['vector_add'];"
        "print(cuda.compile_ptx(kernel.py_func, (float32[::1],) * 3, cc=(8, 0))[0])"
    )
    assert "add.f32" in in_a_new_process("-c", program)


@pytest.mark.gpu
def test_vector_add():
    assert "every sum matches" in in_a_new_process("examples/vector_add.py")


def test_matched_filter_says_when_there_is_no_gpu():
    output = in_a_new_process("examples/matched_filter.py", CUDA_VISIBLE_DEVICES="")
    assert "needs an NVIDIA GPU" in output


@pytest.mark.gpu
def test_matched_filter():
    assert "Found 4096 of 4096" in in_a_new_process("examples/matched_filter.py")
