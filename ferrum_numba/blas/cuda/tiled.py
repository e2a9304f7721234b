"""The general kernel: a block multiplies tiles that it passes through shared memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cuda.launch import Launch, Resources
from ferrum_numba.backends.cuda.limits import WARP, Limits
from ferrum_numba.blas.cuda.grid import Grid
from ferrum_numba.blas.cuda.operands import (
    Access,
    Ending,
    Rescue,
    Steps,
    Targets,
    buffers_of,
    ending_buffers,
    is_deep,
)
from ferrum_numba.blas.product import Matrix, Product
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.integers import ceil_div, round_up
from ferrum_numba.core.promotion import real_dtype

# How a warp multiplies: "fma" is plain arithmetic, "split" is float32 as three bfloat16 planes,
# "wide" is float32 summed in float64, and the others are PTX's names for what tensor cores take.
# These come as words of two or four.
PACKED_MATHS = ("f16", "bf16", "s8")
_BRIEF_WORK = 2**18  # products, which take an SM about a microsecond


@dataclass(frozen=True)
class Tile:
    """`warps` divide m, n and k. Each of `stages` holds `k` elements of depth."""

    math: str
    m: int
    n: int
    k: int
    warps: tuple[int, int, int]
    stages: int

    @property
    def threads(self) -> int:
        return WARP * math.prod(self.warps)

    @property
    def of_a_warp(self) -> tuple[int, int, int]:
        return self.m // self.warps[0], self.n // self.warps[1], self.k // self.warps[2]


@dataclass(frozen=True)
class Load:
    """How an operand's tile reaches shared memory, where it keeps its orientation.

    A line is a row of `a` or a column of `b`. If `deep`, k runs along the shared rows; otherwise
    the lines do. With `copies` it is `cp.async` that moves it, and not the thread's registers.
    Pieces of `granule` bytes are swizzled by row, which spreads a column over the banks.
    """

    access: Access
    stored: DType
    deep: bool
    copies: bool
    lines: int
    depth: int
    granule: int

    def oriented(self, line: Any, k: Any) -> tuple[Any, Any]:
        """As a shared row and column, or the other way."""
        return (line, k) if self.deep else (k, line)

    @property
    def shape(self) -> tuple[int, int]:
        return self.oriented(self.lines, self.depth)

    @property
    def pitch(self) -> int:
        return self.shape[1] * self.stored.itemsize

    @property
    def nbytes(self) -> int:
        return self.shape[0] * self.pitch


class Constants(NamedTuple):
    """The operands' steps are from line to line, and along k."""

    grid: Grid
    a: Steps
    b: Steps
    targets: Targets
    rescue: tuple[Any, ...]


@dataclass(frozen=True)
class TiledKernel:
    """A launch computes `products` products, one after another in its grid.

    Blocks that start before the last launch has ended crowd onto the SMs that it left idle. That
    costs more than it saves unless a block `is_brief`.
    """

    tile: Tile
    a: Load
    b: Load
    ending: Ending
    rescue: Rescue | None
    architecture: int
    is_brief: bool = field(repr=False, compare=False)
    products: int = 1

    @property
    def sum_dtype(self) -> DType:
        """Tensor cores take a complex product as a real one with twice the columns."""
        dtype = self.ending.accumulator
        return dtype if self.tile.math == "fma" else real_dtype(dtype)

    @property
    def columns(self) -> int:
        """Of the result, in a tile."""
        return self.tile.n * self.sum_dtype.itemsize // self.ending.accumulator.itemsize

    @property
    def stages(self) -> int:
        """A tile that comes through registers is only one step ahead, however many there are."""
        return self.tile.stages if self.a.copies and self.b.copies else 2

    @property
    def sums_pitch(self) -> int:
        return (self.tile.n + 8) * self.sum_dtype.itemsize

    @property
    def resources(self) -> Resources:
        tile = self.tile
        sums = tile.warps[2] * tile.m * self.sums_pitch
        shared = max(self.stages * (self.a.nbytes + self.b.nbytes), sums)
        return Resources(tile.threads, shared, follows=self.architecture >= 90 and self.is_brief)

    def build(self) -> Any:
        from ferrum_numba.blas.cuda.tiled_kernel import build

        return build(self)


