"""The functions that depend on a matrix's smallest singular values.

They work in double precision whatever the dtype, as NumPy's do. Its default tolerances are far
below what float32 can resolve, so they would take a singular matrix's rounding errors for values.
"""

from __future__ import annotations

import enum
import functools
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from ferrum_numba.blas.routines import add_product, as_scalar
from ferrum_numba.core.dispatch import call
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.explain import is_explaining
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Operation
from ferrum_numba.core.promotion import real_dtype
from ferrum_numba.linalg.arguments import (
    as_column,
    as_element,
    batch_of,
    copied,
    in_batch,
    numpy_dtype,
    planned,
    require_matrices,
)
from ferrum_numba.linalg.reflectors import reflect
from ferrum_numba.linalg.spectra.decompositions import in_pieces, singular_values, triangle_of
from ferrum_numba.linalg.spectra.functions import SVD_FAILED, in_full, require_for_svd
from ferrum_numba.linalg.spectra.reduction import part
from ferrum_numba.linalg.status import raise_if_failed, status_layout
from ferrum_numba.linalg.steps import block
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.composite import Composite
from ferrum_numba.tensor.views import broadcast_to, matrix_transpose
from ferrum_numba.tensor.windows import in_numpy, native, new_like, strided

_FLOAT64, _BOOL = np.dtype(np.float64), np.dtype(np.bool_)
_PIECES = 6  # of a large batch, since double precision takes twice the room


class _Default(enum.Enum):
    UNSET = enum.auto()


@xp.fuse
def _over_kept(x: Any, value: Any, largest: Any, rcond: Any) -> Any:
    return x / value if value > rcond * largest else x * 0


@xp.fuse
def _exceeds(value: Any, unit: Any, tolerance: Any) -> Any:
    return value > unit * tolerance


@xp.fuse
def _squared(x: Any) -> Any:
    return x.real * x.real + x.imag * x.imag


def _double(dtype: DType) -> DType:
    return np.promote_types(dtype, _FLOAT64)


def _values(a: Any, dtype: DType, status: Any, *vectors: Any) -> Any:
    values = a.temporary((*a.shape[:-2], min(a.shape[-2:])), _FLOAT64)
    with a.scope():
        singular_values(a, dtype, values, status, *vectors)
    return values


def _inverted(a: Any, dtype: DType, rcond: Any, status: Any) -> tuple[Any, Any, Any]:
    """`U`, `S` and `Vh / S`, with zeros for the values that are too small."""
    (*batch, m, n), k = a.shape, min(a.shape[-2:])
    u, vh = (a.temporary((*batch, *core), dtype) for core in ((m, k), (k, n)))
    values = _values(a, dtype, status, u, vh)
    column = as_column(values)
    _over_kept(vh, column, block(column, (0, 1)), as_element(rcond), out=vh)
    return u, values, vh


def _count(values: Any, tolerance: Any, relative: bool, out: Any) -> None:
    kept = values.temporary((*out.shape, values.shape[-1]), _BOOL)
    unit = part(values, ..., slice(1)) if relative else 1.0
    xp.sum(_exceeds(values, unit, as_column(tolerance), out=kept), -1, out.dtype, out)


def _adjoint_times(a: Any, b: Any, out: Any, conjugate_b: bool = False) -> None:
    """In the precision of `a`."""
    exact = out if out.dtype == a.dtype else out.temporary(out.shape, a.dtype)
    add_product(matrix_transpose(a), b, None, 1, 0, exact, conjugate=(True, conjugate_b))
    if exact is not out:
        xp.copyto(out, exact)


