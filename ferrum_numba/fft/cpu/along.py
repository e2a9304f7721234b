"""One line at a time, by the four-step method.

The line is a matrix. Its columns are transformed a vector at a time, twiddled and transposed, and
the columns of that are transformed in turn. A vector of columns stays in cache for its passes.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ferrum_numba.backends.cpu.program import Buffer, Counter, Kernel, Linear, Loop
from ferrum_numba.fft.cpu import costs, edges, passes, tables
from ferrum_numba.fft.cpu.access import Form, Lanes, Vectors
from ferrum_numba.fft.cpu.pipeline import Pipeline, Place, pass_calls, split_place, table

_EDGE_CHUNK = 1 << 12  # turns that a thread takes at a time; a multiple of every vector's width


class Along(Pipeline):
    along = True

    def __init__(self, vectors: Vectors, shared: bool) -> None:
        super().__init__(vectors, shared)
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
        self.body.append(
            Loop(chunks, (self.edge_call(kernel, source, target, weights, **arguments),))
        )
        return target

    def _spare_columns(self, busy: Place, length: int) -> Place:
        return split_place(self._columns[busy.buffer is self._columns[0]], length, self.vectors)

    def _column_vectors(self, line: Place, columns: int, group: Linear) -> Place:
        """A vector of the columns of a line, seen as a matrix."""
        size = self.vectors.element_bytes
        return replace(
            line,
            address=line.address + group * size,
            form=Form(self.dtype, Lanes.ADJACENT),
            stride=columns * self.dtype.itemsize,
            ahead=size if columns > self.vectors.width else line.ahead,
        )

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
            kernel = passes.Head(vectors, rows)
            self.body.append(
                kernel(*ends, twiddles, columns, pitch, int(source.swap), source.ahead)
            )
        else:
            group = Linear.of(column_groups)
            some = self._column_vectors(source, columns, group)
            lanes = columns - group * width
            calls, done, first = pass_calls(rows, vectors, lanes, some, None, self._spare_columns)
            twiddles = table(tables.turn_twiddles, rows, columns, vectors)
            twiddles += group * ((width + row_groups.count) * size)
            square = turned.address + group * (width * size)
            calls.append(passes.Turn(vectors)(done.address, square, twiddles, rows, pitch))
            self.body.append(Loop(column_groups, tuple(calls)))

        group, target = Linear.of(row_groups), target or self.spare(turned, n)
        some = Place(turned.address + group * pitch, Form(self.dtype, Lanes.SPLIT), columns, size)
        ends_at = self._column_vectors(target, rows, group)
        lanes = rows - group * width
        calls, _, second = pass_calls(columns, vectors, lanes, some, ends_at, self._spare_columns)
        self.body.append(Loop(row_groups, tuple(calls)))
        self.descriptions.append(f"stockham ({first})x({second})")
        return target
