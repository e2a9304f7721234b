"""The kernel that `colours` describes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.backends.cuda.addressing import strided_offsets
from ferrum_numba.backends.cuda.elements import load_parts, store_elements
from ferrum_numba.dnn.convolution.cuda.colours import COLOURS, PIXEL_BYTES, THREADS, Job, PadKernel
from ferrum_numba.jit.control import when
from ferrum_numba.jit.gpu import cuda_jit, unrolled
from ferrum_numba.jit.values import Value

_BITS = np.dtype(np.uint16)


def build(spec: PadKernel) -> Any:
    def copy(source: Value, target: Value, job: Job, pixel: Value) -> None:
        source += strided_offsets(pixel.view(np.uint32), job.sizes, job.steps)[0]
        channels = [
            load_parts(source + job.across * i, 0, _BITS, 1, spec.alignment, i < spec.channels)[0]
            for i in range(COLOURS)
        ]
        target += pixel.astype(np.int64) * PIXEL_BYTES
        store_elements(target, 0, _BITS, channels, PIXEL_BYTES)

    @unrolled
    def pad_pixel(buffers: tuple[Value, ...], jobs: Sequence[Job]) -> None:
        pixel = ptx.block_index() * THREADS + ptx.thread_index()
        for source, target, job in zip(buffers[::2], buffers[1::2], jobs, strict=True):
            when(pixel < job.pixels, partial(copy, source, target, job, pixel))

    @cuda_jit
    def pad_colours(buffers: tuple[int, ...], constants: tuple[Job, ...]) -> None:
        """A thread copies a pixel of the image, and a tap of the weights."""
        pad_pixel(buffers, constants)

    return pad_colours