def _check_pinv(a: Layout, rcond: Layout, hermitian: bool) -> Composite:
    def invert(a: Any, rcond: Any, inverse: Any, status: Any) -> None:
        u, _, vh = _inverted(in_full(a, hermitian), _double(dtype), rcond, status)
        _adjoint_times(vh, matrix_transpose(u), inverse, True)

    def steps(a: Any, rcond: Any, *results: Any) -> None:
        if rcond.ndim:
            return in_pieces(
                invert, _PIECES, in_batch(a, batch), broadcast_to(rcond, batch), *results
            )
        in_pieces(lambda a, *rest: invert(a, rcond, *rest), _PIECES, a, *results)

    require_for_svd(a, hermitian)
    dtype, batch = numpy_dtype(a), batch_of(a=a.shape[:-2], rcond=rcond.shape)
    return planned(
        steps, Layout.contiguous((*batch, *a.shape[:-3:-1]), dtype), status_layout(batch)
    )


def _check_rank(a: Layout, tolerance: Layout, hermitian: bool, relative: bool) -> Composite:
    def steps(a: Any, tolerance: Any, rank: Any, status: Any) -> None:
        _count(_values(in_full(a, hermitian), dtype, status), tolerance, relative, rank)

    require_for_svd(a, hermitian)
    dtype, batch = _double(numpy_dtype(a)), batch_of(a=a.shape[:-2], tol=tolerance.shape)
    return planned(steps, Layout.contiguous(batch, np.dtype(np.int64)), status_layout(a.shape[:-2]))


def _solve(a: Any, b: Any, rcond: Any, x: Any, sums: Any, rank: Any, s: Any, status: Any) -> None:
    (*batch, m, n), dtype = a.shape, _double(x.dtype)
    b = copied(b, dtype)
    if m > n > 0:
        a, packed, tau = triangle_of(a, dtype)
        reflect(packed, tau, b, adjoint=True)
    if m > n:
        rest = block(b, (n, None))
        xp.sum(_squared(rest, out=b.temporary(rest.shape, _FLOAT64)), -2, sums.dtype, sums)
    a, b = (block(each, (0, n)) for each in (a, b))
    u, values, vh = _inverted(a, dtype, rcond, status)
    _adjoint_times(u, b, y := b.temporary((*batch, min(m, n), b.shape[-1]), dtype))
    _adjoint_times(vh, y, x)
    _count(values, rcond, True, rank)
    xp.copyto(s, values)


def _check_lstsq(a: Layout, b: Layout, rcond: Layout) -> Composite:
    def steps(a: Any, b: Any, rcond: Any, x: Any, *results: Any) -> None:
        b, x = (as_column(b), as_column(x)) if b.ndim == 1 else (b, x)
        _solve(in_batch(a, batch), in_batch(b, batch), rcond, x, *results)

    require_matrices(a)
    if b.ndim != 1:
        require_matrices(b, "b")
    (m, n), (rows, *columns) = a.shape[-2:], b.shape[-2:]
    if rows != m:
        raise LinAlgError(
            f"Incompatible dimensions: a has shape {a.shape} and b has shape {b.shape}; "
            "they must have as many rows"
        )
    dtype, batch = numpy_dtype(a, b), batch_of(a=a.shape[:-2], b=b.shape[:-2], rcond=rcond.shape)
    results = (
        ((n, *columns), dtype),
        ((columns or [1]) if m > n else [0], real_dtype(dtype)),
        ((), np.dtype(np.int32)),
        ((min(m, n),), real_dtype(dtype)),
    )
    layouts = [Layout.contiguous((*batch, *core), each) for core, each in results]
    return planned(steps, *layouts, status_layout(batch))


def _check_extremes(a: Layout) -> Composite:
    def steps(a: Any, ends: Any, status: Any) -> None:
        values = _values(a, _double(dtype), status)
        for end in (0, -1):
            xp.copyto(part(ends, ..., end), part(values, ..., end))

    require_matrices(a)
    dtype, batch = numpy_dtype(a), a.shape[:-2]
    return planned(steps, Layout.contiguous((*batch, 2), real_dtype(dtype)), status_layout(batch))


