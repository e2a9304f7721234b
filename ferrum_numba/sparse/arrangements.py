"""Laying out a pattern's entries as the product with a vector wants them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cuda.device import Device as Gpu
from ferrum_numba.backends.cuda.limits import SECTOR, Limits
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.plans import Operation
from ferrum_numba.sparse.kernels.diagonals import BY_DIAGONALS, SLICE
from ferrum_numba.sparse.kernels.routines import Request
from ferrum_numba.sparse.kernels.serial import DIAGONALS
from ferrum_numba.sparse.kernels.spreading import BY_SPREAD_STREAM
from ferrum_numba.sparse.kernels.stream import BY_STREAM, TILE, Tiling
from ferrum_numba.sparse.patterns import Coordinates, Pattern, span_table
from ferrum_numba.sparse.structure import (
    add_at,
    analysis,
    counting,
    gathered,
    index_dtype,
    last_of,
    places_of,
    run_of_each,
    scatter,
    starts_of,
    zeros,
)
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.elementwise.fusion import fuse
from ferrum_numba.tensor.tensor import Tensor

LARGEST_OFFSET = 2**15 - 1
_MOST_DIAGONALS = 128  # a thread walks them all
_SPREAD_TILE_BYTES, _BAND_BYTES = 32 << 10, 128 << 10  # the longer both are, the longer the runs
_FEWEST_SPREAD = 1 << 22
_FEWEST_RUNS = 16  # of a tile, below which its gathers share enough sectors


class Arrangement(NamedTuple):
    """The values go to these `places` among `size` of them, and are followed by the `tables`."""

    operation: Operation
    options: tuple[Any, ...]
    places: Tensor
    size: int
    tables: tuple[Tensor, ...]


@fuse
def _among_diagonals(row: Any, diagonal: Any, diagonals: Any) -> Any:
    return (row & -SLICE) * diagonals + diagonal * SLICE + (row & SLICE - 1)


@fuse
def _in_tile(step: Any, tile_bits: Any, lane_bits: Any, group_bits: Any) -> Any:
    """From the order of the stream to that of memory, in which the lanes' groups alternate."""
    run_bits, first = tile_bits - lane_bits, step >> tile_bits << tile_bits
    lane, own = step - first >> run_bits, step & (1 << run_bits) - 1
    group = (own >> group_bits << lane_bits) + lane
    return first + (group << group_bits) + (own & (1 << group_bits) - 1)


@fuse
def _or_else(column: Any, absent: Any) -> Any:
    return absent if column < 0 else column


