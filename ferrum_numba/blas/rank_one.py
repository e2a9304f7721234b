"""The steps of `ger` and `syr`."""

from __future__ import annotations

from typing import Any

from ferrum_numba.blas import pointwise, symmetric
from ferrum_numba.blas.routines import Flags, column, combine, part_of
from ferrum_numba.tensor.views import matrix_transpose

# A smaller triangle goes whole to the GEMM, as another step would cost more than it saves.
_WORTH_HALVING = {"cpu": 1 << 18, "cuda": 1 << 24}  # bytes


def _add_outer(form: str, x: Any, y: Any, a: Any, alpha: Any, **where: Any) -> None:
    """`x` and `y` are columns."""
    name, addends = ("outer", []) if a is None else ("ger", [a])
    pointwise.apply(name + form, x, matrix_transpose(y), *addends, alpha, **where)


def update(flags: Flags, x: Any, y: Any, a: Any, alpha: Any, beta: Any, out: Any) -> None:
    if alpha == 0:
        return combine(None, a, 0, beta, out)
    _add_outer(" conjugate" * flags.conjugate, column(x), column(y), a, alpha, out=out)


def _halve(flags: Flags, x: Any, a: Any, alpha: Any, out: Any) -> None:
    """The elementwise engine is the quicker, but only the GEMM leaves a triangle alone."""
    n = out.shape[-1]
    if n < 128 or out.nbytes <= _WORTH_HALVING[out.device.type]:
        return symmetric.update(flags, x, a, alpha, 1, out)
    cut = n // 2 & -32
    halves = (0, cut), (cut, n - cut)
    rows, columns = halves[:: -1 if flags.lower else 1]
    factors, corner = (part_of(x, rows), part_of(x, columns)), part_of(out, rows, columns)
    _add_outer("", *factors, part_of(a, rows, columns), alpha, out=corner)
    for half in halves:
        _halve(flags, part_of(x, half), part_of(a, half, half), alpha, part_of(out, half, half))


def update_triangle(flags: Flags, x: Any, a: Any, alpha: Any, beta: Any, out: Any) -> None:
    x = column(x)
    if alpha == 0:
        symmetric.update(flags, x, a, 0, beta, out)
    elif symmetric.is_in_place(flags, a, out):
        _halve(flags._replace(out_is_c="yes"), x, a, alpha, out)
    else:
        indices = symmetric.beyond_diagonal(out, flags.lower)
        _add_outer(" triangle", x, x, a, alpha, out=out, indices=indices)
