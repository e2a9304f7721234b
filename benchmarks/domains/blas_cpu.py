"""Matrix products on the CPU against NumPy, with as many threads. A case is m x k x n."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any
from unittest import mock

import numpy as np

from benchmarks.domains.blas_small import _product, _single
from benchmarks.rows import Call, Form, Group, Row
from ferrum_numba.backends.cpu import pool
from ferrum_numba.backends.cpu.pool import thread_count

_ELEMENTS = {"cached": 1 << 17, "streamed": 1 << 22}
_REALS = ("float32", "float64")


def _square(n: int, dtype: str = "float32", turned: str = "") -> Row:
    return _single(n, n, n, dtype, turned)


def _batches(n: int, dtype: str = "float32", turned: str = "") -> Iterator[Row]:
    for size, elements in _ELEMENTS.items():
        shape = elements // n**2, n, n
        yield _product(f"batch-{n}-{size}", shape, shape, dtype, turned)


def _checkable(row: Row, change: np.ufunc, by: int) -> Row:
    """With inputs for which the result does not overflow, nor a lone sum cancel."""
    inputs = (x._replace(adjust=lambda x: change(x, by, out=x)) for x in row.inputs)
    return replace(row, inputs=tuple(inputs))


def _neighbours() -> Iterator[Row]:
    for dtype in _REALS:
        yield from (_square(n, dtype) for n in (257, 1000, 1537))
        yield from (_square(1024, dtype, turned) for turned in ("a", "b", "ab"))
    yield from (_square(512, dtype) for dtype in ("complex64", "complex128"))
    yield _checkable(_square(128, "float16"), np.divide, 4)
    yield from (_checkable(_square(256, x), np.remainder, 100) for x in ("int32", "int64"))
    for few in (4, 16, 64):
        yield from (_single(few, 4096, 4096, turned=turned) for turned in ("", "b"))
    yield from (_single(4096, 4096, 16), _single(2048, 16, 2048), _single(10**6, 3, 3))
    yield _single(16, 100_000, 16, turned="a")
    for n in (1000, 4096):
        yield from (_single(n, n, 1, turned=turned) for turned in ("", "a"))
    yield _single(2048, 2048, 1, "complex64")
    yield _checkable(_single(1, 2**22, 1), np.add, 1)
    for batch in ((4, "float32", "b"), (4, "complex64"), (32,), (64,)):
        yield from _batches(*batch)


def _on_the_cpu(row: Row, group: Group, threads: int) -> Row:
    def ours(*inputs: Any) -> Call:
        call = row.ours.bind(*inputs)
        with mock.patch.object(pool, "thread_count", return_value=threads):
            call()  # the plan, which is kept, has the threads
        return call

    def theirs(*inputs: Any) -> Call:
        import threadpoolctl

        threadpoolctl.threadpool_limits(threads, "blas")
        return row.peers["torch"].bind(*inputs)

    return replace(
        row, group=group, device="cpu", ours=Form("numpy", ours),
        peers={"numpy": Form("numpy", theirs)}, clock="wall", threads=threads,
        streams_memory=False, explainable=False,
    )  # fmt: skip


def rows() -> Iterator[Row]:
    squares = [replace(_square(n, x), must=0.9) for x in _REALS for n in (256, 512, 1024, 2048)]
    batches = [row for x in _REALS for n in (3, 4, 6, 8, 12, 16) for row in _batches(n, x)]
    small = [_square(n, dtype) for dtype in _REALS for n in (8, 32, 64, 100, 128)]
    for threads, label in ((1, "one thread"), (thread_count(), "all threads")):
        for name, title, mean_must, table in (
            ("square", "Matrix products", None, squares),
            ("batched", "Batches of tiny matrix products", 1.5, batches),
            ("small", "Single small matrix products", None, small),
            ("neighbours", "Matrix products of other shapes and dtypes", None, _neighbours()),
        ):
            path = f"cpu/blas/{label.replace(' ', '-')}/{name}"
            group = Group(path, f"{title} against NumPy, {label}", mean_must)
            yield from (_on_the_cpu(row, group, threads) for row in table)
