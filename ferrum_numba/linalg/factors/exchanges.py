"""LAPACK's exchanges of rows, `k` with `pivots[k]` in turn, as steps of a composite."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ferrum_numba.core import registry
from ferrum_numba.core.dispatch import call
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.plans import Operation
from ferrum_numba.tensor.elementwise.functions import copyto

MOST_IN_PLACE = 32  # pivots, on a GPU


@dataclass(frozen=True)
class Exchanges:
    """`first` is subtracted from the pivots, and one that is then out of range does nothing.

    The columns in `skipped` are left alone. To `undo` them is to take them backwards.
    """

    shape: tuple[int, ...]
    dtype: DType
    first: int = 0
    skipped: tuple[int, int] = (0, 0)
    undo: bool = False
    batch_axes: tuple[int, ...] = ()


_IN_PLACE = Operation("exchanges", lambda *given: given[-1], ("pivots",), updates=True)
_COPYING = Operation("exchanges", lambda *given: given[-1], ("pivots", "b"))

registry.implement(
    _IN_PLACE, cpu=f"{__package__}.exchanges_cpu:plan", cuda=f"{__package__}.exchanges_cuda:plan"
)


def exchange_beside(pivots: Any, rows: Any, start: int, stop: int) -> None:
    """Do to the other columns of a matrix's `rows` from `start` on what its panel has had done."""
    if stop - start < rows.shape[-1]:
        call(_IN_PLACE, (Exchanges(rows.shape, rows.dtype, start, (start, stop)),), pivots, rows)


def exchange(pivots: Any, b: Any, out: Any, undo: bool = False) -> None:
    """`pivots` is a column. `b` has the dtype of `out`, and is apart from it."""
    options = (Exchanges(out.shape, out.dtype, undo=undo),)
    if out.device.type == "cpu":
        copyto(out, b)
        call(_IN_PLACE, options, pivots, out)
    else:
        call(_COPYING, options, pivots, out, b)
