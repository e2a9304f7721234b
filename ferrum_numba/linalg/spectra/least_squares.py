"""`pinv` and `lstsq`, in double precision as the functions of `ranks` are."""

from __future__ import annotations

import enum
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from ferrum_numba.blas.routines import add_product, as_scalar
from ferrum_numba.core.dispatch import call
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.explain import is_explaining
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.promotion import real_dtype
from ferrum_numba.linalg.arguments import (
    as_column,
    as_element,
    batch_of,
    copied,
    double,
    in_batch,
    numpy_dtype,
    planned,
    require_matrices,
)
from ferrum_numba.linalg.reflectors import reflect
from ferrum_numba.linalg.spectra import full_rank
from ferrum_numba.linalg.spectra.decompositions import in_pieces, triangle_of
from ferrum_numba.linalg.spectra.functions import SVD_FAILED, in_full, require_for_svd
from ferrum_numba.linalg.spectra.ranks import count_above, rounding, values_of, with_tolerance
from ferrum_numba.linalg.status import raise_if_failed, status_layout
from ferrum_numba.linalg.steps import block, substitute
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.assignment import is_number
from ferrum_numba.tensor.composite import Composite
from ferrum_numba.tensor.views import broadcast_to, matrix_transpose
from ferrum_numba.tensor.windows import in_numpy, native, new_like, strided

_FLOAT64, _BOOL = np.dtype(np.float64), np.dtype(np.bool_)
_WORTH_A_TRY = 64  # columns, beyond which singular vectors take dozens of launches
_PIECES = 6  # of a large batch, since double precision takes twice the room


class _Default(enum.Enum):
    UNSET = enum.auto()


@xp.fuse
def _over_kept(x: Any, value: Any, largest: Any, rcond: Any) -> Any:
    return x / value if value > rcond * largest else x * 0


@xp.fuse
def _squared(x: Any) -> Any:
    return x.real * x.real + x.imag * x.imag


def _inverted(a: Any, dtype: DType, rcond: Any, status: Any) -> tuple[Any, Any, Any]:
    """`U`, `S` and `Vh / S`, with zeros for the values that are too small."""
    (*batch, m, n), k = a.shape, min(a.shape[-2:])
    u, vh = (a.temporary((*batch, *core), dtype) for core in ((m, k), (k, n)))
    values = values_of(a, dtype, status, u, vh)
    column = as_column(values)
    _over_kept(vh, column, block(column, (0, 1)), as_element(rcond), out=vh)
    return u, values, vh


def _adjoint_times(a: Any, b: Any, out: Any, conjugate_b: bool = False) -> None:
    """In the precision of `a`."""
    exact = out if out.dtype == a.dtype else out.temporary(out.shape, a.dtype)
    add_product(matrix_transpose(a), b, None, 1, 0, exact, conjugate=(True, conjugate_b))
    if exact is not out:
        xp.copyto(out, exact)


def _check_pinv(a: Layout, rcond: Layout, hermitian: bool) -> Composite:
    def invert(a: Any, rcond: Any, inverse: Any, status: Any) -> None:
        u, _, vh = _inverted(in_full(a, hermitian), double(dtype), rcond, status)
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


def _check_full_pinv(a: Layout, rcond: Layout) -> Composite:
    def steps(a: Any, rcond: Any, *results: Any) -> None:
        in_pieces(lambda a, *rest: full_rank.invert(a, rcond, *rest), 2, a, *results)

    inverse = Layout.contiguous((*a.shape[:-2], *a.shape[:-3:-1]), numpy_dtype(a))
    return planned(steps, inverse, Layout.contiguous(a.shape[:-2], _BOOL))


def _sum_squares(residuals: Any, sums: Any) -> None:
    xp.sum(_squared(residuals), -2, sums.dtype, sums)


