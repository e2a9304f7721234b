"""Sorting and selection: on a GPU against PyTorch, CuPy and JAX, and on the CPU against NumPy."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import ferrum_numba as fn
from benchmarks.rows import Group, Input, Row, jitted, plain
from ferrum_numba.backends.cpu.pool import thread_count

TARGETS = Group("gpu/sorting", "Sorting and selection on the GPU")
NEIGHBOURS = Group("gpu/sorting-neighbours", "Sorting and selection, other lengths, dtypes and k")

_GPU_ELEMENTS, _CPU_ELEMENTS = 1 << 26, 1 << 22


def _rows_of(length: int, dtype: str = "float32", elements: int = _GPU_ELEMENTS) -> Input:
    return Input((elements // length, length), dtype)


def _on_gpu(case: str, x: Input, ours: Any, reference: Any, **peers: Callable[..., Any]) -> Row:
    """CuPy has a faster path for one axis, so a single row is given as such."""
    forms = {name: jitted(f) if name == "jax" else plain(name, f) for name, f in peers.items()}  # type: ignore[arg-type]
    name, batched = f"{case}-{x.shape[1]}-{x.dtype}", x.shape[0] > 1
    x = x if batched else x._replace(shape=x.shape[1:])
    return Row(
        NEIGHBOURS, name, "cuda", (x,), plain("torch", ours), reference, forms, batched=batched
    )


def _cupy_sort(x: Any) -> Any:
    import cupy

    return cupy.sort(x)


def _jax_top_k(x: Any, k: int) -> Any:
    import jax

    return jax.lax.top_k(x, k)[0]


def _sort(x: Input, case: str = "sort") -> Row:
    return _on_gpu(
        case, x, fn.sort, np.sort,
        torch=lambda x: x.sort().values, cupy=_cupy_sort, jax=lambda x: x.sort(),
    )  # fmt: skip


def _argsort(x: Input) -> Row:
    return _on_gpu(
        "argsort", x, fn.argsort, partial(np.argsort, stable=True),
        torch=lambda x: x.argsort(stable=True), cupy=lambda x: x.argsort(),
        jax=lambda x: x.argsort(),
    )  # fmt: skip


def _largest(x: Any, k: int) -> Any:
    return -np.sort(np.partition(-x, k - 1)[..., :k])


def _top_k(x: Input, k: int) -> Row:
    """Everyone computes indices too, but breaks ties in a way of their own."""
    return _on_gpu(
        f"top-{k}-of", x, lambda x: fn.top_k(x, k).values, partial(_largest, k=k),
        torch=lambda x: x.topk(k).values, jax=partial(_jax_top_k, k=k),
    )  # fmt: skip


def _gpu_rows() -> Iterator[Row]:
    whole, vocabulary = _rows_of(_GPU_ELEMENTS), _rows_of(131072)
    yield replace(_sort(whole), group=TARGETS, must=0.8)
    yield replace(_argsort(_rows_of(1024)), group=TARGETS, must=1.3)
    yield replace(_top_k(vocabulary, 50), group=TARGETS, must=2.0)
    yield from (_sort(_rows_of(length)) for length in (16, 1024, 100_000))
    yield from (_argsort(_rows_of(length)) for length in (100, 5000, 100_000))
    yield from (_sort(_rows_of(2**24, dtype, 2**24)) for dtype in ("int32", "int64", "float64"))
    few_values = _rows_of(2**24, "float32", 2**24)._replace(adjust=lambda x: x.round_())
    yield _sort(few_values, "sort-few-values")
    yield from (_top_k(vocabulary, k) for k in (1, 1000))


def _cpu_rows() -> Iterator[Row]:
    """NumPy has one thread, so these rows are for a run with NUMBA_NUM_THREADS=1 as well."""
    group = Group("cpu/sorting", "Sorting and selection against NumPy", least_must=0.3)

    def row(case: str, x: Input, ours: Any, theirs: Any) -> Row:
        return Row(
            group, f"{case}-{x.shape[1]}-{x.dtype}", "cpu", (x,), plain("numpy", ours), theirs,
            {"numpy": plain("numpy", theirs)}, clock="wall", threads=thread_count(),
            streams_memory=False,
        )  # fmt: skip

    rows_of = partial(_rows_of, elements=_CPU_ELEMENTS)
    for length in (16, 100, 1024, 100_000, _CPU_ELEMENTS):
        yield row("sort", rows_of(length), fn.sort, np.sort)
    for dtype in ("int32", "float64"):
        yield row("sort", rows_of(_CPU_ELEMENTS, dtype), fn.sort, np.sort)
    yield row("argsort", rows_of(1024), fn.argsort, partial(np.argsort, stable=True))
    best = partial(_largest, k=50)
    yield row("top-50-of", rows_of(131072), lambda x: fn.top_k(x, 50).values, best)


def rows() -> Iterator[Row]:
    yield from _gpu_rows()
    yield from _cpu_rows()
