"""Incomplete factorizations without fill, to precondition the iterative solvers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numpy.linalg import LinAlgError

from ferrum_numba.sparse.base import as_sparse
from ferrum_numba.sparse.compressed import Compressed
from ferrum_numba.sparse.formats import csr_array
from ferrum_numba.sparse.kernels.equations import FACTORIZE
from ferrum_numba.sparse.kernels.recurrences import Pace
from ferrum_numba.sparse.kernels.routines import Request
from ferrum_numba.sparse.operands import through
from ferrum_numba.sparse.patterns import Pattern
from ferrum_numba.sparse.structure import analysis, directly, gathered, scatter
from ferrum_numba.sparse.triangular import (
    first_where,
    levels_of,
    require_square,
    right_hand_side,
    substituting,
)
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.tensor import Tensor
from ferrum_numba.tensor.windows import new_like


class IncompleteFactors:
    """`L @ U` equals `A` wherever `A` stores an entry. `L` and `U` are `csr_array`s.

    As an operator it is the inverse of `L @ U`, so it can be a solver's `M`.
    """

    def __init__(self, lower: Compressed, upper: Compressed) -> None:
        self.L, self.U = csr_array._of_lines(lower), csr_array._of_lines(upper)
        self.shape, self.dtype, self.device = lower.shape, lower.dtype, lower.device

    def __repr__(self) -> str:
        return f"<IncompleteFactors of {self.dtype} with shape {self.shape} on {self.device}>"

    def _requests(self, b: Any) -> tuple[Request, Any, Request]:
        lower, upper = (each._matrix().converted(b.dtype, b.device) for each in (self.L, self.U))
        between = new_like(b, b.shape, b.dtype)
        return substituting(lower, b, True), between, substituting(upper, between, False)

    def _solve(self, b: Any) -> Any:
        forward, between, backward = self._requests(b)
        forward(between)
        return backward()

    def solve(self, b: Any) -> Any:
        """The solution of `L @ U @ x = b`, for a vector or a matrix `b`."""
        return through(self._solve, *right_hand_side(self, b))

    matvec = __matmul__ = solve

    def _bound(self, x: Tensor, y: Tensor) -> Callable[[], Any]:
        forward, between, backward = self._requests(x)
        first, second = forward.bound(between), backward.bound(y)
        return lambda: (first(), second())


@analysis
def _structure(pattern: Pattern, cholesky: bool) -> tuple[Pace, tuple[Tensor, ...]]:
    """What `FACTORIZE` takes after the values."""
    rows, middles = pattern.find_rows(), pattern.middles()
    padded = xp.concat([pattern.indices, pattern.indptr[:1]])
    numbers = xp.arange(pattern.shape[0], dtype=pattern.index, device=pattern.device)
    lacking = (middles == pattern.indptr[1:]) | (gathered(padded, middles) != numbers)
    if (row := first_where(lacking)) is not None:
        raise LinAlgError(f"A stores no diagonal entry in row {row}")
    columns, places = (pattern, rows) if cholesky else pattern.transposed()
    order, pace = rows, Pace(backward=False)
    if pattern.device.type != "cpu" and pattern.entries:
        levels, pace = levels_of(pattern.triangle(True, True)[0], False)
        order = xp.argsort(gathered(levels, rows)).astype(pattern.index)
    by_columns = columns.indptr, columns.indices, columns.middles(), places
    return pace, (rows, pattern.indptr, pattern.indices, middles, *by_columns, order)


def _factorized(matrix: Compressed, cholesky: bool) -> tuple[Compressed, Tensor]:
    """With the pivots."""
    pace, arrays = _structure(matrix.pattern, cholesky)
    values = Request(FACTORIZE, (matrix.device, pace, cholesky), (matrix.values, *arrays))()
    return Compressed(matrix.pattern, values), gathered(values, matrix.pattern.middles())


def _square(A: Any) -> Compressed:
    array = as_sparse(A, "A")
    require_square("A", array.shape)
    return array._matrix().canonical()


@directly
def ilu0(A: Any) -> IncompleteFactors:
    """The LU factors of a square sparse array, without pivoting or entries that `A` lacks.

    `L` has a unit diagonal. A pivot that is zero or not stored raises LinAlgError.

    >>> ilu0(np.array([[2.0, 1.0], [4.0, 5.0]])).U.toarray().numpy()
    array([[2., 1.],
           [0., 3.]])
    """
    both, pivots = _factorized(_square(A), cholesky=False)
    if (row := first_where(pivots == 0)) is not None:
        raise LinAlgError(f"the incomplete factorization met a zero pivot in row {row}")
    lower, upper = (both.picked(*both.pattern.triangle(side, False)) for side in (True, False))
    scatter(lower.values, lower.pattern.indptr[1:] - 1, 1)
    return IncompleteFactors(lower, upper)


@directly
def ic0(A: Any) -> IncompleteFactors:
    """The Cholesky factor `L` of a symmetric sparse array, without entries that `A` lacks.

    Only the lower triangle is read, and `U` is the transpose of `L`. A pivot that is not positive
    raises LinAlgError, which can happen even if `A` is positive definite.
    """
    matrix = _square(A)
    lower, pivots = _factorized(matrix.picked(*matrix.pattern.triangle(True, False)), cholesky=True)
    if (row := first_where(~(pivots > 0))) is not None:
        raise LinAlgError(
            f"the incomplete factorization met a pivot that is not positive in row {row}"
        )
    return IncompleteFactors(lower, lower.transposed())
