"""Transfer functions with no feedback or with many delays: a convolution, and then the feedback.

The direct form's state is what the past adds to the coming outputs. So `zi` is added to the start
of the full convolution, whose end is the numerator's share of the last state.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from ferrum_numba.blas.composite import Composite, Placeholder
from ferrum_numba.core.dispatch import call
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout
from ferrum_numba.signal import polyphase
from ferrum_numba.signal.recursive import checks
from ferrum_numba.signal.recursive.cascade import Cascade
from ferrum_numba.signal.recursive.steps import MOST_DIRECT_STATES, Filter, Padding, extend
from ferrum_numba.tensor.designs import Array, Design, resident
from ferrum_numba.tensor.elementwise.functions import copyto
from ferrum_numba.tensor.elementwise.table import add, multiply
from ferrum_numba.tensor.shapes import replaced
from ferrum_numba.tensor.strided import Strided
from ferrum_numba.tensor.views import flip, narrow, squeeze
from ferrum_numba.tensor.windows import native, new_like, strided


def is_long(b: Design, a: Design) -> bool:
    poles = math.prod(a.shape) - 1
    return not poles or max(poles, math.prod(b.shape) - 1) > MOST_DIRECT_STATES


def _add_to_start(total: Placeholder, axis: int, terms: Placeholder) -> None:
    count = min(total.shape[axis], terms.shape[axis])
    start = narrow(total, axis, 0, count)
    add(start, narrow(terms, axis, 0, count), out=start)


def _from(x: Strided, axis: int, start: int) -> Any:
    return narrow(x, axis, start, max(0, x.shape[axis] - start))


def _check_feedback(full: Layout, *arguments: Any) -> Composite:
    *given, a, axis, length, order = arguments
    poles = Filter(checks.as_section(np.ones(1), a.values), full.dtype, axis)
    has_poles, shape = a.shape[0] > 1 and length > 0, replaced(full.shape, axis, length)

    def from_rest(full: Placeholder, y: Placeholder) -> None:
        poles.run(narrow(full, axis, 0, length), y)

    def from_state(full: Placeholder, zi: Placeholder, y: Placeholder, zf: Placeholder) -> None:
        copyto(y, narrow(full, axis, 0, length))
        _add_to_start(y, axis, zi)
        copyto(zf, 0)
        _add_to_start(zf, axis, _from(full, axis, length))
        _add_to_start(zf, axis, _from(zi, axis, length))
        if has_poles:
            fed_back = y.temporary(poles.state_shape(y.shape), y.dtype)
            poles.run(y, y, last=fed_back)
            _add_to_start(zf, axis, squeeze(fed_back, 0))

    if not given:
        return Composite(shape, full.dtype, from_rest)
    last = Layout.contiguous(replaced(shape, axis, order), full.dtype)
    return Composite(shape, full.dtype, from_state, other_results=(last,))


def _check_padded(x: Layout, dtype: DType, axis: int, padding: Padding) -> Composite:
    edge, length = padding.length, x.shape[axis]

    def steps(x: Placeholder, padded: Placeholder) -> None:
        copyto(narrow(padded, axis, edge, length), x)
        extend(
            x, axis, padding.kind, narrow(padded, axis, 0, edge), _from(padded, axis, edge + length)
        )

    return Composite(replaced(x.shape, axis, length + 2 * edge), dtype, steps)


_FEEDBACK, _FEEDBACK_FROM = (
    checks.filtering(_check_feedback),
    checks.filtering(_check_feedback, "zi"),
)
_PADDED = checks.filtering(_check_padded)


@functools.lru_cache(maxsize=64)
def _normalized(b: Design, a: Design, dtype: DType) -> tuple[Design, Design]:
    numerator, denominator = checks.normalized(b, a, dtype)
    return Design(numerator), Design(denominator)


def _convolved(taps: Design, x: Strided, axis: int) -> Strided:
    if not x.size:
        return new_like(
            x,
            replaced(x.shape, axis, x.shape[axis] and x.shape[axis] + taps.shape[0] - 1),
            taps.dtype,
        )
    return strided(polyphase.upfirdn(taps.values, x, axis=axis))


def _filtered(b: Design, a: Design, x: Strided, axis: int, zi: Any) -> Any:
    full, length = _convolved(b, x, axis), x.shape[axis]
    options = a, axis, length, max(*b.shape, *a.shape) - 1
    if zi is not None:
        return call(_FEEDBACK_FROM, options, full, None, zi)
    return (
        call(_FEEDBACK, options, full) if a.shape[0] > 1 else native(narrow(full, axis, 0, length))
    )


def lfilter(x: Any, zi: Any, b: Design, a: Design, axis: int) -> Any:
    x, given = strided(x), [] if zi is None else [strided(zi)]
    axis = checks.checked_axis(x, axis)
    b, a = _normalized(b, a, checks.result_dtype(b, a, x, *given))
    for state in given:
        checks.checked_state(x, state, axis, max(*b.shape, *a.shape) - 1)
    return _filtered(b, a, x, axis, zi)


@functools.lru_cache(maxsize=64)
def _autocorrelation(b: Design) -> Design:
    taps: Array = b.values.astype(np.promote_types(b.dtype, np.float64))
    return Design(np.convolve(taps, taps[::-1]).astype(b.dtype))


@functools.lru_cache(maxsize=64)
def _steady_state(b: Design, a: Design, trailing_axes: int) -> Design:
    cascade = Cascade.of(checks.as_section(b.values, a.values), b.dtype)
    return Design(cascade.steady_state().reshape(-1, *[1] * trailing_axes))


def filtfilt(x: Any, b: Design, a: Design, axis: int, padtype: Any, padlen: int | None) -> Any:
    x = strided(x)
    axis, dtype = checks.checked_axis(x, axis), checks.result_dtype(checks.inexact(b, a), x)
    b, a = _normalized(b, a, dtype)
    order, length = max(*b.shape, *a.shape) - 1, x.shape[axis]
    padding = checks.checked_padding(padtype, padlen, order + 1, length)
    if not order:
        raise ValueError("b and a have one coefficient each; one of them must have at least 2")
    if a.shape[0] == 1 and padding.length >= order:  # neither pass's start reaches the result
        padded = strided(call(_PADDED, (dtype, axis, padding._replace(length=order)), x))
        return native(
            narrow(_convolved(_autocorrelation(b), padded, axis), axis, 2 * order, length)
        )
    y = strided(call(_PADDED, (dtype, axis, padding), x))
    steady = resident(_steady_state(b, a, x.ndim - 1 - axis), x)
    for _ in range(2):
        zi = multiply(narrow(y, axis, 0, 1), steady)
        y = flip(strided(_filtered(b, a, y, axis, zi)[0]), axis)
    return native(narrow(y, axis, padding.length, length))
