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
from ferrum_numba.tensor.filled import filled
from ferrum_numba.tensor.tensor import Tensor
from ferrum_numba.tensor.windows import strided

__all__ = ["arange", "eye", "full", "linspace", "tri", "tril", "triu"]

Place = Device | str | None
_FLOAT64 = np.dtype(np.float64)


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


def _generate(operation: Any, result: Tensor, first: Any, *others: Any) -> Tensor:
    return call(operation, (result.shape, result.dtype), first, result, *others)


def _on_host(number: Any) -> Any:
    """A Python number from a number or a 0-d array of any kind."""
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
        return filled(shape, fill_value, wanted, device)
    source = asarray(fill_value, device=device)
    result = empty(shape, source.dtype if dtype is None else dtype, device=source.device)
    copyto(result, source, "unsafe")
    return result


_RAMP = _generator(lambda start, step, i: start + i * step, "start", "step", weights=(1,))


def _wrapped(number: int) -> np.int64:
    return np.int64((number + 2**63) % 2**64 - 2**63)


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
    start, stop, step = map(_on_host, (0, start, step) if stop is None else (start, stop, step))
    whole = all(isinstance(number, int) for number in (start, stop, step))
    wanted = as_dtype(dtype if dtype is not None else np.int64 if whole else np.float64)
    if step == 0:
        raise ZeroDivisionError("step is 0; it must be positive or negative")
    if not whole and not math.isfinite((stop - start) / step):
        raise ValueError(f"start, stop and step must give a finite length, got {start, stop, step}")
    count = -((start - stop) // step) if whole else math.ceil((stop - start) / step)
    result = empty(max(count, 0), dtype=wanted, device=device)
    if wanted.kind == "b" and count > 2:
        raise TypeError(f"dtype is bool, which cannot count to {count}; use an integer dtype")
    if wanted.kind not in "iu":
        return _generate(
            _RAMP, result, float(start), float(step if whole else start + step - start)
        )
    first, second = int(start), int(start + step)
    np.array([first, second][: result.size], wanted)  # raises as NumPy does if they do not fit
    return _generate(_RAMP, result, _wrapped(first), _wrapped(second - first))


def _spaced(start: Any, step: Any, stop: Any, last: Any, i: Any) -> Any:
    return np.where(i == last, stop, start + i * step)


_LINSPACE_INPUTS = "start", "step", "stop", "last"
_LINSPACE = _generator(_spaced, *_LINSPACE_INPUTS, weights=(1,))
_WHOLE_LINSPACE = _generator(lambda *x: np.floor(_spaced(*x)), *_LINSPACE_INPUTS, weights=(1,))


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
    dtype = result_type(start, stop, 1.0) if dtype is None else dtype
    start, stop = _on_host(start), _on_host(stop)
    number: Any = complex if isinstance(start + stop, complex) else float
    start, stop, steps = number(start), number(stop), int(num) - bool(endpoint)
    step = (stop - start) / max(steps, 1)
    result = empty(num, dtype=dtype, device=device)
    operation = _WHOLE_LINSPACE if result.dtype.kind in "iu" else _LINSPACE
    _generate(operation, result, start, step, stop, np.int64(steps or -1))
    return (result, step if steps > 0 else math.nan) if retstep else result


_DIAGONAL = -1, 1  # the column minus the row
_EYE = _generator(lambda k, diagonal: diagonal == k, "k", weights=_DIAGONAL)
_TRI = _generator(lambda k, diagonal: diagonal <= k, "k", weights=_DIAGONAL)
_TRIL = _generator(lambda x, k, d: np.where(d <= k, x, False), "x", "k", weights=_DIAGONAL)
_TRIU = _generator(lambda x, k, d: np.where(d >= k, x, False), "x", "k", weights=_DIAGONAL)


def _diagonal(k: int) -> np.int64:
    return np.int64(max(-(2**62), min(operator.index(k), 2**62)))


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
    shape = n_rows, n_rows if n_cols is None else n_cols
    return _generate(
        _EYE, empty(shape, dtype=float if dtype is None else dtype, device=device), _diagonal(k)
    )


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
    shape = n_rows, n_rows if n_cols is None else n_cols
    return _generate(
        _TRI, empty(shape, dtype=float if dtype is None else dtype, device=device), _diagonal(k)
    )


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
