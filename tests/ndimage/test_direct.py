"""The sums under `signal`'s direct method."""

import numpy as np
import pytest
import scipy.signal

from ferrum_numba.ndimage.direct import sliding_sums
from tests.comparing import assert_close, in_double, noise, on, on_host

EXHAUSTIVE = pytest.mark.exhaustive


@pytest.mark.parametrize(
    ("shape", "taps", "dtype", "weights_dtype"),
    [
        ((9000,), (17,), "f4", "f4"),
        ((5,), (1100,), "f4", "f4"),
        ((2, 10, 20), (2, 1, 9), "f4", "f4"),
        ((20, 30), (3, 4), "u2", "u2"),
        pytest.param((40, 9), (300, 1), "f4", "f4", marks=EXHAUSTIVE),
        pytest.param((4, 3), (40, 130), "f4", "f4", marks=EXHAUSTIVE),
        pytest.param((200,), (9,), "i8", "i1", marks=EXHAUSTIVE),
        pytest.param((200,), (3,), "bool", "bool", marks=EXHAUSTIVE),
        pytest.param((20, 30), (3, 11), "c8", "c8", marks=EXHAUSTIVE),
        pytest.param((2000,), (1100,), "f8", "c16", marks=EXHAUSTIVE),
        pytest.param((200,), (9,), "f2", "f2", marks=EXHAUSTIVE),
    ],
)
def test_a_full_convolution(device, shape, taps, dtype, weights_dtype):
    x, weights = noise(shape, dtype), noise(taps, weights_dtype, 1)
    result_dtype, before = np.result_type(x, weights), tuple(n - 1 for n in taps)
    exact = scipy.signal.convolve(in_double(x), in_double(weights))
    arrays = on(device, x), on(device, weights)
    result = on_host(sliding_sums(*arrays, exact.shape, before, result_dtype, flip=True))
    assert result.dtype == result_dtype
    if result_dtype.kind in "biu":
        np.testing.assert_array_equal(result, exact.round().astype(np.int64).astype(result_dtype))
    else:
        assert_close(result, exact, terms=min(x.size, weights.size))


def test_a_valid_correlation_with_strided_weights(device):
    x, weights = noise((30, 40), "f4"), noise((12, 9), "f4", 1)
    exact = scipy.signal.correlate(in_double(x), in_double(weights[::-3].T), "valid")
    arrays = on(device, x), on(device, weights)[::-3].T
    assert_close(sliding_sums(*arrays, exact.shape, (0, 0), x.dtype), exact, terms=36)
