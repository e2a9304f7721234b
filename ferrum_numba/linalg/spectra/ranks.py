"""Ranks, and what else depends on a matrix's smallest singular values.

They work in double precision whatever the dtype, as NumPy's do. Its default tolerances are far
below what float32 can resolve, so they would take a singular matrix's rounding errors for values.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ferrum_numba.blas.routines import as_scalar
from ferrum_numba.core.dispatch import call
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Operation
from ferrum_numba.core.promotion import real_dtype
from ferrum_numba.linalg.arguments import (
    as_column,
    batch_of,
    double,
    numpy_dtype,
    planned,
    require_matrices,
)
from ferrum_numba.linalg.spectra.decompositions import singular_values
from ferrum_numba.linalg.spectra.functions import SVD_FAILED, in_full, require_for_svd
from ferrum_numba.linalg.status import raise_if_failed, status_layout
from ferrum_numba.linalg.steps import part
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.composite import Composite
from ferrum_numba.tensor.windows import in_numpy, strided

_FLOAT64, _BOOL = np.dtype(np.float64), np.dtype(np.bool_)


@xp.fuse
def _exceeds(value: Any, unit: Any, tolerance: Any) -> Any:
    return value > unit * tolerance


def values_of(a: Any, dtype: DType, status: Any, *vectors: Any) -> Any:
    values = a.temporary((*a.shape[:-2], min(a.shape[-2:])), _FLOAT64)
    with a.scope():
        singular_values(a, dtype, values, status, *vectors)
    return values


def count_above(values: Any, tolerance: Any, relative: bool, out: Any) -> None:
    kept = values.temporary((*out.shape, values.shape[-1]), _BOOL)
    unit = part(values, ..., slice(1)) if relative else 1.0
    xp.sum(_exceeds(values, unit, as_column(tolerance), out=kept), -1, out.dtype, out)


def _check_rank(a: Layout, tolerance: Layout, hermitian: bool, relative: bool) -> Composite:
    def steps(a: Any, tolerance: Any, rank: Any, status: Any) -> None:
        count_above(values_of(in_full(a, hermitian), dtype, status), tolerance, relative, rank)

    require_for_svd(a, hermitian)
    dtype, batch = double(numpy_dtype(a)), batch_of(a=a.shape[:-2], tol=tolerance.shape)
    return planned(steps, Layout.contiguous(batch, np.dtype(np.int64)), status_layout(a.shape[:-2]))


def _check_extremes(a: Layout) -> Composite:
    def steps(a: Any, ends: Any, status: Any) -> None:
        values = values_of(a, double(dtype), status)
        for end in (0, -1):
            xp.copyto(part(ends, ..., end), part(values, ..., end))

    require_matrices(a)
    dtype, batch = numpy_dtype(a), a.shape[:-2]
    return planned(steps, Layout.contiguous((*batch, 2), real_dtype(dtype)), status_layout(batch))


with_tolerance = functools.partial(
    Operation, "composite", design_inputs=("rcond", "tol"), scalars=True
)
_RANK = with_tolerance(_check_rank, ("A", "tol"))
_EXTREMES = with_tolerance(_check_extremes, ("x",))


def rounding(a: Any, dtype: DType | None = None) -> float:
    """The usual relative tolerance."""
    layout = strided(a)._layout
    return max(layout.shape[-2:], default=1) * float(np.finfo(dtype or numpy_dtype(layout)).eps)


def extreme_values(x: Any) -> tuple[Any, Any]:
    """The largest singular values and the smallest, of matrices that are not empty."""
    ends, status = call(_EXTREMES, (), x)
    raise_if_failed(status, SVD_FAILED)
    return part(strided(ends), ..., 0), part(strided(ends), ..., 1)


def matrix_rank(
    A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None, check: bool = True
) -> Any:
    """How many singular values exceed `tol`, or `rtol` times the largest: `max(m, n) * eps`."""
    if tol is not None and rtol is not None:
        raise ValueError("`tol` and `rtol` can't be both set.")
    if strided(A).ndim < 2:
        return int(in_numpy(xp.any(strided(A))))
    tolerance = tol if tol is not None else rounding(A) if rtol is None else rtol
    rank, status = call(_RANK, (bool(hermitian), tol is None), A, None, tolerance)
    if check:
        raise_if_failed(status, SVD_FAILED)
    return as_scalar(rank)
