"""Transforms and products of Dask arrays."""

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.fft

import ferrum_numba as fn
from tests.comparing import noise


def computed(lazy, expected):
    assert isinstance(lazy, da.Array)
    result = np.asarray(lazy.compute(scheduler="synchronous"))
    assert lazy.shape == result.shape == expected.shape
    assert lazy.dtype == result.dtype == expected.dtype
    return result


@pytest.mark.parametrize("chunks", [(3, -1, -1), (3, 5, -1), (4, 5, 3)])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("fft", {"axis": 0, "n": 12}),
        ("ifftn", {"norm": "ortho"}),
        ("fft2", {"s": (6, 16), "axes": (2, 0)}),
        ("rfftn", {"axes": (2, 0, 1)}),
        ("irfftn", {}),
        ("hfft2", {"s": (8, 12), "norm": "forward"}),
        ("ihfftn", {}),
        ("dctn", {"type": 3, "norm": "ortho"}),
        ("idst", {"axis": 1}),
    ],
)
def test_transforms(name, options, chunks):
    x = noise((8, 12, 7), "complex64" if name in ("fft", "irfftn", "hfft2") else "float32")
    expected = getattr(scipy.fft, name)(x, **options)
    result = computed(getattr(fn.fft, name)(da.from_array(x, chunks), **options), expected)
    np.testing.assert_allclose(result, expected, atol=1e-6 * np.abs(expected).max())


def test_a_centered_transform():
    x = noise((8, 7), "complex64")
    expected = fn.fft.fft2(x, centered=True)
    result = computed(fn.fft.fft2(da.from_array(x, 3), centered=True), expected)
    np.testing.assert_allclose(result, expected, atol=1e-5)


def test_nothing_is_computed_and_chunks_do_not_grow():
    x = da.zeros((4096,) * 3, dtype=np.complex64, chunks=(1, -1, -1))
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("it was computed")):
        assert np.prod(fn.fft.fftn(x[:256]).chunksize) <= 4096**2
        assert fn.fft.fft2(x).chunks == x.chunks
        with pytest.raises(ValueError, match="norm"):
            fn.fft.fft(x, norm="wrong")
        with pytest.raises(ValueError, match="compute_chunk_sizes"):
            fn.fft.fft(x[:, 0, 0][x[:, 0, 0] == 0])
        with pytest.raises(ValueError, match="4096"):
            fn.matmul(x, x[:, :5])
        for call in (
            fn.exp,
            lambda x: fn.fft.fft(x, out=x),
            lambda x: fn.matmul(x, x, dtype="c16"),
        ):
            with pytest.raises(TypeError, match="map_blocks"):
                call(x)


@pytest.mark.parametrize(
    ("a", "b", "dtype"),
    [
        ((9, 11), (11, 6), "float32"),
        ((5, 1, 9, 11), (6, 11, 2), "float32"),
        ((11,), (6, 11, 5), "float32"),
        ((9, 11), (11,), "float32"),
        ((11,), (11,), "float32"),
        ((9, 0), (0, 6), "float32"),
        ((9, 11), (11, 6), "int8"),
        ((9, 11), (11, 6), "bool"),
    ],
)
def test_products(a, b, dtype):
    a, b = noise(a, dtype), noise(b, dtype, 1)
    for right in (b, da.from_array(b, 5)):
        result = computed(fn.matmul(da.from_array(a, 4), right), np.asarray(a @ b))
        np.testing.assert_allclose(result, a @ b, atol=1e-5)


def test_half_precision_is_summed_in_float32():
    a = np.float16([[2048, 1, 1, -2048]])
    lazy = fn.matmul(da.from_array(a, 1), np.ones((4, 1), np.float16))
    assert computed(lazy, a[:, :1]).item() == 2
