"""Launches that set memory: to zeros, as a plan's counters need on every run, or from a table."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda.launch import Buffer, Launch, Resources
from ferrum_numba.core.plans import Table

_THREADS, _WORDS_PER_THREAD = 256, 4


@dataclass(frozen=True)
class FillKernel:
    from_table: bool

    @property
    def resources(self) -> Resources:
        return Resources(_THREADS, follows=True)

    @property
    def word(self) -> np.dtype[Any]:
        return np.dtype(np.uint8 if self.from_table else np.uint64)

    def build(self) -> Any:
        from ferrum_numba.backends.cuda import ptx, ptx_async
        from ferrum_numba.jit.gpu import cuda_jit, unrolled
        from ferrum_numba.jit.values import Value

        @unrolled
        def set_words(target: Value, nbytes: Value, table: Value) -> None:
            ptx_async.follow_earlier_launches()
            first = ptx.block_index().astype(np.int64) * _WORDS_PER_THREAD * _THREADS
            for step in range(0, _WORDS_PER_THREAD * _THREADS, _THREADS):
                at = (first + ptx.thread_index() + step) * self.word.itemsize
                word = ptx.load_table(table + at, 0, self.word, 1, self.from_table and at < nbytes)
                ptx.store_global(target + at, 0, word, at < nbytes)

        @cuda_jit
        def fill_words(target: int, constants: tuple[int, int]) -> None:
            set_words(target, constants[0], constants[1])

        return fill_words


def fill(target: Buffer, nbytes: int, table: Table | None = None) -> Launch:
    """Without a table, `target` and `nbytes` are multiples of 8."""
    kernel = FillKernel(table is not None)
    blocks = -(-nbytes // (kernel.word.itemsize * _WORDS_PER_THREAD * _THREADS))
    return Launch(kernel, blocks, (target,), (nbytes, table or 0))
