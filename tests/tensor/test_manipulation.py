"""Creating, joining, repeating, padding and multiplying agree with NumPy."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import ferrum_numba as fn
from ferrum_numba.core.adapters import NUMPY, NumpyKind
from ferrum_numba.core.layout import Layout
from tests.tensor.checking import assert_same, cases, check, counting
from tests.tensor.test_views import LIBRARIES, flattened, library

CPU = fn.devices()[-1]
X, V = counting(3, 4), counting(4) - 2

GOOD = (
    lambda xp, x, v: [xp.concat([x, x]), xp.concatenate((x, x, x), axis=-1)],
    lambda xp, x, v: xp.concat([x, v], axis=None),
    lambda xp, x, v: [xp.concatenate(([0.5], v)), xp.hstack([np.float32(0), v])],
    lambda xp, x, v: xp.concat([x, x], dtype="float64"),
    lambda xp, x, v: [xp.stack([x, x], axis=axis) for axis in (0, -1)],
    lambda xp, x, v: [xp.vstack([x, v]), xp.hstack([x, x]), xp.hstack([v, v])],
    lambda xp, x, v: [xp.dstack([x, x]), xp.column_stack([xp.transpose(x), v])],
    lambda xp, x, v: [xp.append(x, v), xp.append(v, [7])],
    lambda xp, x, v: [xp.roll(x, 5), xp.roll(x, (1, -1, 9), (0, 1, 1)), xp.roll(x, 1, (0, 1))],
    lambda xp, x, v: [xp.tile(x, 2), xp.tile(v, (2, 1, 2)), xp.tile(x, (0, 2))],
    lambda xp, x, v: [xp.repeat(x, 2), xp.repeat(x, [2, 0, 1], axis=0)],
    lambda xp, x, v: xp.repeat(x, xp.astype(xp.add(v, 1), xp.int64), axis=1),
    lambda xp, x, v: [*xp.meshgrid(v, x), *xp.meshgrid(v, x, indexing="ij", sparse=True)],
    lambda xp, x, v: [xp.diag(v), xp.diag(v, -2), xp.diag(x, 1)],
    lambda xp, x, v: [xp.diff(xp.square(x), n, axis=0) for n in (0, 2, 4)],
    lambda xp, x, v: xp.diff(x, prepend=np.float32(7), append=x),
    lambda xp, x, v: [xp.copy(x), xp.ascontiguousarray(xp.transpose(x))],
    lambda xp, x, v: [xp.zeros_like(x), xp.ones_like(v, shape=2), xp.full_like(x, 2.5, "int32")],
    lambda xp, x, v: xp.pad(x, ((1, 0), (2, 3)), constant_values=((7, 8), (9, 5))),
    lambda xp, x, v: [xp.pad(x, (1, 7), mode) for mode in ("edge", "reflect", "wrap")],
    lambda xp, x, v: [xp.dot(x, v), xp.dot(v, v), xp.dot(v, xp.transpose(x)), xp.dot(x, 2)],
    lambda xp, x, v: [xp.dot(x, xp.transpose(x)), xp.inner(x, x), xp.vdot(x, x)],
    lambda xp, x, v: [xp.vecdot(x, v), xp.vecdot(x, x, axis=-2), xp.outer(x, v)],
    lambda xp, x, v: [xp.trace(x, 1), xp.ptp(x, 1)],
)


@cases(*GOOD)
def test_tensors(expression, device):
    expression(np, X, V)
    check(expression, device, X, V)


@pytest.mark.parametrize("name", ["numpy", *LIBRARIES])
@cases(*GOOD)
def test_other_kinds(expression, name):
    make = np.array if name == "numpy" else library(name)[0]
    x, v = make(X), make(V)
    results, wanted = flattened(expression(fn, x, v)), flattened(expression(np, X, V))
    for result, expected in zip(results, wanted, strict=True):
        assert type(result) in (type(x), type(expected) if name == "numpy" else None)
        np.testing.assert_array_equal(fn.asnumpy(result), expected, strict=True)


@cases(
    lambda xp, x, v: xp.concat([]),
    lambda xp, x, v: xp.concat([x, v]),
    lambda xp, x, v: xp.concat([x, x.T]),
    lambda xp, x, v: xp.concat([v[0], v[1]]),
    lambda xp, x, v: xp.concat([x, x], axis=2),
    lambda xp, x, v: xp.stack([x, x.T]),
    lambda xp, x, v: xp.roll(x, (1, 2, 3), (0, 1)),
    lambda xp, x, v: xp.tile(x, -1),
    lambda xp, x, v: xp.repeat(x, -1),
    lambda xp, x, v: xp.repeat(x, [1, 2], axis=0),
    lambda xp, x, v: xp.repeat(v, v),
    lambda xp, x, v: xp.meshgrid(v, indexing="yx"),
    lambda xp, x, v: xp.diag(x[None]),
    lambda xp, x, v: xp.diff(x, -1),
    lambda xp, x, v: xp.pad(x, -1),
    lambda xp, x, v: xp.pad(x, 1.5),
    lambda xp, x, v: xp.pad(x, [1, 2, 3]),
    lambda xp, x, v: xp.pad(x, 1, "mirror"),
    lambda xp, x, v: xp.pad(x[:0], 1, "edge"),
    lambda xp, x, v: xp.pad(x, 1, "edge", constant_values=1),
    lambda xp, x, v: xp.dot(x, x),
    lambda xp, x, v: xp.vecdot(x, v[:1]),
)
def test_mistakes(expression):
    with pytest.raises((TypeError, ValueError)):
        expression(np, X, V)
    check(expression, CPU, X, V)


def test_arrays_on_two_devices_are_not_joined(gpu):
    with pytest.raises(ValueError, match="array 1 is on cpu but array 0 is on cuda:0"):
        fn.concat([fn.asarray(X, device=gpu), X])


@settings(max_examples=150)
@given(
    st.data(),
    arrays.array_shapes(max_dims=3, max_side=4),
    st.sampled_from(
        ["constant", "edge", "reflect", "symmetric", "wrap", "maximum", "minimum", "mean", "median"]
    ),
)
def test_pad(data, shape, mode):
    widths = data.draw(arrays.arrays(int, (len(shape), 2), elements=st.integers(0, 11)))
    check(lambda xp, x: xp.pad(x, widths, mode), CPU, counting(*shape), rtol=1e-6)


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


def test_creation(device):
    assert_same(fn.zeros((2, 3), device=device), np.zeros((2, 3)), device)
    assert_same(fn.ones(2, fn.int8, device=device), np.ones(2, "i1"), device)
    assert_same(fn.identity(3, device=device), np.identity(3), device)
    assert_same(fn.array([1, 2], ndmin=3, device=device), np.array([[[1, 2]]]), device)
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


def test_comparisons(device):
    x = fn.asarray([1, np.nan], "f4", device=device)
    assert fn.allclose(x[:1], [1 + 1e-7]) is True
    assert (fn.allclose(x, x), fn.allclose(x, x, equal_nan=True)) == (False, True)
    assert (fn.array_equal(x, x), fn.array_equal(x, x, equal_nan=True)) == (False, True)
    assert fn.array_equal(np.ones(1, "f4"), x[:1])
    assert not fn.array_equal(x[:1], 1)
