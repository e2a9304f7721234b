"""A vector of lines at a time: each lane belongs to another line."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ferrum_numba.backends.cpu.program import Buffer, Kernel, Linear, float_bits
from ferrum_numba.fft.cpu import edges, transposes
from ferrum_numba.fft.cpu.access import Form, Lanes, Vectors
from ferrum_numba.fft.cpu.chains import pass_calls
from ferrum_numba.fft.cpu.pipeline import Pipeline
from ferrum_numba.fft.cpu.places import Place, split_place


class Across(Pipeline):
    along = False

    def __init__(self, vectors: Vectors, lines: Linear, buffers: tuple[Buffer, Buffer]) -> None:
        """`lines` is how many are left; all beyond a vector's width are for later."""
        super().__init__(vectors, buffers)
        self._lines = lines

    def in_buffer(self, buffer: Buffer, length: int) -> Place:
        return split_place(buffer, length, self.vectors)

    def reaches(self, place: Place) -> bool:
        return place.form.lanes in (Lanes.ADJACENT, Lanes.ROWS, Lanes.SPLIT)

    def _mirror(self, rows: Place, busy: Place) -> Place:
        """A buffer for the transposed rows."""
        parts = rows.form.dtype.itemsize // self.vectors.precision.itemsize
        return replace(
            self.spare(busy, -(-rows.length * parts // 2)),
            form=Form(rows.form.dtype, Lanes.SPLIT),
            length=rows.length,
            stride=parts * self.vectors.part_bytes,
        )

    def _transpose(self, rows: Place, mirror: Place, back: bool) -> None:
        call = transposes.Transpose(self.vectors, back, rows.streams)(
            rows=rows.address,
            buffer=mirror.address,
            lines=self._lines,
            count=rows.length * rows.form.dtype.itemsize // self.vectors.precision.itemsize,
            pitch=rows.lane_stride,
            swap=int(rows.swap),
            scale=float_bits(rows.scale),
            ahead=rows.ahead,
        )
        self.body.append(call)

    def staged_in(self, source: Place) -> Place:
        if source.form.lanes is not Lanes.ROWS:
            return source
        mirror = self._mirror(source, source)
        self._transpose(source, mirror, back=False)
        return mirror

    def staged_out(self, busy: Place, target: Place, write: Callable[[Place], Any]) -> Place:
        if target.form.lanes is Lanes.ROWS:
            mirror = self._mirror(target, busy)
            write(mirror)
            self._transpose(target, mirror, back=True)
        else:
            write(target)
        return target

    def stockham(self, n: int, source: Place, target: Place | None) -> Place:
        turns_back = target is not None and target.form.lanes is Lanes.ROWS
        calls, result, radices = pass_calls(
            n,
            self.vectors,
            self._lines,
            self.staged_in(source),
            None if turns_back else target,
            self.spare,
        )
        self.body += calls
        self.descriptions.append(f"stockham {radices}")
        if target is not None and turns_back:
            self._transpose(target, result, back=True)
        return target or result

    def edge(
        self,
        kernel: Callable[[edges.Forms], Kernel],
        count: int,
        source: Place,
        target: Place | int,
        weights: Place | None = None,
        **arguments: Linear | int,
    ) -> Place:
        source = self.staged_in(source)
        arguments |= {"start": 0, "chunk": count, "count": count, "lines": self._lines}
        return self.staged_out(
            source,
            self.spare(source, target) if isinstance(target, int) else target,
            lambda end: self.body.append(self.edge_call(kernel, source, end, weights, **arguments)),
        )
