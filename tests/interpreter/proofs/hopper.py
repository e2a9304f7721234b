"""What the proofs of tensor cores and asynchronous copies share."""

import numpy as np
import pytest

from ferrum_numba.backends.cuda import ptx, ptx_async
from ferrum_numba.backends.cuda.launch import Buffer
from ferrum_numba.backends.cuda.tensor_maps import TensorMap
from ferrum_numba.jit.control import when
from ferrum_numba.jit.values import constant


def needs(device, architecture):
    limits = device.limits
    if architecture == "90a":
        able = limits.architecture == limits.capability == 90
    else:
        able = limits.architecture >= architecture
    if not able:
        pytest.skip(f"needs sm_{architecture}")


def map_of(slot, array, sides):
    """A map of a view at the start of an array. Its box has 128 bytes, by `sides` going outward."""
    box = (128 // array.itemsize, *sides)
    return TensorMap(Buffer(slot), array.itemsize, array.shape[::-1], array.strides[-2::-1], box)


def aligned_shared(shared):
    return (ptx.shared_address(shared) + 1023) & -1024


def corner_of(*coordinates):
    return [constant(at, np.int32) if isinstance(at, int) else at for at in coordinates]


def store_each(array, values):
    """Each thread's values, in its row of the array."""
    size = values[0].dtype.itemsize
    mine = array + size * len(values) * ptx.thread_index()
    for i, value in enumerate(values):
        ptx.store_global(mine, size * i, [value])


def load_boxes(tiles, nbytes, boxes):
    """Start to load (offset, map, corner)s, and give their mbarrier, which lies after them."""
    barrier, leads = tiles + nbytes, ptx.thread_index() == 0

    def start():
        ptx_async.arrive_expecting(barrier, nbytes)
        for offset, position, corner in boxes:
            tensor = ptx_async.tensor_map(position)
            ptx_async.prefetch_tensor_map(tensor)
            ptx_async.load_box(tiles + offset, tensor, corner_of(*corner), barrier)

    ptx_async.init_mbarrier(barrier, 1, leads)
    ptx_async.publish_shared()
    ptx.barrier()
    when(leads, start)
    return barrier
