"""The product of a matrix in compressed rows with a dense vector or matrix."""

from __future__ import annotations

from typing import Any

from ferrum_numba.core.dispatch import interceptor
from ferrum_numba.core.kinds import KINDS, kind_of
from ferrum_numba.core.layout import WIDEST_ACCESS
from ferrum_numba.sparse.compressed import Compressed
from ferrum_numba.sparse.kernels.routines import Shortcut
from ferrum_numba.sparse.operands import (
    is_plain,
    mismatch,
    plain,
    result_dtype,
    running_on,
    through,
)
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.assignment import assign
from ferrum_numba.tensor.strided import Strided
from ferrum_numba.tensor.windows import finish_writing, native, new_like, strided, writable

_MOST_SHORTCUTS = 16


def _times(matrix: Compressed, x: Any, out: Any = None) -> Any:
    if not matrix.pattern.entries or 0 in x.shape:
        result = new_like(strided(x), (matrix.shape[0], *x.shape[1:]), matrix.dtype)
        assign(result, 0)
        return native(result)
    if len(x.shape) == 1 or x.shape[1] > 1:
        return matrix.times(x)(out)
    column = matrix.times(xp.squeeze(strided(x), 1))
    return xp.expand_dims(column(None if out is None else xp.squeeze(out, 1)), 1)


def _goes_as_it_is(matrix: Compressed, x: Any) -> bool:
    given = strided(x)
    has_work = matrix.pattern.entries > 0 and given.size > 0 and given.shape[1:] != (1,)
    return has_work and hasattr(x, "shape") and is_plain(given, matrix.dtype)


def with_dense(matrix: Compressed, x: Any, out: Any = None) -> Any:
    if out is None and interceptor.get() is None:
        kind = KINDS.get(type(x)) or kind_of(x)
        array, pointer, key = kind.describe(x)
        if (shortcut := matrix.shortcuts.get(key)) and shortcut.applies(kind, array):
            return shortcut(x, array, pointer)
        is_settled = matrix.unarranged_left <= 0 or len(getattr(x, "shape", ())) != 1
        result = _checked(matrix, x, None)
        if is_settled and len(matrix.shortcuts) < _MOST_SHORTCUTS and _goes_as_it_is(matrix, x):
            matrix.shortcuts[key] = Shortcut(matrix.times(x))
        return result
    return _checked(matrix, x, out)


def _checked(matrix: Compressed, x: Any, out: Any) -> Any:
    given = strided(x)
    if not 1 <= len(given.shape) <= 2 or given.shape[0] != matrix.shape[1]:
        raise mismatch(matrix.shape, given.shape)
    dtype = result_dtype(matrix.dtype, "the dense operand", given.dtype)
    device = running_on(matrix.device, "the dense operand", given)
    matrix = matrix.converted(dtype, device)
    if out is not None:
        _into(matrix, given, writable(out, "out"))
        return out
    return through(lambda operand: _times(matrix, operand), given, dtype, device)


def _into(matrix: Compressed, x: Strided, out: Strided) -> None:
    shape, dtype = (matrix.shape[0], *x.shape[1:]), matrix.dtype
    if out.shape != shape:
        raise ValueError(f"out has shape {out.shape}; the result has shape {shape}")
    if out.dtype != dtype:
        raise TypeError(f"out has dtype {out.dtype}; the result has dtype {dtype}")
    if out.device is not x.device:
        raise ValueError(f"out is on {out.device} but the dense operand is on {x.device}")
    fits = out.device is matrix.device and is_plain(out, dtype) and not out._pointer % WIDEST_ACCESS
    if fits and matrix.pattern.entries and out.size:
        _times(matrix, plain(x, dtype, matrix.device), out)
    else:
        assign(out, through(lambda operand: _times(matrix, operand), x, dtype, matrix.device))
    finish_writing(out)
