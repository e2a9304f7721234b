"""The two calls of the ferrum-gpu package."""

import numpy as np
import pytest
import scipy.fft

import ferrum_numba as fn
from ferrum_numba.fft import fft_1d_c2c_pow2, fft_2d_c2c_pow2
from tests.fft.test_plan import assert_close, double, noise


def test_four_points():
    for arr in ([1, 2, 3, 4], np.array([1, 2, 3, 4], np.complex64)):
        expected = np.array([10, -2 + 2j, -2, -2 - 2j], np.complex64)
        np.testing.assert_array_equal(fft_1d_c2c_pow2(arr, log_n=2), expected, strict=True)


@pytest.mark.parametrize(
    ("direction", "normalize", "name", "norm"),
    [
        ("forward", False, "fftn", "backward"),
        ("forward", True, "fftn", "backward"),
        ("inverse", False, "ifftn", "forward"),
        ("inverse", True, "ifftn", "backward"),
    ],
)
def test_directions_and_scales(device, direction, normalize, name, norm):
    x, reference = noise((16, 16)), getattr(scipy.fft, name)
    flat = fft_1d_c2c_pow2(x.ravel(), 4, direction, normalize, device)
    square = fft_2d_c2c_pow2(x, 4, direction=direction, normalize=normalize, device=str(device))
    assert type(flat) is type(square) is np.ndarray
    assert flat.dtype == square.dtype == np.complex64
    assert_close(flat, reference(double(x), axes=1, norm=norm).ravel())
    assert_close(square, reference(double(x), norm=norm))


def test_they_run_on_the_device_or_else_the_default(device, gpu, monkeypatch):
    x = noise((16,))
    with fn.offload(gpu):
        assert fn.explain(fft_1d_c2c_pow2, x, 4, device=device).backend == device.type
    monkeypatch.setenv("FERRUM_DEVICE", str(device))
    assert fn.explain(fft_2d_c2c_pow2, x.reshape(4, 4), 2).backend == device.type


def test_no_transforms_is_a_whole_number():
    assert fft_1d_c2c_pow2(np.empty(0, np.complex64), 3).shape == (0,)


@pytest.mark.parametrize(
    ("function", "arguments", "error", "message"),
    [
        (fft_1d_c2c_pow2, (noise((6,)), 2), ValueError, "multiple of 2\\*\\*log_n = 4"),
        (fft_1d_c2c_pow2, (noise((4, 4)), 2), ValueError, "must be flat"),
        (fft_1d_c2c_pow2, (noise((4,)), -1), ValueError, "log_n must be from 0"),
        (fft_1d_c2c_pow2, (noise((4,)), 2, "backward"), ValueError, "direction must be"),
        (fft_1d_c2c_pow2, (np.ones(4, complex), 2), TypeError, "dtype complex128"),
        (fft_2d_c2c_pow2, (noise((4, 8)), 2), ValueError, r"needs shape \(4, 4\)"),
        (fft_2d_c2c_pow2, (noise((16,)), 2), ValueError, r"needs shape \(4, 4\)"),
        (fft_2d_c2c_pow2, (noise((4, 4)), 2, "up"), ValueError, "direction must be"),
    ],
)
def test_bad_arguments(function, arguments, error, message):
    with pytest.raises(error, match=message):
        function(*arguments)
