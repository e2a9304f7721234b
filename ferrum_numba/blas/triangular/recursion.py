"""The steps of triangular solves and products: halving the triangle leaves a GEMM between them.

No block is inverted, and no GEMM reaches across the diagonal, so zeros that are not stored never
meet an infinity.
"""

from __future__ import annotations

from typing import Any

from ferrum_numba.blas.routines import Flags, add_product, combine, part_of
from ferrum_numba.blas.signatures import is_right, transposition, truth, working_dtype
from ferrum_numba.blas.triangular import sweep
from ferrum_numba.blas.triangular.problem import (
    BLOCK,
    OnTriangle,
    Triangle,
    as_left_side,
    block_size,
)
from ferrum_numba.core.dispatch import call
from ferrum_numba.tensor.views import broadcast_to, matrix_transpose, swapaxes


def flags_of(side: Any, lower: Any, trans: Any, unit_diagonal: Any) -> Flags:
    unit = truth("unit_diagonal", unit_diagonal)
    return Flags(truth("lower", lower), transposition(trans), is_right(side), unit)


def _halve(solves: bool, triangle: Triangle, a: Any, b: Any, out: Any) -> None:
    """The `first` rows are those that depend on no others."""
    n, most = a.shape[-1], block_size(out, solves)
    if n <= most:
        if b.dtype != out.dtype:
            combine(b, None, 1, 0, out)
            b = out
        call(BLOCK, (OnTriangle(out.shape, out.dtype, triangle, solves),), a, out, b)
        return
    cut = -(-n // (2 * most)) * most
    first, second = ((0, cut), (cut, n - cut))[:: 1 if triangle.lower else -1]
    (a1, b1, out1), (a2, b2, out2) = (
        (part_of(a, rows, rows), part_of(b, rows), part_of(out, rows)) for rows in (first, second)
    )
    corner, conjugate = part_of(a, second, first), (triangle.conjugate, False)
    if solves:
        _halve(solves, triangle, a1, b1, out1)
        add_product(corner, out1, b2, -1, 1, out2, conjugate=conjugate)
        _halve(solves, triangle, a2, out2, out2)
    else:
        _halve(solves, triangle, a2, b2, out2)
        add_product(corner, b1, out2, 1, 1, out2, conjugate=conjugate)
        _halve(solves, triangle, a1, b1, out1)


def _batch_as_columns(a: Any, b: Any, out: Any) -> tuple[Any, Any]:
    """Single columns that share a triangle are one matrix."""
    shared = [axis for axis in range(-out.ndim, -2) if axis < -a.ndim or a.shape[axis] == 1]
    if out.shape[-1] > 1 or not shared:
        return b, out
    axis = max(shared, key=out.shape.__getitem__)
    return swapaxes(broadcast_to(b, out.shape), axis, -1), swapaxes(out, axis, -1)


def _steps(solves: bool, flags: Flags, a: Any, b: Any, alpha: Any, out: Any) -> None:
    if alpha == 0:
        return combine(None, None, 0, 0, out)
    conjugate = flags.trans == "C" and a.dtype.kind == "c"
    triangle = Triangle(flags.lower, flags.unit_diagonal, conjugate)
    if flags.trans != "N":
        triangle, a = triangle.transposed, matrix_transpose(a)
    working = working_dtype(out.dtype)
    x = out if out.dtype == working else out.temporary(out.shape, working)
    triangle, a, b, left_x, left_out = as_left_side(flags.right, triangle, a, b, x, out)
    if not solves and sweep.suits(a, left_out):
        return sweep.multiply(triangle, a, b, None, alpha, 0, left_out)
    if solves and alpha != 1:
        combine(b, None, alpha, 0, left_x)
        b, alpha = left_x, 1
    _halve(solves, triangle, a, *_batch_as_columns(a, b, left_x))
    if x is not out or alpha != 1:
        combine(x, None, alpha, 0, out)


def solve(flags: Flags, a: Any, b: Any, alpha: Any, beta: Any, out: Any) -> None:
    _steps(True, flags, a, b, alpha, out)


def multiply(flags: Flags, a: Any, b: Any, alpha: Any, beta: Any, out: Any) -> None:
    _steps(False, flags, a, b, alpha, out)
