"""Copying a result's frequencies and times from their tables, in one launch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx, ptx_async
from ferrum_numba.backends.cuda.device import Device
from ferrum_numba.backends.cuda.launch import Buffer, Launch, Resources, gpu_plan
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.jit.values import Value
from ferrum_numba.signal.spectral.ticks import FLOAT64, Labels

_THREADS = 256


@dataclass(frozen=True)
class TicksKernel:
    follows: bool

    @property
    def resources(self) -> Resources:
        return Resources(_THREADS, follows=self.follows)

    def build(self) -> Any:
        from ferrum_numba.jit.gpu import cuda_jit, unrolled

        @unrolled
        def copy(targets: tuple[Value, ...], tables: tuple[Any, ...]) -> None:
            index = ptx.block_index().astype(np.int64) * _THREADS + ptx.thread_index()
            offset = index * FLOAT64.itemsize
            found = [ptx.load_table(at + offset, 0, np.int64, 1, index < n) for at, n in tables]
            ptx_async.follow_earlier_launches(self.follows)  # which do not write the tables
            for target, tick, (_, size) in zip(targets, found, tables, strict=True):
                ptx.store_global(target + offset, 0, tick, index < size)

        @cuda_jit
        def copy_ticks(targets: tuple[int, ...], tables: tuple[Any, ...]) -> None:
            """A thread copies an element of each table."""
            copy(targets, tables)

        return copy_ticks


def plan(task: Task[Labels]) -> Plan:
    assert isinstance(task.device, Device)
    ticks, kernel = task.problem.ticks, TicksKernel(task.device.limits.architecture >= 90)
    blocks = -(-max(each.size for each in ticks) // _THREADS)
    targets = tuple(Buffer(1 + i) for i in range(len(ticks)))
    return gpu_plan(task.device, "ticks", [Launch(kernel, blocks, targets, ticks, as_tuple=True)])
