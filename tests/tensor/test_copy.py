"""The copy operation, plain, strided, transposed and rolled, on the CPU and the GPU."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ferrum_numba as fn
from ferrum_numba.backends.cuda.division import Divisor
from ferrum_numba.backends.cuda.launch import gpu_plan
from ferrum_numba.core.dispatch import call
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Task
from ferrum_numba.tensor import copy
from ferrum_numba.tensor.manipulation import _ROLL


def numbered(shape, dtype):
    noise = np.random.default_rng(0).integers(0, 100, (*shape, 2)) @ [1, 1j]
    return (noise if np.dtype(dtype).kind == "c" else noise.real).astype(dtype)


def view_on(device, base, take):
    """`take(base)` as a view of a copy of `base` on the device."""
    whole, view = fn.asarray(base, device=device, copy=True), take(base)
    layout = Layout(view.shape, view.strides, view.dtype)
    return fn.Tensor(whole._storage, layout, whole.device, view.ctypes.data - base.ctypes.data)


VIEWS = {
    "plain": (lambda x: x, "copy"),
    "padded rows": (lambda x: x[:, :, :64], "copy"),
    "reversed": (lambda x: x[::-1, 1:, ::-3], "copy"),
    "broadcast": (lambda x: np.broadcast_to(x[:, :1, :1], x.shape), "copy"),
    "transposed": (lambda x: x.transpose(0, 2, 1), "tiled copy"),
    "transposed and reversed": (lambda x: x[:, ::-1, ::-1].transpose(2, 0, 1), "tiled copy"),
}


@pytest.mark.parametrize("dtype", ["uint8", "float32", "complex128"])
@pytest.mark.parametrize("name", VIEWS)
def test_copy_of_a_view(device, name, dtype):
    take, algorithm = VIEWS[name]
    base = numbered((2, 37, 70), dtype)
    view = view_on(device, base, take)
    np.testing.assert_array_equal(fn.asarray(view, copy=True).numpy(), take(base), strict=True)
    if device.type == "cuda":
        assert fn.explain(fn.fft.fftshift, view, ()).algorithm == algorithm


@settings(max_examples=25)
@given(st.data())
def test_rolls_of_any_layout(device, data):
    shape = data.draw(st.lists(st.sampled_from([1, 2, 5, 16, 35]), min_size=1, max_size=3))
    order = data.draw(st.permutations(range(len(shape))))
    steps = tuple(slice(None, None, data.draw(st.sampled_from([1, -1]))) for _ in shape)
    axes = data.draw(st.lists(st.integers(-len(shape), len(shape) - 1), min_size=1, max_size=3))
    base = numbered(shape, "complex64")

    def take(x):
        return x[steps].transpose(order)

    result = fn.fft.ifftshift(view_on(device, base, take), axes)
    np.testing.assert_array_equal(result.numpy(), np.fft.ifftshift(take(base), axes), strict=True)


def test_the_cpu_shares_a_large_copy_among_threads(monkeypatch):
    monkeypatch.setattr(copy, "thread_count", lambda: 3)
    x = numbered((2, 701, 301), "complex64")
    np.testing.assert_array_equal(fn.fft.fftshift(x), np.fft.fftshift(x))


def test_the_cpu_turns_a_large_transpose_by_tiles():
    x = numbered((701, 403), "float32").T
    assert fn.explain(fn.fft.fftshift, x, ()).algorithm == "buffered copy"
    np.testing.assert_array_equal(fn.asarray(x, device="cpu", copy=True).numpy(), x)


@pytest.mark.parametrize(
    "dtype",
    [
        "float32",
        *(pytest.param(x, marks=pytest.mark.exhaustive) for x in ("u1", "f2", "f8", "c16")),
    ],
)
def test_the_cpu_s_engine_rolls_transposes_and_short_rows(dtype, monkeypatch):
    monkeypatch.setattr(copy, "_WORTH_TILING", 0)
    base = numbered((3, 83, 75), dtype)
    for x in (base.transpose(0, 2, 1), base[::-1, ::-1].T, base[..., 1:3]):
        for shifts in ([0, 0, 0], [1, 70, 1], [0, -1, 9]):
            # Into C order, as `fftshift` does; `roll` itself would keep the input's order.
            arguments = _ROLL, (tuple(shifts), (0, 1, 2)), x, np.empty(x.shape, dtype)
            assert "buffered" in fn.explain(call, *arguments).algorithm
            for result in call(*arguments), fn.roll(x, shifts, (0, 1, 2)):
                np.testing.assert_array_equal(result, np.roll(x, shifts, (0, 1, 2)), strict=True)
    np.testing.assert_array_equal(fn.repeat(base, 3, -1), base.repeat(3, -1), strict=True)


@pytest.mark.parametrize("size", [1, 2, 3, 7, 641, 2**16 + 1, 2**30, 2**31 - 1])
def test_division_by_multiplication(size):
    _, magic, shift = map(int, Divisor.of(size))
    last = (2**31 - 1) // size * size
    for n in (0, size - 1, size, last - 1, last, 2**31 - 1):
        assert n * magic >> (31 + shift) == n // size


@pytest.mark.parametrize("strides", [(4 * 35, 4), (4, 4 * 40)])
def test_counting_in_64_bits(gpu, strides):
    def plan_for(shape, strides):
        source = Layout(shape, strides, np.dtype(np.float32))
        problem = copy.Roll(shape, source.dtype, (3, 5))
        return copy.plan_on_gpu(
            Task(problem, (source,), Layout.contiguous(shape, source.dtype), gpu)
        )

    assert plan_for((2**16, 2**15 + 1), strides).launches[0].kernel.wide
    (launch,) = plan_for((40, 35), strides).launches
    wide = replace(launch, kernel=replace(launch.kernel, wide=True))
    base = numbered((40 * 35,), "float32")
    source, target = fn.asarray(base, device=gpu), fn.empty((40, 35), dtype="float32", device=gpu)
    gpu_plan(gpu, "copy", [wide]).load().run(0, source._pointer, target._pointer)
    view = np.lib.stride_tricks.as_strided(base, (40, 35), strides)
    np.testing.assert_array_equal(target.numpy(), np.roll(view, (3, 5), (0, 1)))


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_a_transposed_copy_wastes_no_traffic(gpu, interpreted, dtype):
    view = view_on(gpu, numbered((64, 64), dtype), np.transpose)
    with interpreted.profile() as reports:
        fn.asarray(view, copy=True)
    (traffic,) = reports
    assert traffic.global_sectors == {"load": view.nbytes // 32, "store": view.nbytes // 32}
    assert traffic.bank_conflicts.total() == 0
