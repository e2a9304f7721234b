"""One level of the transform along one axis, as problems for the polyphase engine."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ferrum_numba.core.dispatch import call
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Operation
from ferrum_numba.core.promotion import computed_as, kind_of_dtype
from ferrum_numba.signal.polyphase.problem import WRAP_EVEN, Filtering, Rate, operation
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.composite import Composite, Placeholder
from ferrum_numba.tensor.designs import Design
from ferrum_numba.tensor.shapes import replaced
from ferrum_numba.tensor.windows import strided

Step = tuple[Design, str, int]  # the filters, the extension and the axis

# The engine's name for each of PyWavelets' modes, in the order of their numbers in `pywt.Modes`.
_MODES = {
    "zero": "constant",
    "symmetric": "symmetric",
    "constant": "edge",
    "smooth": "smooth",
    "periodic": "wrap",
    "periodization": WRAP_EVEN,
    "reflect": "reflect",
    "antisymmetric": "antisymmetric",
    "antireflect": "antireflect",
}
_EXTENSIONS: dict[Any, str] = {**_MODES, **dict(enumerate(_MODES.values())), "per": WRAP_EVEN}
_LOW, _HIGH = 2, 3  # the rows of the filters that reconstruct


def extension_of(mode: Any) -> str:
    if mode not in _EXTENSIONS:
        raise ValueError(f"Unknown mode {mode!r}; use one of {', '.join(_MODES)}")
    return _EXTENSIONS[mode]


def _result_dtype(dtype: DType) -> DType:
    return np.dtype(np.float64) if kind_of_dtype(dtype) in "bi" else computed_as(dtype)


def result_of(problem: Filtering) -> Layout:
    return Layout.contiguous(problem.shape, problem.dtype)


def decomposition(data: Layout, filters: Design, extension: str, axis: int) -> Filtering:
    axis = normalize_axis_index(axis, data.ndim, "axis")
    size, length = data.shape[axis], filters.shape[1]
    least = 2 if extension in ("reflect", "antireflect") else 1
    if size < least:
        raise ValueError(
            f"data has length {size} along axis {axis}; this mode needs {least} or more"
        )
    offset, outputs = (length // 2, size + 1) if extension == WRAP_EVEN else (1, size + length - 1)
    band = Layout.contiguous(replaced(data.shape, axis, outputs // 2), _result_dtype(data.dtype))
    bank, rate = Design(filters.values[None, :2]), Rate(1, 2, offset, length)
    return Filtering(band.shape, band.dtype, axis, bank, rate, extension, other_results=(band,))


def reconstruction(
    band: Layout, filters: Design, extension: str, axis: int, rows: tuple[int, ...] = (_LOW, _HIGH)
) -> Filtering:
    axis = normalize_axis_index(axis, band.ndim, "axis")
    size, length = band.shape[axis], filters.shape[1]
    offset, outputs = length - 2, 2 * size - length + 2
    if is_periodic := extension == WRAP_EVEN:
        offset, outputs = length // 2 - 1, 2 * size
    if outputs < 1:
        raise ValueError(
            f"the coefficients have length {size} along axis {axis}, too few for a filter of "
            f"{length}; use the wavelet and the mode that made them"
        )
    return Filtering(
        replaced(band.shape, axis, outputs), _result_dtype(band.dtype), axis,
        Design(filters.values[list(rows), None]), Rate(2, 1, offset, length),
        "wrap" if is_periodic else "constant",
    )  # fmt: skip


def check_one_shape(shapes: Iterable[tuple[int, ...]]) -> None:
    if len(distinct := sorted(set(shapes))) > 1:
        raise ValueError(f"the coefficients must have one shape, got {distinct}")


def _from_both(low: Layout, high: Layout, filters: Design, extension: str, axis: int) -> Filtering:
    check_one_shape((low.shape, high.shape))
    return reconstruction(low, filters, extension, axis)


_DECOMPOSE = operation(decomposition, "data")
_FROM_ONE, _FROM_BOTH = operation(reconstruction, "coefficients"), operation(_from_both, "cA", "cD")


def decompose(
    data: Any, filters: Design, extension: str, axis: int, out: Any = None
) -> tuple[Any, Any]:
    return call(_DECOMPOSE, (filters, extension, operator.index(axis)), data, out)


def _check_levels(data: Layout, step: Step, count: int) -> Composite:
    bands = [data]
    for _ in range(count):
        bands.append(result_of(decomposition(bands[-1], *step)))

    def steps(x: Placeholder, last: Placeholder, *details: Placeholder) -> None:
        for detail in details[::-1]:
            low = last if detail is details[0] else x.temporary(detail.shape, detail.dtype)
            x, _ = decompose(x, *step, out=(low, detail))

    return Composite(bands[-1].shape, bands[-1].dtype, steps, other_results=tuple(bands[:0:-1]))


# One or more levels, with the results of `wavedec`.
DECOMPOSE_LEVELS = Operation("composite", _check_levels, ("data",))


def _alike(low: Any, high: Any) -> tuple[Any, Any]:
    """As in PyWavelets, bands that would give different dtypes give double precision."""
    first, second = strided(low).dtype, strided(high).dtype
    if first == second:
        return low, high
    dtype = _result_dtype(first)
    if dtype != _result_dtype(second):
        dtype = np.dtype(np.complex128 if "c" in (first.kind, second.kind) else np.float64)
    return xp.astype(low, dtype, copy=False), xp.astype(high, dtype, copy=False)


def reconstruct(
    low: Any, high: Any, filters: Design, extension: str, axis: int, out: Any = None
) -> Any:
    """A band that is None stands for zeros, and costs nothing."""
    options = filters, extension, operator.index(axis)
    if low is None and high is None:
        raise ValueError("every band is None; at least one array of coefficients is needed")
    if low is None or high is None:
        band, row = (high, _HIGH) if low is None else (low, _LOW)
        return call(_FROM_ONE, (*options, (row,)), band, out)
    if getattr(low, "dtype", 0) is not getattr(high, "dtype", 1):
        low, high = _alike(low, high)
    return call(_FROM_BOTH, options, low, out, high)