def _solve(a: Any, b: Any, rcond: Any, x: Any, sums: Any, status: Any, is_full: bool) -> Any:
    """The singular values. If the rank `is_full`, the matrices are not wide."""
    (*batch, m, n), dtype = a.shape, double(x.dtype)
    if is_full and x.dtype != dtype:
        residuals, values = full_rank.solve_normal_equations(a, b, x, status)
        _sum_squares(residuals, sums) if m > n else None
        return values
    b = copied(b, dtype)
    if m > n > 0 or is_full:
        a, packed, tau = triangle_of(a, dtype)
        reflect(packed, tau, b, adjoint=True)
    if m > n:
        _sum_squares(block(b, (n, None)), sums)
    a, b = (block(each, (0, n)) for each in (a, b))
    if is_full:
        substitute(a, b, x)
        return values_of(a, dtype, status)
    u, values, vh = _inverted(a, dtype, rcond, status)
    _adjoint_times(u, b, y := b.temporary((*batch, min(m, n), b.shape[-1]), dtype))
    _adjoint_times(vh, y, x)
    return values


def _check_lstsq(a: Layout, b: Layout, rcond: Layout, is_full: bool) -> Composite:
    def steps(a: Any, b: Any, rcond: Any, x: Any, *results: Any) -> None:
        sums, rank, s, status = results
        b, x = (as_column(b), as_column(x)) if b.ndim == 1 else (b, x)
        values = _solve(in_batch(a, batch), in_batch(b, batch), rcond, x, sums, status, is_full)
        count_above(values, rcond, True, rank)
        xp.copyto(s, values)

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


_PINV = with_tolerance(_check_pinv, ("a", "rcond"))
_FULL_PINV = with_tolerance(_check_full_pinv, ("a", "rcond"))
_LSTSQ = with_tolerance(_check_lstsq, ("a", "b", "rcond"))


def _shape_of(a: Any) -> tuple[int, ...]:
    return tuple(a.shape if hasattr(a, "shape") else strided(a).shape)


def _is_worth_a_try(shape: tuple[int, ...], rcond: Any) -> bool:
    """Whether to begin by taking the matrices to have full rank."""
    return len(shape) > 1 and min(shape[-2:]) > _WORTH_A_TRY and is_number(rcond)


def _all_are(results: Any, wanted: int) -> bool:
    return is_explaining() or bool(np.all(in_numpy(results) == wanted))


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
        rcond = 1e-15 if rtol is _Default.UNSET else rounding(a) if rtol is None else rtol
    elif rtol is not _Default.UNSET:
        raise ValueError("`rtol` and `rcond` can't be both set.")
    if check and not hermitian and _is_worth_a_try(_shape_of(a), rcond):
        inverse, doubt = call(_FULL_PINV, (), a, None, rcond)
        if _all_are(doubt, False):
            return inverse
        del inverse
    inverse, status = call(_PINV, (bool(hermitian),), a, None, rcond)
    if check:
        raise_if_failed(status, SVD_FAILED)
    return inverse


def lstsq(a: Any, b: Any, rcond: Any = None) -> tuple[Any, Any, Any, Any]:
    """The shortest `x` that minimises `|a @ x - b|`, its squared residuals, the rank, and `S`.

    Singular values up to `rcond` times the largest count as zero. The residuals are empty unless
    every matrix has more rows than columns, and full rank; so this waits for a GPU.

    >>> lstsq(np.array([[1.0], [1.0]]), np.array([1.0, 3.0]))[0].round(12)
    array([2.])
    """
    if rcond is None:
        rcond = rounding(a, _FLOAT64)
    elif np.isscalar(rcond) and not 0 < rcond < 1:  # type: ignore[operator]
        rcond = float(np.finfo(_FLOAT64).eps) / 2  # as in LAPACK
    shape = _shape_of(a)
    if _is_worth_a_try(shape, rcond) and shape[-2] >= shape[-1]:
        dtype = numpy_dtype(strided(a)._layout, strided(b)._layout)
        least = rcond if dtype == double(dtype) else max(2 * rcond, full_rank.RESOLVED_BY_SQUARES)
        x, residuals, rank, values, _ = call(_LSTSQ, (True,), a, None, b, least)
        if _all_are(rank, shape[-1]):
            return x, residuals, as_scalar(rank), values
    x, residuals, rank, values, status = call(_LSTSQ, (False,), a, None, b, rcond)
    raise_if_failed(status, "SVD did not converge in Linear Least Squares")
    if not _all_are(rank, shape[-1]):
        sums = strided(residuals)
        residuals = native(new_like(sums, (*rank.shape, 0), sums.dtype))
    return x, residuals, as_scalar(rank), values
