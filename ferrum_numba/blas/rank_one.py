"""The steps of `ger` and `syr`."""

from __future__ import annotations

from typing import Any

from ferrum_numba.blas import pointwise, symmetric
from ferrum_numba.blas.routines import Flags, column, combine
from ferrum_numba.blas.signatures import working_dtype
from ferrum_numba.blas.triangular.problem import OUTER, OnTriangle, Triangle
from ferrum_numba.blas.triangular.sweep import LEAST_SIZE, as_rows
from ferrum_numba.core.dispatch import call
from ferrum_numba.tensor.views import matrix_transpose


def _add_outer(form: str, x: Any, y: Any, a: Any, alpha: Any, **where: Any) -> None:
    """`x` and `y` are columns."""
    name, addends = ("outer", []) if a is None else ("ger", [a])
    pointwise.apply(name + form, x, matrix_transpose(y), *addends, alpha, **where)


def update(flags: Flags, x: Any, y: Any, a: Any, alpha: Any, beta: Any, out: Any) -> None:
    if alpha == 0:
        return combine(None, a, 0, beta, out)
    _add_outer(" conjugate" * flags.conjugate, column(x), column(y), a, alpha, out=out)


def update_triangle(flags: Flags, x: Any, a: Any, alpha: Any, beta: Any, out: Any) -> None:
    x, working = column(x), working_dtype(out.dtype)
    if alpha != 0 and a is out and out.shape[-1] >= LEAST_SIZE:
        problem = OnTriangle(out.shape, out.dtype, Triangle(flags.lower))
        call(OUTER, (problem,), as_rows(x, working), out, as_rows(x, working, alpha))
    elif alpha == 0 or symmetric.is_in_place(flags, a, out):
        symmetric.update(flags, x, a, alpha, beta, out)
    else:
        indices = symmetric.beyond_diagonal(out, flags.lower)
        _add_outer(" triangle", x, x, a, alpha, out=out, indices=indices)
