"""What the table of operations cannot say about creating, joining and multiplying."""

import ml_dtypes
import numpy as np
import pytest

import ferrum_numba as fn
from ferrum_numba.core.adapters import NUMPY, NumpyKind
from ferrum_numba.core.layout import Layout
from tests.tensor.checking import assert_same, check, counting

CPU = fn.devices()[-1]
X, V = counting(3, 4), counting(4) - 2


def test_no_arrays_are_not_joined():
    with pytest.raises(ValueError, match="at least one array"):
        fn.concat([])


def test_arrays_on_two_devices_are_not_joined(gpu):
    with pytest.raises(ValueError, match="array 1 is on cpu but array 0 is on cuda:0"):
        fn.concat([fn.asarray(X, device=gpu), X])


def test_a_long_list_is_joined(device):
    parts = [counting(2, n % 3) for n in range(40)]
    joined = fn.concat([fn.asarray(part, device=device) for part in parts], axis=1)
    assert_same(joined, np.concatenate(parts, axis=1), device)


def test_interleaving_is_one_launch_and_keeps_every_bit(gpu):
    bits = np.array([[0x7D01, 0xFFFF, 0x8000], [1, 2, 0x7E55]], np.uint16)
    parts = [fn.asarray(row.view("f2"), device=gpu) for row in bits]
    assert fn.explain(fn.stack, parts, -1).launches == 1
    np.testing.assert_array_equal(fn.stack(parts, -1).numpy().view("u2"), bits.T)


@pytest.mark.parametrize(
    "copying",
    [
        lambda xp, x: xp.copy(x),
        lambda xp, x: xp.roll(x, 1, 0),
        lambda xp, x: xp.pad(x, 1),
        lambda xp, x: xp.concat([x, x], axis=1),
    ],
)
def test_a_transposed_array_stays_transposed(copying):
    ours, expected = copying(fn, X.T), copying(np, X.T)
    assert ours.strides == expected.strides
    np.testing.assert_array_equal(ours, expected)


def test_sums_of_products():
    wrapped = fn.dot(np.array([51307], "u2"), np.array([327], "u2"))
    assert (wrapped, wrapped.dtype) == (173, "u2")
    assert fn.dot(*[np.full(4096, 1 + 2**-10, "f2")] * 2) == np.float16(4096 * (1 + 2**-10) ** 2)
    assert fn.dot([True, True], [True, True]).tolist() is True
    assert fn.vecdot([1j, 2], [1j, 1j]) == 1 + 2j
    check(lambda xp, x: xp.dot(x[:, :0], x[:0]), CPU, X)
    check(lambda xp, a, b: xp.dot(a, b), CPU, counting(5, 2, 3), counting(2, 3, 7))


def test_a_kind_that_allocates_only_in_c_order(monkeypatch):
    """As Numba's does, whatever order the operands of a step inside the function have."""
    allocator = NUMPY.allocator
    monkeypatch.setattr(fn.plan_cache, "get", lambda key: None)
    monkeypatch.setattr(fn.plan_cache, "add", lambda key, plan: None)
    monkeypatch.setattr(NumpyKind, "allocates_any_order", False)
    monkeypatch.setattr(
        NumpyKind,
        "allocator",
        lambda _, layout, device: allocator(Layout.contiguous(layout.shape, layout.dtype), device),
    )
    np.testing.assert_array_equal(fn.vecdot(X, X, axis=0), np.vecdot(X, X, axis=0))


def test_an_array_is_made_on_another_device(device):
    assert_same(fn.from_dlpack(X, device=device), X, device)
    blank = fn.empty_like(fn.asarray(X, device=CPU), fn.bfloat16, device=device)
    assert (blank.shape, blank.dtype, blank.device) == (X.shape, ml_dtypes.bfloat16, device)
    assert isinstance(blank, fn.ndarray)


def test_array_copies_and_from_dlpack_does_not():
    assert not np.shares_memory(fn.array(X, device=CPU).numpy(), X)
    assert np.shares_memory(fn.asnumpy(fn.from_dlpack(X)), X)


def test_a_list_of_tensors_stays_on_their_device(device):
    v = fn.asarray(V, device=device)
    nested = fn.array([[v[0], v[3]], [v[1], 0.5]], "f4", device=CPU if device is CPU else None)
    assert_same(nested, np.array([[-1, 2], [0, 0.5]], "f4"), device)


@pytest.mark.parametrize("k", [0, -3, 400, -400])
def test_a_large_eye_on_the_cpu(k):
    assert_same(fn.eye(400, 401, k, "float32", device="cpu"), np.eye(400, 401, k, "float32"))
