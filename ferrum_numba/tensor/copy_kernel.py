"""The GPU kernel behind `copy`."""

from __future__ import annotations

from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.backends.cuda.addressing import strided_offsets
from ferrum_numba.jit.gpu import cuda_jit, unrolled
from ferrum_numba.jit.values import Value
from ferrum_numba.tensor.copy import THREADS, WORDS_PER_THREAD, CopyConstants, CopyKernel


def build_copy(spec: CopyKernel) -> Any:
    part_bytes = min(spec.word_bytes, 4)
    part, parts = np.dtype(f"u{part_bytes}"), spec.word_bytes // part_bytes
    counter = np.uint64 if spec.wide else np.uint32

    @unrolled
    def move_words(source: Value, target: Value, constants: Any) -> None:
        first = ptx.block_index().astype(counter) * (THREADS * WORDS_PER_THREAD)
        held = []
        for step in range(WORDS_PER_THREAD):
            word = first + ptx.thread_index().astype(counter) + step * THREADS
            inside = word < constants.words.astype(counter)
            read_at, write_at = strided_offsets(
                word, constants.sizes, constants.source_strides, constants.target_strides
            )
            held.append(
                (write_at, ptx.load_global(source + read_at, 0, part, parts, inside), inside)
            )
        for write_at, loaded, inside in held:
            ptx.store_global(target + write_at, 0, loaded, inside)

    @cuda_jit
    def copy(source: int, target: int, constants: CopyConstants) -> None:
        """Consecutive threads take words that are consecutive in the target."""
        move_words(source, target, constants)

    return copy
