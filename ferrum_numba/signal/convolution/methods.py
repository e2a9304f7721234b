"""Choosing between direct sums and FFTs, and planning a checked convolution by either."""

from __future__ import annotations

import math
from functools import partial

from ferrum_numba.core.device import Device
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.core.promotion import computed_as, kind_of_dtype
from ferrum_numba.ndimage.direct import sliding_sums
from ferrum_numba.signal.convolution.blocks.problem import Lines, unaliased_period
from ferrum_numba.signal.convolution.fourier import by_fft
from ferrum_numba.signal.convolution.integers import by_exact_fft, limb_pairs
from ferrum_numba.signal.convolution.problem import Convolution
from ferrum_numba.signal.convolution.sums import by_sums
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.assignment import assign
from ferrum_numba.tensor.composite import Placeholder, plan_steps
from ferrum_numba.tensor.views import narrow

# Costs are in multiply-adds of the direct sum. These are for each element that is transformed,
# measured on a CPU with AVX2 and on an H200.
_IN_BLOCKS, _THROUGH_MEMORY = {"cpu": 28, "cuda": 20}, {"cpu": 90, "cuda": 200}
_FOR_A_LIMB = {"cpu": 40, "cuda": 140}
_WIDE_INTEGER_PRODUCT = 3  # no device has one instruction for it
_TO_START_TRANSFORMS = 30_000
_LEAST_TRANSFORMED_TAPS = 24


def _needs_mending(problem: Convolution, in1: Layout, in2: Layout) -> bool:
    """Whether SciPy might sum directly, which keeps NaN and Inf to the results that use them."""
    work = math.prod(problem.shape) * min(in1.size, in2.size)
    exact = kind_of_dtype(problem.dtype) in "bi"
    is_line = problem.method == "auto" and in1.ndim == 1
    return is_line and not exact and work <= 2**23 + 2**10 * (in1.size + in2.size)


def quicker_method(problem: Convolution, in1: Layout, in2: Layout, device: Device) -> str:
    taps, signal = sorted((in2, in1), key=lambda x: x.size)
    batch = [axis for axis in range(taps.ndim) if axis not in problem.axes]
    if problem.method == "any" and any(taps.shape[axis] > 1 for axis in batch):
        return "fft"  # direct sums take one filter for the whole batch
    if not problem.axes or taps.size < _LEAST_TRANSFORMED_TAPS:
        return "direct"
    axis, result = problem.axes[0], Layout.contiguous(problem.shape, computed_as(problem.dtype))
    periods = map(unaliased_period, in1.shape, in2.shape, problem.starts, problem.shape)
    elements, kind = math.prod(periods), "cpu" if device.type == "cpu" else "cuda"
    direct = result.size * taps.size * (2 if problem.dtype.kind == "c" else 1)
    if kind_of_dtype(problem.dtype) in "bi":
        each = _FOR_A_LIMB[kind] + (_IN_BLOCKS if len(problem.axes) == 1 else _THROUGH_MEMORY)[kind]
        direct *= _WIDE_INTEGER_PRODUCT if problem.dtype.itemsize == 8 else 1
        rounds = len(limb_pairs(problem, in1.size, in2.size))
    else:
        lines = Lines.of(signal, taps, result, axis, problem.starts[axis])
        in_blocks = len(problem.axes) == 1 and lines.fit_on(device)
        if not in_blocks and _needs_mending(problem, in1, in2):
            return "direct"
        each, rounds = (_IN_BLOCKS if in_blocks else _THROUGH_MEMORY)[kind], 1
    return "fft" if rounds * (elements * each + _TO_START_TRANSFORMS) < direct else "direct"


def _with_boundary(problem: Convolution, a: Placeholder, b: Placeholder, out: Placeholder) -> None:
    if problem.exchanged:  # SciPy then conjugates in1
        a, b, out = b, a, xp.flip(out) if problem.correlates else out
    before = tuple(k - 1 - start for k, start in zip(b.shape, problem.starts, strict=True))
    sliding_sums(
        a, b, out.shape, before, out.dtype, out, mode=str(problem.boundary), cval=problem.fill,
        flip=not problem.correlates, conjugate=problem.correlates,
    )  # fmt: skip


def _broadcast_part(problem: Convolution, x: Placeholder) -> Placeholder:
    """Mode "same" also crops the axes that are not convolved."""
    for axis, size in enumerate(problem.shape):
        if axis not in problem.axes and x.shape[axis] > 1:
            x = narrow(x, axis, problem.starts[axis], size)
    return x


def _steps(problem: Convolution, a: Placeholder, b: Placeholder, out: Placeholder) -> None:
    if not (a.size and b.size):
        return assign(out, 0)
    if problem.boundary:
        return _with_boundary(problem, a, b, out)
    if problem.correlates:
        b = xp.flip(b)
        b = xp.conj(b, out=b.temporary(b.shape, b.dtype)) if b.dtype.kind == "c" else b
    method, layouts = problem.method, (a._layout, b._layout)
    if method in ("auto", "any"):
        method = quicker_method(problem, *layouts, out.device)
    if method == "direct" and problem.axes:
        return by_sums(a, b, out, problem.starts, unpadded=problem.method != "any")
    a, b = _broadcast_part(problem, a), _broadcast_part(problem, b)
    if not problem.axes:
        xp.multiply(a, b, out=out)
    elif kind_of_dtype(out.dtype) in "bi":
        by_exact_fft(problem, a, b, out)
    else:
        wide = computed_as(out.dtype)
        result = out if wide == out.dtype else out.temporary(out.shape, wide)
        by_fft(a, b, result, problem.axes, problem.starts, _needs_mending(problem, *layouts))
        assign(out, result)
    return None


def plan(task: Task[Convolution]) -> Plan:
    return plan_steps(task, partial(_steps, task.problem))
