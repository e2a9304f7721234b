"""Wavelet transforms against PyWavelets."""

from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest
import pywt

import ferrum_numba as fn
from ferrum_numba import signal
from ferrum_numba.core.registry import as_device
from ferrum_numba.signal.wavelets.filters import MOST_MOMENTS, daubechies, filters_of
from tests.comparing import assert_close, in_double, noise, on, on_host

exhaustive = pytest.mark.exhaustive


def mapped(function, bands):
    if isinstance(bands, list | tuple):
        return type(bands)(mapped(function, each) for each in bands)
    return None if bands is None else function(bands)


def assert_bands(ours, exact, scale, terms):
    if not isinstance(exact, list | tuple):
        return assert_close(ours, exact, scale, terms)
    assert type(ours) is type(exact)
    for pair in zip(ours, exact, strict=True):
        assert_bands(*pair, scale, terms)


def check(device, name, arrays, *arguments, scale=1.0, terms=40, **options):
    """A detail cancels, so its error is measured against the `scale` of the data."""
    given = mapped(lambda x: on(device, x), arrays)
    ours = getattr(signal, name)(*given, *arguments, **options)
    exact = getattr(pywt, name)(*mapped(in_double, arrays), *arguments, **options)
    assert_bands(ours, exact, scale, terms)
    return mapped(on_host, ours)


@pytest.mark.parametrize("order", range(1, MOST_MOMENTS + 1))
def test_computed_filters_have_the_bits_of_the_published_ones(order):
    name = f"db{order}"
    np.testing.assert_array_equal(filters_of(name).values, pywt.Wavelet(name).filter_bank)


def test_the_longest_filter_is_orthonormal_within_its_rounding():
    taps = np.array([Fraction(tap) for tap in daubechies(MOST_MOMENTS)])
    for lag in range(0, len(taps), 2):
        assert abs(taps[lag:] @ taps[: len(taps) - lag] - (lag == 0)) < 2**-52


def test_max_level():
    for size in range(70):
        for wavelet in (2, 5, 8.0, "db3", pywt.Wavelet("bior2.2")):
            assert signal.dwt_max_level(size, wavelet) == pywt.dwt_max_level(size, wavelet)
    for wrong in (1, 2.5, "db0", None):
        with pytest.raises(ValueError, match=r"filter_len|wavelet"):
            signal.dwt_max_level(9, wrong)


@pytest.mark.parametrize("mode", pywt.Modes.modes)
@pytest.mark.parametrize("size", [3, 4, 31])
def test_modes_with_signals_shorter_and_longer_than_the_filter(device, mode, size):
    x = noise((2, size), "float32")
    bands = check(device, "dwt", [x], "db5", mode, scale=np.abs(x).max())
    check(device, "idwt", bands, "db5", mode, scale=np.abs(bands).max())


@exhaustive
@pytest.mark.parametrize("mode", pywt.Modes.modes)
@pytest.mark.parametrize("wavelet", ["haar", "db2", "db7", "db38"])
def test_every_short_length(wavelet, mode):
    cpu = as_device("cpu")
    for size in range(1 + ("reflect" in mode), 90):
        x = noise(size, "float64", size)
        scale = np.abs(pywt.pad(x, 76 if wavelet == "db38" else 14, mode)).max()
        bands = check(cpu, "dwt", [x], wavelet, mode, scale=scale)
        check(cpu, "idwt", bands, wavelet, mode, scale=scale)


def test_modes_by_number():
    x = noise(9, "float32")
    for mode in pywt.Modes.modes:
        by_number = signal.dwt(x, "db2", getattr(pywt.Modes, mode))
        np.testing.assert_array_equal(by_number, signal.dwt(x, "DB2", mode))


@pytest.mark.parametrize("mode", ["symmetric", "periodization"])
def test_any_object_with_a_filter_bank(device, mode):
    x = noise(31, "float32")
    for wavelet in (pywt.Wavelet("bior2.4"), pywt.Wavelet("odd", noise((4, 5), "f8").tolist())):
        check(device, "idwt", check(device, "dwt", [x], wavelet, mode), wavelet, mode)
    odd = SimpleNamespace(filter_bank=noise((4, 5), "f8"))
    np.testing.assert_array_equal(signal.dwt(x, odd, mode), signal.dwt(x, wavelet, mode))


@pytest.mark.parametrize("wrong", [3, SimpleNamespace(filter_bank=[[1, 1], [1, -1]])])
def test_what_is_not_a_wavelet_is_refused(wrong):
    with pytest.raises(ValueError, match="filter_bank"):
        signal.dwt([1, 2], wrong)


