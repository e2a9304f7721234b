"""The FFT kernels. Their steps run while Numba compiles, and leave the tile in registers."""

from __future__ import annotations

from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx, ptx_async
from ferrum_numba.backends.cuda.limits import WARP
from ferrum_numba.core.dtypes import DType
from ferrum_numba.fft.cuda.memories import SharedLine, TransposedLine
from ferrum_numba.fft.cuda.ports import Arrays
from ferrum_numba.fft.cuda.slots import Slot, Team
from ferrum_numba.fft.cuda.specs import Constants, LinesKernel, PlaneConstants, PlaneKernel, Tile
from ferrum_numba.fft.cuda.tile import TilePass
from ferrum_numba.fft.cuda.workspace import Workspace
from ferrum_numba.jit.control import where
from ferrum_numba.jit.gpu import cuda, cuda_jit, step, unrolled
from ferrum_numba.jit.indices import Index, Symbol
from ferrum_numba.jit.values import Value

ALIGNED = np.complex128  # gives dynamic shared memory the alignment of the widest access


def seated(
    tile: Tile,
    precision: DType,
    across: bool,
    counter: Any,
    shared: Value,
    threads: int = 0,
    number: Value | None = None,
) -> tuple[Workspace, Value]:
    """This thread's team with its shared memory, and the number of the team's first line.

    `threads` is given if the block also runs another pass, and the tile's `number` if that is not
    the block's.
    """
    number = ptx.block_index() if number is None else number
    first_line, base = number.astype(counter) * tile.lines, ptx.shared_address(shared)
    if threads or (tile.width > 1 and across) or WARP % tile.width or tile.threads % WARP:
        team = Team(Symbol(ptx.thread_index, threads or tile.threads), tile.lines, tile.width)
        barrier = ptx.barrier
    else:  # each warp has lines of its own, and waits for no other
        team = Team(
            Symbol(lambda: ptx.thread_index() & WARP - 1, WARP), WARP // tile.width, tile.width
        )
        barrier, warp = ptx.warp_barrier, ptx.thread_index().view(np.uint32) // WARP
        first_line += warp.astype(counter) * team.lines
        base += warp * (team.lines * tile.capacity * 2 * precision.itemsize)
    return Workspace(team, base, tile.capacity, precision, barrier), first_line


def begin_pass(
    spec: LinesKernel,
    constants: Constants,
    pointers: tuple[Value, ...],
    shared: Value,
    threads: int = 0,
    number: Value | None = None,
) -> TilePass:
    if spec.follows:  # admitting the next launch this early was measured to be slower
        ptx_async.wait_for_earlier_launches()
    counter, across = np.uint64 if spec.wide else np.uint32, spec.entry.across or spec.exit.across
    space, first_line = seated(spec.tile, spec.precision, across, counter, shared, threads, number)
    source, target, response = pointers
    if spec.n is None and spec.filtering:
        response = constants.response_table
    return TilePass(Arrays(spec, constants, first_line, source, target, response), space)


def _load(tile: TilePass) -> TilePass:
    tile.load(tile.arrays.source_of)
    return tile


def _transform(tile: TilePass) -> TilePass:
    tile.transform()
    return tile


def _store(tile: TilePass) -> None:
    tile.store(tile.arrays.target_of)


def build_lines(spec: LinesKernel) -> Any:
    transform, store = step(_transform), unrolled(_store)

    @step
    def load(pointers: tuple[Value, ...], constants: Constants, shared: Value) -> TilePass:
        return _load(begin_pass(spec, constants, pointers, shared))

    @cuda_jit
    def fft_lines(source: int, target: int, response: int, constants: Constants) -> None:
        """A block takes `tile.lines` consecutive lines of the batch through one or two FFTs."""
        shared = cuda.shared.array(0, ALIGNED)
        tile = load((source, target, response), constants, shared)
        store(transform(tile))

    return fft_lines


def _cluster_barrier() -> None:
    ptx.cluster_arrive()
    ptx.cluster_wait()


def _meet_before_stores() -> None:
    """Every block has started, and has finished with its shared memory."""
    ptx.cluster_arrive_done_with_shared()
    ptx.cluster_wait()


