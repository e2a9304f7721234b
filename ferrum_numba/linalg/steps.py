"""Steps that blocked algorithms share, on the Placeholders of a composite."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ferrum_numba.blas.routines import Flags, add_product, part_of
from ferrum_numba.blas.symmetric import beyond_diagonal
from ferrum_numba.blas.triangular import recursion
from ferrum_numba.core.dispatch import call
from ferrum_numba.core.dtypes import DType
from ferrum_numba.jit.control import where
from ferrum_numba.tensor.elementwise.numbers import cast
from ferrum_numba.tensor.elementwise.walk import Mapped, mapping
from ferrum_numba.tensor.indexing.basic import basic_view

ALL = slice(None)
_WITH_INDEX = mapping(lambda x, problem: problem, "x")


def part(x: Any, *key: Any) -> Any:
    return basic_view(x, key)


def block(x: Any, rows: tuple[int, int | None], columns: tuple[int, int | None] = (0, None)) -> Any:
    """Each range is a start and a stop, as in a slice."""
    spans = (range(n)[slice(*span)] for n, span in zip(x.shape[-2:], (rows, columns), strict=True))
    return part_of(x, *((span.start, len(span)) for span in spans))


def bands(x: Any, corner: tuple[int, int], shape: tuple[int, int, int], shift: int = 0) -> Any:
    """Blocks from `corner` down, as another axis of the batch. Each is `shift` further right."""
    *strides, down, across = x.strides
    steps = *strides, shape[1] * down + shift * across, down, across
    return x._view((*x.shape[:-2], *shape), steps, corner[0] * down + corner[1] * across)


def subtract_product(a: Any, b: Any, c: Any, **settings: Any) -> None:
    """`c -= a @ b`, with `blas.problem.Settings`."""
    add_product(a, b, c, -1, 1, c, **settings)


def substitute(a: Any, b: Any, out: Any = None, **flags: Any) -> None:
    """TRSM with `blas.routines.Flags`, in place unless there is an `out`."""
    recursion.solve(Flags(**flags), a, b, 1, 0, b if out is None else out)


def by_halves(
    start: int,
    stop: int,
    width: int,
    panel: Callable[[int, int], None],
    update: Callable[[int, int, int], None],
) -> None:
    """Factor columns by `panel(start, stop)` and `update(start, middle, stop)` of later ones.

    Halving gives most of the work to products that are deep as well as wide.
    """
    if stop - start <= width:
        return panel(start, stop)
    middle = start + -(-(stop - start) // (2 * width)) * width
    by_halves(start, middle, width, panel, update)
    update(start, middle, stop)
    by_halves(middle, stop, width, panel, update)


@dataclass(frozen=True)
class _UnitLower:
    dtype: DType
    cost = 2

    def __call__(self, x: Any, beyond: Any) -> Sequence[Any]:
        return [where(beyond < 0, cast(x, self.dtype), cast(beyond == 0, self.dtype))]


def unit_lower(x: Any, out: Any) -> None:
    """What `x` has below its diagonal, ones on it and zeros above."""
    problem = Mapped(out.shape, out.dtype, _UnitLower(out.dtype), (), beyond_diagonal(out, True))
    call(_WITH_INDEX, (problem,), x, out)


def set_identity(out: Any) -> None:
    unit_lower(0, out)
