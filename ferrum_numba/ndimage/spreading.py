"""Many iterations of binary morphology on the CPU, which visit only what has just changed.

With a structure that has its centre, an element changes at most once, and only in the iteration
after a neighbour did. So the iterations are the levels of a breadth-first search.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cpu.linking import cpu_plan
from ferrum_numba.backends.cpu.program import Counter, Kernel, Linear, Slot, Stage
from ferrum_numba.core import registry
from ferrum_numba.core.dispatch import call
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Operation, Plan, Task
from ferrum_numba.jit.control import loop, when, while_loop
from ferrum_numba.jit.memory import load, store
from ferrum_numba.jit.native import Variable
from ferrum_numba.jit.values import Value, constant
from ferrum_numba.ndimage.stencils.problem import Window
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.windows import as_tensor, native, new_like, strided

_WORD = 8


class _Arguments(NamedTuple):
    seeds: Any
    offsets: Any
    free: Any
    queue: Any
    seed_bytes: Any
    offset_bytes: Any
    levels: Any


@dataclass(frozen=True)
class _Spread(Kernel):
    """Clears the bytes of `free` that it reaches. Each enters the queue only once."""

    Arguments = _Arguments

    def emit(self, given: Any) -> None:
        head, tail, level = Variable(given.queue), Variable(given.queue), Variable(given.levels)

        def push(address: Value) -> None:
            store(address, constant(0, np.uint8))
            store(tail.get(), address)
            tail.set(tail.get() + _WORD)

        def visit(address: Value) -> None:
            when(load(address, np.uint8) != 0, lambda: push(address))

        for seed in loop(given.seeds, given.seeds + given.seed_bytes, _WORD):
            push(given.free + load(seed, np.int64))
        for _ in while_loop(lambda: (head.get() < tail.get()) & (level.get() != 0)):
            first, stop = head.get(), tail.get()
            for slot in loop(first, stop, _WORD):
                changed = load(slot, np.int64)
                for at in loop(given.offsets, given.offsets + given.offset_bytes, _WORD, True):
                    visit(changed + load(at, np.int64))
            head.set(stop)
            level.set(level.get() - 1)


@dataclass(frozen=True)
class _Search:
    shape: tuple[int, ...]
    dtype: DType
    levels: int
    batch_axes: tuple[int, ...] = ()


def _check(seeds: Layout, offsets: Layout, size: int, levels: int) -> _Search:
    return _Search((size,), np.dtype(bool), levels)


def _plan(task: Task[_Search]) -> Plan:
    (seeds, offsets), addresses = task.inputs, [Linear.of(Slot(slot)) for slot in range(4)]
    search = _Spread()(*addresses, seeds.nbytes, offsets.nbytes, task.problem.levels)
    stage = Stage((Counter(1),), (search,))
    return cpu_plan("breadth first", [[stage]], 3, task.result.size * _WORD)


_SEARCH = Operation("binary_spread", _check, ("seeds", "offsets"), updates=True)
registry.implement(_SEARCH, cpu=_plan)


def spread(x: Any, changed: Any, mask: Any, window: Window, iterations: int) -> Any:
    """`x` after more iterations, or all if they are negative. The last one `changed` some of it."""
    assert window.footprint is not None
    image = as_tensor(strided(x))
    sizes = list(zip(image.shape, window.shape, window.before, strict=True))
    padded = tuple(n + taps - 1 for n, taps, _ in sizes)
    within = tuple(slice(taps - 1 - at, taps - 1 - at + n) for n, taps, at in sizes)
    free, grows = xp.zeros(padded, bool, device=image.device), window.method == "max"
    inner, flat = free[within], free.reshape(free.size)
    xp.copyto(inner, changed)
    seeds = xp.flatnonzero(flat)
    xp.not_equal(image, grows, out=inner)
    if mask is not None:
        xp.logical_and(inner, mask, out=inner)
    offsets = (window.before - np.argwhere(window.footprint.values)) @ np.array(free.strides)
    call(_SEARCH, (free.size, iterations), seeds, flat, offsets[offsets != 0].astype(np.int64))
    result = new_like(strided(x), image.shape, image.dtype)
    xp.not_equal(inner, grows, out=result)
    if mask is not None:
        xp.where(mask, result, image, out=result)
    return native(result)
