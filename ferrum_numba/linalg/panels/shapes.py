"""How threads share a panel, and the methods that factor one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from ferrum_numba.backends.cuda.launch import Resources
from ferrum_numba.backends.cuda.limits import WARP
from ferrum_numba.core.dtypes import DType


class PanelShape(NamedTuple):
    """Each thread of a cluster of `blocks` has so many `rows` of `width` elements."""

    width: int
    warps: int
    rows: int
    blocks: int

    @property
    def height(self) -> int:
        return self.blocks * self.warps * WARP * self.rows

    def shared_bytes(self, dtype: DType) -> int:
        return self.height // self.blocks * (self.width + 1) * dtype.itemsize


class SquareShape(NamedTuple):
    """A block of `side` by `side` threads has one element each of every square of that size.

    It holds a triangle of `count` squares a side, and `below` more rows of them.
    """

    side: int
    count: int  # type: ignore[assignment]
    below: int

    def bands(self, rows_below: int) -> int:
        return -(-rows_below // (self.side * self.below)) if self.below else 1


class Method:
    """A frozen record whose repr names everything that its kernel is specialised on."""

    def resources(self, dtype: DType) -> Resources:
        raise NotImplementedError

    def blocks(self, rows: int, columns: int) -> int:
        """For each matrix."""
        raise NotImplementedError

    def run(self, block: Any, /, *matrices_and_numbers: Any) -> None:
        raise NotImplementedError


@dataclass(frozen=True)
class _ByRows(Method):
    shape: PanelShape

    def resources(self, dtype: DType) -> Resources:
        shape = self.shape
        return Resources(shape.warps * WARP, shape.shared_bytes(dtype), cluster=shape.blocks)

    def blocks(self, rows: int, columns: int) -> int:
        return self.shape.blocks


class LuPanel(_ByRows):
    """Its results are the factors and the pivots, to which it adds its one number."""

    def run(self, block: Any, /, *given: Any) -> None:
        from ferrum_numba.linalg.panels.lu import factor

        factor(self.shape, block, *given)


class QrPanel(_ByRows):
    """Its results are R with the reflectors below it, and their factors."""

    def run(self, block: Any, /, *given: Any) -> None:
        from ferrum_numba.linalg.panels.qr import factor

        factor(self.shape, block, *given)


@dataclass(frozen=True)
class CholeskyPanel(Method):
    """Its results are the top square's factor, and then the rows below it or else any status."""

    shape: SquareShape

    def resources(self, dtype: DType) -> Resources:
        return Resources(self.shape.side**2)

    def blocks(self, rows: int, columns: int) -> int:
        return self.shape.bands(rows - columns)

    def run(self, block: Any, /, *given: Any) -> None:
        from ferrum_numba.linalg.panels.cholesky import factor

        factor(self.shape, block, *given)
