"""Products and sums of matrices in compressed rows."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from ferrum_numba.core.dispatch import check_fits
from ferrum_numba.core.layout import WIDEST_ACCESS, Layout
from ferrum_numba.sparse.compressed import Compressed
from ferrum_numba.sparse.operands import is_plain, plain, result_dtype, running_on, through
from ferrum_numba.sparse.patterns import Coordinates, Pattern
from ferrum_numba.sparse.structure import (
    counting,
    directly,
    gathered,
    index_dtype,
    run_of_each,
    starts_of,
)
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.assignment import assign
from ferrum_numba.tensor.strided import Strided
from ferrum_numba.tensor.windows import finish_writing, native, new_like, strided, writable

_TERMS_AT_ONCE = {"cpu": 1 << 18, "cuda": 1 << 25}  # each takes about 64 bytes while it is sorted


def _mismatch(left: tuple[int, ...], right: tuple[int, ...]) -> ValueError:
    return ValueError(f"dimension mismatch: a matrix of shape {left} cannot multiply shape {right}")


def _times(matrix: Compressed, x: Any, out: Any = None) -> Any:
    if not matrix.pattern.entries or 0 in x.shape:
        result = new_like(strided(x), (matrix.shape[0], *x.shape[1:]), matrix.dtype)
        assign(result, 0)
        return native(result)
    if len(x.shape) == 1 or x.shape[1] > 1:
        return matrix.times(x)(out)
    column = matrix.times(xp.squeeze(strided(x), 1))
    return xp.expand_dims(column(None if out is None else xp.squeeze(out, 1)), 1)


def with_dense(matrix: Compressed, x: Any, out: Any = None) -> Any:
    given = strided(x)
    if not 1 <= len(given.shape) <= 2 or given.shape[0] != matrix.shape[1]:
        raise _mismatch(matrix.shape, given.shape)
    dtype = result_dtype(matrix.dtype, "the dense operand", given.dtype)
    device = running_on(matrix.device, "the dense operand", given)
    matrix = matrix.converted(dtype, device)
    if out is not None:
        _into(matrix, given, writable(out, "out"))
        return out
    if device is given.device and is_plain(given, dtype) and hasattr(x, "shape"):
        return _times(matrix, x)  # the caller's own array takes the shortest way through dispatch
    return through(lambda operand: _times(matrix, operand), given, dtype, device)


def _into(matrix: Compressed, x: Strided, out: Strided) -> None:
    shape, dtype = (matrix.shape[0], *x.shape[1:]), matrix.dtype
    if out.shape != shape:
        raise ValueError(f"out has shape {out.shape}; the result has shape {shape}")
    if out.dtype != dtype:
        raise TypeError(f"out has dtype {out.dtype}; the result has dtype {dtype}")
    if out.device is not x.device:
        raise ValueError(f"out is on {out.device} but the dense operand is on {x.device}")
    fits = out.device is matrix.device and is_plain(out, dtype) and not out._pointer % WIDEST_ACCESS
    if fits and matrix.pattern.entries and out.size:
        _times(matrix, plain(x, dtype, matrix.device), out)
    else:
        assign(out, through(lambda operand: _times(matrix, operand), x, dtype, matrix.device))
    finish_writing(out)


def _alike(a: Compressed, b: Compressed) -> tuple[Compressed, Compressed]:
    if a.device is not b.device:
        raise ValueError(f"one sparse array is on {a.device} but the other is on {b.device}")
    dtype = result_dtype(a.dtype, "the second array", b.dtype)
    return a.converted(dtype, a.device), b.converted(dtype, a.device)


def _summed(shape: tuple[int, int], rows: Any, columns: Any, values: Any) -> Compressed:
    """As in SciPy, sums that are zero are not stored."""
    return Compressed.assembled(
        Coordinates(shape, rows, columns).assembly(), values
    ).without_zeros()


@directly
def added(a: Compressed, b: Compressed) -> Compressed:
    if a.shape != b.shape:
        raise ValueError(f"inconsistent shapes: {a.shape} and {b.shape}")
    triples = [(m.pattern.find_rows(), m.pattern.indices, m.values) for m in _alike(a, b)]
    return _summed(a.shape, *map(xp.concat, zip(*triples, strict=True)))


def _rows_of_product(a: Compressed, b: Compressed, first: int, stop: int) -> Compressed:
    """Every term of these rows is listed, and then they are sorted and summed."""
    indptr = a.pattern.indptr[first : stop + 1]
    low, high = indptr[:1].item(), indptr[-1:].item()
    middles, factors = a.pattern.indices[low:high], a.values[low:high]
    firsts = gathered(b.pattern.indptr, middles)
    starts = starts_of(gathered(b.pattern.indptr[1:], middles) - firsts, np.dtype(np.int64))
    terms = starts[-1:].item()
    index = np.promote_types(index_dtype((0, high - low), terms), b.pattern.index)
    starts = starts.astype(index)
    sources = run_of_each(starts, terms)
    places = counting(terms, sources) + gathered(firsts - starts[:-1], sources)
    return _summed(
        (stop - first, b.shape[1]),
        gathered(run_of_each(indptr - low, high - low), sources),
        gathered(b.pattern.indices, places),
        gathered(factors, sources) * gathered(b.values, places),
    )


@directly
def with_sparse(a: Compressed, b: Compressed) -> Compressed:
    """A group of rows at a time, which bounds the memory that their terms take."""
    if a.shape[1] != b.shape[0]:
        raise _mismatch(a.shape, b.shape)
    a, b = _alike(a, b)
    shape, wide = (a.shape[0], b.shape[1]), np.dtype(np.int64)
    before = gathered(
        starts_of(gathered(b.pattern.lengths(), a.pattern.indices), wide), a.pattern.indptr
    )
    most = _TERMS_AT_ONCE[a.device.type]
    marks = xp.arange(most, max(most, before[-1:].item()), most, device=a.device)
    cuts = xp.searchsorted(before, marks).tolist() if marks.size else []
    edges = [0, *sorted({*cuts} - {0, shape[0]}), shape[0]]
    groups, entries = [], 0
    for first, stop in itertools.pairwise(edges):
        groups.append(_rows_of_product(a, b, first, stop))
        entries += groups[-1].pattern.entries
        check_fits(Layout.contiguous((entries, 4), a.dtype), a.device)
    if len(groups) == 1:
        return groups[0]
    indptr = starts_of(xp.concat([group.pattern.lengths() for group in groups]), wide)
    indices = xp.concat([group.pattern.indices for group in groups])
    values = xp.concat([group.values for group in groups])
    return Compressed(Pattern(shape, indptr, indices, canonical=True), values)
