"""The steps of a triangle's product with a few vectors, which read it once for each."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ferrum_numba.backends.cpu.pool import threads_for
from ferrum_numba.blas.routines import combine
from ferrum_numba.blas.signatures import working_dtype
from ferrum_numba.blas.triangular.problem import SWEEP, OnTriangle, Triangle, sweep_tile
from ferrum_numba.core.dispatch import call
from ferrum_numba.core.dtypes import DType
from ferrum_numba.tensor.reductions import functions as reductions
from ferrum_numba.tensor.views import expand_dims, matrix_transpose

_MOST_VECTORS = 4  # for each matrix; mirroring a triangle and reading it costs as much as 6 sweeps
LEAST_SIZE = 33  # a smaller triangle would fill little of a GPU's tile


def suits(a: Any, out: Any) -> bool:
    n = a.shape[-1]
    return n >= LEAST_SIZE and out.size * n <= _MOST_VECTORS * a.size


def _parts(a: Any, result: Any) -> int:
    n = a.shape[-1]
    if a.device.type == "cuda":
        return -(-n // sweep_tile(result.dtype)) + 1
    return -(-threads_for(result.size * n * a.itemsize // 2) // math.prod(result.shape[:-1]))


def as_rows(columns: Any, dtype: DType, factor: Any = 1) -> Any:
    """A multiple of the columns, as contiguous rows of this dtype."""
    rows = matrix_transpose(columns)
    if factor == 1 and (rows.dtype, rows.strides[-1]) == (dtype, dtype.itemsize):
        return rows
    shape = np.broadcast_shapes(rows.shape, getattr(factor, "shape", ()))
    converted = rows.temporary(shape, dtype)
    combine(rows, None, factor, 0, converted)
    return converted


def multiply(triangle: Triangle, a: Any, b: Any, c: Any, alpha: Any, beta: Any, out: Any) -> None:
    """`alpha * a @ b + beta * c`. The columns of `b` are one more batch axis."""
    total, working = matrix_transpose(out), working_dtype(out.dtype)
    x = as_rows(b, working)
    is_final = (alpha, beta) == (1, 0) and out.dtype == working
    if not is_final:
        total = out.temporary(total.shape, working)
    parts = out.temporary((*total.shape[:-1], _parts(a, total), a.shape[-1]), working)
    problem = OnTriangle(parts.shape, working, triangle)
    call(SWEEP, (problem,), expand_dims(a, -3), parts, expand_dims(x, -2))
    reductions.sum(parts, -2, working, total)
    if not is_final:
        combine(matrix_transpose(total), c, alpha, beta, out)
