"""The GPU kernel of `cuda_synthesis`: a block's frames go to shared memory, and are added there."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.backends.cuda.division import coordinates_of, quotient
from ferrum_numba.fft.cuda.kernels import seated
from ferrum_numba.fft.cuda.memories import GlobalLine, SharedLine
from ferrum_numba.fft.cuda.ports import Arrays
from ferrum_numba.fft.cuda.slots import Slot
from ferrum_numba.fft.cuda.specs import Access
from ferrum_numba.fft.cuda.tile import TilePass
from ferrum_numba.jit.boundaries import is_inside
from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.control import Condition, both, clamped, loop, minimum, where
from ferrum_numba.jit.gpu import cuda, cuda_jit, unrolled
from ferrum_numba.jit.trace import remember
from ferrum_numba.jit.values import Value
from ferrum_numba.signal.spectral.cuda_synthesis import InverseConstants, InverseKernel

_FAR = 1 << 29  # beyond a block's samples


@dataclass(frozen=True, eq=False)
class _Windowed:
    """Takes the inverse FFT's output, and keeps it rolled and windowed in the `frame`."""

    spec: InverseKernel
    frame: SharedLine
    window: GlobalLine
    roll: Any
    size: Any

    def load(self, index: Any, valid: Condition, pair: bool = False) -> Complex:
        raise TypeError("a windowed frame is only written")

    def store(self, index: Any, value: Complex, valid: Condition, pair: bool = False) -> None:
        if pair and not self.spec.in_pairs:
            self.store(2 * index, Complex(value.real), valid)
            self.store(2 * index + 1, Complex(value.imag), valid)
            return
        if self.spec.rolled:
            period, index = self.spec.n >> pair, index + (self.roll >> pair)
            index = where(index < period, index, index - period)
        if self.spec.padded:
            valid = both(valid, index < (self.size >> pair))
        w = self.window.load(index, valid, pair)
        value = Complex(value.real * w.real, value.imag * w.imag) if pair else value * w
        self.frame.store(index, value, valid, pair)


def _run(
    spec: InverseKernel, source: Value, target: Value, given: InverseConstants, shared: Value
) -> None:
    transform, overlaps, real = spec.transform, given.overlaps, spec.dtype.kind != "c"
    tile, precision, repeated = transform.tile, transform.precision, spec.terms - 1
    counter = np.uint64 if transform.wide else np.uint32
    piece, signal = (
        x.astype(np.int64) for x in coordinates_of(ptx.block_index().astype(counter), given.sizes)
    )
    first = piece * (tile.lines - repeated)
    space, _ = seated(tile, precision, True, counter, shared, tile.threads)
    first_line = (signal * overlaps.frames + first).astype(counter)
    frames = TilePass(
        Arrays(transform, given.transform, first_line, source, target, given.weights), space
    )
    size, hop, roll = (x.astype(np.int32) for x in (overlaps.size, overlaps.hop, overlaps.roll))
    pitch = (spec.n + real) // (1 + real) | 1  # odd, since threads write across the frames

    def windowed(slot: Slot) -> _Windowed:
        item, frame = spec.window.itemsize, minimum(first + slot.line.staged(), overlaps.frames - 1)
        start = remember(
            ("window", slot.line), lambda: overlaps.windows + overlaps.window_of(frame) * item
        )
        access = Access(spec.window, True, item * (1 + (real and spec.in_pairs)))
        window = GlobalLine(access, precision, start, start, True)
        return _Windowed(spec, space.line(slot, pitch, real), window, roll, size)

    frames.load(frames.arrays.source_of)
    frames.transform()
    frames.store(windowed, ready=space.begin_writing)
    space.barrier()  # every frame has been written

    origin = overlaps.offset - first * overlaps.hop  # the result's first sample, among the block's
    count = minimum(overlaps.frames - first, tile.lines).astype(np.int32)
    is_last = first + tile.lines >= overlaps.frames
    low, high = where(piece > 0, repeated * hop, 0), where(is_last, _FAR, tile.lines * hop)
    start, stop = (
        clamped(x, low, high).astype(np.int32) for x in (origin, origin + overlaps.length)
    )
    item, all_frames = spec.dtype.itemsize, SharedLine(space.base, precision, 0, real)
    address = target + (signal * overlaps.length - origin) * item
    result = GlobalLine(Access(spec.dtype, True, item), precision, address, address, True)
    for position in loop(start + ptx.thread_index(), stop, tile.threads):
        last = quotient(position.view(np.uint32), given.hop).view(np.int32)
        total = Complex(0.0)
        for back in reversed(range(spec.terms)):
            frame = last - back
            place, covers = position - frame * hop, is_inside(frame, count)
            covers = covers & (place < size) if back == repeated else covers
            total += all_frames.load(frame * (pitch << real) + place, covers)
        result.store(position, total, True)


def build(spec: InverseKernel) -> Any:
    @unrolled
    def run(source: Value, target: Value, constants: InverseConstants, shared: Value) -> None:
        _run(spec, source, target, constants, shared)

    @cuda_jit
    def inverse_frames(source: int, target: int, constants: InverseConstants) -> None:
        """A block writes the samples for which it holds every frame that covers them."""
        run(source, target, constants, cuda.shared.array(0, np.complex128))

    return inverse_frames