def test_both_bands_come_from_one_launch(device):
    x = on(device, noise((3, 500), "float32"))
    assert fn.explain(signal.dwt, x, "db4").launches == 1
    assert fn.explain(signal.idwt, x, x, "db4").launches == 1


@pytest.mark.parametrize("mode", ["symmetric", "periodization"])
def test_an_electrocardiogram_comes_back_from_its_levels(device, mode):
    beats = pywt.data.ecg()[:1021].astype(np.float32)
    levels = check(device, "wavedec", [beats], "db4", mode, scale=np.abs(beats).max())
    assert_close(check(device, "waverec", [levels], "db4", mode)[:1021], beats, terms=200)


def test_a_photograph_comes_back_from_its_levels(device):
    image = pywt.data.camera()[100:161, 200:290].astype(np.float32)
    options = ["db2", "haar"], ["reflect", "periodization"]
    levels = check(device, "wavedec2", [image], *options, 2, scale=255)
    assert_close(check(device, "waverec2", [levels], *options)[:61], image, terms=100)


@exhaustive
def test_a_colour_photograph_of_bytes(device):
    image = np.stack([pywt.data.aero(), pywt.data.camera(), pywt.data.ascent()], -1)[:200, :150]
    bands = check(device, "dwt2", [image], "db3", axes=(0, 1), scale=255)
    assert bands[0].dtype == np.float64
    assert_close(check(device, "idwt2", [bands], "db3", axes=(0, 1)), in_double(image), terms=100)


def test_missing_bands_are_zeros(device):
    band = noise((9, 8), "float32")
    check(device, "idwt", [band, None], "db2")
    check(device, "waverec", [[None, band, None]], "db2")
    check(device, "idwt2", [(None, (None, band, band))], "db2")
    with pytest.raises(ValueError, match="every band is None"):
        signal.idwt(None, None, "db2")


@exhaustive
@pytest.mark.parametrize(
    "dtypes", [("f4", "f8"), ("f2", "f4"), ("i2", "i4"), ("f4", "c8"), ("f4", "u1"), ("f2", "f2")]
)
def test_bands_of_different_dtypes(device, dtypes):
    bands = [noise(9, np.dtype(dtype)) for dtype in dtypes]
    assert check(device, "idwt", bands, "db2").dtype == pywt.idwt(*bands, "db2").dtype


def test_level_zero_gives_the_data_and_too_many_warn():
    x = noise(6, "float32")
    assert signal.wavedec(x, "db4")[0] is x
    assert signal.waverec([x], "db4") is x
    np.testing.assert_array_equal(signal.wavedec2([[1, 2]], "db4")[0], [[1, 2]])
    with pytest.warns(UserWarning, match="Level value of 2 is too high"):
        assert len(signal.wavedec(x, "db4", level=2)) == 3


def test_denoising_in_a_graph(gpu):
    def smoothed(x, module=signal):
        approximation, coarse, _ = module.wavedec(x, "db2", level=2)
        return module.idwt(module.idwt(approximation, coarse, "db2"), None, "db2")

    x = noise(37, "float32")
    graph = fn.capture(smoothed, on(gpu, np.zeros_like(x)))
    assert_close(graph(on(gpu, x)), smoothed(in_double(x), pywt), terms=20)


@pytest.mark.parametrize(
    ("wavelet", "dtype"),
    [
        ("db2", "float32"),
        *(
            pytest.param(*case, marks=exhaustive)
            for case in [("haar", "float32"), ("db3", "float64"), ("db12", "float32")]
        ),
    ],
)
@pytest.mark.parametrize("mode", ["symmetric", "zero", "periodization", "reflect", "constant"])
def test_a_level_of_a_plane_is_one_launch_on_a_gpu(gpu, wavelet, dtype, mode):
    for shape in (2, 37, 261), (1, 3, 2):
        x = noise(shape, dtype)
        bands = check(gpu, "dwt2", [x], wavelet, mode, scale=2 * np.abs(x).max())
        check(gpu, "idwt2", [bands], wavelet, mode, scale=2 * np.abs(x).max())
    placed = mapped(lambda band: on(gpu, band), bands)
    assert fn.explain(signal.dwt2, on(gpu, x), wavelet, mode).launches == 1
    assert fn.explain(signal.idwt2, placed, wavelet, mode).launches == 1
