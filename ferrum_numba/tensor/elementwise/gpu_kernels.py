"""The engine's two GPU kernels. Coordinates are the results'."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cuda import ptx, ptx_async
from ferrum_numba.backends.cuda.division import coordinates_of
from ferrum_numba.backends.cuda.elements import load_elements, load_parts, store_elements
from ferrum_numba.jit.control import Condition, when
from ferrum_numba.jit.gpu import cuda, cuda_jit, unrolled
from ferrum_numba.jit.memory import from_bits
from ferrum_numba.jit.values import Value, select
from ferrum_numba.tensor.elementwise.gpu import Constants, MapKernel
from ferrum_numba.tensor.elementwise.numbers import to_store


class _Group(NamedTuple):
    """The coordinates of each element, and the first's position in the whole or in its tile."""

    elements: list[list[Value]]
    inside: Condition
    position: Any


class _Operands:
    """Reads and writes groups."""

    def __init__(
        self, spec: MapKernel, pointers: Sequence[Value], constants: Any, shared: Any = None
    ) -> None:
        self.spec, self.axes, self.shared = spec, constants.axes, shared
        self.counter, self.signed = map(np.dtype, ("u8", "i8") if spec.wide else ("u4", "i4"))
        self.inputs = len(spec.accesses) - len(spec.computed)
        self.given: list[Any] = []
        words = iter(pointers)
        for mode, dtype, _ in spec.accesses:
            if mode == "scalar":
                bits = [next(words) for _ in range(0, dtype.itemsize, 8)]
                self.given.append(from_bits(bits, dtype))
            else:
                self.given.append(None if mode == "index" else next(words))

    def offset(self, operand: int, at: Sequence[Value]) -> Value:
        terms = []
        for axis, coordinate in zip(self.axes, at, strict=True):
            if self.spec.rolled and operand < self.inputs:
                shift, size = axis.shift.astype(self.counter), axis.size.astype(self.counter)
                coordinate = select(coordinate < shift, coordinate + size, coordinate) - shift
            stride = axis.strides[operand].astype(self.signed)
            terms.append(coordinate.astype(self.signed) * stride)
        return sum(terms[1:], terms[0]).astype(np.int64)

    def pieces(self, operand: int, group: _Group) -> list[tuple[Value, int]]:
        """The address and the number of elements of each access."""
        (mode, dtype, _), base = self.spec.accesses[operand], self.given[operand]
        if mode == "flat":
            return [(base + group.position.astype(np.int64) * dtype.itemsize, len(group.elements))]
        if mode == "run":
            return [(base + self.offset(operand, group.elements[0]), len(group.elements))]
        elements = group.elements[:1] if mode == "same" else group.elements
        return [(base + self.offset(operand, at), 1) for at in elements]

    def in_tile(self, operand: int, first: Value, second: Value) -> Value:
        """A tile's rows run along the second axis, as the operand's do."""
        access = self.spec.accesses[operand]
        offset = first * self.spec.pitch(access) + second * access.dtype.itemsize
        return self.shared + offset.astype(np.int32) + self.spec.tile_offsets[operand]

    def read(self, operand: int, group: _Group) -> list[Any]:
        (mode, dtype, alignment), width = self.spec.accesses[operand], len(group.elements)
        if mode == "scalar":
            return [self.given[operand]] * width
        if mode == "index":
            return [self.offset(operand, at) for at in group.elements]
        if mode == "tile":
            first, second = group.position
            addresses = [self.in_tile(operand, first + i, second) for i in range(width)]
            size = dtype.itemsize
            return [
                load_elements(a, 0, dtype, 1, size, True, ptx.load_shared)[0] for a in addresses
            ]
        numbers = [
            number
            for address, count in self.pieces(operand, group)
            for number in load_elements(address, 0, dtype, count, alignment, group.inside)
        ]
        return numbers * width if mode == "same" else numbers

    def map(self, groups: Sequence[_Group]) -> None:
        """All loads come first, so that they are in flight together."""
        spec = self.spec
        stored = [access.dtype for access in spec.accesses[self.inputs :]]
        loaded = [[self.read(operand, group) for operand in range(self.inputs)] for group in groups]
        for group, columns in zip(groups, loaded, strict=True):
            results = [
                to_store(spec.formula(*(column[i] for column in columns)), spec.computed, stored)
                for i in range(len(group.elements))
            ]
            for operand, numbers in enumerate(zip(*results, strict=True), self.inputs):
                _, dtype, alignment = spec.accesses[operand]
                for i, (address, count) in enumerate(self.pieces(operand, group)):
                    piece = numbers[i * count : (i + 1) * count]
                    store_elements(address, 0, dtype, piece, alignment, group.inside)


