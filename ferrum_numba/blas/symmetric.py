"""The steps of the symmetric and Hermitian routines."""

from __future__ import annotations

from typing import Any

from ferrum_numba.blas import pointwise
from ferrum_numba.blas.routines import Flags, add_product, combine
from ferrum_numba.blas.signatures import transposition, truth
from ferrum_numba.blas.triangular import sweep
from ferrum_numba.blas.triangular.problem import Triangle, as_left_side
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.promotion import computed_as, is_half
from ferrum_numba.tensor.elementwise.functions import copyto
from ferrum_numba.tensor.views import diagonal, matrix_transpose


def beyond_diagonal(x: Any, lower: bool) -> tuple[tuple[int, ...]]:
    """The `indices` that give a formula its distance into the unused triangle."""
    return ((*[0] * (x.ndim - 2), *((-1, 1) if lower else (1, -1))),)


def mirror(a: Any, lower: bool, out: Any, hermitian: bool = True) -> Any:
    """`out` becomes the whole matrix that has this triangle of `a`."""
    name = "hermitian" if hermitian and a.dtype.kind == "c" else "symmetric"
    return pointwise.apply(name, a, matrix_transpose(a), out=out, indices=beyond_diagonal(a, lower))


def multiply(flags: Flags, a: Any, b: Any, c: Any, alpha: Any, beta: Any, out: Any) -> None:
    """A few columns each sweep the triangle. For more, mirroring it costs little beside a GEMM."""
    if alpha == 0:
        return combine(None, c, 0, beta, out)
    hermitian = flags.conjugate and a.dtype.kind == "c"
    triangle = Triangle(flags.lower, mirror="hermitian" if hermitian else "symmetric")
    triangle, a, b, c, out = as_left_side(flags.right, triangle, a, b, c, out)
    if sweep.suits(a, out):
        return sweep.multiply(triangle, a, b, c, alpha, beta, out)
    full = mirror(a, triangle.lower, a.temporary(a.shape, a.dtype), hermitian)
    add_product(full, b, c, alpha, beta, out)


def update_flags(lower: Any, trans: Any, c: Any, out: Any, conjugate: bool = False) -> Flags:
    """`out` may be `c` without being the same object, which only the plan can tell."""
    sharing = "no" if c is None or out is None else "yes" if out is c else "maybe"
    return Flags(truth("lower", lower), transposition(trans), False, False, conjugate, sharing)


def is_in_place(flags: Flags, c: Any, out: Any) -> bool:
    return c is out or flags.out_is_c == "yes"


def check_update(flags: Flags, operands: dict[str, Layout]) -> None:
    complex_names = [name for name, x in operands.items() if x.dtype.kind == "c"]
    wrong, right = "TC" if flags.conjugate else "CT"
    if flags.trans == wrong and {"a", "b"} & {*complex_names}:
        raise ValueError(f"trans is {wrong!r}; for complex operands it must be 'N' or {right!r}")
    for name in ("alpha", "beta"):
        if flags.conjugate and name in complex_names:
            raise TypeError(f"{name} is complex; for a Hermitian result it must be real")


def _add_to_triangle(flags: Flags, a: Any, b: Any, *others: Any) -> None:
    if flags.trans == "N":
        b, conjugate = matrix_transpose(b), (False, flags.conjugate)
    else:
        a, conjugate = matrix_transpose(a), (flags.conjugate, False)
    add_product(a, b, *others, conjugate=conjugate, triangle="lower" if flags.lower else "upper")


def _clear(flags: Flags, c: Any, out: Any) -> None:
    if not is_in_place(flags, c, out):
        copyto(out, 0, "unsafe")


def update(flags: Flags, a: Any, c: Any, alpha: Any, beta: Any, out: Any) -> None:
    _clear(flags, c, out)
    _add_to_triangle(flags, a, a, c, alpha, beta, out)
    if flags.conjugate and out.dtype.kind == "c":
        copyto(diagonal(out, 0, -2, -1)._complex_part(1), 0)


def update_by_pair(flags: Flags, a: Any, b: Any, c: Any, alpha: Any, beta: Any, out: Any) -> None:
    _clear(flags, c, out)
    first = out.temporary(out.shape, computed_as(out.dtype)) if is_half(out.dtype) else out
    _add_to_triangle(flags, a, b, c, alpha, beta, first)
    _add_to_triangle(flags, b, a, first, alpha, 1, out)
