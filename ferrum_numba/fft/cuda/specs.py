"""What an FFT kernel is specialised on, and the constants that it takes at run time."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from ferrum_numba.backends.cuda.launch import Resources
from ferrum_numba.core.dtypes import DType
from ferrum_numba.fft.line import Extras
from ferrum_numba.fft.recipes import Recipe

COUNTER_BYTES = 32  # a sector each, since many blocks poll and update a chain's counters

Method = Literal["stockham", "bluestein", "rader"]

# How a tile's elements are dealt to threads where they meet global memory:
#   direct   as the first or last butterflies hold them, with no trip through shared memory
#   natural  a line's threads take consecutive elements
#   flat     the tile's threads take consecutive elements, for lines too short to fill a request
#   spooled  as flat, after the recipe has put its scattered output in order in shared memory
Order = Literal["direct", "natural", "flat", "spooled"]


@dataclass(frozen=True)
class Core:
    """An on-chip FFT of length `size`, by Stockham stages whose product is the inner length."""

    size: int
    method: Method
    radices: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.method} {self.size} ({'x'.join(map(str, self.radices))})"


@dataclass(frozen=True)
class Tile:
    """A block's `lines` lines each have `width` threads and `capacity` shared elements."""

    lines: int
    width: int
    capacity: int
    blocks_per_sm: int

    @property
    def threads(self) -> int:
        return self.lines * self.width


def tile_resources(tile: Tile, precision: DType) -> Resources:
    shared_bytes = tile.lines * tile.capacity * 2 * precision.itemsize
    return Resources(tile.threads, shared_bytes, tile.blocks_per_sm)


@dataclass(frozen=True)
class Access:
    """An array in global memory. `alignment` holds for every element, or pair of reals.

    `pitch` is the length of a line if the lines follow each other without a gap and the kernel
    makes use of that. `by_columns` says that neighbouring blocks share cache lines, and `once`
    that the data should leave the cache before what a chain's next pass will read.
    """

    dtype: DType
    contiguous: bool
    alignment: int
    pitch: int = 0
    by_columns: bool = False
    once: bool = False


@dataclass(frozen=True)
class Side:
    """Where a tile comes from or goes to: global memory, or without `access`, shared memory.

    With `across`, neighbouring threads take neighbouring lines, which suits columns. `twiddled`
    and `chirped` are the factors of a long transform's passes.
    """

    recipe: Recipe
    extras: Extras
    access: Access | None
    across: bool
    order: Order = "direct"
    twiddled: bool = False
    chirped: bool = False


@dataclass(frozen=True)
class LinesKernel:
    """Gather, FFT, scatter; with `filtering`, FFT, multiply by the response, FFT.

    `n` is the transform's length. It is None in a pass of a long transform, whose lines are
    subsequences. `wide` counts lines and elements in 64 bits.
    """

    precision: DType
    n: int | None
    core: Core
    tile: Tile
    entry: Side
    exit: Side
    response: Access | None = None
    filtering: bool = False
    wide: bool = False
    follows: bool = False

    @property
    def description(self) -> str:
        return f"filter by {self.core}" if self.filtering else str(self.core)

    @property
    def resources(self) -> Resources:
        return tile_resources(self.tile, self.precision)._replace(follows=self.follows)

    def build(self) -> Any:
        from ferrum_numba.fft.cuda.kernels import build_lines

        return build_lines(self)


@dataclass(frozen=True)
class PairsKernel(LinesKernel):
    """The paired scatter of a long transform; a thread takes elements k and -k."""

    def build(self) -> Any:
        from ferrum_numba.fft.cuda.kernels import build_pairs

        return build_pairs(self)


def _resources_for_all(passes: tuple[LinesKernel, ...]) -> Resources:
    return Resources(
        max(part.tile.threads for part in passes),
        max(part.resources.shared_bytes for part in passes),
        min(part.tile.blocks_per_sm for part in passes),
        follows=passes[0].follows,
    )


@dataclass(frozen=True)
class PlaneKernel:
    """Two passes at right angles, the first handing its result to the second on chip.

    A plane has `rows` lines in the first pass and `columns` in the second. A block holds a whole
    number of planes, or else a `cluster` of blocks holds one.
    """

    first: LinesKernel
    second: LinesKernel
    rows: int
    columns: int
    cluster: int

    @property
    def resources(self) -> Resources:
        return _resources_for_all((self.first, self.second))._replace(cluster=self.cluster)

    def build(self) -> Any:
        from ferrum_numba.fft.cuda.kernels import build_plane

        return build_plane(self)


@dataclass(frozen=True)
class ChainKernel:
    """Passes that run at once. With `has_ring`, chunks take turns at a few places in scratch."""

    passes: tuple[LinesKernel, ...]
    has_ring: bool

    @property
    def resources(self) -> Resources:
        return _resources_for_all(self.passes)

    def build(self) -> Any:
        from ferrum_numba.fft.cuda.chain_kernel import build_chain

        return build_chain(self)


class Turn(NamedTuple):
    """exp(-2 pi i (start + step * k) / order), for computing roots in place of a long table."""

    order: Any
    start: Any
    step: Any
    quarters_per_unit: Any
    radians_per_fourth: Any


class Walk(NamedTuple):
    """How to reach an array's elements: `batch` strides and `step`, in bytes.

    In a pass, element i of column c is element (c // span) * outer + (c % span) * inner + i * gap
    of the long line.
    """

    batch: tuple[Any, ...]
    step: Any
    outer: Any = 0
    inner: Any = 0
    gap: Any = 0


class Constants(NamedTuple):
    """Numbers and Tables in the planner, registers in the kernel.

    `sizes` lists the batch dimensions, innermost first. In a pass, `column` is like strides
    that lead to a line's column.
    """

    lines: Any
    sizes: tuple[Any, ...]
    source: Walk
    target: Walk
    response: Walk
    n: Any
    available: Any
    scale: Any
    core_tables: tuple[Any, ...]
    entry_roots: tuple[Any, ...]
    exit_roots: tuple[Any, ...]
    column: tuple[Any, ...]
    span: Any
    twiddle: Any
    chirp: Any
    response_table: Any


class PlaneConstants(NamedTuple):
    first: Constants
    second: Constants


class Link(NamedTuple):
    """A pass of a chain. `constants` and `tiles` are a chunk's, and `seats` is a slice's tiles.

    Its three pointers move by so many bytes for each chunk, and for each place in the ring.
    """

    constants: Constants
    all_lines: Any
    tiles: Any
    seats: Any
    by_chunk: tuple[Any, ...]
    by_place: tuple[Any, ...]


class ChainConstants(NamedTuple):
    """A step has `seats`, a chunk has `slices`, and the `ring` has places."""

    links: tuple[Link, ...]
    seats: Any
    slices: Any
    ring: Any
    lag: Any
    chunks: Any
