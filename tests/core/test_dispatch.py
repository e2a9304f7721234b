"""Kinds, `out=`, errors and `explain`, which every operation inherits."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ferrum_numba as fn
from ferrum_numba.core.layout import Layout
from tests.core.doubling import double

pytestmark = pytest.mark.usefixtures("planner")


@pytest.mark.parametrize(
    "x",
    [[1.0, 2.0], (1, 2), range(3), 1.5, np.float32(2), np.arange(3, dtype=">f4"), np.ones((0, 2))],
    ids=repr,
)
def test_host_data_gives_numpy(x):
    for _ in range(2):  # a miss, then a hit
        y = double(x)
        assert type(y) is np.ndarray
        np.testing.assert_array_equal(y, 2 * np.asarray(x), strict=True)


def test_planning_happens_once_for_each_layout(planner):
    x = np.arange(16.0).reshape(4, 4)
    for view in (x, x.copy(), x.T, x.T, x.astype("f4"), x):
        np.testing.assert_array_equal(double(view), 2 * view)
    assert planner.call_count == fn.plan_cache.info().plans == 3


@given(
    st.lists(
        st.tuples(st.integers(10, 19), st.sampled_from([-2, -1, 1, 2])), min_size=2, max_size=2
    )
)
def test_out_may_overlap_the_input(views):
    memory = np.arange(30.0)
    x, out = (memory[start::step][:5] for start, step in views)
    wanted = 2 * x
    assert double(x, out=out) is out
    np.testing.assert_array_equal(out, wanted)


def test_out_of_another_kind_or_byte_order():
    for out in (np.zeros(3, ">f8"), fn.empty(3, device="cpu")):
        assert double(np.arange(3.0), out=out) is out
        np.testing.assert_array_equal(np.asarray(out), [0, 2, 4])


@pytest.mark.parametrize(
    ("out", "error", "match"),
    [
        (np.zeros(4), ValueError, r"out has shape \(4,\); the result has shape \(3,\)"),
        (np.zeros(3, "f4"), TypeError, "out has dtype float32; the result has dtype float64"),
        (np.zeros(3, object), TypeError, "out: expected an array of numbers"),
        ([0.0] * 3, TypeError, "out must be an array, got list"),
        (np.broadcast_to(0.0, 3), ValueError, "out is read-only"),
        (np.lib.stride_tricks.as_strided(np.zeros(3), strides=(0,)), ValueError, "overlap"),
    ],
)
def test_bad_out(planner, out, error, match):
    with pytest.raises(error, match=match):
        double(np.ones(3), out=out)
    planner.assert_not_called()


@pytest.mark.parametrize("x", ["text", None, [object()], np.zeros(2, "M8[s]")], ids=type)
def test_data_that_is_not_numbers(x):
    with pytest.raises(TypeError, match="x: expected an array of numbers"):
        double(x)


def test_data_on_two_devices(gpu):
    with pytest.raises(ValueError, match="out is on cuda:0 but x is on cpu; move one with"):
        double(np.ones(3), out=fn.empty(3, device=gpu))


def test_a_gpu_call_never_becomes_a_cpu_call(gpu):
    with pytest.raises(fn.Unsupported, match=r"double on cuda:0 \(none implements it\)"):
        double(fn.empty(3, device=gpu))


def test_a_result_larger_than_the_device():
    with pytest.raises(MemoryError, match=r"shape \(1125899906842624,\) needs"):
        double(np.broadcast_to(1.0, 2**50))


def test_explain_plans_and_does_not_run():
    out = np.zeros(3)
    explained = fn.explain(lambda x: double(double(x), out=out), np.ones(3))
    assert (explained.backend, explained.algorithm) == ("cpu", "loop; loop")
    assert (explained.launches, explained.scratch_bytes) == (2, 24)
    assert not out.any()
    assert fn.plan_cache.info().plans == 0


def test_explain_raises_what_the_call_would_and_then_steps_aside():
    with pytest.raises(ValueError, match="out has shape"):
        fn.explain(double, np.ones(3), out=np.ones(2))
    with pytest.raises(ValueError, match="called no ferrum_numba operation"):
        fn.explain(np.sum, np.ones(3))
    assert double(1.0) == 2


@given(st.lists(st.tuples(st.integers(1, 4), st.integers(-12, 12)), max_size=3))
def test_extent_and_self_overlap_of_a_layout(axes):
    shape, strides = [n for n, _ in axes], [stride for _, stride in axes]
    layout = Layout(tuple(shape), tuple(strides), np.dtype("u2"))
    touched = [np.dot(index, strides) + byte for index in np.ndindex(*shape) for byte in (0, 1)]
    assert layout.extent == (min(touched), max(touched) + 1)
    assert layout.may_overlap_itself or len(set(touched)) == len(touched)


@pytest.mark.parametrize("name", ["nonzero", "bincount", "histogram", "unique"])
def test_explain_refuses_what_depends_on_the_data(name, device):
    with pytest.raises(ValueError, match="depends on the data"):
        fn.explain(getattr(fn, name), fn.asarray(np.arange(5), device=device))
