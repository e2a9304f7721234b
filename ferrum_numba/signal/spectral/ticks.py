"""The frequencies and times that label a result, as arrays beside it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.core import registry
from ferrum_numba.core.dispatch import call
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout, numpy_view
from ferrum_numba.core.plans import Operation, Table
from ferrum_numba.fft.roots import Array
from ferrum_numba.signal.spectral.windows import values_of
from ferrum_numba.tensor.windows import native, new_like, strided

FLOAT64 = np.dtype(np.float64)


class Ticks(NamedTuple):
    """The frequencies or the times that label an axis of a result."""

    table: Table
    size: int

    @staticmethod
    def frequencies(n: int, fs: float, onesided: bool) -> Ticks:
        compute = np.fft.rfftfreq if onesided else np.fft.fftfreq
        return Ticks(Table(compute, (n, 1 / fs)), n // 2 + 1 if onesided else n)

    @staticmethod
    def times(count: int, hop: int, first: float, fs: float, shift: float = 0.0) -> Ticks:
        return Ticks(Table(_times, (count, hop, first, fs, shift)), count)


def _times(count: int, hop: int, first: float, fs: float, shift: float) -> Array:
    times = np.arange(first, first + (count - 0.5) * hop, hop) / fs
    return times - shift / fs if shift else times


@dataclass(frozen=True)
class Labels:
    ticks: tuple[Ticks, ...]
    shape: tuple[int, ...]
    other_results: tuple[Layout, ...]
    dtype: DType = FLOAT64
    batch_axes: tuple[int, ...] = ()


def _check(x: Layout, *ticks: Ticks) -> Labels:
    others = tuple(Layout.contiguous((each.size,), FLOAT64) for each in ticks[1:])
    return Labels(ticks, (ticks[0].size,), others)


_LABELS = Operation("ticks", _check)
registry.implement(_LABELS, cuda="ferrum_numba.signal.spectral.cuda_ticks:plan")


def labels(ticks: tuple[Ticks, ...], x: Any) -> Sequence[Any]:
    """As arrays of the kind of `x`, on its device."""
    if type(x) is np.ndarray:
        return [values_of(each.table) for each in ticks]
    data = strided(x)
    if data.device.type != "cpu":
        results = call(_LABELS, ticks, x)
        return results if len(ticks) > 1 else (results,)
    arrays = [new_like(data, (each.size,), FLOAT64) for each in ticks]
    for array, each in zip(arrays, ticks, strict=True):
        numpy_view(array._pointer, array._layout)[...] = values_of(each.table)
    return [*map(native, arrays)]
