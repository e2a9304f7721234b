"""Shifts, frequencies, fast lengths and the default number of workers."""

import threading

import ml_dtypes
import numpy as np
import pytest
import scipy.fft

import ferrum_numba as fn
from ferrum_numba.core.reusable import Request
from ferrum_numba.fft.factors import largest_prime_factor

SHIFTS = pytest.mark.parametrize("name", ["fftshift", "ifftshift"])


@SHIFTS
@pytest.mark.parametrize("axes", [None, 0, np.int64(-1), (0, 2), [1, 1], np.array([2, 1])])
def test_shift_axes(device, name, axes):
    x = np.arange(60, dtype=np.float32).reshape(3, 4, 5)
    result = getattr(fn.fft, name)(fn.asarray(x, device=device), axes)
    np.testing.assert_array_equal(result.numpy(), getattr(np.fft, name)(x, axes), strict=True)


@pytest.mark.parametrize("dtype", [bool, np.int16, ml_dtypes.bfloat16, np.clongdouble])
def test_shift_keeps_any_numeric_dtype(device, dtype):
    x = (np.arange(7) % 3).astype(dtype)
    result = fn.fft.fftshift(fn.asarray(x, device=device))
    np.testing.assert_array_equal(result.numpy(), np.fft.fftshift(x), strict=True)


@SHIFTS
@pytest.mark.parametrize("dtype", [object, "U2", "M8[s]", [("a", "i2"), ("b", "f8")]])
def test_shift_of_what_only_numpy_holds(name, dtype):
    x = np.arange(15).reshape(3, 5).astype(dtype)
    exact = getattr(np.fft, name)(x)
    np.testing.assert_array_equal(getattr(fn.fft, name)(x), exact, strict=True)
    assert getattr(fn.fft, name)(x, out=x) is x
    np.testing.assert_array_equal(x, exact)


def test_shift_into_its_own_input(device):
    x = fn.asarray(np.arange(5000, dtype=np.float32), device=device)
    assert fn.fft.fftshift(x, out=x) is x
    np.testing.assert_array_equal(x.numpy(), np.fft.fftshift(np.arange(5000)))


def test_shift_is_one_launch(gpu):
    assert fn.explain(fn.fft.fftshift, fn.empty((5, 6, 7), device=gpu)).launches == 1


def test_shift_of_lists_scalars_and_empty_arrays():
    np.testing.assert_array_equal(fn.fft.fftshift([[1, 2], [3, 4]]), [[4, 3], [2, 1]])
    assert fn.fft.fftshift(3.5) == 3.5
    assert fn.fft.fftshift(np.ones((0, 3))).shape == (0, 3)


def test_shift_returns_the_kind_it_was_given():
    torch = pytest.importorskip("torch")
    z = torch.tensor([1j, 2j, 3j]).conj()
    assert torch.equal(fn.fft.fftshift(z), torch.fft.fftshift(z))


def test_shift_refuses_bad_axes():
    with pytest.raises(IndexError, match="axes: axis 2 is out of bounds"):
        fn.fft.fftshift(np.ones((2, 2)), 2)
    with pytest.raises(TypeError, match="integer"):
        fn.fft.fftshift(np.ones((2, 2)), 1.0)


@pytest.mark.parametrize("name", ["fftfreq", "rfftfreq"])
@pytest.mark.parametrize("n", [1, 8, np.int32(9)])
def test_frequencies(device, name, n):
    ours, exact = getattr(fn.fft, name), getattr(scipy.fft, name)(n, 0.1)
    for result in (ours(n, 0.1), ours(n, 0.1, xp=np), ours(n, 0.1, xp=np, device="cpu")):
        assert type(result) is np.ndarray
        np.testing.assert_array_equal(result, exact, strict=True)
    for tensor in (ours(n, 0.1, device=device), ours(n, 0.1, xp=fn, device=str(device))):
        assert tensor.device is device
        np.testing.assert_array_equal(tensor.numpy(), exact, strict=True)


def test_frequencies_in_another_namespace():
    torch = pytest.importorskip("torch")
    exact = torch.fft.fftfreq(4, dtype=torch.float64)
    assert torch.equal(fn.fft.fftfreq(4, xp=torch, device="cpu"), exact)


def test_frequencies_need_a_whole_count():
    with pytest.raises(ValueError, match="n should be an integer"):
        fn.fft.fftfreq(4.0)


@pytest.mark.parametrize("real", [False, True])
def test_fast_lengths(real):
    smooth = [n for n in range(1, 1200) if largest_prime_factor(n) <= 7]
    fast = [0, *(n for n in smooth if n == 1 or not real or n % 2 == 0)]
    for target in range(1100):
        assert fn.fft.next_fast_len(target, real) == min(n for n in fast if n >= target)
        assert fn.fft.prev_fast_len(target, real=real) == max(n for n in fast if n <= target)
    assert fn.fft.next_fast_len(np.int64(2**50 - 1), real) == 2**50


@pytest.mark.parametrize("name", ["next_fast_len", "prev_fast_len"])
@pytest.mark.parametrize(
    ("target", "error"), [(-1, ValueError), (2**63, ValueError), (8.0, TypeError)]
)
def test_fast_lengths_refuse_bad_targets(name, target, error):
    with pytest.raises(error):
        getattr(fn.fft, name)(target)


def workers_of(function, *args, **kwargs):
    operation, options, arrays = Request.made_by(function, *args, **kwargs)
    return operation.check(*(fn.asarray(a, device="cpu")._layout for a in arrays), *options).workers


def test_set_workers_is_the_default_of_this_thread():
    x, usual, elsewhere = np.ones((4, 4)), fn.fft.get_workers(), []
    with fn.fft.set_workers(37):
        assert fn.fft.get_workers() == 37
        assert workers_of(fn.fft.fft, x) == workers_of(fn.fft.dctn, x) == 37
        assert workers_of(fn.fft.spectral_filter, x, x) == 37
        assert workers_of(fn.fft.fft, x, workers=2) == 2
        thread = threading.Thread(target=lambda: elsewhere.append(fn.fft.get_workers()))
        thread.start()
        thread.join()
    assert elsewhere == [usual] == [fn.fft.get_workers()]
    assert workers_of(fn.fft.fft, x) is None
    with pytest.raises(ValueError, match="must not be zero"), fn.fft.set_workers(0):
        pass
