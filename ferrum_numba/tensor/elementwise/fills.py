"""Arrays whose elements follow from their coordinates."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ferrum_numba.core.device import Device
from ferrum_numba.core.dispatch import call
from ferrum_numba.core.dtypes import DType, as_dtype
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.promotion import computed_as, kind_of_dtype, real_dtype
from ferrum_numba.core.room import check_countable
from ferrum_numba.tensor.assignment import assign
from ferrum_numba.tensor.creation import asarray, empty
from ferrum_numba.tensor.data_types import result_type
from ferrum_numba.tensor.elementwise.formulas import (
    Replayed,
    check_dtype,
    check_supported,
    trace_own,
)
from ferrum_numba.tensor.elementwise.functions import copyto
from ferrum_numba.tensor.elementwise.walk import Mapped, mapping
from ferrum_numba.tensor.filled import creator, filled_like, nothing_on, zeros
from ferrum_numba.tensor.shapes import as_shape
from ferrum_numba.tensor.strided import Strided
from ferrum_numba.tensor.tensor import Tensor
from ferrum_numba.tensor.views import diagonal
from ferrum_numba.tensor.windows import strided

__all__ = ["arange", "eye", "full", "linspace", "tri", "tril", "triu"]

Place = Device | str | None
_FLOAT64, _REAL = np.dtype(np.float64), {int, float}


@functools.cache
def _formula(function: Callable[..., Any], dtypes: tuple[DType, ...]) -> Replayed:
    """`function` of operands of these dtypes and then of one index."""
    kinds = "".join(map(kind_of_dtype, dtypes)) + "i"
    floats = [computed_as(real_dtype(d)) for d in dtypes if kind_of_dtype(d) in "fc"]
    graph = trace_own(function, kinds, max(floats, default=_FLOAT64), dict(enumerate(dtypes)))
    return Replayed(graph, (None,) * len(kinds))


def _generator(function: Callable[..., Any], *inputs: str, weights: tuple[int, ...]) -> Any:
    """`function(*inputs, index)` over a shape, where `weights` are those of the last axes."""

    def check(*arguments: Any) -> Mapped:
        *operands, shape, dtype = arguments
        check_supported(inputs, operands)
        check_dtype("the result", dtype)
        formula = _formula(function, tuple(operand.dtype for operand in operands))
        index = (*[0] * (len(shape) - len(weights)), *weights)
        return Mapped(shape, dtype, formula, indices=(index,))

    return mapping(check, *inputs)


def creator_by_index(function: Callable[..., Any], *inputs: str, weights: tuple[int, ...]) -> Any:
    """The same for numbers alone, as a `filled.creator`."""
    operation = _generator(function, *inputs, weights=weights)

    def fill(out: Strided, first: Any, *others: Any) -> None:
        call(operation, (out.shape, out.dtype), first, out, *others)

    return creator(fill, *inputs)


def _on_host(number: Any) -> Any:
    """A Python number from a number or a 0-d array of any kind."""
    if type(number) in _REAL:
        return number
    if isinstance(number, np.generic):
        return number.item()
    if isinstance(number, int | float | complex):
        return number
    array = asarray(number, device="cpu").numpy()
    if array.ndim:
        raise TypeError(f"start, stop and step must be numbers, got shape {array.shape}")
    return array.item()


def full(
    shape: int | Sequence[int],
    fill_value: Any,
    dtype: DTypeLike | None = None,
    *,
    device: Place = None,
) -> Tensor:
    """A Tensor filled with a number, or with an array that broadcasts to `shape`."""
    if isinstance(fill_value, (int, float, complex, np.number, np.bool_)):
        wanted = strided(fill_value).dtype if dtype is None else as_dtype(dtype)
        return filled_like(nothing_on(device), as_shape(shape), wanted, fill_value)
    source = asarray(fill_value, device=device)
    result = empty(shape, source.dtype if dtype is None else dtype, device=source.device)
    copyto(result, source, "unsafe")
    return result


_ramp = creator_by_index(lambda start, step, i: start + i * step, "start", "step", weights=(1,))


@functools.lru_cache(maxsize=256)
def _whole_ramp(first: int, second: int, count: int, dtype: DType) -> tuple[np.int64, ...]:
    """Its start and its step, wrapped."""
    np.array([first, second][: max(count, 0)], dtype)  # raises as NumPy does if they do not fit
    return tuple(np.int64((n + 2**63) % 2**64 - 2**63) for n in (first, second - first))


def arange(
    start: Any,
    /,
    stop: Any = None,
    step: Any = 1,
    dtype: DTypeLike | None = None,
    *,
    device: Place = None,
) -> Tensor:
    """start + i * step, up to but not including `stop`; from 0 if only one bound is given.

    Floats are computed in float64 and rounded once.
    """
    if stop is None:
        start, stop = 0, start
    start, stop, step = _on_host(start), _on_host(stop), _on_host(step)
    whole = isinstance(start, int) and isinstance(stop, int) and isinstance(step, int)
    wanted = as_dtype(dtype if dtype is not None else np.int64 if whole else np.float64)
    if step == 0:
        raise ZeroDivisionError("step is 0; it must be positive or negative")
    if not whole and not math.isfinite((stop - start) / step):
        raise ValueError(f"start, stop and step must give a finite length, got {start, stop, step}")
    count = -((start - stop) // step) if whole else math.ceil((stop - start) / step)
    like, shape = nothing_on(device), (count if count > 0 else 0,)
    if wanted.kind == "b" and count > 2:
        raise TypeError(f"dtype is bool, which cannot count to {count}; use an integer dtype")
    if wanted.kind not in "iu":
        spacing = float(step if whole else start + step - start)
        return _ramp(like, shape, wanted, float(start), spacing)
    return _ramp(like, shape, wanted, *_whole_ramp(int(start), int(start + step), count, wanted))


def _spaced(start: Any, step: Any, stop: Any, last: Any, i: Any) -> Any:
    return np.where(i == last, stop, start + i * step)


_LINSPACE_INPUTS = "start", "step", "stop", "last"
_linspace = creator_by_index(_spaced, *_LINSPACE_INPUTS, weights=(1,))
_whole_linspace = creator_by_index(
    lambda *x: np.floor(_spaced(*x)), *_LINSPACE_INPUTS, weights=(1,)
)


def linspace(
    start: Any,
    stop: Any,
    /,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike | None = None,
    *,
    device: Place = None,
) -> Any:
    """`num` evenly spaced numbers between two numbers, computed in float64 and rounded once."""
    if operator.index(num) < 0:
        raise ValueError(f"num must not be negative, got {num}")
    check_countable(as_shape(num), 1)
    if dtype is None:
        dtype = float if {type(start), type(stop)} <= _REAL else result_type(start, stop, 1.0)
    start, stop = _on_host(start), _on_host(stop)
    number: Any = complex if isinstance(start + stop, complex) else float
    start, stop, steps = number(start), number(stop), int(num) - bool(endpoint)
    step = (stop - start) / max(steps, 1)
    wanted = as_dtype(dtype)
    create, last = _whole_linspace if wanted.kind in "iu" else _linspace, np.int64(steps or -1)
    result = create(nothing_on(device), as_shape(num), wanted, start, step, stop, last)
    return (result, step if steps > 0 else math.nan) if retstep else result


_MAIN, _FAR = np.int64(0), 2**62
_WORTH_CLEARING = 1 << 17  # elements, from which a CPU is quicker to write the ones apart
_DIAGONAL = -1, 1  # the column minus the row
_eye = creator_by_index(lambda k, diagonal: diagonal == k, "k", weights=_DIAGONAL)
_tri = creator_by_index(lambda k, diagonal: diagonal <= k, "k", weights=_DIAGONAL)
_TRIL = _generator(lambda x, k, d: np.where(d <= k, x, False), "x", "k", weights=_DIAGONAL)
_TRIU = _generator(lambda x, k, d: np.where(d >= k, x, False), "x", "k", weights=_DIAGONAL)


def _diagonal(k: int) -> np.int64:
    return _MAIN if type(k) is int and not k else np.int64(max(-_FAR, min(operator.index(k), _FAR)))


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    k: int = 0,
    dtype: DTypeLike | None = None,
    *,
    device: Place = None,
) -> Tensor:
    """Ones on diagonal `k`, which counts upwards from the main one, and zeros elsewhere."""
    shape = as_shape((n_rows, n_rows if n_cols is None else n_cols))
    wanted = as_dtype(float if dtype is None else dtype)
    like = nothing_on(device)
    if math.prod(shape) < _WORTH_CLEARING or like.device.type != "cpu":
        return _eye(like, shape, wanted, _diagonal(k))
    result = zeros(shape, wanted, device=like.device)
    line = diagonal(result, k)
    line._writable = True
    assign(line, True)
    return result


def tri(
    n_rows: int,
    n_cols: int | None = None,
    /,
    k: int = 0,
    dtype: DTypeLike | None = None,
    *,
    device: Place = None,
) -> Tensor:
    """Ones on and below diagonal `k`, and zeros above."""
    shape = as_shape((n_rows, n_rows if n_cols is None else n_cols))
    wanted = as_dtype(float if dtype is None else dtype)
    return _tri(nothing_on(device), shape, wanted, _diagonal(k))


def _triangle(generator: Any) -> Any:
    def check(x: Layout, k: Layout) -> Mapped:
        if x.ndim == 0:
            raise ValueError("x has no axes; a triangle needs a matrix or a stack of them")
        return generator.check(x, k, x.shape * 2 if x.ndim == 1 else x.shape, x.dtype)

    return mapping(check, "x", "k")


_LOWER, _UPPER = _triangle(_TRIL), _triangle(_TRIU)


def tril(x: Any, /, k: int = 0, *, out: Any = None) -> Any:
    """Each matrix in the last two axes, with zeros above diagonal `k`."""
    return call(_LOWER, (), x, out, _diagonal(k))


def triu(x: Any, /, k: int = 0, *, out: Any = None) -> Any:
    """Each matrix in the last two axes, with zeros below diagonal `k`."""
    return call(_UPPER, (), x, out, _diagonal(k))
