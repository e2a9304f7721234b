"""Moving host arrays to and from a GPU through pinned buffers, on several threads.

The driver copies pageable memory on one thread, and the pages of a new array fault in one by one
on whichever thread first writes them. Either is several times slower than the bus.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ferrum_numba.backends.cpu.pool import run_parts, thread_count
from ferrum_numba.backends.cuda.device import Device
from ferrum_numba.backends.cuda.memory import PinnedBuffer
from ferrum_numba.backends.cuda.streams import Stream
from ferrum_numba.core import device as core
from ferrum_numba.core.adapters import numpy_address
from ferrum_numba.core.layout import Layout, contiguous_strides, numpy_view

Array = np.ndarray[Any, Any]
Piece = tuple[Any, ...]  # a slice for each axis, then an ellipsis, which keeps a 0-d array a view

CHUNK_BYTES = 4 << 20  # the bus takes some ten times longer over this than Python takes to queue it
MAX_LANES = 16  # with the chunk's size, this bounds the pinned memory that a GPU keeps


class Lane:
    """A stream and a pinned buffer, used by one thread at a time."""

    def __init__(self, device: Device) -> None:
        self.device, self.stream = device, Stream(device)
        pinned = PinnedBuffer(device, CHUNK_BYTES)
        self._pointer = pinned.pointer
        self._bytes = numpy_view(
            pinned.pointer, Layout.contiguous([CHUNK_BYTES], np.dtype(np.uint8)), pinned
        )

    def _copy(self, target: int, source: int, nbytes: int) -> None:
        self.device.do(self.device.driver.copy, target, source, nbytes, self.stream.handle)

    def send(self, chunk: Array, pointer: int) -> None:
        """Queue an upload, in C order. Sync or `receive` before the next one."""
        np.ndarray(chunk.shape, chunk.dtype, self._bytes)[...] = chunk
        self._copy(pointer, self._pointer, chunk.nbytes)

    def receive(self, pointer: int, chunk: Array) -> None:
        """Download, after the work that is queued on this lane."""
        self._copy(self._pointer, pointer, chunk.nbytes)
        self.stream.sync()
        chunk[...] = np.ndarray(chunk.shape, chunk.dtype, self._bytes)


_idle: defaultdict[Device, deque[Lane]] = defaultdict(lambda: deque(maxlen=MAX_LANES))


@contextlib.contextmanager
def _lane(device: Device) -> Iterator[Lane]:
    try:
        lane = _idle[device].pop()
    except IndexError:
        lane = Lane(device)
    try:
        with lane.stream:
            yield lane
    finally:
        lane.stream.sync()
        _idle[device].append(lane)


def lanes_for(pieces: int) -> int:
    return min(pieces, thread_count(), MAX_LANES)


def share_out(
    device: Device, pieces: Sequence[Piece], work: Callable[[Lane, Iterator[Piece]], None]
) -> None:
    """Run `work` on several lanes, each taking pieces until none is left, and wait for the GPU."""
    remaining = iter(pieces)

    def on_a_lane(_: int) -> None:
        try:
            with _lane(device) as lane:
                work(lane, remaining)
        except BaseException:
            deque(remaining, maxlen=0)  # so that the other lanes stop too
            raise

    run_parts(on_a_lane, lanes_for(len(pieces)))


def piece_counts(
    shape: Sequence[int], nbytes: int, least: dict[int, int], room: int
) -> dict[int, int]:
    """How many elements a piece has along each axis that must be cut for it to fit in `room`.

    `least` has the axes that may be cut, in order of preference, and the fewest elements to keep
    along each. If that is not enough, the pieces are larger than `room`.
    """
    counts = {}
    for axis, fewest in least.items():
        if nbytes > room and fewest < shape[axis]:
            slab = nbytes // shape[axis]
            counts[axis] = max(fewest, room // slab)
            nbytes = slab * counts[axis]
    return counts


def cut(shape: Sequence[int], counts: dict[int, int]) -> list[Piece]:
    ranges = [
        [slice(start, start + counts[axis]) for start in range(0, size, counts[axis])]
        if axis in counts
        else [slice(None)]
        for axis, size in enumerate(shape)
    ]
    return list(itertools.product(*ranges, [...]))


def _transfer(
    array: Array, pointer: int, device: Device, move: Callable[[Lane, Array, int], None]
) -> None:
    strides = contiguous_strides(array.shape, array.itemsize)

    def work(lane: Lane, pieces: Iterator[Piece]) -> None:
        for piece in pieces:
            starts = (part.start or 0 for part in piece[:-1])
            move(
                lane, array[piece], pointer + sum(map(math.prod, zip(starts, strides, strict=True)))
            )
            lane.stream.sync()

    outermost_first = dict.fromkeys(range(array.ndim), 1)
    counts = piece_counts(array.shape, array.nbytes, outermost_first, CHUNK_BYTES)
    device.current_stream().sync()
    share_out(device, cut(array.shape, counts), work)


def upload(array: Array, pointer: int, device: core.Device) -> None:
    """Copy any host array to C order at `pointer`, after the current stream's work, and wait."""
    if isinstance(device, Device) and array.nbytes > CHUNK_BYTES:
        _transfer(array, pointer, device, Lane.send)
    elif array.size:
        dense = np.ascontiguousarray(array)
        device.copy_bytes(pointer, dense.ctypes.data, dense.nbytes)


def download(pointer: int, array: Array, device: core.Device) -> None:
    """The reverse of `upload`."""
    if isinstance(device, Device) and array.nbytes > CHUNK_BYTES:
        _transfer(array, pointer, device, lambda lane, chunk, at: lane.receive(at, chunk))
    elif not array.flags.c_contiguous:
        dense = np.empty(array.shape, array.dtype)
        download(pointer, dense, device)
        array[...] = dense
    elif array.size:
        device.copy_bytes(numpy_address(array), pointer, array.nbytes)
