"""Windows, and the other tables that are designed on the host."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.plans import Table
from ferrum_numba.core.room import check_table
from ferrum_numba.fft.roots import Array, unit_roots
from ferrum_numba.tensor.designs import Design, fetched, is_on_host
from ferrum_numba.tensor.windows import strided


def values_of(table: Table) -> Array:
    return table.compute(*table.arguments)


def _rounded(table: Table, dtype: DType, gain: float, multiple: int) -> Array:
    values = (values_of(table) * gain).astype(dtype)
    return np.pad(values, (0, -len(values) % multiple)) if multiple > 1 else values


def rounded(table: Table, dtype: DType, gain: float = 1.0, multiple: int = 1) -> Table:
    """Scaled in double precision, rounded once, and followed by zeros up to a `multiple`."""
    return Table(_rounded, (table, dtype, gain, multiple))


@dataclass(frozen=True)
class Given:
    """What the host knows of a window that is on the GPU."""

    shape: tuple[int, ...]
    dtype: DType


class Window(NamedTuple):
    """A window is named by how to compute it, so that a long one is not kept on the host.

    One that `is_given` is an operand of the call, and ones stand for it here.
    """

    table: Table
    size: int
    is_complex: bool = False
    is_given: bool = False

    @staticmethod
    def of(design: Design | Given) -> Window:
        is_complex = design.dtype.kind == "c"
        if isinstance(design, Given):
            return Window(Table(np.ones, design.shape), design.shape[0], is_complex, True)
        return Window(design.table(complex if is_complex else float), design.shape[0], is_complex)

    @staticmethod
    def named(name: Any, size: int) -> Window:
        check_table("the window", size)
        window = Window(Table(_get_window, (name, size)), size)
        sums_of(window)  # a bad name raises here
        return window

    def turned(self, bins: int, n: int, conjugate: bool) -> Window:
        """The window, or its conjugate, times the wave that moves a spectrum up by `bins`."""
        if not bins and not (conjugate and self.is_complex and not self.is_given):
            return self
        return Window(Table(_turned, (self.table, bins, n, conjugate)), self.size, True)


def _turned(table: Table, bins: int, n: int, conjugate: bool) -> Array:
    values = values_of(table)
    return (values.conj() if conjugate else values) * unit_roots(-bins * np.arange(len(values)), n)


def _get_window(name: Any, size: int) -> Array:
    from scipy.signal import get_window

    if isinstance(name, tuple):
        name = tuple(each.values if isinstance(each, Design) else each for each in name)
    return get_window(name, size)


@functools.lru_cache(maxsize=64)
def sums_of(window: Window) -> tuple[Any, Any]:
    """Of the window, and of its squared magnitudes."""
    values = values_of(window.table)
    return values.sum(), (np.abs(values) ** 2).sum()


def hashable(window: Any, x: Any) -> Any:
    """A window for the data `x` as a key: a name, one with its parameters, a Design, or Given."""
    if isinstance(window, str):
        return window
    if isinstance(window, tuple):
        return tuple([Design(p) if isinstance(p, list | np.ndarray) else p for p in window])
    if hasattr(window, "shape") and not (is_on_host(window) or is_on_host(x)):
        array = strided(window)
        return Given(array.shape, array.dtype)
    return fetched(window)


def bin_weights(n: int, bins: int, inner: float, roll: int = 0, first: int = 0) -> Array:
    """`inner` for the bins that stand for two, and the phases that roll a frame to the left.

    The bins are those of the frequencies from `first` on.
    """
    weights = np.ones(bins)
    weights[1 : (n + 1) // 2] = inner
    return weights * unit_roots(-roll * (first + np.arange(bins)), n) if roll else weights
