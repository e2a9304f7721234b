"""The kernels that `tokens` describes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.backends.cuda.division import coordinates_of, quotient
from ferrum_numba.backends.cuda.ptx_async import follow_earlier_launches
from ferrum_numba.core.promotion import computed_as
from ferrum_numba.dnn.attention.cuda.tokens import HEADS_AT_ONCE, THREADS, Constants, TokenKernel
from ferrum_numba.dnn.attention.cuda.views import Line, View
from ferrum_numba.dnn.attention.turning import turn
from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.control import when, where
from ferrum_numba.jit.gpu import cuda_jit, unrolled
from ferrum_numba.jit.values import Value


def _rotate(spec: TokenKernel, views: Sequence[View], place: Sequence[Value], given: Any) -> None:
    """A thread takes two runs of a row. Those past the rotated elements are copied."""
    (width, pairs, heads, table), run = given.sizes, spec.run
    x, positions, out = (view._replace(columns=width) for view in views)
    first, head, token, *batch = place[0] * run, place[1] * HEADS_AT_ONCE, *place[2:]
    turns, by_halves = first < pairs, spec.job == "halves"
    is_apart = turns if by_halves else False
    columns = where(is_apart, first, 2 * first), where(is_apart, first + pairs, 2 * first + run)
    lines = [Line((head + i, *batch), token, head + i < heads) for i in range(HEADS_AT_ONCE)]
    (position,) = positions.read(lines[0])
    rows = [[y for at in columns for y in x.read(line, at, 0, run)] for line in lines]
    for i in range(run):
        (frequency,) = ptx.load_table(table + 8 * first, 8 * i, np.uint64, 1, turns)
        factor = turn(position, frequency, computed_as(x.form.dtype))
        a, b = (i, i + run) if by_halves else (2 * i, 2 * i + 1)
        for row in rows:
            pair = Complex(row[a], row[b])
            turned = where(turns, pair * factor, pair)
            row[a], row[b] = turned.real, turned.imag
    for line, row in zip(lines, rows, strict=True):
        out.write(line, row[:run], columns[0])
        out.write(line, row[run:], columns[1])


def _update(spec: TokenKernel, views: Sequence[View], place: Sequence[Value], given: Any) -> None:
    (widths, keys, pages, page_size), (first, head, token, sequence) = given.sizes, place
    own, (table, lengths) = Line((head, sequence), token, True), views[2:4]
    (length,) = lengths._replace(columns=keys + 1).read(own)
    position = length.astype(np.int64) - given.grid[2].size + token
    listed = (length >= 0) & (position >= 0) & (position < keys)
    page = quotient(position.astype(np.uint32), page_size).astype(np.int64)
    (block,) = table._replace(columns=keys).read(own._replace(valid=listed), page)
    exists = listed & (block >= 0) & (block < pages)
    stored = Line((head, block), position - page * page_size.size, exists)
    for source, cache, width in zip(views[:2], views[4:], widths, strict=True):
        row = source._replace(columns=width).read(own, first * spec.run, 0, spec.run)
        cache._replace(columns=width).write(stored, row, first * spec.run)


def build(spec: TokenKernel) -> Any:
    @unrolled
    def own_run(buffers: tuple[Value, ...], given: Constants) -> None:
        number = ptx.block_index() * THREADS + ptx.thread_index()
        place = [x.view(np.int32) for x in coordinates_of(number.view(np.uint32), given.grid)]
        views = [View(*each, 0) for each in zip(spec.forms, buffers, given.steps, strict=True)]
        work = _update if spec.job == "update" else _rotate
        follow_earlier_launches(spec.follows)
        when(number < given.total, lambda: work(spec, views, place, given))

    @cuda_jit
    def each_token(buffers: tuple[int, ...], constants: Constants) -> None:
        own_run(buffers, constants)

    return each_token
