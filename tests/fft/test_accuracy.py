"""Errors are within twice SciPy's, and under fixed limits for lengths with small factors."""

import numpy as np
import pytest

import ferrum_numba as fn
from tests.fft.accuracy import measure

LONG_SMOOTH = [
    *(2**k for k in range(11, 25)),
    *(3**7, 3**9, 3**13, 5**5, 5**8, 7**4, 7**7, 11**3, 11**5, 13**3, 13**5),
    *(1536, 5040, 6000, 12288, 30030, 44100, 48000, 10**5, 720720, 10**6, 3 * 2**21, 10**7),
]
LONG_AWKWARD = [
    *(1031, 1219, 2039, 2053, 4093, 4099, 8191, 10007, 16381, 65537, 100003),
    *(999983, 1000003, 2**20 - 3),
    *(17 * 1024, 17**4, 127 * 127, 2 * 10007, 257 * 1000, 997 * 1009, 2**20 - 1),
]
SPREAD = [
    *(2, 3, 4, 5, 8, 9, 15, 16, 17, 30, 34, 49, 64, 97, 100, 127, 128, 169, 243, 256, 257, 400),
    *(441, 502, 512, 1000, 1001, 1009, 1024, 2018, 2187, 4096, 4099, 6000, 10007, 16384, 44100),
    *(2**16, 100003, 2**18),
]
TRIGONOMETRIC = [f"{family}{kind}" for family in ("dct", "dst") for kind in (1, 2, 3, 4)]


@pytest.fixture(params=["float32", "float64"])
def precision(request):
    if request.param == "float64" and np.finfo(np.longdouble).nmant <= np.finfo(float).nmant:
        pytest.skip("long double is no wider than double here")
    return request.param


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def hardware(request):
    """The interpreter is too slow for a sweep."""
    return next(each for each in fn.devices() if each.type == request.param)


def assert_acceptable(measurements):
    assert [(each, each.ratio) for each in measurements if not each.acceptable] == []


@pytest.mark.parametrize(
    ("transform", "n"),
    [
        *(("fft", n) for n in (1, 2, 127, 360, 509, 1001, 1024)),
        *(("rfft", 400), ("irfft", 400), ("dct2", 400)),
    ],
)
def test_a_few_lengths(device, precision, transform, n):
    assert_acceptable([measure(device, transform, precision, n, elements=4096)])


@pytest.mark.exhaustive
@pytest.mark.parametrize("n", sorted(LONG_SMOOTH + LONG_AWKWARD, reverse=True))
def test_long(hardware, precision, n):
    assert_acceptable([measure(hardware, "fft", precision, n)])


@pytest.mark.exhaustive
@pytest.mark.parametrize("chunk", range(64))
def test_every_length_to_1024(hardware, precision, chunk):
    lengths = range(1 + 16 * chunk, 1 + 16 * (chunk + 1))
    assert_acceptable([measure(hardware, "fft", precision, n) for n in lengths])


@pytest.mark.exhaustive
@pytest.mark.parametrize("n", SPREAD)
def test_real_transforms(hardware, precision, n):
    """Each length and type is a new GPU kernel, so there the lengths share the types out."""
    types = TRIGONOMETRIC
    if hardware.type != "cpu":
        types = types[SPREAD.index(n) % 4 :: 4]
    assert_acceptable([measure(hardware, name, precision, n) for name in ("rfft", "irfft", *types)])