_with_tolerance = functools.partial(
    Operation, "composite", design_inputs=("rcond", "tol"), scalars=True
)
_PINV = _with_tolerance(_check_pinv, ("a", "rcond"))
_RANK = _with_tolerance(_check_rank, ("A", "tol"))
_LSTSQ = _with_tolerance(_check_lstsq, ("a", "b", "rcond"))
_EXTREMES = _with_tolerance(_check_extremes, ("x",))


def _rounding(a: Any, dtype: DType | None = None) -> float:
    """The usual relative tolerance."""
    layout = strided(a)._layout
    return max(layout.shape[-2:], default=1) * float(np.finfo(dtype or numpy_dtype(layout)).eps)


def extreme_values(x: Any) -> tuple[Any, Any]:
    """The largest singular values and the smallest, of matrices that are not empty."""
    ends, status = call(_EXTREMES, (), x)
    raise_if_failed(status, SVD_FAILED)
    return part(strided(ends), ..., 0), part(strided(ends), ..., 1)


def pinv(
    a: Any,
    rcond: Any = None,
    hermitian: bool = False,
    *,
    rtol: Any = _Default.UNSET,
    check: bool = True,
) -> Any:
    """The Moore-Penrose inverse. Singular values up to `rcond` times the largest count as zero.

    That is 1e-15 by default. `rtol` is its name in the array API standard, where None stands for
    `max(m, n) * eps`. `check` is as for `eigh`.

    >>> pinv(np.array([[2.0, 0.0, 0.0], [0.0, 0.0, 0.0]])).T + 0
    array([[0.5, 0. , 0. ],
           [0. , 0. , 0. ]])
    """
    if rcond is None:
        rcond = 1e-15 if rtol is _Default.UNSET else _rounding(a) if rtol is None else rtol
    elif rtol is not _Default.UNSET:
        raise ValueError("`rtol` and `rcond` can't be both set.")
    inverse, status = call(_PINV, (bool(hermitian),), a, None, rcond)
    if check:
        raise_if_failed(status, SVD_FAILED)
    return inverse


def matrix_rank(
    A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None, check: bool = True
) -> Any:
    """How many singular values exceed `tol`, or `rtol` times the largest: `max(m, n) * eps`."""
    if tol is not None and rtol is not None:
        raise ValueError("`tol` and `rtol` can't be both set.")
    if strided(A).ndim < 2:
        return int(in_numpy(xp.any(strided(A))))
    tolerance = tol if tol is not None else _rounding(A) if rtol is None else rtol
    rank, status = call(_RANK, (bool(hermitian), tol is None), A, None, tolerance)
    if check:
        raise_if_failed(status, SVD_FAILED)
    return as_scalar(rank)


def lstsq(a: Any, b: Any, rcond: Any = None) -> tuple[Any, Any, Any, Any]:
    """The shortest `x` that minimises `|a @ x - b|`, its squared residuals, the rank, and `S`.

    Singular values up to `rcond` times the largest count as zero. The residuals are empty unless
    every matrix has more rows than columns, and full rank; so this waits for a GPU.

    >>> lstsq(np.array([[1.0], [1.0]]), np.array([1.0, 3.0]))[0].round(12)
    array([2.])
    """
    if rcond is None:
        rcond = _rounding(a, _FLOAT64)
    elif np.isscalar(rcond) and not 0 < rcond < 1:  # type: ignore[operator]
        rcond = float(np.finfo(_FLOAT64).eps) / 2  # as in LAPACK
    x, residuals, rank, values, status = call(_LSTSQ, (), a, None, b, rcond)
    raise_if_failed(status, "SVD did not converge in Linear Least Squares")
    ranks, sums = strided(rank), strided(residuals)
    if not is_explaining() and np.any(in_numpy(ranks) != strided(a).shape[-1]):
        residuals = native(new_like(sums, (*ranks.shape, 0), sums.dtype))
    return x, residuals, as_scalar(rank), values
