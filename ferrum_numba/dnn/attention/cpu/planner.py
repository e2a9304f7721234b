"""A thread takes a block of rows of one head of keys, so the number of threads changes no bit."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ferrum_numba.backends.cpu.kernels import vector_bytes
from ferrum_numba.backends.cpu.linking import cpu_plan
from ferrum_numba.backends.cpu.pool import threads_for
from ferrum_numba.backends.cpu.program import Buffer, Counter, Linear, Slot, Stage, float_bits
from ferrum_numba.blas.product import Matrix
from ferrum_numba.core.layout import contiguous_strides
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.core.promotion import computed_as
from ferrum_numba.dnn.attention.cpu.few_rows import FewRowsKernel
from ferrum_numba.dnn.attention.cpu.kernel import STEP, AttentionKernel
from ferrum_numba.dnn.attention.cpu.lanes import Panels
from ferrum_numba.dnn.attention.matrices import matrices_of
from ferrum_numba.dnn.attention.problem import OF_KEYS, Attention

_PRODUCTS_PER_BYTE = 2  # in the time that memory takes


def _panels(problem: Attention, rows: int) -> Panels:
    real = computed_as(problem.dtype)
    lanes = vector_bytes() // real.itemsize
    if rows <= lanes:
        return Panels(real, lanes, 1, 8)
    return Panels(real, lanes, 4 if vector_bytes() == 64 and rows > 2 * lanes else 2, 6)


def _memory(panels: Panels, width: int) -> tuple[int, list[Linear]]:
    """The pitch of streamed rows, which is an odd number of vectors, and the kernel's `Memory`."""
    lines = width + max(panels.lanes, panels.height)
    pitch = (-(-lines // panels.lanes) | 1) * panels.lanes * panels.real.itemsize
    heights = STEP, *[lines] * 4, STEP, STEP
    sizes = *[8 * panels.rows] * 2, *(x * panels.pitch for x in heights), *[STEP * pitch] * 2
    return pitch, [Buffer().holding(size) for size in sizes]


def _stage(
    problem: Attention, batch: Sequence[int], arrays: dict[str, Matrix], pages: int
) -> Stage:
    by_key = "grad_key" in arrays
    rows = problem.keys if by_key else problem.queries * problem.group
    panels = _panels(problem, rows)
    tiles = Counter(-(-rows // panels.rows))
    counters = [*map(Counter, (problem.key_heads, *batch))]
    tile = Linear.of(tiles) if by_key else tiles.count - 1 - Linear.of(tiles)  # the longest first
    pitch, memory = _memory(panels, max(problem.widths))
    words: list[Linear | int] = [
        tile * panels.rows, problem.queries, problem.keys, problem.group, *problem.widths,
        float_bits(problem.scale), pitch, problem.page_size, pages,
        arrays["key"].batch[1], arrays["value"].batch[1], *memory,
    ]  # fmt: skip
    forms = []
    for name, x in arrays.items():
        x = x.transposed if by_key and name == "mask" else x
        head, *steps = x.batch
        steps = [head * (1 if name in OF_KEYS else problem.group), *steps]
        own = steps[:1] if problem.page_size and name in OF_KEYS else steps
        first = Linear.of(Slot(x.slot)) + Linear(x.offset, dict(zip(counters, own, strict=False)))
        words += first, head, x.down, x.across
        forms.append((name, x.dtype, x.has_dense_rows or name in ("lse", "delta")))
    is_few = not problem.is_backward and 4 * rows <= panels.lanes
    kernel = FewRowsKernel if is_few else AttentionKernel
    call = kernel(tuple(forms), panels, problem.causal)(*words)
    streamed = problem.queries * problem.group if by_key else problem.keys
    work = panels.rows * (streamed + 16) * sum(problem.widths)
    work *= tiles.count * math.prod(counter.count for counter in counters)
    return Stage((tiles, *counters), (call,), threads_for(work // _PRODUCTS_PER_BYTE))


def plan(task: Task[Attention]) -> Plan:
    problem, (batch, arrays) = task.problem, matrices_of(task)
    slot, name = len(problem.names), "online softmax"
    if not problem.is_backward:
        pages = task.inputs[1].shape[0] if problem.page_size else 0
        return cpu_plan(name, [[_stage(problem, batch, arrays, pages)]], slot)
    real, shape = computed_as(problem.dtype), (*batch[::-1], problem.heads, problem.queries)
    down, *steps = contiguous_strides(shape, real.itemsize)[::-1]
    arrays["delta"] = Matrix(slot, real, down, 0, tuple(steps), real.itemsize)
    stages = [
        _stage(problem, batch, {name: x for name, x in arrays.items() if name not in others}, 0)
        for others in (("grad_key", "grad_value"), ("grad_query", "out"))
    ]
    reserved = real.itemsize * math.prod(shape)
    return cpu_plan(name, [[stage] for stage in stages if stage.items], slot, reserved)
