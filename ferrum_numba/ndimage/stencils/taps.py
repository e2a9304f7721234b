"""A window as a table that kernels walk, so that its size and its footprint compile nothing.

The window is cut into pieces. For each, a kernel copies the box of the input that it reaches into
a buffer, and then applies its runs: neighbouring taps, whose weights are neighbours too.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Table
from ferrum_numba.jit.memory import to_bits
from ferrum_numba.ndimage.stencils.frames import Frame
from ferrum_numba.ndimage.stencils.problem import Order, Pass, Window
from ferrum_numba.tensor.designs import Design
from ferrum_numba.tensor.strided import Shape

_SIGNS = {"even": 1, "odd": -1}


class Piece(NamedTuple):
    """`place` is in the buffer and the runs are in the table, in bytes.

    Its corner within the window follows, with a word for each axis of the frame.
    """

    place: Any
    first_run: Any
    last_run: Any


class Run(NamedTuple):
    """Offsets in bytes. The partners of paired taps go backwards, and are multiplied by `sign`."""

    offset: Any
    partner: Any
    taps: Any
    sign: Any
    weight: Any


RUN_BYTES = 8 * len(Run._fields)


class Boxes(NamedTuple):
    """A piece is at most `chunk` taps high and wide, and its box has rows `pitch` elements apart.

    The box that holds the partners of a piece's taps starts at element `second`.
    """

    chunk: tuple[int, int]
    pitch: int
    itemsize: int
    second: int = 0


class Taps(NamedTuple):
    """A kernel's constants for a pass. `step` is between the taps of a run, in the buffer."""

    table: Any = 0
    weights: Any = 0
    weight_step: Any = 0
    step: Any = 0
    divisor: Any = 0


def line_runs(taps: int, order: Order) -> list[tuple[int, int, int]]:
    """The start, length and sign of each run of a whole line of taps."""
    if order in _SIGNS:
        return [(taps // 2, 1, 0), (0, taps // 2, _SIGNS[order])]
    return [(taps - 1, 1, 0), (0, taps - 1, 0)] if order == "last first" else [(0, taps, 0)]


def runs_in(line: np.ndarray[Any, Any]) -> list[tuple[int, int]]:
    """The start and length of each run of true values."""
    edges = np.flatnonzero(np.diff(line, prepend=False, append=False))
    return [(start, stop - start) for start, stop in edges.reshape(-1, 2).tolist()]


def weight_strides(window: Window, weights: Layout) -> tuple[int, Shape]:
    """The offset of the first tap's weight, and the steps from it."""
    steps = (stride for n, stride in zip(weights.shape, weights.strides, strict=True) if n > 1)
    strides = [next(steps, 0) if taps > 1 else 0 for taps in window.shape]
    if not window.flipped:
        return 0, tuple(strides)
    last = sum((size - 1) * stride for size, stride in zip(window.shape, strides, strict=True))
    return last, tuple(-stride for stride in strides)


class _Walk(NamedTuple):
    """All that a table depends on, in the frame's axes. Runs go along axis -1 or -2."""

    shape: Shape
    footprint: Design | None
    order: Order
    along: int
    boxes: Boxes
    depth: int
    first_weight: int
    weight_strides: Shape

    def _lines(self) -> Iterator[tuple[list[int], int, int]]:
        """The first tap, the length and the sign of each run, however long."""
        along, taps = self.along, self.shape[self.along]
        present = None if self.footprint is None else self.footprint.values
        is_first = self.order == "first apart"
        for line in itertools.product(*map(range, self.shape[:along])):
            runs = line_runs(taps, self.order)
            if present is not None:
                runs = [(start, count, 0) for start, count in runs_in(present[line].ravel())]
            if is_first and runs:
                (start, count, _), is_first = runs[0], False
                runs[:1] = [(start, 1, 1), (start + 1, count - 1, 0)]
            for start, count, sign in runs:
                yield [*line, start, 0][: len(self.shape)], count, sign

    def _within_chunks(self) -> Iterator[tuple[Shape, Shape, int, int]]:
        """The same, cut where they leave a piece, and each after the corner of its piece."""
        chunk = *[1] * (len(self.shape) - 2), *self.boxes.chunk
        for tap, count, sign in self._lines():
            while count:
                taken = min(count, chunk[self.along] - tap[self.along] % chunk[self.along])
                corner = tuple(at - at % size for at, size in zip(tap, chunk, strict=True))
                yield corner, tuple(tap), taken, sign
                tap[self.along] += taken
                count -= taken

    def _offset(self, tap: Shape, corner: Shape, start: int = 0) -> int:
        row, column = tap[-2] - corner[-2], tap[-1] - corner[-1]
        return (start + row * self.boxes.pitch + column * self.depth) * self.boxes.itemsize

    def _opposite(self, tap: Shape, span: int = 1) -> Shape:
        """Where so many taps from this one start, when the line is turned round."""
        turned = list(tap)
        turned[self.along] = self.shape[self.along] - span - tap[self.along]
        return tuple(turned)

    def pieces(self) -> Iterator[tuple[int, Shape, list[Run]]]:
        second = self.boxes.second
        for corner, entries in itertools.groupby(self._within_chunks(), lambda entry: entry[0]):
            facing = self._opposite(corner, self.boxes.chunk[self.along]) if second else corner
            runs = []
            for _, tap, count, sign in entries:
                offset = partner = self._offset(tap, corner)
                if sign and self.order in _SIGNS:
                    partner = self._offset(self._opposite(tap), facing, second)
                weight = self.first_weight + sum(map(operator.mul, tap, self.weight_strides))
                runs.append(Run(offset, partner, count, sign, weight))
            if second:
                yield second * self.boxes.itemsize, facing, []
            yield 0, corner, runs

    def words(self) -> np.ndarray[Any, Any]:
        """Where the pieces end, the pieces, and then the runs."""
        pieces = list(self.pieces()) or [(0, (0,) * len(self.shape), [])]
        end = 8 + len(pieces) * piece_bytes(len(self.shape))
        words = [end]
        for place, corner, runs in pieces:
            words += [*Piece(place, end, end + len(runs) * RUN_BYTES), *corner]
            end += len(runs) * RUN_BYTES
        return np.array(words + [word for *_, runs in pieces for run in runs for word in run], "i8")


def piece_bytes(axes: int) -> int:
    return 8 * (len(Piece._fields) + axes)


def taps_of(frame: Frame, one: Pass, boxes: Boxes, operands: Sequence[Layout]) -> Taps:
    """`weights` is 0 if they are among the `operands`."""
    window, rule = one
    shape, footprint = frame.arranged(window.shape), window.footprint
    if footprint is not None:
        footprint = Design(frame.turned(footprint.values))
    along = -2 if frame.runs_down(window.shape) else -1
    dtype = rule.dtype if rule.weights is None else rule.weights
    stored = Layout.contiguous(window.weights.shape if window.weights else (), dtype)
    first, strides = weight_strides(window, operands[0] if operands else stored)
    strides = frame.arranged(strides, 0)
    walk = _Walk(shape, footprint, rule.order, along, boxes, frame.depth, first, strides)
    return Taps(
        Table(_Walk.words, (walk,)),
        window.weights.table(rule.weights) if isinstance(window.weights, Design) else 0,
        strides[along],
        (boxes.pitch if along == -2 else frame.depth) * boxes.itemsize,
        to_bits(window.divisor, rule.dtype),
    )
