"""A repeated call runs in native code, which must tell apart all that a first call does."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

import ferrum_numba as fn
from ferrum_numba.core import dispatch
from tests.core.doubling import DOUBLE, double

SQUARE = np.arange(16.0).reshape(4, 4)


@pytest.fixture
def executed(monkeypatch):
    """Counts the calls that took no shortcut."""
    spy = mock.Mock(wraps=dispatch.execute)
    monkeypatch.setattr(dispatch, "execute", spy)
    return spy


def as_kind(kind, array):
    if kind == "torch":
        return pytest.importorskip("torch").from_numpy(array.copy())
    return fn.asarray(array.copy(), device="cpu") if kind == "tensor" else array.copy()


kinds = pytest.mark.parametrize("kind", ["numpy", "tensor", "torch"])


@kinds
def test_only_a_first_call_goes_the_long_way(planner, executed, kind):
    x, out = as_kind(kind, SQUARE), as_kind(kind, SQUARE)
    for _ in range(3):
        np.testing.assert_array_equal(double(x), 2 * SQUARE)
        assert double(x, out) is out
    assert executed.call_count == 2


def test_layouts_that_differ_in_one_thing_are_told_apart(planner):
    line, many_axes = SQUARE.ravel(), SQUARE.reshape((1,) * 20 + (4, 4))
    arrays = [SQUARE, SQUARE.T, SQUARE[::-1], SQUARE[:3], SQUARE.astype("i8"), SQUARE.astype(">f8")]
    arrays += [line[:8], line[1:9], line[::2], SQUARE[0, 0, ...], many_axes, many_axes.mT]
    for x in [*arrays, SQUARE.tolist(), SQUARE[:2].tolist()] * 2:
        np.testing.assert_array_equal(double(x), 2 * np.asarray(x))


def test_an_array_that_is_changed_in_place_is_read_again(planner):
    x = SQUARE.copy()
    double(x)
    x.resize(2, 8)
    np.testing.assert_array_equal(double(x), 2 * SQUARE.reshape(2, 8))


def test_an_out_is_checked_on_every_call(planner):
    memory, apart = np.arange(8.0), np.empty(4)
    double(memory[:4], apart)
    double(memory[:4], memory[4:])
    double(memory[:4], memory[2:6])
    np.testing.assert_array_equal(memory[2:6], [0, 2, 4, 6])
    apart.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        double(memory[:4], apart)


def test_what_pytorch_keeps_beside_a_layout_is_seen_on_every_call(planner):
    torch = pytest.importorskip("torch")
    z = torch.tensor([1 + 2j, 3 - 4j])
    for x in (z, z.conj(), z.imag, z.conj().imag) * 2:
        assert torch.equal(double(x), 2 * x)
    tracked = z.clone().requires_grad_()
    with torch.no_grad():
        assert torch.equal(double(tracked), 2 * z)
    with pytest.raises(ValueError, match="gradient"):
        double(tracked)
    with pytest.raises(TypeError, match="no memory of its own"):
        double(z.to_sparse())


def test_numbers_are_passed_by_value_and_checked_on_every_call(device):
    small = fn.zeros(3, "i1", device=device)
    for number in (0, 127, -128, -1, np.int8(-3), np.int8(5)) * 2:
        assert (small + number).numpy().tolist() == [number] * 3
    for number in 128, -129, 2**63, 2**70:
        with pytest.raises(OverflowError):
            small + number
    for number in (1j, -2 - 3j, np.complex64(4 - 5j), np.float16(-1.5), -0.5) * 2:
        assert fn.full(2, number, complex, device=device).numpy().tolist() == [number] * 2


@kinds
def test_no_reference_is_gained_or_lost(kind):
    x, out, number = as_kind(kind, SQUARE), as_kind(kind, SQUARE), 2.0**70
    frozen, swapped = np.broadcast_to(SQUARE, (4, 4)), SQUARE.astype(">f8")

    def work(times):
        for _ in range(times):
            fn.add(fn.add(x, number), swapped, out=out)
            fn.full_like(x, 1 + 2j, complex)
            for bad in {"out": frozen}, {"out": SQUARE[:2]}:
                with pytest.raises(ValueError, match="out"):
                    fn.add(x, number, **bad)
        gc.collect()
        sys._clear_type_cache()  # which holds the names of attributes
        watched = x, out, number, frozen, swapped, swapped.dtype, type(x), SQUARE.dtype
        return [*map(sys.getrefcount, watched)], sys.getallocatedblocks()

    work(2)
    (references, blocks), (later_references, later_blocks) = work(200), work(200)
    assert later_references == references
    assert later_blocks - blocks < 100


def test_a_kernels_error_reaches_the_caller(planner, monkeypatch):
    double(SQUARE)
    monkeypatch.setattr("tests.core.doubling.numpy_view", mock.Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        double(SQUARE)


def test_options_without_a_hash_are_an_error(planner):
    with pytest.raises(TypeError, match="unhashable"):
        dispatch.call(DOUBLE, ([],), SQUARE)


def test_plans_may_be_evicted_while_other_threads_run_them(monkeypatch):
    monkeypatch.setattr(fn.plan_cache, "max_plans", 3)

    def work(size):
        x = np.arange(4096.0 + size)
        return all(np.array_equal(fn.add(x, 1.0), x + 1) for _ in range(50))

    with ThreadPoolExecutor(6) as threads:
        assert all(threads.map(work, range(12)))


def test_a_plan_in_use_outlasts_a_stream_of_new_ones(planner, monkeypatch):
    monkeypatch.setattr(fn.plan_cache, "max_plans", 4)
    for size in range(20):
        double(np.ones(1 + size))
        double(SQUARE)
    assert sum(call.args[0].result.ndim == 2 for call in planner.call_args_list) <= 2
