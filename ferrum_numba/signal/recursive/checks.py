"""Checking the filters' arguments. It happens once for each design and layout."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Operation
from ferrum_numba.core.promotion import promote_types
from ferrum_numba.signal.recursive.long_filters import transfer_function
from ferrum_numba.signal.recursive.steps import PAD_TYPES, Filter, Padding
from ferrum_numba.tensor.composite import Composite
from ferrum_numba.tensor.designs import Array, Design
from ferrum_numba.tensor.elementwise.formulas import check_dtype
from ferrum_numba.tensor.shapes import replaced
from ferrum_numba.tensor.views import expand_dims


def checked_axis(x: Any, axis: int) -> int:
    if not x.ndim:
        raise ValueError("x must be at least 1-D, got a 0-D array")
    check_dtype("x", x.dtype)
    return normalize_axis_index(axis, x.ndim, "axis")


def _result_dtype(*operands: Any) -> DType:
    dtype = promote_types(*(operand.dtype for operand in operands))
    if dtype.char not in "fdFD":
        raise NotImplementedError(
            f"input type '{dtype}' is not supported; the signal, the coefficients or zi must be "
            "float32, float64, complex64 or complex128"
        )
    return dtype


def filtered_as(dtype: DType) -> DType:
    """SciPy's rule where the data alone decides: integers and half precision give float64."""
    return dtype if dtype.char in "fdFD" else np.dtype(np.float64)


def _inexact(*designs: Design) -> Layout:
    """What stands for a steady state in `result_dtype`: whole coefficients give float64."""
    dtype = promote_types(*(design.dtype for design in designs))
    return Layout((), (), np.dtype(np.float64) if dtype.kind in "biu" else dtype)


def _sections_of(sos: Design) -> Array:
    values = np.atleast_2d(sos.values)
    if values.ndim != 2 or values.shape[1] != 6 or not values.size:
        raise ValueError(f"sos array must be 2D, of shape (n_sections, 6); got shape {sos.shape}")
    if not (values[:, 3] == 1).all():
        raise ValueError(f"sos[:, 3] should be all ones, got {values[:, 3]}")
    return values.reshape(-1, 2, 3)


def _normalized(b: Design, a: Design, dtype: DType) -> tuple[Array, Array]:
    """Divided by `a[0]` in the precision of the result, as SciPy divides them."""
    for name, design in ("b", b), ("a", a):
        if len(design.shape) > 1 or 0 in design.shape:
            raise ValueError(f"{name} must be a non-empty 1d array, got shape {design.shape}")
    numerator, denominator = (np.atleast_1d(each.values).astype(dtype) for each in (b, a))
    if denominator[0] == 0 and len(denominator) > 1:
        raise ValueError("a[0] is 0; the denominator must start with a number that is not")
    return numerator / denominator[0], np.concatenate(
        [[1], denominator[1:] / denominator[0]], dtype=dtype
    )


def _checked_state(x: Any, zi: Any, axis: int, order: int) -> tuple[int, ...]:
    """The shape of `lfilter`'s last state, to which `zi` must broadcast along the batch."""
    shape = replaced(x.shape, axis, order)
    sizes = zip(zi.shape, shape, strict=False)
    if zi.ndim != x.ndim or zi.shape[axis] != order or any(n not in (1, m) for n, m in sizes):
        raise ValueError(f"Unexpected shape for zi: expected {shape}, found {zi.shape}")
    return shape


def _checked_padding(padtype: Any, padlen: int | None, taps: int, length: int) -> Padding:
    if padtype not in PAD_TYPES:
        raise ValueError(f"padtype must be 'even', 'odd', 'constant', or None, got {padtype!r}")
    edge = 0 if padtype is None else 3 * taps if padlen is None else max(0, operator.index(padlen))
    if length <= edge:
        raise ValueError(
            f"x has length {length} along the axis, which must be greater than padlen, {edge}"
        )
    return Padding(padtype, edge)


def over_lines(x: Layout, dtype: DType, axis: int, steps: Any, *states: Any) -> Composite:
    batch_axes = tuple(each for each in range(x.ndim) if each != axis)
    others = tuple(Layout.contiguous(shape, dtype) for shape in states)
    return Composite(x.shape, dtype, steps, batch_axes, others)


def _check_sosfilt(x: Layout, *arguments: Any) -> Composite:
    *given, sos, axis = arguments
    axis = checked_axis(x, axis)
    cascade = Filter(_sections_of(sos), _result_dtype(sos, x, *given), axis)
    if not x.shape[axis]:
        raise ValueError(f"x has shape {x.shape}, with no samples along axis {axis}")
    if not given:
        return over_lines(x, cascade.dtype, axis, cascade.run)
    shape = cascade.state_shape(x.shape)
    if given[0].shape != shape:
        raise ValueError(
            f"Invalid zi shape. With axis={axis}, x of shape {x.shape} and {shape[0]} sections, "
            f"zi must have shape {shape}, got {given[0].shape}"
        )
    return over_lines(x, cascade.dtype, axis, cascade.resume, shape)


def _check_lfilter(x: Layout, *arguments: Any) -> Composite:
    *given, b, a, axis = arguments
    axis, dtype = checked_axis(x, axis), _result_dtype(b, a, x, *given)
    section = transfer_function(*_normalized(b, a, dtype), dtype, axis)
    if not given:
        return over_lines(x, dtype, axis, section.run)

    def steps(x: Any, zi: Any, y: Any, zf: Any) -> None:
        section.resume(x, expand_dims(zi), y, expand_dims(zf))

    shape = _checked_state(x, given[0], axis, section.sections.shape[-1] - 1)
    return over_lines(x, dtype, axis, steps, shape)


def _zero_phase(x: Layout, cascade: Filter, taps: int, padtype: Any, padlen: Any) -> Composite:
    padding = _checked_padding(padtype, padlen, taps, x.shape[cascade.axis])
    return over_lines(x, cascade.dtype, cascade.axis, partial(cascade.both_ways, padding))


def _check_sosfiltfilt(x: Layout, sos: Design, axis: int, *padding: Any) -> Composite:
    sections, axis = _sections_of(sos), checked_axis(x, axis)
    taps = 2 * len(sections) + 1 - int((sections[:, :, 2] == 0).sum(axis=0).min())
    return _zero_phase(x, Filter(sections, _result_dtype(_inexact(sos), x), axis), taps, *padding)


def _check_filtfilt(x: Layout, b: Design, a: Design, axis: int, *padding: Any) -> Composite:
    axis, dtype = checked_axis(x, axis), _result_dtype(_inexact(b, a), x)
    section = transfer_function(*_normalized(b, a, dtype), dtype, axis)
    return _zero_phase(x, section, section.sections.shape[-1], *padding)


def _filtering(check: Callable[..., Composite], *others: str) -> Operation:
    return Operation("composite", check, ("x", *others), design_inputs=others, in_place=True)


SOSFILT, SOSFILT_FROM = _filtering(_check_sosfilt), _filtering(_check_sosfilt, "zi")
LFILTER, LFILTER_FROM = _filtering(_check_lfilter), _filtering(_check_lfilter, "zi")
SOSFILTFILT, FILTFILT = _filtering(_check_sosfiltfilt), _filtering(_check_filtfilt)
