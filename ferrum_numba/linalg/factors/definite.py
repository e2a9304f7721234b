"""Cholesky's factorization within a tile, and of any size as steps of a composite.

A pivot that is not positive leaves a zero on the diagonal, by which a failure is found afterwards.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ferrum_numba.jit.bundles import Carried
from ferrum_numba.jit.control import when
from ferrum_numba.jit.values import Value
from ferrum_numba.linalg.arguments import as_element, converted
from ferrum_numba.linalg.factors import registers
from ferrum_numba.linalg.factors.lu import find_zero_on_diagonal
from ferrum_numba.linalg.numbers import conjugate, like, positive_root, real_part
from ferrum_numba.linalg.onchip import Algorithm, Held, Team, Tile, on_chip
from ferrum_numba.linalg.sizes import is_small, register_size, square_width
from ferrum_numba.linalg.steps import block, by_halves, substitute, subtract_product
from ferrum_numba.tensor.elementwise.fills import tril
from ferrum_numba.tensor.elementwise.functions import copyto
from ferrum_numba.tensor.views import matrix_transpose


def _by_columns(team: Team, a: Tile) -> Value:
    """Whether it failed. Each element takes one sum over the columns to its left, and one store."""
    failed = Carried(team.constant(False, np.bool_))

    def factors(i: Value, k: Value, j: Value) -> tuple[Any, Any]:
        return a[i, j], conjugate(a[k, j])

    for k in team.steps(0, a.rows):
        for i in team.share(k, a.rows):
            a[i, k] = x = team.less_products(a[i, k], (0, k), partial(factors, i, k))
            when(i == k, lambda x=x, k=k: a.at(k, k).put(like(x, positive_root(real_part(x)))))  # type: ignore[misc]
        team.sync()
        root = real_part(a[k, k])
        failed.set(failed.get() | (root == 0))
        reciprocal = 1 / root
        for i in team.share(k + 1, a.rows):
            a[i, k], a[k, i] = a[i, k] * reciprocal, team.constant(0, a.dtype)
        team.sync()
    return failed.get()


@dataclass(frozen=True)
class Cholesky(Algorithm):
    """With a `size`, in a GPU's registers."""

    size: int

    def run(self, team: Team, a: Tile, status: Tile) -> None:
        team.report(
            status, registers.cholesky(team, a, self.size) if self.size else _by_columns(team, a)
        )


def _on_chip(a: Any, lower: Any, flags: Held, size: int) -> None:
    on_chip(Cholesky(size), Held(a, lower), flags, members=a.shape[-1])


def factor(a: Any, lower: Any, status: Any) -> None:
    """Only the lower triangle of `a` has an effect."""
    n, flags = a.shape[-1], Held(target=as_element(status))
    if is_small(lower, Held(lower), flags, alone=square_width(lower)):
        return _on_chip(converted(a, lower.dtype), lower, flags, register_size(lower))

    def panel(start: int, stop: int) -> None:
        square = block(lower, (start, stop), (start, stop))
        _on_chip(square, square, flags, 0)
        if stop < n:
            below = block(lower, (stop, None), (start, stop))
            substitute(square, below, lower=True, trans="C", right=True)

    def update(start: int, middle: int, stop: int) -> None:
        done, later, below = (start, middle), (middle, stop), (middle, None)
        subtract_product(
            block(lower, below, done), matrix_transpose(block(lower, later, done)),
            block(lower, below, later), conjugate=(False, True), triangle="lower",
        )  # fmt: skip

    if a.dtype != lower.dtype:
        copyto(lower, a, "unsafe")
    tril(a if a.dtype == lower.dtype else lower, out=lower)
    by_halves(0, n, square_width(lower), panel, update)
    find_zero_on_diagonal(lower, status)


def solve_by_factor(c: Any, b: Any, x: Any, lower: bool) -> None:
    first, second = "NC" if lower else "CN"
    substitute(c, b, x, lower=lower, trans=first)
    substitute(c, x, lower=lower, trans=second)
