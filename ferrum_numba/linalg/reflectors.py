"""QR of any size, and products with its Q, as steps of a composite.

Reflectors are `packed` as LAPACK has them: below the diagonal, with their first ones left out. A
block of them is applied as two products with a small triangular solve between: the solve is what
applying them one after another would compute, so no triangular factor is ever inverted.
"""

from __future__ import annotations

from functools import cached_property, partial
from typing import Any

from ferrum_numba.blas.routines import add_product
from ferrum_numba.core.dtypes import DType
from ferrum_numba.linalg.arguments import as_column
from ferrum_numba.linalg.householder import Triangularize
from ferrum_numba.linalg.onchip import Held, on_chip
from ferrum_numba.linalg.panels import QrPanel, in_registers
from ferrum_numba.linalg.sizes import (
    ALONG_ROWS,
    holds_panel,
    is_small,
    members_for,
    panel_shape,
    panel_width,
    prefers_panels,
    reflectors_at_once,
    tree_sizes,
)
from ferrum_numba.linalg.steps import (
    block,
    by_halves,
    set_identity,
    substitute,
    subtract_product,
    unit_lower,
)
from ferrum_numba.linalg.trees import Tree, orthogonalize_on_chip
from ferrum_numba.tensor.elementwise.fills import triu
from ferrum_numba.tensor.elementwise.functions import copyto
from ferrum_numba.tensor.elementwise.table import conj
from ferrum_numba.tensor.views import matrix_transpose

_FEWEST_AT_ONCE = 32


class _Blocks:
    """With work space for `width` reflectors and a matrix as wide as `c`."""

    def __init__(self, packed: Any, tau: Any, c: Any) -> None:
        self.packed, self.tau, self.count = packed, as_column(tau), tau.shape[-1]
        most = reflectors_at_once(packed)
        while most > _FEWEST_AT_ONCE and 2 * most > packed.shape[-2]:
            most //= 2  # or the work space would be several times the matrix
        self.width = width = max(1, min(self.count, most))
        self._y = packed.temporary((*c.shape[:-2], width, c.shape[-1]), c.dtype)

    @cached_property
    def _work(self) -> list[Any]:
        """For the reflectors in full, their products with each other, and their factors."""
        (*batch, rows, _), width = self.packed.shape, self.width
        shapes = (rows, width), (width, width), (width, 1)
        return [self.packed.temporary((*batch, *shape), self.packed.dtype) for shape in shapes]

    def spans(self) -> list[tuple[int, int]]:
        return [(k, min(k + self.width, self.count)) for k in range(0, self.count, self.width)]

    def apply(self, start: int, stop: int, c: Any, adjoint: bool) -> None:
        """To the rows of `c` from `start` on."""
        if not c.size:
            return
        c, first = block(c, (start, None)), (0, stop - start)
        v, gram, factors = self._work
        v, gram = block(v, (start, None), first), block(gram, first, first)
        y, tau = block(self._y, first, (0, c.shape[-1])), block(self.tau, (start, stop))
        unit_lower(block(self.packed, (start, None), (start, stop)), v)
        if adjoint and tau.dtype.kind == "c":
            tau = conj(tau, out=block(factors, first))
        for right, out in ((v, gram), (c, y)):
            add_product(matrix_transpose(v), right, None, tau, 0, out, conjugate=(True, False))
        substitute(gram, y, lower=adjoint, unit_diagonal=True)
        subtract_product(v, y, c)


def reflect(packed: Any, tau: Any, c: Any, adjoint: bool = False) -> None:
    """Overwrite `c` with `Q @ c` or `Q^H @ c`, for the square Q. All three have one dtype."""
    blocks = _Blocks(packed, tau, c)
    for span in blocks.spans()[:: 1 if adjoint else -1]:
        blocks.apply(*span, c, adjoint)


def form_q(packed: Any, tau: Any, q: Any) -> None:
    """As many of Q's first columns as `q` has."""
    set_identity(q)
    blocks = _Blocks(packed, tau, q)
    for start, stop in reversed(blocks.spans()):
        blocks.apply(start, stop, block(q, (0, None), (start, None)), False)


def _tiles(a: Any, packed: Any, tau: Any) -> tuple[Held, ...]:
    return Held(a, packed), Held(target=tau), Held(shape=(1, a.shape[-1]), dtype=a.dtype)


def _both_factors(width: int, x: Any, q: Any, r: Any) -> None:
    """Of a tree's band, which has at most `width` columns, and may be overwritten."""
    shape, columns = panel_shape(x, width), x.shape[-1]
    if shape is None:
        return orthogonalize_on_chip(x, q, r)
    with x.scope():
        packed = x.temporary(x.shape, x.dtype) if q is x else x
        tau = x.temporary((*x.shape[:-2], columns), x.dtype)
        in_registers(QrPanel(shape), x, packed, as_column(tau))
        triu(block(packed, (0, columns)), out=r)
        form_q(packed, tau, q)


def factor_qr(a: Any, packed: Any, tau: Any) -> None:
    """`packed`, which may be `a`, gets R and the reflectors. `tau` is (..., min(m, n))."""
    tiles = _tiles(a, packed, as_column(tau))
    is_whole = is_small(packed, *tiles, alone=ALONG_ROWS) and not prefers_panels(packed)
    if is_whole and a.dtype == packed.dtype:
        return on_chip(Triangularize(), *tiles, members=members_for(a, max(a.shape[-2:])))
    if a is not packed:
        copyto(packed, a, "unsafe")
    blocks, sizes = _Blocks(packed, tau, packed), tree_sizes(packed)
    width, tree = panel_width(packed), None
    if sizes:
        width, tree = sizes.width, Tree(packed, sizes, partial(_both_factors, sizes.width))

    def panel(start: int, stop: int) -> None:
        part = block(packed, (start, None), (start, stop))
        taus = block(blocks.tau, (start, stop))
        if shape := panel_shape(part, width):
            return in_registers(QrPanel(shape), part, part, taus)
        if tree and not holds_panel(part, stop - start):
            return tree.factor(part, taus)
        on_chip(Triangularize(), *_tiles(part, part, taus), members=part.shape[-2])

    def update(start: int, middle: int, stop: int | None) -> None:
        blocks.apply(start, middle, block(packed, (0, None), (middle, stop)), True)

    for start, stop in blocks.spans():
        by_halves(start, stop, width, panel, update)
        update(start, stop, None)


def factored(a: Any, dtype: DType) -> tuple[Any, Any]:
    """`factor_qr` into temporaries."""
    packed = a.temporary(a.shape, dtype)
    tau = a.temporary((*a.shape[:-2], min(a.shape[-2:])), dtype)
    with a.scope():
        factor_qr(a, packed, tau)
    return packed, tau