def _strides_of_plane(spec: PlaneKernel) -> tuple[int, int]:
    """In complex elements: between the columns, and between a column's own elements."""
    if spec.first.exit.across:
        length = (spec.rows + 1) // 2 if spec.first.exit.recipe.real_output else spec.rows
        return length | 1, 1  # odd, since both passes walk across these lines
    lines, width = spec.second.tile.lines, spec.first.tile.width
    padded_bytes = (lines + width) * spec.rows * 2 * spec.first.precision.itemsize
    # The rows that half a warp writes at once would otherwise share their banks.
    pads = width < 16 and lines % 16 == 0 and padded_bytes <= spec.resources.shared_bytes
    return 1, lines + width * pads


def _hand_over(spec: PlaneKernel, rows: TilePass, columns: TilePass) -> None:
    """Store the first pass's rows as the second's columns, in whichever block owns each."""
    real, clustered = spec.first.exit.recipe.real_output, spec.cluster > 1
    (pitch, apart), precision = _strides_of_plane(spec), spec.first.precision

    def transposed(slot: Slot) -> TransposedLine:
        if clustered:
            rank = Index.of(Symbol(ptx.rank_in_cluster, spec.cluster))
            plane, row = Index(), slot.line + rank * spec.first.tile.lines
        else:
            plane, row = divmod(slot.line, spec.rows)
        owned = spec.second.tile.lines if clustered else None
        start = plane * (spec.columns * pitch)
        return TransposedLine(rows.space.base, precision, start, row * apart, pitch, real, owned)

    def column(slot: Slot) -> SharedLine:
        return SharedLine(columns.space.base, precision, slot.line * pitch, real, apart)

    rows.store(transposed, ready=_meet_before_stores if clustered else rows.space.begin_writing)
    (_cluster_barrier if clustered else ptx.barrier)()  # every column is complete
    columns.space.in_use = True
    columns.load(column)


def build_plane(spec: PlaneKernel) -> Any:
    threads = spec.resources.threads
    transform_rows, transform_columns = step(_transform), step(_transform)
    store = unrolled(_store)

    @step
    def load(pointers: tuple[Value, ...], constants: PlaneConstants, shared: Value) -> TilePass:
        return _load(begin_pass(spec.first, constants.first, pointers, shared, threads))

    @step
    def transpose(
        rows: TilePass, pointers: tuple[Value, ...], constants: PlaneConstants, shared: Value
    ) -> TilePass:
        columns = begin_pass(spec.second, constants.second, pointers, shared, threads)
        _hand_over(spec, rows, columns)
        return columns

    @cuda_jit
    def fft_plane(source: int, target: int, response: int, constants: PlaneConstants) -> None:
        """A plane crosses global memory once, and is transposed in the cluster's shared memory."""
        shared = cuda.shared.array(0, ALIGNED)
        pointers = source, target, response
        rows = transform_rows(load(pointers, constants, shared))
        store(transform_columns(transpose(rows, pointers, constants, shared)))

    return fft_plane


def build_pairs(spec: LinesKernel) -> Any:
    @unrolled
    def scatter_pair(pointers: tuple[Value, ...], constants: Constants, shared: Value) -> None:
        tile = begin_pass(spec, constants, pointers, shared)
        arrays, side = tile.arrays, spec.exit
        (slot,) = tile.space.team.deal(1, across=True)
        k, source = arrays.place(slot).position, arrays.source_of(slot)
        mirror = where(k < 1, k, side.recipe.size(arrays.n) - k)
        line = arrays.line(
            slot, arrays.target_of(slot), side.extras, constants.exit_roots, constants.scale
        )
        side.recipe.scatter_pair(line, k, source.load(k, True), source.load(mirror, True))

    @cuda_jit
    def fft_pairs(source: int, target: int, response: int, constants: Constants) -> None:
        """A thread turns elements k and -k of a long complex FFT into the real transform's."""
        scatter_pair((source, target, response), constants, cuda.shared.array(0, ALIGNED))

    return fft_pairs
