"""The GPU kernels behind `copy`. Coordinates are the target's."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.backends.cuda.division import coordinates_of
from ferrum_numba.jit.gpu import cuda, cuda_jit, unrolled
from ferrum_numba.jit.values import Value, select
from ferrum_numba.tensor.copy import THREADS, Axis, CopyConstants, CopyKernel


class _Words:
    """How one kernel counts, finds and moves its words."""

    def __init__(self, spec: CopyKernel) -> None:
        part_bytes = min(spec.word_bytes, 4)
        self.part, self.parts = np.dtype(f"u{part_bytes}"), spec.word_bytes // part_bytes
        self.counter = np.uint64 if spec.wide else np.uint32
        self.rolled = spec.rolled

    def read(self, source: Value, axes: Sequence[Axis], at: Sequence[Value], inside: Value) -> Any:
        for axis, coordinate in zip(axes, at, strict=True):
            if self.rolled:
                shift, size = axis.shift.astype(self.counter), axis.size.astype(self.counter)
                coordinate = select(coordinate < shift, coordinate + size, coordinate) - shift
            source += coordinate.astype(np.int64) * axis.source_stride
        return ptx.load_global(source, 0, self.part, self.parts, inside)

    def write(
        self, target: Value, axes: Sequence[Axis], at: Sequence[Value], inside: Value, word: Any
    ) -> None:
        for axis, coordinate in zip(axes, at, strict=True):
            target += coordinate.astype(np.int64) * axis.target_stride
        ptx.store_global(target, 0, word, inside)


def build_direct(spec: CopyKernel) -> Any:
    words = _Words(spec)

    @unrolled
    def move_words(source: Value, target: Value, constants: Any) -> None:
        first = ptx.block_index().astype(words.counter) * (THREADS * spec.words_per_thread)
        held = []
        for step in range(spec.words_per_thread):
            word = first + ptx.thread_index().astype(words.counter) + step * THREADS
            at = coordinates_of(word, constants.grid)
            inside = word < constants.total.astype(words.counter)
            held.append((at, inside, words.read(source, constants.axes, at, inside)))
        for place in held:
            words.write(target, constants.axes, *place)

    @cuda_jit
    def copy(source: int, target: int, constants: CopyConstants) -> None:
        """Consecutive threads take words that are consecutive in the target."""
        move_words(source, target, constants)

    return copy


def build_tiled(spec: CopyKernel) -> Any:
    words, tile = _Words(spec), spec.tile

    def places(constants: Any, shared: Value, along: int) -> Iterator[tuple[Any, Value, Value]]:
        """This thread's coordinates and shared addresses, when a warp runs along axis `along`."""
        x, y, *outer = coordinates_of(ptx.block_index().astype(words.counter), constants.grid)
        width, height = (axis.size.astype(words.counter) for axis in constants.axes[:2])
        thread = ptx.thread_index().astype(np.uint32)
        for step in range(0, tile, THREADS // tile):
            column, row = (thread % tile, thread // tile + step)[:: -1 if along else 1]
            at = x * tile + column, y * tile + row, *outer
            offset = (row * spec.tile_pitch + column * spec.word_bytes).astype(np.int32)
            yield at, (at[0] < width) & (at[1] < height), ptx.shared_address(shared) + offset

    @unrolled
    def fill_tile(shared: Value, source: Value, constants: Any) -> None:
        held = [
            (address, words.read(source, constants.axes, at, inside))
            for at, inside, address in places(constants, shared, along=1)
        ]
        for address, word in held:
            ptx.store_shared(address, 0, word)

    @unrolled
    def drain_tile(shared: Value, target: Value, constants: Any) -> None:
        for at, inside, address in places(constants, shared, along=0):
            word = ptx.load_shared(address, 0, words.part, words.parts)
            words.write(target, constants.axes, at, inside, word)

    @cuda_jit
    def tiled_copy(source: int, target: int, constants: CopyConstants) -> None:
        """A block turns one square through shared memory, so that both sides move whole rows."""
        shared = cuda.shared.array(0, np.complex128)  # aligned for the widest word
        fill_tile(shared, source, constants)
        cuda.syncthreads()  # each thread writes words that others read
        drain_tile(shared, target, constants)

    return tiled_copy
