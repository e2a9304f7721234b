"""Hermitian eigenvalues and singular values of any size, as steps of a composite.

Results are contiguous, and their dtype is the precision of the work. Vectors may be None.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from ferrum_numba.blas.symmetric import mirror
from ferrum_numba.core.dtypes import DType
from ferrum_numba.linalg.reflectors import factored, reflect
from ferrum_numba.linalg.spectra.dividing import divide_and_conquer
from ferrum_numba.linalg.spectra.reduction import reduce
from ferrum_numba.linalg.spectra.small import small_eigenvalues, small_singular_values
from ferrum_numba.linalg.steps import ALL, block, part, set_identity
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.views import matrix_transpose, reshape

_TALL = 1.6  # rows for each column, from which QR first saves more than it costs
_BYTES_WORTH_PIECES, _PIECES = 64 << 20, 4


def in_pieces(steps: Callable[..., None], count: int, a: Any, *others: Any) -> None:
    """`steps(a, *others)` for so many pieces of a large batch, which share their scratch."""
    batch = a.shape[:-2]
    if not batch or a.size * a.itemsize < _BYTES_WORTH_PIECES:
        return steps(a, *others)
    axis = next((i for i, size in enumerate(batch) if size > 1), 0)  # so pieces stay contiguous
    length = -(-batch[axis] // count)
    for start in range(0, batch[axis], length):
        key = *[ALL] * axis, slice(start, start + length)
        with a.scope():
            steps(*(part(x, *key) for x in (a, *others)))


def _listed(x: Any, core: int) -> Any:
    """With one batch axis."""
    cut = x.ndim - core
    return reshape(x, (math.prod(x.shape[:cut]), *x.shape[cut:]), copy=False)


def _by_reduction(
    fill: Any, hermitian: bool, dtype: DType, a: Any, values: Any, status: Any, *columns: Any
) -> None:
    """`fill(a, out)` copies the matrices. `columns` are for the left vectors and any right ones."""

    def copy(matrices: Any) -> None:
        fill(a, reshape(matrices, a.shape, copy=False))

    shape = math.prod(a.shape[:-2]), *a.shape[-2:]
    reduced = reduce(a, shape, dtype, copy, hermitian, bool(columns))
    targets = [_listed(x, 2) for x in columns]
    divide_and_conquer(
        reduced, not hermitian, _listed(values, 1), _listed(status, 0), targets[::-1]
    )
    for (reflectors, taus), target in zip(reduced.sides, targets, strict=False):
        with values.scope():
            reflect(reflectors, taus, target)


def eigenvalues(a: Any, lower: bool, dtype: DType, values: Any, status: Any, v: Any = None) -> None:
    if not a.size:
        return xp.copyto(status, 0)
    if not small_eigenvalues(a, lower, dtype, values, status, v):
        steps = partial(_by_reduction, lambda x, out: mirror(x, lower, out), True, dtype)
        in_pieces(steps, _PIECES, a, values, status, *[v] * (v is not None))


def triangle_of(a: Any, dtype: DType, r: Any = None) -> tuple[Any, Any, Any]:
    """R of a tall matrix, and the reflectors and taus of its Q."""
    *batch, _, n = a.shape
    r = a.temporary((*batch, n, n), dtype) if r is None else r
    packed, tau = factored(a, dtype)
    xp.triu(block(packed, (0, n)), out=r)
    return r, packed, tau


def _through_triangle(a: Any, dtype: DType, values: Any, status: Any, u: Any, vh: Any) -> None:
    *batch, _, n = a.shape
    if u is None:
        r = a.temporary((*batch, n, n), dtype)
        with a.scope():
            triangle_of(a, dtype, r)
        return singular_values(r, dtype, values, status)
    (r, packed, tau), square = triangle_of(a, dtype), (0, n)
    set_identity(u)
    with a.scope():
        singular_values(r, dtype, values, status, block(u, square, square), vh)
    reflect(packed, tau, u)


def singular_values(
    a: Any, dtype: DType, values: Any, status: Any, u: Any = None, vh: Any = None
) -> None:
    m, n = a.shape[-2:]
    if m < n:
        turned = () if u is None else map(matrix_transpose, (vh, u))
        return singular_values(matrix_transpose(a), dtype, values, status, *turned)
    if not a.size:
        xp.copyto(status, 0)
        return None if u is None else set_identity(u)
    if small_singular_values(a, dtype, values, status, u, vh):
        return None
    if m >= _TALL * n:
        return _through_triangle(a, dtype, values, status, u, vh)
    steps = partial(_by_reduction, lambda x, out: xp.copyto(out, x), False, dtype)
    in_pieces(steps, _PIECES, a, values, status, *(() if u is None else (u, matrix_transpose(vh))))
