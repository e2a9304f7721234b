"""Tensor maps: the driver's checks, 128 bytes of our own design, and the elements of a box."""

import struct
from typing import NamedTuple

import numpy as np

from ferrum_numba.backends.cuda.tensor_maps import MAP_BYTES
from tests.interpreter.faults import DriverMisuse, OutOfBounds

ROW_BYTES = 128
_MAX_RANK = 5
_LAYOUT = struct.Struct("8sQII5Q5Q5I4x")
_MARK = b"tensor\0\0"
assert _LAYOUT.size == MAP_BYTES


def encode(tensor_map, address):
    _, itemsize, shape, strides, box = tensor_map
    rank = len(shape)
    for allowed, complaint in (
        (2 <= rank == len(box) == len(strides) + 1 <= _MAX_RANK, "its rank is not 2 to 5"),
        (itemsize in (1, 2, 4, 8), "its elements are not of 1, 2, 4 or 8 bytes"),
        (address % 16 == 0, f"its address {address:#x} is not a multiple of 16"),
        (all(0 < size <= 2**32 for size in shape), "a size is not 1 to 2**32"),
        (all(0 <= s < 2**40 and s % 16 == 0 for s in strides), "a stride is no multiple of 16"),
        (all(0 < size <= 256 for size in box), "a side of its box is not 1 to 256"),
        (box[0] * itemsize == ROW_BYTES, "a row of its box is not the swizzle's 128 bytes"),
    ):
        if not allowed:
            raise DriverMisuse(f"{tensor_map} is refused: {complaint}")
    padding = (0,) * (_MAX_RANK - rank)
    axes = (*shape, *padding, itemsize, *strides, *padding, *box, *padding)
    return _LAYOUT.pack(_MARK, address, itemsize, rank, *axes)


class Box(NamedTuple):
    """`addresses` and `inside` have a row for each 128 bytes of the box."""

    itemsize: int
    addresses: np.ndarray
    inside: np.ndarray


def box_at(encoded, corner, stores):
    """A store writes the whole of the 16 bytes in which a row of the tensor ends."""
    if len(encoded) != MAP_BYTES or not encoded.startswith(_MARK):
        raise OutOfBounds("its address is not that of a tensor map")
    _, address, itemsize, rank, *axes = _LAYOUT.unpack(encoded)
    if rank != len(corner):
        raise OutOfBounds(f"it has {len(corner)} coordinates for a tensor map of rank {rank}")
    axes[0] += stores * (-axes[0] % (16 // itemsize))
    addresses, inside = np.array(address), np.array(True)
    for axis, start in enumerate(corner):
        size, stride, side = axes[axis::_MAX_RANK]
        places = start + np.arange(side)
        addresses = np.add.outer(places * stride, addresses)
        inside = np.logical_and.outer((places >= 0) & (places < size), inside)
    width = ROW_BYTES // itemsize
    return Box(itemsize, addresses.reshape(-1, width), inside.reshape(-1, width))
