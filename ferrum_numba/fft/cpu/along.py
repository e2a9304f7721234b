"""One line at a time, by the four-step method.

The line is a matrix. Its columns are transformed a vector at a time, twiddled and transposed, and
the columns of that are transformed in turn. A vector of columns stays in cache for its passes.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ferrum_numba.backends.cpu.program import Buffer, Call, Counter, Kernel, Linear, Loop
from ferrum_numba.fft.cpu import costs, edges, tables, transposes
from ferrum_numba.fft.cpu.access import Form, Lanes, Vectors
from ferrum_numba.fft.cpu.across import Across
from ferrum_numba.fft.cpu.chains import pass_calls
from ferrum_numba.fft.cpu.pipeline import Pipeline
from ferrum_numba.fft.cpu.places import Place, split_place, table

# Memory is quickest read in order, so the whole next line is fetched if the cache has room for it.
_LONGEST_PREFETCHED_BYTES = 1 << 19
_EDGE_CHUNK = 1 << 12  # turns that a thread takes at a time; a multiple of every vector's width


def _prefetches_next_line(line: Place) -> bool:
    fits = line.length * line.stride <= _LONGEST_PREFETCHED_BYTES
    return line.ahead != 0 and line.form.lanes is Lanes.ALONG and fits


class Along(Pipeline):
    along = True

    def __init__(self, vectors: Vectors, shared: bool) -> None:
        super().__init__(vectors, (Buffer(shared), Buffer(shared)))
        self._columns = Buffer(), Buffer()

    def in_buffer(self, buffer: Buffer, length: int) -> Place:
        size = self.dtype.itemsize
        form = Form(self.dtype, Lanes.ALONG)
        return Place(buffer.holding(length * size), form, length, size, buffer=buffer)

    def reaches(self, place: Place) -> bool:
        return place.form.lanes is Lanes.ALONG

    def staged_in(self, source: Place) -> Place:
        return source

    def staged_out(self, busy: Place, target: Place, write: Callable[[Place], Any]) -> Place:
        write(target)
        return target

    def edge(
        self,
        kernel: Callable[[edges.Forms], Kernel],
        count: int,
        source: Place,
        target: Place | int,
        weights: Place | None = None,
        **arguments: Linear | int,
    ) -> Place:
        target = self.spare(source, target) if isinstance(target, int) else target
        chunk = _EDGE_CHUNK if self.shared else count
        chunks = Counter(-(-count // chunk))
        arguments |= {
            "start": Linear.of(chunks) * chunk,
            "chunk": chunk,
            "count": count,
            "lines": 1,
        }
        outside = source if source.buffer is None else target
        if _prefetches_next_line(outside):
            step = -(-outside.length * outside.stride // -(-count // self.vectors.width))
            arguments |= {"ahead": outside.address + outside.ahead, "ahead_step": step}
        else:
            arguments["ahead"] = source.address  # a hint at unmapped memory would be slow
        self.body.append(
            Loop(chunks, (self.edge_call(kernel, source, target, weights, **arguments),))
        )
        return target

    def _spare_columns(self, busy: Place, length: int) -> Place:
        return split_place(self._columns[busy.buffer is self._columns[0]], length, self.vectors)

    def _column_vectors(self, line: Place, columns: int, group: Linear) -> Place:
        """A vector of the columns of a line, seen as a matrix."""
        size = self.vectors.element_bytes
        some = replace(
            line,
            address=line.address + group * size,
            form=Form(self.dtype, Lanes.ADJACENT),
            stride=columns * self.dtype.itemsize,
            ahead=size,
        )
        if not _prefetches_next_line(line):
            return some
        share = line.length // columns * size
        return replace(some, ahead=group * (share - size) + line.ahead, ahead_step=size)

    def stockham(self, n: int, source: Place, target: Place | None) -> Place:
        vectors, width, size = self.vectors, self.vectors.width, self.vectors.element_bytes
        _, rows, head = costs.split(n, vectors)
        columns = n // rows
        row_groups, column_groups = Counter(-(-rows // width)), Counter(-(-columns // width))
        pitch = (column_groups.count * width + 1) * size  # odd, to spread over the cache's sets
        turned = self.spare(source, row_groups.count * pitch // self.dtype.itemsize)

        if head:
            twiddles, first = table(tables.head_twiddles, rows, columns, vectors), str(rows)
            ends = source.address, turned.address
            reading = int(source.swap), source.address + source.ahead, size
            self.body.append(
                transposes.Head(vectors, rows)(*ends, twiddles, columns, pitch, *reading)
            )
        else:
            group = Linear.of(column_groups)
            some = self._column_vectors(source, columns, group)
            lanes = columns - group * width
            calls, done, first = pass_calls(rows, vectors, lanes, some, None, self._spare_columns)
            twiddles = table(tables.turn_twiddles, rows, columns, vectors)
            twiddles += group * ((width + row_groups.count) * size)
            square = turned.address + group * (width * size)
            calls.append(transposes.Turn(vectors)(done.address, square, twiddles, rows, pitch))
            self.body.append(Loop(column_groups, tuple(calls)))

        group, target = Linear.of(row_groups), target or self.spare(turned, n)
        some = Place(turned.address + group * pitch, Form(self.dtype, Lanes.SPLIT), columns, size)
        ends_at = self._column_vectors(target, rows, group)
        lanes = rows - group * width
        calls, _, second = pass_calls(columns, vectors, lanes, some, ends_at, self._spare_columns)
        self.body.append(Loop(row_groups, tuple(calls)))
        self.descriptions.append(f"stockham ({first})x({second})")
        return target

    def resized(self, place: Place, length: int) -> Place | int:
        return length if place.buffer is None else self.in_buffer(place.buffer, length)

    def chirp_convolution(self, line: Place, n: int, scale: float) -> Place:
        """A long one stays in one buffer: its spectrum need not be in order, so is never turned."""
        m, vectors = line.length, self.vectors
        if not costs.convolves_in_place(m, vectors):
            return super().chirp_convolution(line, n, scale)
        rows = costs.split_in_place(m, vectors).rows
        columns, width, size = m // rows, vectors.width, vectors.element_bytes

        column_groups = Counter(-(-columns // width))
        some = self._column_vectors(line, columns, Linear.of(column_groups))
        lanes = columns - Linear.of(column_groups) * width
        calls, _, radices = pass_calls(rows, vectors, lanes, some, some, self._spare_columns)
        down_columns = Loop(column_groups, tuple(calls))

        row_groups = Counter(-(-rows // width))
        group, pitch = Linear.of(row_groups), columns * self.dtype.itemsize
        some = replace(
            line,
            address=line.address + group * (width * pitch),
            form=Form(self.dtype, Lanes.ROWS),
            length=columns,
            lane_stride=pitch,
            ahead=width * pitch,
        )
        fine, response = (
            Place(address, Form(self.dtype, Lanes.SPLIT), columns, size)
            for address in (
                table(tables.lane_twiddles, rows, columns, vectors),
                table(tables.chirp_response_by_rows, n, m, scale, rows, vectors)
                + group * (columns * size),
            )
        )
        coarse = table(tables.group_twiddles, rows, columns, width, self.dtype) + group * pitch
        across = Across(vectors, rows - group * width, self._columns)
        twiddled = across.edge(edges.Twiddle, columns, some, columns, fine, first_table=coarse)
        product = across.weighed(across.stockham(columns, twiddled, None), response, True, columns)
        convolved = across.stockham(columns, product, None)
        across.edge(edges.Twiddle, columns, convolved, some, fine, first_table=coarse)

        along_rows = Loop(row_groups, tuple(call for call in across.body if isinstance(call, Call)))
        self.body += [down_columns, along_rows, down_columns]
        self.descriptions.append(f"{across.descriptions[0]} and {radices} in place")
        return line
