"""The factorizations and solvers of `scipy.linalg` that NumPy lacks. Leading axes are a batch.

`overwrite_a` and `overwrite_b` are permissions, and are not used. `check_finite` waits for a GPU,
so `check=False` turns it off too.
"""

from __future__ import annotations

import warnings
from typing import Any

from ferrum_numba.blas.signatures import transposition
from ferrum_numba.core.dispatch import call
from ferrum_numba.core.layout import Layout
from ferrum_numba.linalg.arguments import (
    as_column,
    batch_of,
    converted,
    planned,
    require_matrices,
    require_square,
    routine,
    scipy_dtype,
)
from ferrum_numba.linalg.factors import definite, lu
from ferrum_numba.linalg.factors.systems import system
from ferrum_numba.linalg.status import (
    failure,
    raise_if_failed,
    require_finite,
    status_layout,
    with_finite_checks,
)
from ferrum_numba.linalg.steps import substitute
from ferrum_numba.tensor.composite import Composite
from ferrum_numba.tensor.elementwise.functions import copyto
from ferrum_numba.tensor.windows import strided


def _check_lu_factor(a: Layout, check: bool, finite: bool) -> Composite:
    def steps(a: Any, factors: Any, pivots: Any, status: Any = None) -> None:
        lu.factor(a, factors, as_column(pivots), status) if a.size else copyto(status, 0)

    require_matrices(a)
    pivots = Layout.contiguous((*a.shape[:-2], min(a.shape[-2:])), lu.PIVOT)
    factors = Layout.contiguous(a.shape, scipy_dtype(a))
    problem = planned(steps, factors, pivots, *[status_layout(a.shape[:-2])] * check)
    return with_finite_checks(problem, True, *[0] * finite) if check else problem


def _check_lu_solve(factors: Layout, piv: Layout, b: Layout, trans: str, finite: bool) -> Composite:
    def steps(factors: Any, piv: Any, b: Any, x: Any) -> None:
        pivots = as_column(converted(piv, lu.PIVOT))
        lu.solve_by_factors(converted(factors, x.dtype), pivots, converted(b, x.dtype), x, trans)

    require_square(factors, "lu")
    if piv.dtype.kind not in "iu":
        raise TypeError(f"piv has dtype {piv.dtype}; it must hold integers")
    if piv.shape[-1:] != factors.shape[-1:]:
        raise ValueError(f"piv has shape {piv.shape}; it must be (..., {factors.shape[-1]})")
    batch = batch_of(lu=factors.shape[:-2], piv=piv.shape[:-1])
    square = Layout.contiguous((*batch, *factors.shape[-2:]), factors.dtype)
    problem = system(steps, square, b, scipy_dtype(factors, b), False, "lu")
    return with_finite_checks(problem, False, 2) if finite else problem


def _check_cho_solve(c: Layout, b: Layout, lower: bool, finite: bool) -> Composite:
    def steps(c: Any, b: Any, x: Any) -> None:
        definite.solve_by_factor(c, b, x, lower)

    require_square(c, "c")
    problem = system(steps, c, b, scipy_dtype(c, b), False, "c")
    return with_finite_checks(problem, False, 0, 1) if finite else problem


def _check_triangular(
    a: Layout, b: Layout, trans: str, lower: bool, unit: bool, check: bool, finite: bool
) -> Composite:
    def steps(a: Any, b: Any, x: Any, status: Any = None) -> None:
        a = a if a.dtype.kind in "fc" and a.itemsize > 2 else converted(a, x.dtype)
        substitute(a, b, x, lower=lower, trans=trans, unit_diagonal=unit)
        copyto(status, 0) if check and unit else lu.find_zero_on_diagonal(a, status)

    require_square(a)
    problem = system(steps, a, b, scipy_dtype(a, b), has_status=check)
    return with_finite_checks(problem, True, *(0, 1) * finite) if check else problem


_LU_FACTOR = routine(_check_lu_factor, "a")
_LU_SOLVE = routine(_check_lu_solve, "lu", "piv", "b")
_CHO_SOLVE = routine(_check_cho_solve, "c", "b")
_TRIANGULAR = routine(_check_triangular, "a", "b")


def _if_finite(results: tuple[Any, Any], names: str) -> Any:
    require_finite(results[1], names)
    return results[0]


def lu_factor(
    a: Any, overwrite_a: bool = False, check_finite: bool = True, *, check: bool = True
) -> tuple[Any, Any]:
    """L below the diagonal and U on and above it, and the row that each row was exchanged with.

    A singular matrix is factored all the same, with SciPy's LinAlgWarning if `check` is true.

    >>> lu_factor(np.array([[1.0, 3.0], [2.0, 4.0]]))
    (array([[2. , 4. ],
           [0.5, 1. ]]), array([1, 1], dtype=int32))
    """
    finite = bool(check_finite)
    factors, pivots, *report = call(_LU_FACTOR, (bool(check), finite), a)
    if check and (status := require_finite(report[0], "a" * finite)) is not None:
        from scipy.linalg import LinAlgWarning

        message = "A diagonal number is exactly zero. Singular matrix"
        warnings.warn(
            str(failure(status.reshape(factors.shape[:-2]), message)), LinAlgWarning, stacklevel=2
        )
    return factors, pivots


def lu_solve(
    lu_and_piv: tuple[Any, Any],
    b: Any,
    trans: int = 0,
    overwrite_b: bool = False,
    check_finite: bool = True,
    *,
    check: bool = True,
) -> Any:
    """`solve` from what `lu_factor` gave. `trans` is 1 for the transpose, or 2 for the adjoint."""
    (factors, pivots), finite = lu_and_piv, bool(check and check_finite)
    results = call(_LU_SOLVE, (transposition(trans), finite), factors, None, pivots, b)
    return _if_finite(results, "b") if finite else results


def cho_solve(
    c_and_lower: tuple[Any, bool],
    b: Any,
    overwrite_b: bool = False,
    check_finite: bool = True,
    *,
    check: bool = True,
) -> Any:
    """`solve` from Cholesky's factor, of which only the upper or the `lower` triangle is used."""
    (c, lower), finite = c_and_lower, bool(check and check_finite)
    results = call(_CHO_SOLVE, (bool(lower), finite), c, None, b)
    return _if_finite(results, "cb") if finite else results


def solve_triangular(
    a: Any,
    b: Any,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    *,
    check: bool = True,
) -> Any:
    """`solve` by substitution, with the flags of `blas.trsm`.

    A zero on the diagonal raises LinAlgError if `check` is true.
    """
    flags, finite = (transposition(trans), bool(lower), bool(unit_diagonal)), bool(check_finite)
    results = call(_TRIANGULAR, (*flags, bool(check), finite), a, None, b)
    if not check:
        return results
    if (status := require_finite(results[1], "ab" * finite)) is not None:
        batch = results[0].shape[: -min(strided(b).ndim, 2)]
        raise_if_failed(status.reshape(batch), "singular matrix: a zero on the diagonal")
    return results[0]