def _along_first(at: Sequence[Value], width: int) -> list[list[Value]]:
    return [[at[0] + i, *at[1:]] for i in range(width)]


def build_direct(spec: MapKernel) -> Any:
    width = spec.width

    @unrolled
    def map_groups(pointers: Any, constants: Any) -> None:
        ptx_async.follow_earlier_launches()
        operands = _Operands(spec, pointers, constants)
        block, thread = (
            n.astype(operands.counter) for n in (ptx.block_index(), ptx.thread_index())
        )
        total = constants.total.astype(operands.counter)
        in_groups = total & -width

        def group_at(position: Value) -> _Group:
            if spec.ragged:
                elements = [coordinates_of(position + i, constants.grid) for i in range(width)]
            else:
                elements = _along_first(coordinates_of(position, constants.grid), width)
            return _Group(elements, position < in_groups, position)

        def map_rest() -> None:
            at = coordinates_of(in_groups + thread, constants.grid)
            operands.map([_Group([at], True, in_groups + thread)])

        first = (block * (spec.threads * spec.groups) + thread) * width
        operands.map([group_at(first + i * spec.threads * width) for i in range(spec.groups)])
        if width > 1:
            when((block == 0) & (thread < total - in_groups), map_rest)

    @cuda_jit
    def elementwise(pointers: tuple[int, ...], constants: Constants) -> None:
        """Consecutive threads take groups that are consecutive in the first result.

        The first block also takes the elements that do not fill a group.
        """
        map_groups(pointers, constants)

    return elementwise


def build_tiled(spec: MapKernel) -> Any:
    tile, width = spec.tile, spec.width
    per_row = tile // width

    def groups(operands: _Operands, constants: Any, along: int) -> Iterator[_Group]:
        """This thread's groups, when they and its warp run along axis `along`."""
        x, y, *outer = coordinates_of(ptx.block_index().astype(operands.counter), constants.grid)
        sizes = [axis.size.astype(operands.counter) for axis in constants.axes[:2]]
        thread = ptx.thread_index().astype(np.uint32)
        for row in range(0, tile, spec.threads // per_row):
            local = (thread % per_row * width, thread // per_row + row)[:: -1 if along else 1]
            at = x * tile + local[0], y * tile + local[1], *outer
            yield _Group(_along_first(at, width), (at[0] < sizes[0]) & (at[1] < sizes[1]), local)

    @unrolled
    def fill_tiles(shared: Value, pointers: Any, constants: Any) -> None:
        ptx_async.follow_earlier_launches()
        operands, held = _Operands(spec, pointers, constants, ptx.shared_address(shared)), []
        for group in groups(operands, constants, along=1):
            for operand, (mode, dtype, alignment) in enumerate(spec.accesses):
                if mode == "tile":
                    address = operands.given[operand] + operands.offset(operand, group.elements[0])
                    nbytes = width * dtype.itemsize
                    word, count = np.dtype(f"u{min(nbytes, 4)}"), max(1, nbytes // 4)
                    words = load_parts(address, 0, word, count, alignment, group.inside)
                    held.append((operands.in_tile(operand, *group.position), words))
        for address, words in held:
            ptx.store_shared(address, 0, words)

    @unrolled
    def map_tile(shared: Value, pointers: Any, constants: Any) -> None:
        operands = _Operands(spec, pointers, constants, ptx.shared_address(shared))
        operands.map(list(groups(operands, constants, along=0)))

    @cuda_jit
    def tiled_elementwise(pointers: tuple[int, ...], constants: Constants) -> None:
        """A block turns squares through shared memory, so that every operand moves whole rows."""
        shared = cuda.shared.array(0, np.complex128)  # aligned for the widest element
        fill_tiles(shared, pointers, constants)
        cuda.syncthreads()  # each thread uses elements that others read
        map_tile(shared, pointers, constants)

    return tiled_elementwise