def _granule(tile: Tile, deep: bool) -> int:
    """A warp reads 32 bytes of each of four rows at a time, or 16 of each of eight."""
    by_fours = {"split": deep, "f64": True, "tf32": not deep, "wide": not deep}
    return 32 if by_fours.get(tile.math) else 16


def load_of(
    x: Matrix, lines: int, sizes: tuple[int, int], tile: Tile, sums: DType, limits: Limits
) -> Load:
    """`x` has a row for each line, and `sizes` are its rows and columns."""
    stored = sums if tile.math == "fma" else x.dtype
    deep = is_deep(x)
    x, inner = (x, sizes[1]) if deep else (x.transposed, sizes[0])
    size, as_it_is = stored.itemsize, x.dtype == stored and not x.conjugate
    access = Access.widest(x, inner) if as_it_is else Access.of(x)
    if as_it_is and size < 4 and access.run == 1 and inner * size % 4 == 0 and x.row_alignment >= 4:
        access = Access.of(x, 4 // size)
    copies = limits.architecture >= 80 and as_it_is and 4 <= access.run * size == access.alignment
    if tile.math in PACKED_MATHS:
        stored = np.dtype(f"u{size}")
        access = replace(access, dtype=stored)
    return Load(access, stored, deep, copies, lines, tile.k, _granule(tile, deep))


def is_brief(tile: Tile, depth: int) -> bool:
    work = tile.m * tile.n * round_up(depth, tile.k)
    return work <= _BRIEF_WORK * (2 if tile.math in PACKED_MATHS else 1)


def fits(tile: Tile, product: Product, limits: Limits) -> bool:
    """In shared memory."""
    sums = product.accumulator if tile.math == "fma" else real_dtype(product.accumulator)
    size = {"f16": 2, "bf16": 2, "s8": 1}.get(tile.math, sums.itemsize)
    stage = (tile.m + tile.n) * tile.k * size
    results = tile.warps[2] * tile.m * (tile.n + 8) * sums.itemsize
    return max(tile.stages * stage, results) <= limits.shared_per_block


def launch(product: Product, tile: Tile, parts: int, limits: Limits, original: Product) -> Launch:
    """`original` is the product to fall back on, if the tile splits float32."""
    rescue, rescue_buffers, rescue_constants = Rescue.of(original if tile.math == "split" else None)
    a, b = product.a, product.b.transposed
    # The zeros that pad a packed line let its last elements be read in a whole run.
    a_depth, b_depth = product.k * (product.a == original.a), product.k * (product.b == original.b)
    a_load = load_of(a, tile.m, (product.m, a_depth), tile, product.accumulator, limits)
    b_load = load_of(b, tile.n, (product.n, b_depth), tile, product.accumulator, limits)
    brief = is_brief(tile, ceil_div(product.k, parts))
    kernel = TiledKernel(
        tile, a_load, b_load, Ending.of(product), rescue, limits.architecture, brief
    )
    grid = Grid.of(product, tile.m, kernel.columns, tile.k, parts)
    constants = Constants(grid, Steps.of(a), Steps.of(b), Targets.of(product), rescue_constants)
    buffers = *buffers_of(a), *buffers_of(b), *rescue_buffers, *ending_buffers(product)
    return Launch(kernel, grid.tiles, buffers, (constants,), as_tuple=True)


def joined(launches: Sequence[Launch]) -> Launch:
    """Launches of one kernel and one signature, as one. It is padded to a power of two of them."""
    first = launches[0]
    assert isinstance(first.kernel, TiledKernel)
    count = 1 << (len(launches) - 1).bit_length()
    padded = [*launches, *[first] * (count - len(launches))]
    return Launch(
        replace(first.kernel, products=count),
        sum(each.blocks for each in launches),
        tuple(buffer for each in padded for buffer in each.buffers),
        tuple(each.constants[0] for each in padded),
        as_tuple=True,
    )
