"""Lines and batches of more than 2**32 elements, against SciPy on pieces of them."""

import numpy as np
import pytest
import pywt
import scipy.signal

import ferrum_numba as fn
from tests.comparing import in_double, noise
from tests.signal.spectral_models import assert_near

PERIOD = 3 * 5 * 7 * 64  # does not divide 2**32, so a place that has wrapped around shows
PATTERN = noise(PERIOD, "f4")
SOS = scipy.signal.butter(4, 0.2, output="sos").astype("f4")

# Each takes a library and a signal, and has time along its result's last axis.
CALLS = {
    "sosfilt": lambda library, x: library.sosfilt(SOS, x),
    "sosfiltfilt": lambda library, x: library.sosfiltfilt(SOS, x),
    "direct sums": lambda library, x: _convolved(library, x, 5),
    "blocks": lambda library, x: _convolved(library, x, 255),
    "upfirdn": lambda library, x: library.upfirdn(PATTERN[:30], x, 3, 4),
    "spectrogram": lambda library, x: library.spectrogram(x, nperseg=64, noverlap=0)[2],
}


def _convolved(library, x, taps):
    return library.fftconvolve(x, noise((1,) * (x.ndim - 1) + (taps,), "f4", 1), axes=-1)


@pytest.fixture(
    params=[
        pytest.param(2**32 // PERIOD + 9, marks=pytest.mark.gpu, id="huge"),
        pytest.param(12, marks=pytest.mark.exhaustive, id="rehearsal"),
    ]
)
def repeated(request, gpu, whole_card):
    """The pattern in every row."""
    if gpu.memory_bytes < 4.5 * request.param * PATTERN.nbytes:
        pytest.skip("needs a GPU with room for four such arrays")
    x = fn.empty((request.param, PERIOD), dtype="f4", device=gpu)
    x[...] = fn.asarray(PATTERN, device=gpu)
    return x


def assert_same_end(ours, exact):
    """The first third of `exact` still remembers where its shorter signal began."""
    count = exact.shape[-1] * 2 // 3
    assert_near(ours[..., -count:], exact[..., -count:], np.float32, slack=2)


@pytest.mark.parametrize("name", CALLS)
def test_the_end_of_one_line(name, repeated):
    exact = CALLS[name](scipy.signal, in_double(np.tile(PATTERN, 3)))
    assert_same_end(CALLS[name](fn.signal, repeated.reshape(-1)), exact)


@pytest.mark.parametrize("name", CALLS)
def test_the_last_of_many_lines(name, repeated):
    repeated[-1] = repeated[-1] * 2
    exact = CALLS[name](scipy.signal, in_double(2 * PATTERN))
    assert_near(CALLS[name](fn.signal, repeated)[-1], exact, np.float32, slack=2)


def test_a_filter_too_long_for_a_block(repeated):
    x, taps = repeated.reshape(-1), noise(25_000, "f4", 1)
    exact = scipy.signal.fftconvolve(in_double(np.tile(PATTERN, 12)), in_double(taps))
    assert_same_end(fn.signal.fftconvolve(x, taps), exact)


def test_a_level_of_wavelets_along_two_axes(repeated):
    """The rows are all alike, so a Haar level has no detail down the columns."""
    low, high = (np.sqrt(2) * band for band in pywt.dwt(in_double(PATTERN), "haar"))
    bands = fn.signal.dwt2(repeated, "haar")
    assert_near(bands[0][-1], low, np.float32)
    assert_near(bands[1][1][-1], high, np.float32)
    assert_near(fn.signal.idwt2(bands, "haar")[-1], PATTERN, np.float32)


def test_an_average_and_an_inverse(repeated):
    x, options = repeated.reshape(-1), {"window": "boxcar", "nperseg": 64, "noverlap": 0}
    exact = scipy.signal.welch(in_double(PATTERN), **options)[1]
    assert_near(fn.signal.welch(x, **options)[1], exact, np.float32, slack=4)
    spectra = fn.signal.stft(x[None], boundary=None, **options)[2]
    ours = fn.signal.istft(spectra, boundary=False, **options)[1]
    assert_near(ours[0, -PERIOD:], PATTERN, np.float32)
