"""Solving with a sparse triangle."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from ferrum_numba.sparse.base import as_sparse
from ferrum_numba.sparse.compressed import Compressed
from ferrum_numba.sparse.kernels.equations import LEVELS, SUBSTITUTE
from ferrum_numba.sparse.kernels.recurrences import Pace
from ferrum_numba.sparse.kernels.routines import Request
from ferrum_numba.sparse.operands import result_dtype, running_on, through
from ferrum_numba.sparse.patterns import Pattern
from ferrum_numba.sparse.structure import analysis
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.tensor import Tensor
from ferrum_numba.tensor.windows import strided

_LONG_ON_AVERAGE, _LONG = 16, 1024  # entries in a row, from which a warp shares them


def require_square(name: str, shape: tuple[int, ...]) -> None:
    if len(shape) != 2 or shape[0] != shape[1]:
        raise ValueError(f"{name} must be a square matrix, but its shape is {shape}")


def first_where(mask: Tensor) -> int | None:
    return xp.flatnonzero(mask)[:1].item() if mask.size and xp.any(mask) else None


@analysis
def levels_of(strict: Pattern, backward: bool) -> tuple[Tensor, Pace]:
    """For the GPU: each row's level, such that it needs only rows of lower levels."""
    long = strict.entries >= _LONG_ON_AVERAGE * strict.shape[0] or strict.longest_row() >= _LONG
    pace = Pace(backward, members=32 if long else 1)
    arrays = strict.indptr, strict.indices, strict.indptr
    levels = Request(LEVELS, (strict.device, pace), arrays)()
    return levels, pace._replace(levels=xp.max(levels).item())


@analysis
def _schedule(strict: Pattern, backward: bool) -> tuple[Tensor, Pace]:
    if strict.device.type == "cpu" or not strict.shape[0]:
        return strict.indptr, Pace(backward)
    levels, pace = levels_of(strict, backward)
    return xp.argsort(levels).astype(strict.index), pace


@analysis
def _substitution(matrix: Compressed, lower: bool, unit: bool) -> tuple[Any, ...]:
    strict = matrix.picked(*matrix.pattern.triangle(lower, True))
    diagonal = (
        xp.ones(matrix.shape[0], matrix.dtype, device=matrix.device) if unit else matrix.diagonal()
    )
    if not unit and (row := first_where(diagonal == 0)) is not None:
        raise LinAlgError(f"A is singular: zero entry on the diagonal, in row {row}")
    order, pace = _schedule(strict.pattern, not lower)
    arrays = strict.values, diagonal, strict.pattern.indptr, strict.pattern.indices, order
    return (matrix.device, pace), *arrays


def substituting(matrix: Compressed, b: Any, lower: bool, unit: bool = False) -> Request:
    """With one triangle of a matrix, for a plain `b` of its dtype."""
    options, *arrays = _substitution(matrix, lower, unit)
    return Request(SUBSTITUTE, options, (b, *arrays))


def right_hand_side(matrix: Any, b: Any) -> tuple[Any, np.dtype[Any], Any]:
    """`b`, checked, with the dtype and the device of the solution."""
    given = strided(b)
    if given.ndim not in (1, 2) or given.shape[0] != matrix.shape[0]:
        raise ValueError(
            f"b has shape {given.shape}; it must be a vector or a matrix of {matrix.shape[0]} rows"
        )
    return (
        given,
        result_dtype(matrix.dtype, "b", given.dtype),
        running_on(matrix.device, "b", given),
    )


def spsolve_triangular(
    A: Any,
    b: Any,
    lower: bool = True,
    overwrite_A: bool = False,
    overwrite_b: bool = False,
    unit_diagonal: bool = False,
) -> Any:
    """The solution of `A @ x = b`, for a vector or a matrix `b`. Only one triangle of `A` is read.

    A zero on the diagonal raises LinAlgError. The first solve with an array analyses it, which
    waits for the GPU; later ones do not.

    >>> spsolve_triangular(np.array([[2.0, 0.0], [1.0, 1.0]]), np.array([4.0, 5.0]))
    array([2., 3.])
    """
    matrix = as_sparse(A, "A")._matrix()
    require_square("A", matrix.shape)
    given, dtype, device = right_hand_side(matrix, b)
    there, options = matrix.converted(dtype, device), (bool(lower), bool(unit_diagonal))
    return through(lambda x: substituting(there, x, *options)(), given, dtype, device)
