"""The GPU kernels that are compiled for a window's shape, and the constants that they take."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from ferrum_numba.backends.cuda.launch import Resources
from ferrum_numba.core.layout import WIDEST_ACCESS
from ferrum_numba.ndimage.stencils.arithmetic import Form
from ferrum_numba.ndimage.stencils.cuda_tile import SECTOR_WORDS, Access, Tiles

MOST_STEPS = 16  # of a tile that marches


class Strip(NamedTuple):
    """A block has a thread for each column of its box, and makes `height` rows at a time.

    A row has at most `span` results, so any further threads serve only its margins.
    """

    threads: int
    span: int
    height: int


class Strips(NamedTuple):
    """The host's weights are parameters, which a multiplication reads at no cost.

    For an operand, `weights` has the offset of the first, and the steps down and across.
    """

    tiles: Tiles
    weights: tuple[Any, ...]
    divisors: tuple[Any, Any]


@dataclass(frozen=True)
class StripKernel:
    """`taps` are down and across. A row is written `run` results at a time."""

    form: Form
    access: Access
    strip: Strip
    taps: tuple[int, int]
    depth: int
    fills: bool
    writes_runs: bool
    resources: Resources

    @property
    def run(self) -> int:
        return WIDEST_ACCESS // self.form.total.itemsize


@dataclass(frozen=True)
class SeparableKernel(StripKernel):
    """One tap stands for no pass. With `equal`, all the taps of a pass have one weight, or none."""

    equal: bool
    fetches_first: bool  # the next rows, which takes more registers than after a column's sums

    def build(self) -> Any:
        from ferrum_numba.ndimage.stencils.cuda_separable import build

        return build(self)


@dataclass(frozen=True)
class PatchKernel(StripKernel):
    """`footprint` has a byte for each tap. If it `winds`, a tile is one piece of a long row."""

    footprint: bytes
    has_operand: bool
    winds: bool

    @property
    def width(self) -> int:
        """The columns in each row of the strip, if it `winds`."""
        return widest(self.strip, self.taps[1], self.depth)

    @property
    def rows(self) -> int:
        """Of a thread's patch. Extremes share more of their work between rows than sums do."""
        most = 4 if self.form.rules[0].weights is None and self.taps[0] > 1 else 2
        return min(most, self.strip.height // self.run)

    def build(self) -> Any:
        from ferrum_numba.ndimage.stencils.cuda_patches import build

        return build(self)


@dataclass(frozen=True)
class NarrowKernel:
    """A tile has whole rows, of so many `columns` in the input and in the result.

    Each pass has the taps down and across, and a byte for each. A thread makes `steps` results.
    """

    form: Form
    access: Access
    windows: tuple[tuple[tuple[int, int], bytes], ...]
    columns: tuple[int, int]
    depth: int
    steps: int
    fills: bool
    has_operand: bool
    resources: Resources

    @property
    def height(self) -> int:
        return self.resources.threads // (max(self.columns) * self.depth) * self.steps

    def build(self) -> Any:
        from ferrum_numba.ndimage.stencils.cuda_narrow import build

        return build(self)


def widest(strip: Strip, taps: int, depth: int) -> int:
    """The columns of results that fit, in whole sectors."""
    return (
        min(strip.span, strip.threads - (taps - 1) * depth) // depth // SECTOR_WORDS * SECTOR_WORDS
    )
