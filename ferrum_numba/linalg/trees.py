"""QR of a panel that is too tall for the chip, as a tree of small ones.

Bands of rows are factored as a batch, and then their stacked triangles, until one is left. The
panel's Q, less a diagonal of signs, then has the reflectors as the L of its LU factorization, which
needs no pivoting (Ballard and others, "Reconstructing Householder vectors from Tall-Skinny QR").
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ferrum_numba.blas.routines import add_product
from ferrum_numba.jit.control import where
from ferrum_numba.linalg.householder import Orthogonalize, tiles_of_both
from ferrum_numba.linalg.numbers import dividing_by, like, real_part
from ferrum_numba.linalg.onchip import Algorithm, Held, Team, Tile, on_chip
from ferrum_numba.linalg.sizes import TreeSizes
from ferrum_numba.linalg.steps import bands, block, substitute


@dataclass(frozen=True)
class _Reconstruct(Algorithm):
    """`q`, the top of Q, becomes L and U. `r` gets LAPACK's signs, and L below its diagonal."""

    def run(self, team: Team, q: Tile, r: Tile, taus: Tile) -> None:
        for k in team.steps(0, q.rows):
            first = q[k, k]
            sign = where(real_part(first) < 0, like(real_part(first), 1), -1.0)
            pivot = first - like(first, sign)
            team.sync()
            team.report(q.at(k, k), pivot)
            team.report(taus.at(k, 0), pivot * -sign)
            for j in team.share(k, q.rows):
                r[k, j] = r[k, j] * sign
            for i in team.share(k + 1, q.rows):
                r[i, k] = factor = dividing_by(pivot)(q[i, k])
                team.subtract_multiple(q.at(i, 0), factor, q.at(k, 0), (k + 1, q.rows))
            team.sync()


def orthogonalize_on_chip(x: Any, q: Any, r: Any) -> None:
    on_chip(Orthogonalize(), *tiles_of_both(x, q, r), members=x.shape[-2])


class Tree:
    """With work space for the panels of `a`. `both(x, q, r)` factors a band, or the last stack."""

    def __init__(self, a: Any, sizes: TreeSizes, both: Callable[[Any, Any, Any], None]) -> None:
        def new(rows: int) -> Any:
            return a.temporary((*a.shape[:-2], rows, sizes.width), a.dtype)

        self._sizes, self._both, rows = sizes, both, a.shape[-2]
        self._r, self._levels = new(sizes.width), []
        while rows > sizes.last:
            self._levels.append((new(rows), new(rows := -(-rows // sizes.band) * sizes.width)))

    def _groups(self, x: Any, q: Any, stack: Any) -> Iterator[tuple[Any, Any, Any]]:
        """The bands that have one row more than the rest, and then the rest."""
        rows, width = x.shape[-2:]
        count = stack.shape[-2] // width
        least, taller = divmod(rows, count)
        for done, number, height in ((0, taller, least + 1), (taller, count - taller, least)):
            if number:
                corner, shape = (done * (least + 1), 0), (number, height, width)
                own, factors = (bands(each, corner, shape) for each in (x, q))
                yield own, factors, bands(stack, (done * width, 0), (number, width, width))

    def _orthogonalize(self, x: Any, r: Any, level: int = 0) -> None:
        """Overwrite `x` with its Q."""
        rows, width = x.shape[-2:]
        if rows <= self._sizes.last:
            return self._both(x, x, r)
        heights = rows, -(-rows // self._sizes.band) * width
        q, stack = (
            block(each, (0, height), (0, width))
            for each, height in zip(self._levels[level], heights, strict=True)
        )
        for group in self._groups(x, q, stack):
            self._both(*group)
        self._orthogonalize(stack, r, level + 1)
        for own, factors, later in self._groups(x, q, stack):
            add_product(factors, later, None, 1, 0, own)

    def factor(self, panel: Any, taus: Any) -> None:
        """In place, as `Triangularize` would, except that no column goes without a reflector."""
        first = 0, panel.shape[-1]
        top, r = block(panel, first), block(self._r, first, first)
        self._orthogonalize(panel, r)
        on_chip(_Reconstruct(), Held(top, r), Held(r, top), Held(target=taus), members=first[1])
        substitute(r, block(panel, (first[1], None)), right=True)
