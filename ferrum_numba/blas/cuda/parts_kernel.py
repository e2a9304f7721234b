"""The kernel that adds partial sums and finishes them."""

from __future__ import annotations

from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.backends.cuda.collectives import reduce_interleaved
from ferrum_numba.backends.cuda.division import coordinates_of
from ferrum_numba.backends.cuda.ptx_async import follow_earlier_launches
from ferrum_numba.blas.cuda.parts import LOADS, THREADS, Constants, SumPartsKernel
from ferrum_numba.blas.cuda.writing import Writer, address_of, load_run
from ferrum_numba.blas.sums import add, zero
from ferrum_numba.jit.bundles import Carried, pairwise
from ferrum_numba.jit.control import both, loop
from ferrum_numba.jit.gpu import cuda_jit, unrolled
from ferrum_numba.jit.values import Value


def build(spec: SumPartsKernel) -> Any:
    run = spec.ending.out.run

    @unrolled
    def sum_run(buffers: tuple[Value, ...], given: Constants) -> None:
        thread, group = ptx.thread_index(), 1 << given.group.astype(np.int32)
        apart = THREADS >> given.group.astype(np.int32)
        member = (thread * group) >> THREADS.bit_length() - 1
        position = ptx.block_index() * apart + (thread & apart - 1)
        column, row, *item = coordinates_of(position.view(np.uint32), given.sizes)
        writer = Writer(spec.ending, buffers[1:], given.targets, item, row, column * run)
        valid = both(position < given.runs, writer.wants(0, 0))
        first = address_of(buffers[0], given.sums, item, row, column * run)
        follow_earlier_launches(spec.follows)
        total, parts = Carried((zero(spec.sums.dtype),) * run), given.parts.astype(np.int32)
        for start in loop(member, parts, group * LOADS, rolled=True):
            held = []
            for part in (start + group * i for i in range(LOADS)):
                at, present = first + given.sums.batch[-1] * part, both(valid, part < parts)
                held.append(tuple(load_run(spec.sums, at, given.sums.across, run, present)))
            total.set(add(total.get(), pairwise(add, held)))
        sums = reduce_interleaved(total.get(), add, apart, group, THREADS)
        writer.write([(0, 0, sums)], both(valid, member == 0))

    @cuda_jit
    def sum_parts(buffers: tuple[int, ...], constants: Constants) -> None:
        """Neighbouring threads have neighbouring runs, and a group shares out one run's parts."""
        sum_run(buffers, constants)

    return sum_parts
