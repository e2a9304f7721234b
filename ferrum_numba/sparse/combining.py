"""Products and sums of two matrices in compressed rows. As in SciPy, zeros are not stored."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from ferrum_numba.backends.cpu.pool import threads_for
from ferrum_numba.backends.cuda.limits import WARP
from ferrum_numba.core.dispatch import check_fits
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout
from ferrum_numba.sparse.compressed import Compressed
from ferrum_numba.sparse.kernels.merging import ADD_IN_TURN, COUNT_SUMS, FILL_SUMS
from ferrum_numba.sparse.kernels.routines import Request
from ferrum_numba.sparse.kernels.row_sums import ROW_SUMS
from ferrum_numba.sparse.operands import mismatch, result_dtype
from ferrum_numba.sparse.patterns import Coordinates, Pattern
from ferrum_numba.sparse.structure import (
    counting,
    directly,
    gathered,
    index_dtype,
    last_of,
    run_of_each,
    starts_of,
)
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.tensor import Tensor

_WIDE = np.dtype(np.int64)
_COLUMNS_PER_TERM = 16  # their words take as much memory as sorting a term does
_SORTED_AT_ONCE = 1 << 25
_FEW = 1 << 12  # terms that a team of threads merges in about the time that the calls take
_LONGEST_MERGED = 1 << 12  # entries of a sum's row, which one thread takes
_TEAMS = 1 << 8  # with fewer than this busy, sorting is quicker than merging


def _alike(a: Compressed, b: Compressed) -> tuple[Compressed, Compressed]:
    if a.device is not b.device:
        raise ValueError(f"one sparse array is on {a.device} but the other is on {b.device}")
    dtype = result_dtype(a.dtype, "the second array", b.dtype)
    return a.converted(dtype, a.device), b.converted(dtype, a.device)


def _cuts(before: Tensor, terms: int, most: int) -> list[int]:
    """Edges of groups of rows with about so many terms, from the number before each row."""
    marks = xp.arange(most, max(most, terms), most, device=before.device)
    return sorted(
        {0, *(xp.searchsorted(before, marks).tolist() if marks.size else ()), len(before) - 1}
    )


def _parts(a: Compressed, b: Compressed, index: DType) -> list[Tensor]:
    dtypes = (a.dtype, index, index) * 2
    pairs = zip((*a.parts, *b.parts), dtypes, strict=True)
    return [x if x.dtype == dtype else x.astype(dtype) for x, dtype in pairs]


def _by_row_sums(a: Compressed, b: Compressed, cuts: Tensor) -> Compressed:
    arrays = _parts(a, b, np.promote_types(a.pattern.index, b.pattern.index))
    options = a.device, b.shape[1], a.pattern.longest_row()
    places = starts_of(Request(ROW_SUMS, (*options, None), (*arrays, cuts, cuts))(), _WIDE)
    values, columns = Request(ROW_SUMS, (*options, last_of(places)), (*arrays, places, cuts))()
    return Compressed(Pattern((a.shape[0], b.shape[1]), places, columns, canonical=True), values)


def _by_merging(a: Compressed, b: Compressed, unused: Tensor) -> Compressed:
    """A warp merges at most 32 rows, so longer rows of `a` go in pieces, which are then merged."""
    pattern = a.pattern
    if pattern.longest_row() <= WARP:
        return _by_row_sums(a, b, unused)
    firsts = starts_of((pattern.lengths() + (WARP - 1)) // WARP, pattern.index)
    pieces = counting(last_of(firsts), firsts)
    rows = run_of_each(firsts, pieces.size)
    starts = gathered(pattern.indptr, rows) + (pieces - gathered(firsts, rows)) * WARP
    cut = Pattern(
        (pieces.size, a.shape[1]), xp.concat([starts, pattern.indptr[-1:]]), pattern.indices
    )
    joining = Pattern((a.shape[0], pieces.size), firsts, pieces)
    sums = _by_row_sums(Compressed(cut, a.values), b, unused)
    return _by_merging(Compressed(joining, xp.ones_like(pieces, a.dtype)), sums, unused)


def _sorted_rows(a: Compressed, b: Compressed, first: int, stop: int) -> Compressed:
    """Every term of these rows is listed, and then they are sorted and summed."""
    indptr = a.pattern.indptr[first : stop + 1]
    low, high = indptr[:1].item(), last_of(indptr)
    middles, factors = a.pattern.indices[low:high], a.values[low:high]
    firsts = gathered(b.pattern.indptr, middles)
    starts = starts_of(gathered(b.pattern.indptr[1:], middles) - firsts, _WIDE)
    terms = last_of(starts)
    starts = starts.astype(np.promote_types(index_dtype((0, high - low), terms), b.pattern.index))
    sources = run_of_each(starts, terms)
    places = counting(terms, sources) + gathered(firsts - starts[:-1], sources)
    rows = gathered(run_of_each(indptr - low, high - low), sources)
    coordinates = Coordinates((stop - first, b.shape[1]), rows, gathered(b.pattern.indices, places))
    values = gathered(factors, sources) * gathered(b.values, places)
    return Compressed.assembled(coordinates.assembly(), values)


def _stacked(groups: list[Compressed], canonical: bool | None) -> Compressed:
    indptr = starts_of(xp.concat([group.pattern.lengths() for group in groups]), _WIDE)
    indices = xp.concat([group.pattern.indices for group in groups])
    pattern = Pattern((indptr.size - 1, groups[0].shape[1]), indptr, indices, canonical)
    return Compressed(pattern, xp.concat([group.values for group in groups]))


def _by_sorting(a: Compressed, b: Compressed, cuts: list[int]) -> Compressed:
    """A group of rows at a time, which bounds the memory that their terms take."""
    groups, entries = [], 0
    for first, stop in itertools.pairwise(cuts):
        groups.append(_sorted_rows(a, b, first, stop))
        entries += groups[-1].pattern.entries
        check_fits(Layout.contiguous((entries, 4), a.dtype), a.device)  # two parts, held twice
    return groups[0] if len(groups) == 1 else _stacked(groups, canonical=True)


def _prefers_sorting(b: Compressed, before: Tensor, terms: int) -> bool:
    """If the columns are too many to give each a word, or a GPU would wait for a few rows."""
    if b.device.type == "cpu":
        return b.shape[1] > _COLUMNS_PER_TERM * max(terms, _FEW)
    return xp.max(before[1:] - before[:-1]).item() > max(_FEW, terms // _TEAMS)


def _product(a: Compressed, b: Compressed) -> Compressed:
    lengths = gathered(b.pattern.lengths(), a.pattern.indices)
    before = gathered(starts_of(lengths, _WIDE), a.pattern.indptr)
    if not (terms := last_of(before)):
        return Compressed(Pattern((a.shape[0], b.shape[1]), before, lengths[:0]), a.values[:0])
    if _prefers_sorting(b, before, terms):
        return _by_sorting(a, b, _cuts(before, terms, _SORTED_AT_ONCE))
    if a.device.type != "cpu":
        return _by_merging(a, b.canonical(), before)
    threads = threads_for(max(terms - b.shape[1], 0) * a.dtype.itemsize)
    return _by_row_sums(a, b, xp.asarray(_cuts(before, terms, -(-terms // threads)), device="cpu"))


@directly
def multiplied(a: Compressed, b: Compressed) -> Compressed:
    if a.shape[1] != b.shape[0]:
        raise mismatch(a.shape, b.shape)
    return _product(*_alike(a, b)).without_zeros()


def _merged_in_turn(a: Compressed, b: Compressed) -> Compressed:
    room = a.pattern.entries + b.pattern.entries
    *parts, indptr = Request(ADD_IN_TURN, (), _parts(a, b, index_dtype(a.shape, room)))()
    entries = last_of(indptr)
    values, columns = (x[:entries].copy() if entries < room // 2 else x[:entries] for x in parts)
    return Compressed(Pattern(a.shape, indptr, columns, canonical=True), values)


def _merged_at_once(a: Compressed, b: Compressed) -> Compressed:
    index = index_dtype(a.shape, a.pattern.entries + b.pattern.entries)
    arrays = _parts(a, b, index)
    indptr = starts_of(Request(COUNT_SUMS, (), arrays)(), index)
    values, columns = Request(FILL_SUMS, (last_of(indptr),), (*arrays, indptr))()
    return Compressed(Pattern(a.shape, indptr, columns, canonical=True), values)


@directly
def added(a: Compressed, b: Compressed) -> Compressed:
    """If rows are too long for a GPU's thread, as the product of [I I] and the two, stacked."""
    if a.shape != b.shape:
        raise ValueError(f"inconsistent shapes: {a.shape} and {b.shape}")
    a, b = _alike(a, b)
    if a.pattern.entries and b.pattern.entries:
        if a.device.type == "cpu":
            return _merged_in_turn(a.canonical(), b.canonical())
        if a.pattern.longest_row() + b.pattern.longest_row() <= _LONGEST_MERGED:
            return _merged_at_once(a.canonical(), b.canonical())
    both, height = _stacked([a, b], canonical=None), a.shape[0]
    rows: Any = xp.arange(height + 1, device=a.device)
    pairs = xp.stack([rows[:-1], rows[:-1] + height], axis=1).reshape(2 * height)
    ones = Compressed(
        Pattern((height, 2 * height), 2 * rows, pairs), xp.ones_like(pairs, both.dtype)
    )
    return multiplied(ones, both)
