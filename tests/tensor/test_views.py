"""Views have NumPy's shapes, values and errors, and share memory where NumPy's do."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numpy.lib import stride_tricks

import ferrum_numba as fn
from tests.operations.layouts import Placed, any_layout
from tests.tensor.checking import assert_same, cases, check, counting

CPU = fn.devices()[-1]
SHAPES = arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4)

VIEWS = cases(
    lambda xp, x: xp.reshape(x, (4, -1)),
    lambda xp, x: xp.ravel(x),
    lambda xp, x: xp.permute_dims(x, (2, 0, -3, 3)),
    lambda xp, x: xp.transpose(x),
    lambda xp, x: xp.swapaxes(x, 0, -1),
    lambda xp, x: xp.matrix_transpose(x),
    lambda xp, x: xp.moveaxis(x, (0, 1), (-1, 0)),
    lambda xp, x: xp.expand_dims(x, (0, -1)),
    lambda xp, x: xp.squeeze(x),
    lambda xp, x: xp.squeeze(x, axis=-3),
    lambda xp, x: [xp.flip(x), xp.flip(x, axis=(0, -1)), xp.flipud(x), xp.fliplr(x)],
    lambda xp, x: [xp.rot90(x, k, (3, 2)) for k in range(-1, 4)],
    lambda xp, x: xp.broadcast_to(x, (2, 2, 5, 3, 4)),
    lambda xp, x: xp.broadcast_arrays(x, xp.reshape(x, (24, 1, 1))),
    lambda xp, x: [xp.diagonal(x, k, 3, 2) for k in (-5, -1, 0, 2)],
    lambda xp, x: xp.unstack(x, axis=-2),
    lambda xp, x: xp.split(x, 2, axis=-1),
    lambda xp, x: xp.split(x, [1, -1, 2, 9], axis=3),
    lambda xp, x: xp.array_split(x, 3, axis=-1),
    lambda xp, x: [xp.real(x), xp.imag(x), xp.real(xp.imag(x))],
    lambda xp, x: [*xp.atleast_1d(x, x), xp.atleast_2d(xp.ravel(x)), xp.atleast_3d(xp.ravel(x))],
)
DATA = counting(2, 1, 3, 4, dtype="complex64") * (1 + 2j)


def flattened(result):
    return list(result) if isinstance(result, list | tuple) else [result]


@VIEWS
def test_a_view_of_a_tensor(expression):
    check(expression, CPU, DATA)
    views = flattened(expression(fn, fn.asarray(DATA, device=CPU)))
    assert all(np.shares_memory(view.numpy(), DATA) for view in views if view.size)


@VIEWS
def test_a_view_of_a_numpy_array(expression):
    pairs = zip(flattened(expression(fn, DATA)), flattened(expression(np, DATA)), strict=True)
    for view, expected in pairs:
        assert type(view) is np.ndarray
        np.testing.assert_array_equal(view, expected, strict=True)
        assert np.shares_memory(view, DATA) or not view.size


def library(name):
    """How to make one of its arrays, and how to find the address of the first element."""
    if name == "numba":
        from numba import cuda

        return cuda.to_device, lambda x: x.__cuda_array_interface__["data"][0]
    if name == "cupy":
        return pytest.importorskip("cupy").asarray, lambda x: x.data.ptr
    torch = pytest.importorskip("torch")
    return lambda x: torch.tensor(x, device=name.removeprefix("torch-")), torch.Tensor.data_ptr


LIBRARIES = ["torch-cpu"]
LIBRARIES += [pytest.param(name, marks=pytest.mark.gpu) for name in ("torch-cuda", "cupy", "numba")]


@pytest.mark.parametrize("name", LIBRARIES)
@VIEWS
def test_a_view_of_another_library_s_array(expression, name):
    make, address = library(name)
    x = make(DATA)
    pairs = zip(flattened(expression(fn, x)), flattened(expression(np, DATA)), strict=True)
    for view, expected in pairs:
        assert type(view) is type(x)
        np.testing.assert_array_equal(fn.asnumpy(view), expected, strict=True)
        if expected.size and min(expected.strides) >= 0 and np.shares_memory(expected, DATA):
            assert address(view) - address(x) == expected.ctypes.data - DATA.ctypes.data


def test_lazy_flags_are_resolved_in_a_view():
    z = pytest.importorskip("torch").tensor(DATA)
    np.testing.assert_array_equal(fn.imag(z.conj()).numpy(), -DATA.imag)


@cases(
    lambda xp, x: xp.reshape(x, (5, -1)),
    lambda xp, x: xp.reshape(x, (-1, -1)),
    lambda xp, x: xp.reshape(x, (0, -1)),
    lambda xp, x: xp.reshape(x, 2.5),
    lambda xp, x: xp.reshape(xp.transpose(x), -1, copy=False),
    lambda xp, x: xp.permute_dims(x, (0, 1)),
    lambda xp, x: xp.permute_dims(x, (0, 1, 1, 2)),
    lambda xp, x: xp.swapaxes(x, 0, 4),
    lambda xp, x: xp.matrix_transpose(xp.ravel(x)),
    lambda xp, x: xp.moveaxis(x, (0, 1), 2),
    lambda xp, x: xp.expand_dims(x, 5),
    lambda xp, x: xp.squeeze(x, 0),
    lambda xp, x: xp.broadcast_to(x, (3, 4)),
    lambda xp, x: xp.broadcast_to(x, (2, -1, 3, 4)),
    lambda xp, x: xp.broadcast_shapes((2,), (3,)),
    lambda xp, x: xp.diagonal(x, 0, 1, 1),
    lambda xp, x: xp.split(x, 3, axis=-1),
    lambda xp, x: xp.array_split(x, 0),
    lambda xp, x: xp.broadcast_to(x, x.shape).fill(0),
    lambda xp, x: xp.diagonal(x).fill(0),
    lambda xp, x: x.T.view("float32"),
)
def test_mistakes(expression):
    with pytest.raises((TypeError, ValueError)):
        expression(np, DATA.copy())
    check(expression, CPU, DATA)


@settings(max_examples=300)
@given(st.data(), SHAPES)
def test_reshape_copies_only_where_numpy_does(data, shape):
    x = Placed(counting(*shape), CPU, data.draw(any_layout(len(shape)))).array
    factors = [f for size in shape for f in ([2, 2] if size == 4 else [size])]
    factors, wanted = data.draw(st.permutations(factors)) if x.size == 0 else factors, [1]
    for factor in factors:
        wanted[-1:] = [wanted[-1] * factor] if data.draw(st.booleans()) else [wanted[-1], factor]
    result, expected = fn.asarray(x, device=CPU).reshape(wanted), x.reshape(wanted)
    assert_same(result, expected)
    assert np.shares_memory(result.numpy(), x) == np.shares_memory(expected, x)


@settings(max_examples=300)
@given(st.data(), SHAPES)
def test_basic_indexing(data, shape):
    x = Placed(counting(*shape), CPU, data.draw(any_layout(len(shape)))).array
    key = data.draw(arrays.basic_indices(shape, min_dims=0, allow_newaxis=True))
    view = fn.asarray(x, device=CPU)[key]
    assert_same(view, x[key])
    assert np.shares_memory(view.numpy(), x) == np.shares_memory(x[key], x)


def test_strided_views(device):
    x, tensor = counting(4, 6), fn.asarray(counting(4, 6), device=device)
    windows = stride_tricks.sliding_window_view(x, 3, axis=1)
    assert_same(fn.sliding_window_view(tensor, 3, axis=1), windows)
    assert_same(fn.as_strided(tensor, (4, 4, 3), (24, 4, 4)), windows)
    assert_same(fn.as_strided(tensor, 3, -8, offset=92), x.ravel()[:-6:-2])
    for shape, strides, offset in [(25, 4, 0), (2, -4, 0), (1, 4, 93)]:
        with pytest.raises(ValueError, match="the view spans bytes"):
            fn.as_strided(tensor, shape, strides, offset)


def test_a_view_keeps_its_memory_alive(device):
    view = fn.array(counting(100), device=device)[90:]
    others = [fn.array(np.zeros(100, "f4"), device=device) for _ in range(3)]
    assert_same([view, others[0][:1]], [counting(100)[90:], np.zeros(1, "f4")])
