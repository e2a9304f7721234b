"""Finding a value's bin, exactly as its comparisons with the edges say, on either back end."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Table
from ferrum_numba.core.promotion import computed_as
from ferrum_numba.jit.bundles import Carried, repeating
from ferrum_numba.jit.control import Condition, both, minimum, when
from ferrum_numba.jit.functions import FUNCTIONS, absolute
from ferrum_numba.jit.simd import any_lane
from ferrum_numba.jit.values import Value, constant, select

_HEAD = 3  # the table holds the last value in range, the scale and the margin, then the thresholds

Lookup = Callable[[Value, Condition], Value]


class HostArray(NamedTuple):
    """A 1-D array that can be an option of a call."""

    data: bytes
    dtype: DType

    @staticmethod
    def of(array: np.ndarray[Any, Any]) -> HostArray:
        native = array.astype(array.dtype.newbyteorder("="))
        return HostArray(native.tobytes(), native.dtype)

    def array(self) -> np.ndarray[Any, Any]:
        return np.frombuffer(self.data, self.dtype)


@dataclass(frozen=True)
class Tally:
    """The problem of `histogram`, or with no `edges` of `bincount`, over 1-D inputs."""

    shape: tuple[int, ...]
    dtype: DType
    edges: HostArray | None
    batch_axes: tuple[int, ...] = ()


def _compared_as(source: DType, edges: DType) -> DType:
    if np.can_cast(computed_as(source), np.float32):
        return np.dtype(np.float32)
    common = np.result_type(source, edges)
    return np.dtype(f"{common.kind}8")


@functools.lru_cache(maxsize=4)
def _table(edges: HostArray, dtype: DType) -> np.ndarray[Any, Any]:
    """A threshold is the least value of `dtype` that is not below its edge."""
    exact = edges.array()
    with np.errstate(all="ignore"):
        thresholds = exact.astype(dtype)
        if dtype.kind != "f":
            return np.concatenate([thresholds[[-1] * _HEAD], thresholds])
        up, down = (np.nextafter(thresholds, dtype.type(end)) for end in (np.inf, -np.inf))
        last = np.where(thresholds > exact, down, thresholds)[-1]
        thresholds = np.where(thresholds < exact, up, thresholds)
        bins = len(exact) - 1
        scale = bins / (thresholds[-1] - thresholds[0])
        errors = (thresholds - thresholds[0]) * scale - np.arange(bins + 1)
        margin = np.abs(errors).max() + 2 * np.finfo(dtype).eps * bins  # for a fused multiply-add
        return np.concatenate([np.array([last, scale, margin], dtype), thresholds])


class Binning(NamedTuple):
    """`method` is "index" for values that are bins, "even" for even edges, or "search"."""

    method: str
    source: DType
    dtype: DType

    @staticmethod
    def of(x: Layout, edges: HostArray | None) -> tuple[Binning, Table | None]:
        if edges is None:
            return Binning("index", x.dtype, np.dtype(np.uint64)), None
        dtype = _compared_as(x.dtype, edges.dtype)
        even = dtype.kind == "f" and _table(edges, dtype)[2] < 0.5
        return Binning("even" if even else "search", x.dtype, dtype), Table(_table, (edges, dtype))


class Binner:
    """Staged. `lookup(i, where)` reads the table, for an int32 scalar or vector."""

    def __init__(self, binning: Binning, bins: Value, lookup: Lookup) -> None:
        self.method, self.dtype = binning.method, binning.dtype
        self.bins, self.lookup = bins.astype(np.int32), lookup
        if self.method != "index":
            head = (lookup(constant(i, np.int32), True) for i in range(_HEAD + 1))
            self.last, self.scale, self.margin, self.first = head

    def find(self, items: Sequence[Value], valid: Sequence[Condition]) -> list[tuple[Value, Any]]:
        """Each item's int32 bin, which is always in range, and whether the item counts."""
        values = [item.astype(self.dtype) for item in items]
        if self.method == "index":
            inside = [x < self.bins.astype(self.dtype) for x in values]
            bins = [select(i, x.astype(np.int32), 0) for x, i in zip(values, inside, strict=True)]
        else:
            inside = [(x >= self.first) & (x <= self.last) for x in values]
            even = self.method == "even"
            bins = self._scale(values, inside) if even else self._search(values)
        return list(zip(bins, map(both, valid, inside), strict=True))

    def _scale(self, values: Sequence[Value], inside: Sequence[Value]) -> list[Value]:
        """Scaling keeps order, and puts each threshold within the margin of a whole number.

        So only a value that is scaled as close to one need be compared with its threshold.
        """
        pairs = zip(values, inside, strict=True)
        scaled = [select(within, (x - self.first) * self.scale, 0.5) for x, within in pairs]
        edges = [FUNCTIONS["rint"](x) for x in scaled]
        close = [absolute(x - edge) <= self.margin for x, edge in zip(scaled, edges, strict=True)]
        bins = Carried(tuple(x.astype(np.int32) for x in scaled))

        def exact(x: Value, edge: Value, is_close: Value, guess: Value) -> Value:
            number = edge.astype(np.int32)
            below = x < self.lookup(number + _HEAD, is_close)
            return select(is_close, minimum(number - below.astype(np.int32), self.bins - 1), guess)

        doubt = functools.reduce(operator.or_, close)
        when(
            any_lane(doubt),
            lambda: bins.set(tuple(map(exact, values, edges, close, bins.get()))),
        )
        return list(bins.get())

    def _search(self, values: Sequence[Value]) -> list[Value]:
        starts = Carried(tuple(constant(0, np.int32, x.lanes) for x in values))
        size = Carried(self.bins)
        with repeating() as stop_if:
            stop_if(size.get() <= 1)
            half = size.get() >> 1
            edges = [self.lookup(start + half + _HEAD, True) for start in starts.get()]
            steps = [select(x >= edge, half, 0) for x, edge in zip(values, edges, strict=True)]
            starts.set(tuple(map(Value.__add__, starts.get(), steps)))
            size.set(size.get() - half)
        return list(starts.get())
