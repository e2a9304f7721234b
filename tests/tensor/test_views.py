"""Slices, strides and lifetimes. The table of operations has each function that gives a view."""

import gc
import tracemalloc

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

DATA = counting(2, 1, 3, 4, dtype="complex64") * (1 + 2j)


def test_lazy_flags_are_resolved_in_a_view():
    z = pytest.importorskip("torch").tensor(DATA)
    np.testing.assert_array_equal(fn.imag(z.conj()).numpy(), -DATA.imag)


@cases(
    lambda xp, x: xp.reshape(xp.transpose(x), -1, copy=False),
    lambda xp, x: xp.broadcast_shapes((2,), (3,)),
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


VIEWS = [
    lambda xp, x: xp.transpose(x, (2, 0, 1)),
    lambda xp, x: xp.reshape(x, (4, -1)),
    lambda xp, x: xp.flip(x, axis=1),
    lambda xp, x: xp.diagonal(x, 1, 1, 2),
    lambda xp, x: xp.split(x, [1], 2)[1],
    lambda xp, x: xp.broadcast_to(x, (2, *x.shape)),
    lambda xp, x: xp.real(x),
    lambda xp, x: xp.imag(x),
]


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize(
    "kind", ["numpy", "tensor", "torch", pytest.param("cupy", marks=pytest.mark.gpu)]
)
def test_a_repeated_view_is_of_the_array_that_is_given(view, kind):
    data = counting(3, 2, 3, 4, dtype="complex64") * (1 + 2j)
    arrays = (fn if kind == "tensor" else pytest.importorskip(kind)).asarray(data.copy())
    for x, expected in zip(
        [*arrays, arrays[0].swapaxes(0, 1)], [*data, data[0].swapaxes(0, 1)], strict=True
    ):
        result = view(fn, x)
        assert type(result) is type(x)
        np.testing.assert_array_equal(fn.asnumpy(result), view(np, expected))


def test_remembered_views_are_bounded_and_go_with_the_plans(request):
    def bytes_held():
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    x = fn.asarray(counting(1), device=CPU)
    tracemalloc.start()
    request.addfinalizer(tracemalloc.stop)
    before = bytes_held()
    for size in range(2, 5000):
        fn.broadcast_to(x, (size,))
    assert bytes_held() - before < 512 << 10
    fn.plan_cache.clear()
    assert bytes_held() - before < 16 << 10


def test_a_repeated_view_is_still_checked():
    x = fn.asarray(counting(2, 3), device=CPU)
    for _ in range(2):
        assert fn.reshape(x, (3, 2)).numpy().flags.writeable
        assert not fn.diagonal(x).numpy().flags.writeable
    with pytest.raises(TypeError):
        fn.reshape(x, (3.0, 2))
    assert not fn.reshape(fn.broadcast_to(x, x.shape), (3, 2)).numpy().flags.writeable
