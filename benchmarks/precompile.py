"""Compiling every row's kernels into the disk cache, in parallel, before anything is timed."""

from __future__ import annotations

import contextlib
import multiprocessing
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from time import perf_counter
from typing import Any

import numpy as np
from tqdm import tqdm

import ferrum_numba as fn
from benchmarks.rows import Row
from ferrum_numba.backends.cpu import kernels as cpu_kernels
from ferrum_numba.backends.cpu.pool import thread_count
from ferrum_numba.backends.cuda import launch as gpu_launch
from ferrum_numba.backends.cuda.limits import Limits
from ferrum_numba.core.explain import Explanation

_started: set[Limits | None] = set()


def _nothing(unused: int) -> None:
    pass


def _start_compiler(limits: Limits | None) -> None:
    """A process's first kernel pays for Numba's start-up, which the start-up table measures."""
    if limits is None:
        from ferrum_numba.jit.host import compile_object

        compile_object(_nothing)
    else:
        from ferrum_numba.jit import gpu

        signature = (np.dtype(np.int64),)
        ptx = gpu.start_ptx(gpu.cuda_jit(_nothing), signature, limits.architecture, 32, 1)()
        gpu.assemble(ptx, limits.capability)
    _started.add(limits)


def _compile(launch: Any, limits: Limits | None) -> float:
    if limits not in _started:
        _start_compiler(limits)
    start = perf_counter()
    if limits is None:
        cpu_kernels.compile_kernel(launch)
    else:
        gpu_launch.compile_kernel(launch, limits)
    return perf_counter() - start


def _explain(row: Row) -> Explanation:
    blanks = [fn.empty(spec.shape, dtype=spec.dtype, device=row.device) for spec in row.inputs]
    if row.ours.arrays == "numpy":
        blanks = [blank.numpy() for blank in blanks]
    return fn.explain(row.ours.bind(*blanks))


def _kernels(explained: Explanation, device: str) -> dict[Any, Any]:
    """What `_compile` takes for each distinct kernel."""
    launches = [launch for plan in explained.plans for launch in plan.launches]
    if device == "cuda":
        return {(launch.kernel, launch.signature): launch for launch in launches}
    return {call.kernel: call.kernel for stage in launches for call in stage.calls()}


def precompile(rows: Sequence[Row], meanwhile: Callable[[], None]) -> dict[str, dict[str, Any]]:
    """For each row's name, its plan and the seconds that its kernels took to compile.

    A row that cannot be planned or compiled is passed over: it fails again when it is measured,
    and is reported then.
    """
    facts: dict[str, dict[str, Any]] = {}
    jobs: dict[Any, Future[float]] = {}
    needs: dict[str, set[Any]] = {}
    with ProcessPoolExecutor(thread_count(), multiprocessing.get_context("spawn")) as pool:
        for row in (row for row in rows if row.explainable):
            with contextlib.suppress(Exception):
                explained = _explain(row)
                limits = fn.cuda.Device(0).limits if row.device == "cuda" else None
                launches = _kernels(explained, row.device)
                for key in launches.keys() - jobs.keys():
                    jobs[key] = pool.submit(_compile, launches[key], limits)
                needs[row.name] = set(launches)
                facts[row.name] = {
                    "algorithm": explained.algorithm,
                    "launches": explained.launches,
                    "scratch_bytes": explained.scratch_bytes,
                }
        meanwhile()
        seconds = {
            key: job.result()
            for key, job in tqdm(jobs.items(), "compiling", disable=None, leave=False)
            if job.exception() is None
        }
    for name, keys in needs.items():
        if keys <= seconds.keys():
            facts[name]["compile_seconds"] = sum(seconds[key] for key in keys)
    return facts
