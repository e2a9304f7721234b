"""Convolution by direct sums, as the steps of a composite."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrum_numba.blas.numpy_products import matmul
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import alignment_of
from ferrum_numba.core.promotion import computed_as, kind_of_dtype, promote_types, real_dtype
from ferrum_numba.jit import simd
from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.control import where
from ferrum_numba.jit.values import Value, constant
from ferrum_numba.ndimage.direct import sliding_sums
from ferrum_numba.signal.convolution.blocks.mending import direct_sum, is_spoiled
from ferrum_numba.signal.steps import apply
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.composite import Placeholder
from ferrum_numba.tensor.elementwise.numbers import cast, fetch
from ferrum_numba.tensor.strided import Shape, Strided

_LONG_TAPS, _TAPS_PER_RESULT = 512, 8


def _is_few_dot_products(signal: Strided, taps: Strided, shape: Shape, starts: Shape) -> bool:
    """Whether threads had better share each result's sum, as a matrix product's do."""
    if len(shape) != 1 or taps.size < max(_LONG_TAPS, _TAPS_PER_RESULT * shape[0]):
        return False
    return taps.size - 1 <= starts[0] <= signal.size - shape[0]


@dataclass(frozen=True)
class _WithoutPadding:
    """A result as it is if finite, and otherwise summed over only the samples that exist."""

    dtype: DType
    arrays: tuple[tuple[DType, int], ...]  # the dtype and alignment of the signal and of the taps
    cost = 8

    def __call__(self, old: Any, *numbers: Value) -> Sequence[Any]:
        *scalars, offset = numbers
        addresses, strides = scalars[:2], scalars[2:4]
        length, taps, start = (x.lane(0) for x in scalars[4:])
        dtype, lanes = computed_as(self.dtype), offset.lanes
        spoiled = is_spoiled(old if isinstance(old, Complex) else Complex(old, old))

        def element(which: int, index: Value, valid: Value) -> Complex:
            address = (addresses[which] + index * strides[which]).broadcast(lanes)
            x = cast(fetch(address, *self.arrays[which], valid), dtype)
            return x if isinstance(x, Complex) else Complex(x)

        total = direct_sum(
            lambda index, inside: element(0, index, inside & spoiled),
            lambda m: element(1, m, spoiled),
            start + offset,
            length,
            where(simd.any_lane(spoiled), taps, 0),
            constant(0, real_dtype(dtype), lanes),
        )
        return [where(spoiled, total if isinstance(old, Complex) else total.real, old)]


def _mend_ends(signal: Placeholder, taps: Placeholder, out: Placeholder, start: int) -> None:
    """In one dimension SciPy does not pad, so a tap that is NaN or Inf spoils fewer results."""
    end = max(taps.size - 1 - start, start + out.size - signal.size)
    if end <= 0:
        return
    shape, apart = ((2, end), out.size - end) if 2 * end < out.size else ((1, out.size), 0)
    ends = out._view(shape, (apart * out.strides[0], out.strides[0]))
    arrays = tuple(
        (x.dtype, math.gcd(x.itemsize, alignment_of(x._layout.alignment, *x.strides)))
        for x in (signal, taps)
    )
    numbers = map(np.int64, (*signal.strides, *taps.strides, signal.size, taps.size, start))
    formula = _WithoutPadding(out.dtype, arrays)
    apply(formula, ends, ends, signal, taps, *numbers, indices=((apart, 1),), addressed=(1, 2))


def by_sums(
    a: Placeholder, b: Placeholder, out: Placeholder, starts: Shape, unpadded: bool
) -> None:
    taps, signal = sorted((b, a), key=lambda x: x.size)
    before = tuple(k - 1 - start for k, start in zip(taps.shape, starts, strict=True))
    is_promoted = promote_types(a.dtype, b.dtype) == out.dtype
    if is_promoted and _is_few_dot_products(signal, taps, out.shape, starts):
        (step,) = signal.strides
        windows = signal._view((out.size, taps.size), (step, step), -before[0] * step)
        matmul(windows, xp.flip(taps), out=out)
        return
    sliding_sums(signal, taps, out.shape, before, out.dtype, out, flip=True)
    if unpadded and out.ndim == 1 and kind_of_dtype(taps.dtype) in "fc":
        _mend_ends(signal, taps, out, starts[0])
