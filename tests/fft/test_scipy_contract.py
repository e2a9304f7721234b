"""Changing the import is the whole migration: SciPy's signatures, and its options in every mix."""

import inspect
import itertools

import pytest
import scipy.fft

import ferrum_numba as fn
from tests.comparing import assert_close, noise, on

NORMS = (None, "backward", "ortho", "forward")
FOLLOWED = sorted(set(fn.fft.__all__) & set(scipy.fft.__all__))
FOURIER = ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")


def test_what_scipy_has_beyond_us():
    rest = {name for name in scipy.fft.__all__ if "backend" not in name} - set(FOLLOWED)
    assert rest == {"fht", "ifht", "fhtoffset"}


@pytest.mark.parametrize("name", FOLLOWED)
def test_signature(name):
    """Ours may add keyword-only arguments at the end."""

    def parameters(module):
        found = inspect.signature(getattr(module, name)).parameters.values()
        return [(each.name, each.kind, each.default) for each in found]

    ours, theirs = parameters(fn.fft), parameters(scipy.fft)
    assert ours[: len(theirs)] == theirs
    for _, kind, default in ours[len(theirs) :]:
        assert kind is inspect.Parameter.KEYWORD_ONLY
        assert default is not inspect.Parameter.empty


def check(name, device, x, **options):
    exact = getattr(scipy.fft, name)(x, **options)
    assert_close(getattr(fn.fft, name)(on(device, x), **options), exact)


@pytest.mark.parametrize("n", [12, 15])
@pytest.mark.parametrize("kind", [1, 2, 3, 4])
@pytest.mark.parametrize("name", ["dct", "idct", "dst", "idst"])
def test_cosine_and_sine_options(name, kind, n, device):
    x = noise((2, n), "float64")
    for norm, orthogonalize in itertools.product(NORMS, (None, False, True)):
        check(name, device, x, type=kind, norm=norm, orthogonalize=orthogonalize)


@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("kind", [1, 2, 3, 4])
@pytest.mark.parametrize("name", ["dctn", "idctn", "dstn", "idstn"])
def test_cosine_and_sine_options_over_two_axes(name, kind, place):
    x, device = noise((15, 12), "float64"), fn.asarray(0, device=place).device
    for norm, orthogonalize in itertools.product(NORMS, (None, False, True)):
        check(name, device, x, type=kind, norm=norm, orthogonalize=orthogonalize)


@pytest.mark.parametrize("suffix", ["", "n"])
@pytest.mark.parametrize("stem", FOURIER)
def test_norms(stem, suffix, device):
    x = noise((6, 7), "complex128") if stem in ("irfft", "hfft") else noise((6, 12), "float64")
    for norm in NORMS:
        check(stem + suffix, device, x, norm=norm)


@pytest.mark.parametrize("name", ["fftn", "ifftn", "dctn", "idstn"])
def test_no_axes_is_a_copy(name, device):
    check(name, device, noise((6, 12), "float64"), axes=())


@pytest.mark.parametrize("name", ["fftn", "rfftn", "irfftn", "dctn"])
def test_sizes_without_axes_go_to_the_last_ones(name, device):
    check(name, device, noise((2, 6, 12), "float64"), s=(6, 12))
    check(name, device, noise((2, 6, 12), "float64"), s=12)


def test_overwrite_x_is_only_a_permission(device):
    x = noise((6, 12), "complex128")
    check("fft", device, x.copy(), overwrite_x=False, workers=-1)
    assert_close(fn.fft.fft(on(device, x.copy()), overwrite_x=True), scipy.fft.fft(x))


def test_a_type_1_cosine_transform_needs_two_points(device):
    with pytest.raises(ValueError, match="at least 2 points"):
        fn.fft.dct(on(device, noise((3, 1), "float64")), type=1)
