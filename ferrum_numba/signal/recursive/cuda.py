"""Planning a recursive filter on a GPU."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cuda.device import Device
from ferrum_numba.backends.cuda.division import Divisor
from ferrum_numba.backends.cuda.filling import fill
from ferrum_numba.backends.cuda.launch import Buffer, Launch, Resources, gpu_plan
from ferrum_numba.backends.cuda.limits import REGISTERS_PER_SM, WARP, Limits
from ferrum_numba.core import tuning
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.integers import power_of_two
from ferrum_numba.core.layout import WIDEST_ACCESS, Layout
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.signal.recursive.cascade import Form
from ferrum_numba.signal.recursive.leaps import Leaps, leaps_for
from ferrum_numba.signal.recursive.problem import Recursion, Start, Strides, Walk
from ferrum_numba.tensor.reductions.cuda import log2
from ferrum_numba.tensor.reductions.passes import element_alignment
from ferrum_numba.tensor.scan.cuda import TICKET_BYTES

RUN = 32  # samples that a thread filters in turn
_BLOCK_SIZES = 128, 64, 256  # the first that fits, unless another has been measured to be quicker
_STATIC_SHARED_BYTES, _RESERVED_SHARED_BYTES = 47 << 10, 1040
_FEWEST_BLOCKS = 4  # on an SM: some load and store while the others are in their trees
_BUSY_THREADS = 512  # for each SM. With so many lines, each thread walks one
_ROW_BYTES = 64  # that a tile takes from each row, where lines lie side by side
_FEWEST_REGISTERS, _SPARE_REGISTERS = 64, 24


class Constants(NamedTuple):
    """A tile has 2**`line_bits` lines, and a run of each for 2**`run_bits` threads.

    `grid` splits a block's number into those of its lines and of its tile along them. Neighbouring
    threads access 2**`abreast` lines at the same sample.
    """

    length: Any
    along: Strides
    sections: Strides
    lines: Any
    sizes: tuple[Divisor, ...]
    strides: tuple[Strides, ...]
    grid: tuple[Divisor, Divisor]
    line_bits: Any
    run_bits: Any
    abreast: tuple[Any, Any]
    start: Any
    keeps_state: Any
    coefficients: Any
    steady: Any
    leaps: Leaps


def together(dtype: DType) -> int:
    """The elements of a wide access."""
    return min(4, WIDEST_ACCESS // dtype.itemsize)


@dataclass(frozen=True)
class RecursionKernel:
    """Unless it `leaps`, each thread walks a whole line.

    With `vectors`, the samples of both arrays are consecutive and can be accessed together.
    """

    form: Form
    source: DType
    leaps: bool
    vectors: bool
    alignments: Strides
    wide: bool  # whether counting the lines takes 64 bits
    threads: int = WARP
    blocks_per_sm: int = 1

    @property
    def run_pitch(self) -> int:
        """An odd number of wide accesses, so that neighbours' runs start in different banks."""
        return RUN * self.form.dtype.itemsize + WIDEST_ACCESS

    @property
    def state_bytes(self) -> int:
        return self.form.states * self.form.dtype.itemsize

    @property
    def plane_bytes(self) -> int:
        """Of 16 bytes of every thread's state, with a gap after every eighth."""
        return WIDEST_ACCESS * (self.threads + self.threads // 8)

    @property
    def tree_bytes(self) -> int:
        return self.leaps * -(-self.state_bytes // WIDEST_ACCESS) * self.plane_bytes

    @property
    def shared_bytes(self) -> int:
        return self.threads * self.run_pitch + self.tree_bytes

    @property
    def resources(self) -> Resources:
        return Resources(self.threads, blocks_per_sm=self.blocks_per_sm)

    def build(self) -> Any:
        from ferrum_numba.signal.recursive.cuda_kernel import build

        return build(self)


def _takes_vectors(layout: Layout, axis: int, walk: Walk, side: int) -> bool:
    size, count = layout.dtype.itemsize, together(layout.dtype)
    starts = layout.alignment, walk.length * size, *(line.strides[side] for line in walk.lines)
    dense = layout.strides[axis] == size
    return dense and not any(start % (count * size) for start in starts)


def _kernel(task: Task[Recursion], walk: Walk, leaps: bool, limits: Limits) -> RecursionKernel:
    (x, first), axis = task.inputs, task.problem.axis
    states = first if task.problem.start is Start.GIVEN else None, *task.other_results, None
    whole = task.result.dtype.itemsize
    kernel = RecursionKernel(
        task.problem.cascade.form,
        x.dtype,
        leaps,
        _takes_vectors(x, axis, walk, 0) and _takes_vectors(task.result, axis, walk, 1),
        Strides(*(element_alignment(a) if a else whole for a in (x, task.result, *states[:2]))),
        walk.line_count >= 2**31 - max(_BLOCK_SIZES),
    )
    room = min(_STATIC_SHARED_BYTES, limits.shared_per_sm // _FEWEST_BLOCKS)
    fitting = [n for n in _BLOCK_SIZES if replace(kernel, threads=n).shared_bytes <= room]
    key = f"{kernel!r} {walk.length.bit_length()} {walk.line_count.bit_length()}"
    kernel = replace(
        kernel, threads=tuning.choose("recursive", key, fitting or [WARP], limits.name)
    )
    form, words = kernel.form, kernel.state_bytes // 4
    factors = max(form.coefficients, len(form.coupling) * leaps) * form.factor.itemsize // 4
    registers = max(factors + 2 * words + _SPARE_REGISTERS, _FEWEST_REGISTERS)
    blocks = (
        max(REGISTERS_PER_SM // (kernel.threads * (registers + -registers % 8)), _FEWEST_BLOCKS),
        limits.shared_per_sm // (kernel.shared_bytes + _RESERVED_SHARED_BYTES),
        limits.threads_per_sm // max(kernel.threads, 2 * WARP),
    )
    return replace(kernel, blocks_per_sm=max(1, min(blocks)))


def _abreast(layout: Layout, walk: Walk, side: int) -> int:
    inner = walk.lines[0]
    if abs(inner.strides[side]) >= abs(walk.along[side]):
        return 1
    return min(power_of_two(inner.size), _ROW_BYTES // max(4, layout.dtype.itemsize))


def plan(task: Task[Recursion]) -> Plan:
    assert isinstance(task.device, Device)
    walk, problem, limits = Walk.of(task), task.problem, task.device.limits
    lines, runs = walk.line_count, -(-walk.length // RUN)
    abreast = [
        _abreast(layout, walk, side) for side, layout in enumerate((task.inputs[0], task.result))
    ]
    worth_it = runs > 2 and lines < _BUSY_THREADS * limits.sm_count
    leaps = leaps_for(problem.cascade, RUN, walk.length) if worth_it else None
    kernel = _kernel(task, walk, leaps is not None, limits)
    per_line = min(kernel.threads // max(abreast), power_of_two(runs)) if leaps else 1
    per_tile = kernel.threads // per_line
    groups, tiles = -(-lines // per_tile), -(-runs // per_line) if leaps else 1
    constants = Constants(
        walk.length,
        walk.along,
        walk.sections,
        lines,
        *walk.line_constants,
        (Divisor.of(groups), Divisor.of(tiles)),
        np.int32(log2(per_tile)),
        np.int32(log2(per_line)),
        (np.int32(log2(abreast[0])), np.int32(log2(abreast[1]))),
        np.int32(problem.start),
        np.int32(len(task.other_results)),
        problem.cascade.coefficient_table,
        problem.cascade.steady_table if problem.start is Start.STEADY else 0,
        leaps or Leaps(0, 0, 0, 0, 0),
    )
    last = Buffer(1 + len(task.results))
    scratch = Buffer(last.slot + (tiles > 1))
    buffers = Buffer(0, walk.origin.source), Buffer(2, walk.origin.target), Buffer(1), last, scratch
    launch = Launch(kernel, groups * tiles, buffers, constants, as_tuple=True)
    if tiles == 1:
        return gpu_plan(task.device, "runs of a line" if leaps else "whole lines", [launch])
    nbytes = TICKET_BYTES + 2 * kernel.state_bytes * groups * per_tile * tiles
    return gpu_plan(
        task.device, "runs of a line, looking back", [fill(scratch, nbytes), launch], nbytes
    )