@analysis
def few_diagonals(pattern: Pattern, dtype: DType) -> Tensor | None:
    """Each `column - row + height`, if the diagonals take fewer bytes than a stream."""
    shape, height = pattern.shape, pattern.shape[0] + -pattern.shape[0] % SLICE
    stream_bytes = pattern.entries * (dtype.itemsize + pattern.index.itemsize)
    most = min(_MOST_DIAGONALS, stream_bytes // (height * dtype.itemsize))
    if pattern.longest_row() > most or shape[1] > pattern.entries + height:
        return None
    if pattern.device.type == "cpu":
        marks = Request(DIAGONALS, (shape, most), (pattern.indices, pattern.indptr))()
    else:
        shifted = pattern.indices - pattern.find_rows() + shape[0]
        marks = add_at(zeros(sum(shape), shifted), shifted, 1)
    offsets = places_of(marks, pattern.index)
    return offsets if offsets.size <= most and pattern.is_canonical() else None


def _by_diagonals(pattern: Pattern, offsets: Tensor) -> Arrangement:
    rows, height = pattern.find_rows(), pattern.shape[0]
    size = (height + -height % SLICE) * offsets.size
    numbered = scatter(zeros(sum(pattern.shape), rows), offsets, counting(offsets.size, rows))
    numbers = gathered(numbered, pattern.indices - rows + height)
    wide = rows.astype(index_dtype((0, 0), size), copy=False)
    places = _among_diagonals(wide, numbers, offsets.size)
    return Arrangement(BY_DIAGONALS, (pattern.device, height), places, size, (offsets - height,))


def _from_bases(tiles: Tensor, width: int) -> tuple[Tensor, Tensor, DType]:
    """Each tile's columns from a base, with the dtype that holds them. Those of -1 become it."""
    bases = xp.min(_or_else(tiles, tiles.dtype.type(width - 1)), axis=1, keepdims=True)
    offsets = _or_else(tiles, bases).reshape(tiles.size)
    if xp.max(xp.max(tiles, axis=1, keepdims=True) - bases).item() > LARGEST_OFFSET:
        return offsets, bases, tiles.dtype
    return (offsets.reshape(tiles.shape) - bases).reshape(tiles.size), bases, np.dtype(np.int16)


def _shifted(starts: Tensor, others: Tensor, runs: Tensor) -> Tensor:
    """The places of the elements of runs, in order, once those begin at `others` instead."""
    return counting(runs.size, runs) + gathered(others - starts[: others.size], runs)


def _even_spans(band_ends: Tensor, count: int) -> Tensor:
    """For each of about so many blocks: its first band, its first sector, and where it stops."""
    ends = band_ends.numpy()
    span = -(-ends[-1] // count)
    firsts = np.arange(0, ends[-1], span)
    spans = np.searchsorted(ends, firsts, "right"), firsts, np.minimum(firsts + span, ends[-1])
    return xp.asarray(np.stack(spans, 1), band_ends.dtype, device=band_ends.device)


class _Stream:
    """Rows begin at `starts`, since an empty one takes a step too. Entries are at `steps`."""

    def __init__(self, pattern: Pattern, dtype: DType) -> None:
        self.pattern, self.dtype = pattern, dtype
        self.starts = starts_of(xp.maximum(pattern.lengths(), 1), pattern.index)
        self.steps = _shifted(pattern.indptr, self.starts, pattern.find_rows())
        self.length = last_of(self.starts)

    def in_tiles(self, indices: Tensor, width: int, tile: int) -> Arrangement:
        device, index, size = indices.device, indices.dtype, self.length + -self.length % tile
        tiling, height = Tiling.of(size, self.dtype, device, tile), self.pattern.shape[0]
        bits = [index.type(count.bit_length() - 1) for count in (tile, tiling.lanes, tiling.group)]
        places = _in_tile(self.steps, *bits)
        ends = _in_tile(self.starts[1:] - 1, *bits, out=zeros(height, indices))
        columns = scatter(xp.full((size,), -1, index, device=device), places, indices)
        columns, bases, stored = _from_bases(columns.reshape(-1, tile), width)
        columns = add_at(columns, ends, np.iinfo(stored).min).astype(stored, copy=False)
        spans = span_table(self.starts, tiling.span, size)
        needed = ends if device.type == "cpu" else spans  # only the CPU picks its sums
        tables = columns, spans, needed, bases
        return Arrangement(BY_STREAM, (device, height), places, size, tables)

    def spread(self, limits: Limits) -> Arrangement | None:
        """As `kernels.spreading` describes, if the columns are scattered enough to gain by it."""
        pattern, size = self.pattern, self.dtype.itemsize
        band = min(_BAND_BYTES, 1 << limits.shared_per_block.bit_length() - 1) // size
        tile, each = _SPREAD_TILE_BYTES // size, SECTOR // size
        bands, tiles = -(-pattern.shape[1] // band), -(-self.length // tile)
        if not _FEWEST_RUNS <= bands <= tile // each:  # or runs would be mostly padding
            return None
        runs = pattern.indices // band * tiles + self.steps // tile
        used = xp.count_nonzero(add_at(zeros(bands * tiles, runs), runs, 1)).item()
        if used < _FEWEST_RUNS * tiles:
            return None
        wanted, users = Coordinates((bands * tiles, band), runs, pattern.indices % band).assembly()
        sectors = (wanted.lengths() + (each - 1)) // each
        read = starts_of(sectors, runs.dtype)
        written = starts_of(sectors.reshape(bands, tiles).T.reshape(-1), runs.dtype)
        written, total = written[:-1].reshape(tiles, bands).T.reshape(-1), last_of(read)
        runs, sources = wanted.find_rows(), xp.zeros(total * each, np.int16, device=read.device)
        scatter(
            sources, _shifted(wanted.indptr, read * each, runs), wanted.indices.astype(np.int16)
        )
        places = gathered(_shifted(wanted.indptr, written * each, runs), users.find_rows())
        stream = self.in_tiles(
            scatter(xp.empty_like(places), users.indices, places), sources.size, tile
        )
        targets, ends = _shifted(read, written, run_of_each(read, total)), read[tiles::tiles].copy()
        tables = *stream.tables, sources, targets, ends, _even_spans(ends, limits.sm_count)
        options = pattern.shape[0], tile, band
        return stream._replace(operation=BY_SPREAD_STREAM, options=options, tables=tables)


@analysis
def arrangement(pattern: Pattern, dtype: DType) -> Arrangement:
    """The one that moves the fewest bytes. There must be entries."""
    if (offsets := few_diagonals(pattern, dtype)) is not None:
        return _by_diagonals(pattern, offsets)
    stream = _Stream(pattern, dtype)
    is_long = pattern.entries >= _FEWEST_SPREAD and stream.length < 2**29
    may_spread, device = is_long and pattern.index == np.int32, pattern.device
    spread = stream.spread(device.limits) if may_spread and isinstance(device, Gpu) else None
    return spread or stream.in_tiles(pattern.indices, pattern.shape[1], TILE)
