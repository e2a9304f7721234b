"""The kernel that `strips` describes."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.backends.cuda.division import coordinates_of
from ferrum_numba.backends.cuda.elements import load_parts, store_elements
from ferrum_numba.core.layout import WIDEST_ACCESS
from ferrum_numba.dnn.convolution.cuda.strips import THREADS, Job, StripKernel
from ferrum_numba.jit.control import when
from ferrum_numba.jit.gpu import cuda_jit, unrolled
from ferrum_numba.jit.values import Value, constant

_BITS = np.dtype(np.uint16)


def build(spec: StripKernel) -> Any:
    def copy(source: Value, target: Value, job: Job, strip: Value) -> None:
        places = coordinates_of(strip.view(np.uint32), job.sizes)
        axes = []
        for i, axis, step, taps in zip(places, job.axes, job.steps, spec.taps, strict=True):
            first = i.view(np.int32) * axis.stride + axis.start
            reached = (first + axis.dilation * tap for tap in range(taps))
            size = axis.size.view(np.uint32)
            axes.append([(x.astype(np.int64) * step, x.view(np.uint32) < size) for x in reached])
        elements = []
        for tap in itertools.product(*axes):
            offsets, inside = zip(*tap, strict=True)
            pixel, valid = sum(offsets, source), reduce(operator.and_, inside)
            for at in (pixel + job.across * channel for channel in range(spec.channels)):
                elements += load_parts(at, 0, _BITS, 1, spec.alignment, valid)
        elements += [constant(0, _BITS)] * (spec.depth - len(elements))
        target += strip.astype(np.int64) * (spec.depth * _BITS.itemsize)
        store_elements(target, 0, _BITS, elements, WIDEST_ACCESS)

    @unrolled
    def copy_strips(buffers: tuple[Value, ...], jobs: Sequence[Job]) -> None:
        strip = ptx.block_index() * THREADS + ptx.thread_index()
        for source, target, job in zip(buffers[::2], buffers[1::2], jobs, strict=True):
            when(strip < job.strips, partial(copy, source, target, job, strip))

    @cuda_jit
    def make_strips(buffers: tuple[int, ...], constants: tuple[Job, ...]) -> None:
        """A thread copies a strip of the image, and one of the weights."""
        copy_strips(buffers, constants)

    return make_strips
