"""Exact convolution of integers through float64 FFTs, by cutting them into limbs."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.core.device import Device
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Task
from ferrum_numba.jit.functions import FUNCTIONS
from ferrum_numba.jit.values import Value
from ferrum_numba.signal.convolution.fourier import by_fft
from ferrum_numba.signal.convolution.problem import Convolution
from ferrum_numba.signal.steps import apply
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.assignment import assign
from ferrum_numba.tensor.composite import Placeholder, plan_steps
from ferrum_numba.tensor.shapes import replaced
from ferrum_numba.tensor.strided import Shape
from ferrum_numba.tensor.views import narrow

# An FFT's convolution is off by at most the product of the inputs' norms times some 4 eps for each
# bit of its length (Percival, 2003). This leaves less than a half for lengths to 2**32.
_EXACT_BITS = 44
_ALWAYS_ROOM = 16 << 20  # bytes of scratch, which are not worth more launches to save
_PADDING = 256  # after a temporary
_FLOAT64 = np.dtype(np.float64)


class Limb(NamedTuple):
    """`x >> shift & mask`. The highest has every bit in its mask, and so keeps the sign."""

    shift: np.int64
    mask: np.int64


def magnitude_bits(x: np.ndarray[Any, Any]) -> int:
    """Rounded up, so that similar data shares a plan."""
    bits = max(-int(xp.min(x)), int(xp.max(x)), 1).bit_length()
    return bits + bits % 2


def _limbs(bits: int, width: int) -> list[Limb]:
    shifts = range(0, bits, width)
    return [Limb(np.int64(s), np.int64(-1 if s == shifts[-1] else 2**width - 1)) for s in shifts]


def limb_pairs(problem: Convolution, size1: int, size2: int) -> list[tuple[Limb, Limb]]:
    """The fewest products that are each exact. Those beyond the result's width wrap to nothing."""
    room = max(2, _EXACT_BITS - math.ceil(math.log2(size1 * size2) / 2))
    choices = (
        [
            (first, second)
            for first in _limbs(problem.bits[0], width)
            for second in _limbs(problem.bits[1], room - width)
            if first.shift + second.shift < 8 * problem.dtype.itemsize
        ]
        for width in range(1, room)
    )
    return min(choices, key=len)


@dataclass(frozen=True)
class _Cut:
    cost = 4

    def __call__(self, x: Value, shift: Value, mask: Value) -> Sequence[Value]:
        return [(x.astype(np.int64) >> shift & mask).astype(np.float64)]


@dataclass(frozen=True)
class _Join:
    cost = 4

    def __call__(self, part: Value, shift: Value, *earlier: Value) -> Sequence[Value]:
        term = FUNCTIONS["rint"](part).astype(np.int64) << shift
        return [sum((x.astype(np.int64) for x in earlier), term)]


def _in_limbs(
    problem: Convolution, a: Placeholder, b: Placeholder, out: Placeholder, adds: bool
) -> None:
    *limbs, part = (out.temporary(x.shape, _FLOAT64) for x in (a, b, out))
    for number, pair in enumerate(limb_pairs(problem, a.size, b.size)):
        for x, limb, cut in zip((a, b), limbs, pair, strict=True):
            apply(_Cut(), limb, x, *cut)
        with out.scope():
            by_fft(limbs[0], limbs[1], part, problem.axes, problem.starts)
        apply(_Join(), out, part, pair[0].shift + pair[1].shift, *[out] * (adds or number > 0))


def _scratch_bytes(problem: Convolution, shapes: Sequence[Shape], device: Device) -> int:
    """That `_in_limbs` takes for inputs of these shapes."""
    *limbs, part = (Layout.contiguous(shape, _FLOAT64) for shape in (*shapes, problem.shape))
    steps = partial(by_fft, axes=problem.axes, starts=problem.starts)
    plan = plan_steps(Task(problem, tuple(limbs), part, device), steps)
    return plan.scratch_bytes + sum(x.nbytes + _PADDING for x in (*limbs, part))


def _piece_shapes(problem: Convolution, *arrays: Placeholder) -> list[Shape]:
    """The longest axis of the larger input is halved until a pair of pieces has room."""
    room = max(_ALWAYS_ROOM, 2 * sum(x.size * x.itemsize for x in arrays))
    shapes = [x.shape for x in arrays[:2]]
    while _scratch_bytes(problem, shapes, arrays[0].device) > room:
        larger = max(shapes, key=math.prod)
        axis = larger.index(max(larger))
        shapes[shapes.index(larger)] = replaced(larger, axis, -(-larger[axis] // 2))
        full = tuple(n + k - 1 for n, k in zip(*shapes, strict=True))
        problem = replace(problem, shape=full, starts=(0,) * len(full))
    return shapes


def _box(x: Placeholder, corner: Iterable[int], stops: Iterable[int]) -> Placeholder:
    for axis, (first, stop) in enumerate(zip(corner, stops, strict=True)):
        x = narrow(x, axis, int(first), int(min(stop, x.shape[axis]) - first))
    return x


def _pieces(x: Placeholder, shape: Shape) -> Iterator[tuple[Any, Placeholder]]:
    for corner in map(np.array, itertools.product(*map(partial(range, 0), x.shape, shape))):
        yield corner, _box(x, corner, corner + shape)


def by_exact_fft(problem: Convolution, a: Placeholder, b: Placeholder, out: Placeholder) -> None:
    """Limbs are wider than the integers, so large inputs go in pieces, whose results add up."""
    shapes = _piece_shapes(problem, a, b, out)
    if shapes == [a.shape, b.shape]:
        return _in_limbs(problem, a, b, out, adds=False)
    assign(out, 0)
    starts = [start * (axis in problem.axes) for axis, start in enumerate(problem.starts)]
    for (here, x), (there, y) in itertools.product(*map(_pieces, (a, b), shapes)):
        origin = here + there - starts  # of their full convolution, in the result
        first, stop = origin.clip(0), (origin + x.shape + y.shape - 1).clip(0, out.shape)
        if all(first < stop):
            with out.scope():
                piece = replace(problem, starts=tuple((first - origin).tolist()))
                _in_limbs(piece, x, y, _box(out, first, stop), adds=True)
    return None
