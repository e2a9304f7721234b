"""What happens to a sample and to a bin, over staged values, for both back ends."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.plans import Table
from ferrum_numba.fft.line import Extras, Line
from ferrum_numba.fft.roots import Array
from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.control import Condition, where
from ferrum_numba.jit.functions import FUNCTIONS, absolute, hypot
from ferrum_numba.jit.values import Value
from ferrum_numba.signal.spectral.analysis import Finish
from ferrum_numba.signal.spectral.windows import values_of

TAPS = 4  # a band is summed so many bins at a time


class Extent(NamedTuple):
    """A signal's `first` and `last` samples, and the one from which on it is zero."""

    first: Value
    last: Value
    end: Value


def extended(
    read: Callable[[Any, Condition], Complex], index: Any, extent: Extent, boundary: str
) -> Complex:
    """A sample that lies at most one reflection away. `read` gives zero where it is not valid."""
    first, last, end = extent
    if boundary == "zeros":
        return read(index, (first <= index) & (last >= index))
    nearest = where(first > index, first, where(last < index, last, index))
    if boundary == "edge":
        return read(nearest, end > index)
    image = read(2 * nearest - index, end > index)
    if boundary == "even":
        return image
    return where(nearest == index, image, read(nearest, end > index) * 2.0 - image)


def slope_factor(size: int) -> float:
    """Turns the sum of the samples times their distances from the middle into a slope."""
    return 12 / (size**3 - size) if size > 1 else 0.0


def finished(z: Complex, finish: Finish, power: Any) -> Complex:
    if finish == "complex":
        return z
    if finish == "squared":
        return Complex((z * z.conjugate()).real)
    magnitude = hypot(z.real, z.imag) if isinstance(z.imag, Value) else absolute(z.real)
    return Complex(magnitude if finish == "magnitude" else FUNCTIONS["power"](magnitude, power))


def logarithm(value: Value, factor: Value, floor: Value) -> Value:
    """NaN stays NaN."""
    return FUNCTIONS["log"](where(value < floor, floor, value)) * factor


@dataclass(frozen=True)
class _Bins:
    store: Callable[[Any, Complex, Condition], None]
    root: Callable[[int, Any], Complex]


def bins_of(
    n: Any, store: Callable[[Any, Complex, Condition], None], root: Callable[[Any], Complex]
) -> Line:
    """What a recipe scatters a frame's spectrum into."""
    port: Any = _Bins(store, lambda _, k: root(k))
    return Line(port, Extras(), n, n, 1.0)


def _spans(matrix: Array, spread: int) -> tuple[Array, Array]:
    """For each row, a run of bins that holds all its weights and is a multiple of `TAPS` long.

    Where there is room, it starts at the row's number modulo `spread`.
    """
    used, bins = matrix != 0, matrix.shape[1]
    first = used.argmax(1)
    ends = np.where(used.any(1), bins - used[:, ::-1].argmax(1), 1)
    earlier = first - (first - np.arange(len(first))) % spread
    first = np.where(earlier < 0, first, earlier)
    return first, ends - first + (first - ends) % TAPS


def band_spans(matrix: Table, spread: int = 1) -> Array:
    """Each band's first bin, and the start and the end of its weights. It may overrun the bins."""
    first, counts = _spans(values_of(matrix), spread)
    ends = counts.cumsum()
    return np.stack([first, ends - counts, ends, ends], axis=1).astype(np.int32)


def band_weights(matrix: Table, precision: DType, spread: int = 1) -> Array:
    values = values_of(matrix)
    padded = np.pad(values, ((0, 0), (0, TAPS)))
    runs = zip(padded, *_spans(values, spread), strict=True)
    return np.concatenate([row[at : at + count] for row, at, count in runs]).astype(precision)
