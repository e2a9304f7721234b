"""Tensor maps: the driver's checks, 128 bytes of our own design, and the elements of a box."""

import ctypes
import struct
from typing import NamedTuple

import numpy as np

from ferrum_numba.backends.cuda.tensor_maps import MAP_BYTES
from tests.interpreter.faults import DriverMisuse, OutOfBounds

ROW_BYTES = 128
_MAX_RANK = 5
_LAYOUT = struct.Struct("=6sQBB5Q5Q5H3h3h3B7x")
_MARK = b"tensor"
assert _LAYOUT.size == MAP_BYTES


def _check_pixels(tensor_map):
    (lower, upper, steps), sizes = tensor_map.pixels, tensor_map.shape[1:-1]
    if not (len(tensor_map.box) == 2 and 0 < len(lower) == len(upper) == len(steps) == len(sizes)):
        raise DriverMisuse(f"{tensor_map} is refused: its ranks disagree")
    limit = {1: 32768, 2: 128, 3: 16}[len(sizes)]
    near = all(-limit <= corner < limit for corner in lower + upper)
    if not (near and all(0 < step <= 8 for step in steps) and all(np.add(sizes, upper) > lower)):
        raise DriverMisuse(f"{tensor_map} is refused: its corners or strides are out of range")


def encode(tensor_map):
    _, itemsize, shape, strides, box, pixels = tensor_map
    rank = len(shape)
    lower, upper, steps = pixels or ((), (), ())
    if pixels:
        _check_pixels(tensor_map)
        box += (1,) * (rank - 2)
    for allowed, complaint in (
        (2 <= rank == len(box) == len(strides) + 1 <= _MAX_RANK, "its rank is not 2 to 5"),
        (itemsize in (1, 2, 4, 8), "its elements are not of 1, 2, 4 or 8 bytes"),
        (all(0 < size <= 2**32 for size in shape), "a size is not 1 to 2**32"),
        (all(0 <= s < 2**40 and s % 16 == 0 for s in strides), "a stride is no multiple of 16"),
        (all(0 < size <= 256 for size in box), "a side of its box is not 1 to 256"),
        (box[0] * itemsize == ROW_BYTES, "a row of its box is not the swizzle's 128 bytes"),
    ):
        if not allowed:
            raise DriverMisuse(f"{tensor_map} is refused: {complaint}")
    padding = (0,) * (_MAX_RANK - rank)
    axes = (*shape, *padding, itemsize, *strides, *padding, *box, *padding)
    walk = (number for each in (lower, upper, steps) for number in (*each, 0, 0, 0)[:3])
    return _LAYOUT.pack(_MARK, 0, itemsize, rank, *axes, *walk)


def replace_address(place, address):
    if place % 64 or ctypes.string_at(place, len(_MARK)) != _MARK:
        raise DriverMisuse(f"{place:#x} is not the address of an aligned tensor map")
    if address % 16:
        raise DriverMisuse(f"a map is refused: its address {address:#x} is not a multiple of 16")
    ctypes.c_uint64.from_address(place + len(_MARK)).value = address


class Box(NamedTuple):
    """`addresses` and `inside` have a row for each 128 bytes of the box."""

    itemsize: int
    addresses: np.ndarray
    inside: np.ndarray


def _pixel_places(sizes, walk, corner, offsets, count):
    """For each axis after the first, the place of each row of an im2col box."""
    places, carried = [], np.arange(count)
    for axis, offset in enumerate(offsets):
        lower, upper, step = walk[axis::3]
        walked = range(lower, sizes[axis] + upper, step)
        if corner[axis] not in walked or not 0 <= offset < 1 << 16 // len(offsets):
            raise OutOfBounds(f"its box of pixels is at {corner} with offsets {offsets}")
        carried, own = divmod(carried + walked.index(corner[axis]), len(walked))
        places.append(lower + own * step + offset)
    return [*places, corner[-1] + carried]


def box_at(encoded, corner, stores, offsets=()):
    """A store writes the whole of the 16 bytes in which a row of the tensor ends."""
    if len(encoded) != MAP_BYTES or not encoded.startswith(_MARK):
        raise OutOfBounds("its address is not that of a tensor map")
    _, address, itemsize, rank, *axes = _LAYOUT.unpack(encoded)
    if rank != len(corner):
        raise OutOfBounds(f"it has {len(corner)} coordinates for a tensor map of rank {rank}")
    axes[0] += stores * (-axes[0] % (16 // itemsize))
    sizes, strides, sides = (axes[i * _MAX_RANK :][:rank] for i in range(3))
    walk = axes[3 * _MAX_RANK :]
    if len(offsets) != np.count_nonzero(walk[6:]):
        raise OutOfBounds(f"it has {len(offsets)} offsets, which its tensor map does not take")
    ranges = [start + np.arange(side) for start, side in zip(corner, sides, strict=True)]
    places = np.ix_(*ranges[::-1])[::-1]
    if offsets:
        rows = _pixel_places(sizes[1:], walk, corner[1:], offsets, sides[1])
        places = [ranges[0], *(each[:, None] for each in rows)]
    addresses, inside = np.array(address), np.array(True)
    for at, size, stride in zip(places, sizes, strides, strict=True):
        addresses, inside = addresses + at * stride, inside & (at >= 0) & (at < size)
    width = ROW_BYTES // itemsize
    return Box(itemsize, addresses.reshape(-1, width), inside.reshape(-1, width))
