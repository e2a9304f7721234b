"""Checking a convolution's arguments, and stating which part of the full result it asks for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.promotion import promote_types
from ferrum_numba.fft.problem import complex_dtype, resolve_axes, working_precision
from ferrum_numba.tensor.elementwise.formulas import check_supported
from ferrum_numba.tensor.strided import Shape

INPUTS = "in1", "in2"
_MODES = "full", "same", "valid"
_BOUNDARIES = {
    "fill": "constant", "pad": "constant", "wrap": "wrap", "circular": "wrap",
    "symm": "reflect", "symmetric": "reflect",
}  # fmt: skip


@dataclass(frozen=True)
class Convolution:
    """The elements from `starts` on of the full convolution over `axes`. The others broadcast.

    With `correlates`, in2 is reversed and conjugated. `bits` bound the inputs if they are integers.
    The method "any" is "auto" where NaN may spread as it does in an FFT. A `boundary` says how
    in1 goes on beyond its edges, and `exchanged` that in1 and in2 then change places.
    """

    shape: Shape
    dtype: DType
    axes: tuple[int, ...] = ()
    starts: Shape = ()
    method: str = "any"
    correlates: bool = False
    bits: tuple[int, ...] = ()
    boundary: str | None = None
    fill: complex = 0
    exchanged: bool = False
    batch_axes: tuple[int, ...] = ()


def _check_pair(in1: Layout, in2: Layout, mode: str) -> None:
    check_supported(INPUTS, (in1, in2))
    if in1.ndim != in2.ndim:
        raise ValueError(
            "in1 and in2 should have the same dimensionality, "
            f"got shapes {in1.shape} and {in2.shape}"
        )
    if mode not in _MODES:
        raise ValueError(f"mode is {mode!r}; acceptable mode flags are 'valid', 'same', or 'full'")


def _second_is_larger(in1: Layout, in2: Layout, axes: Sequence[int]) -> bool:
    gaps = [in1.shape[axis] - in2.shape[axis] for axis in axes]
    if min(gaps, default=0) < 0 < max(gaps, default=0):
        raise ValueError(
            "For 'valid' mode, one must be at least as large as the other in every dimension; "
            f"in1 has shape {in1.shape} and in2 has shape {in2.shape}"
        )
    return min(gaps, default=0) < 0


def _windowed(
    in1: Layout, in2: Layout, mode: str, over: Sequence[int], dtype: DType
) -> Convolution:
    axes = tuple(sorted(a for a in over if 1 not in (in1.shape[a], in2.shape[a])))
    shape, starts = [], []
    for axis, (n, k) in enumerate(zip(in1.shape, in2.shape, strict=True)):
        if axis not in axes and n != k and 1 not in (n, k):
            raise ValueError(
                f"incompatible shapes for in1 and in2: {in1.shape} and {in2.shape}; "
                f"axis {axis} is not convolved, so it must broadcast"
            )
        full = max(0, n + k - 1) if axis in over else max(n, k)
        size = n if mode == "same" else abs(n - k) + 1 if mode == "valid" and axis in axes else full
        shape.append(size)
        starts.append((full - size) // 2)
    return Convolution(tuple(shape), dtype, axes, tuple(starts))


def check_by_fft(in1: Layout, in2: Layout, mode: str, axes: tuple[int, ...] | None) -> Convolution:
    _check_pair(in1, in2, mode)
    if not in1.size or not in2.size:
        return Convolution((0,), np.dtype(np.float64))
    if in1.ndim and axes == ():
        raise ValueError("when provided, axes cannot be empty; pass None for all of them")
    over = resolve_axes(in1.ndim, range(in1.ndim) if axes is None or not in1.ndim else axes)
    problem = _windowed(in1, in2, mode, over, promote_types(in1.dtype, in2.dtype))
    if mode == "valid":
        _second_is_larger(in1, in2, problem.axes)
    if not problem.axes:
        return problem
    precision = max(working_precision(in1.dtype), working_precision(in2.dtype))
    return replace(
        problem, dtype=complex_dtype(precision) if problem.dtype.kind == "c" else precision
    )


def check_by_method(
    in1: Layout, in2: Layout, mode: str, method: str, correlates: bool, bits: tuple[int, ...] = ()
) -> Convolution:
    _check_pair(in1, in2, mode)
    if method not in ("auto", "direct", "fft"):
        raise ValueError(
            f"method is {method!r}; acceptable method flags are 'auto', 'direct', or 'fft'"
        )
    if in1.ndim == 1 and not (in2.size and (in1.size or mode == "same")):
        raise ValueError(f"{INPUTS[in2.size == 0]} cannot be empty; it needs at least one element")
    if mode == "valid":
        _second_is_larger(in1, in2, range(in1.ndim))
    problem = _windowed(in1, in2, mode, range(in1.ndim), promote_types(in1.dtype, in2.dtype))
    bits = bits or tuple(1 if x.dtype.kind == "b" else 8 * x.dtype.itemsize for x in (in1, in2))
    return replace(problem, method=method, correlates=correlates, bits=bits)


def _cast_fill(fill: complex, dtype: DType) -> complex:
    if dtype.kind == "c" or (dtype.kind not in "iu" and not isinstance(fill, complex)):
        return fill
    if isinstance(fill, complex) or not np.iinfo(dtype).min <= fill <= np.iinfo(dtype).max:
        raise ValueError(
            f"could not cast `fillvalue` directly to the output type: it is {fill}, and the "
            f"result has dtype {dtype}; convert an input to a dtype that holds it"
        )
    return int(fill)


def check_planes(
    in1: Layout, in2: Layout, mode: str, boundary: str, fill: complex, correlates: bool
) -> Convolution:
    if not in1.ndim == in2.ndim == 2:
        name = "correlate2d" if correlates else "convolve2d"
        raise ValueError(f"{name} inputs must both be 2-D arrays, got {in1.shape} and {in2.shape}")
    problem = check_by_method(in1, in2, mode, "direct", correlates)
    if boundary not in _BOUNDARIES:
        raise ValueError(
            f"boundary is {boundary!r}; acceptable boundary flags are 'fill', 'circular' "
            "(or 'wrap'), and 'symmetric' (or 'symm')"
        )
    fill = _cast_fill(fill, problem.dtype) if _BOUNDARIES[boundary] == "constant" else 0
    if correlates and mode == "same":  # SciPy centres an even kernel the other way here
        problem = replace(problem, starts=tuple(k // 2 for k in in2.shape))
    exchanged = mode == "valid" and _second_is_larger(in1, in2, (0, 1))
    return replace(problem, boundary=_BOUNDARIES[boundary], fill=fill, exchanged=exchanged)
