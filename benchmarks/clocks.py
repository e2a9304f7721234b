"""Timing a burst of calls, and the copy speed that sets the floor."""

from __future__ import annotations

import functools
import statistics
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from time import perf_counter

import numpy as np

from benchmarks.arrays import wait_for
from benchmarks.rows import ArrayKind, Call

Stopwatch = Callable[[int], float]  # from a number of calls to the seconds that each took

_CALLS_IN_A_GRAPH = 50
_COPY_BYTES = 256 << 20


def wall_seconds(call: Call, kind: ArrayKind, calls: int) -> float:
    """Whole calls from Python, until the last result is ready."""
    start = perf_counter()
    for _ in range(calls - 1):
        call()
    wait_for(call(), kind)
    return (perf_counter() - start) / calls


def _event_seconds(call: Call, calls: int) -> float:
    """Between two CUDA events on the default stream, which PyTorch, CuPy and Tensors share."""
    import torch

    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    call()  # keeps the GPU busy while the first timed call is queued
    start.record()
    for _ in range(calls):
        call()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1e3 / calls


def _jax_seconds(call: Call, calls: int) -> float:
    """JAX's stream is private. The difference of two bursts cancels the cost of the wait."""
    short, long = (wall_seconds(call, "jax", count) * count for count in (calls, 3 * calls))
    return max(long - short, long / 2) / (2 * calls)


def _graph_stopwatch(call: Call) -> Stopwatch:
    import torch

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(_CALLS_IN_A_GRAPH):
            call()
    return lambda calls: (
        _event_seconds(graph.replay, -(-calls // _CALLS_IN_A_GRAPH)) / _CALLS_IN_A_GRAPH
    )


def stopwatch(call: Call, kind: ArrayKind, clock: str) -> Stopwatch:
    if clock == "wall":
        return partial(wall_seconds, call, kind)
    if clock == "graph":
        return _graph_stopwatch(call)
    return partial(_jax_seconds if kind == "jax" else _event_seconds, call)


@functools.cache
def copy_speed(device: str, threads: int) -> float:
    """Bytes read plus bytes written in a second, copying far more than the caches hold."""
    if device == "cuda":
        import torch

        source = torch.randn(_COPY_BYTES // 4, device="cuda")
        copy = partial(torch.empty_like(source).copy_, source)
        times = [_event_seconds(copy, 20) for _ in range(9)]
    else:
        sources = np.array_split(np.arange(_COPY_BYTES // 8), threads)
        targets = [part.copy() for part in sources]
        with ThreadPoolExecutor(threads) as pool:
            times = [
                wall_seconds(lambda: list(pool.map(np.copyto, targets, sources)), "numpy", 1)
                for _ in range(9)
            ]
    return 2 * _COPY_BYTES / statistics.median(times)
