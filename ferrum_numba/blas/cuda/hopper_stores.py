"""How a warp of the Hopper kernel writes its sums, through shared `memory` of its own.

Each item of `sums` is a lane's share of 16 rows. The first start at `top`, and they are 64 apart.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from ferrum_numba.backends.cuda import ptx, ptx_async
from ferrum_numba.backends.cuda.limits import WARP
from ferrum_numba.backends.cuda.ptx_matrix import pack_halves, store_matrices
from ferrum_numba.blas.cuda.hopper import BOX_BYTES, CHUNK, CHUNK_PITCH, GROUP_ROWS, WARP_ROWS
from ferrum_numba.blas.cuda.packing import STEP_BYTES
from ferrum_numba.blas.cuda.writing import Mend, Writer
from ferrum_numba.jit.control import loop, when
from ferrum_numba.jit.values import Value, constant

_BOX_COLUMNS = STEP_BYTES // 2


def store_chunks(
    writer: Writer, memory: Value, top: Value, sums: Sequence[Sequence[Value]], mend: Mend | None
) -> None:
    """For any result. The loop has one copy of the finishing code, however wide the tile is."""
    lane, each = ptx.thread_index() & WARP - 1, CHUNK // 2
    own = memory + (lane >> 2) * CHUNK_PITCH + (lane & 3) * 8
    chunks = [part[at : at + each] for part in sums for at in range(0, len(part), each)]
    across, columns = len(chunks) // len(sums), CHUNK * 4 // writer.ending.accumulator.itemsize

    def put(chunk: Sequence[Value]) -> None:
        for at in range(0, each, 2):
            ptx.store_shared(own, (at & 2) * 4 * CHUNK_PITCH + at // 4 * 32, chunk[at : at + 2])

    for position in loop(constant(0, np.int32), len(chunks), rolled=True):
        for i, chunk in enumerate(chunks):
            when(position == i, partial(put, chunk))
        ptx.warp_barrier()
        corner = top + position // across * GROUP_ROWS, position % across * columns
        writer.drain([memory], CHUNK_PITCH, corner, (WARP_ROWS, columns), lane, WARP, mend)
        ptx.warp_barrier()


def store_boxes(
    writer: Writer,
    memory: Value,
    top: Value,
    sums: Sequence[Sequence[Value]],
    item: Sequence[Value],
) -> None:
    """For aligned half precision. The copy engine writes one box while the warp fills another."""
    lane = ptx.thread_index() & WARP - 1
    kind = "f16" if writer.ending.out.dtype == np.float16 else "bf16"

    def finished(row: Value, column: Value, pair: Sequence[Value]) -> Value:
        terms = writer.terms(row, column, 2, writer.wants(row, column))
        low, high = (x.astype(np.float32) for x in map(writer.ending.finish, pair, terms))
        return pack_halves(kind, low, high)

    boxes = [
        (i, left) for i, part in enumerate(sums) for left in range(0, 2 * len(part), _BOX_COLUMNS)
    ]
    for number, (i, left) in enumerate(boxes):
        first, box = top + i * GROUP_ROWS, memory + number % 2 * BOX_BYTES
        words = [
            finished(
                first + (lane >> 2) + (at & 2) * 4,
                (lane & 3) * 2 + at // 4 * 8,
                sums[i][at : at + 2],
            )
            for at in range(left // 2, (left + _BOX_COLUMNS) // 2, 2)
        ]
        ptx_async.wait_for_boxes(1 - len(boxes) % 2)
        ptx.warp_barrier()  # the first lane has seen this box's last copy leave
        for j in range(0, len(words), 4):
            swizzled = (lane >> 4) + j // 2 ^ lane & 7
            store_matrices(box + (lane & 15) * STEP_BYTES + swizzled * 16, 0, words[j : j + 4])
        ptx_async.publish_shared()
        ptx.warp_barrier()
        corner = [x.astype(np.int32) for x in (writer.left + left, writer.top + first, *item)]
        ptx_async.store_box(ptx_async.tensor_map(2), corner, box, lane == 0)
        ptx_async.commit_boxes()
