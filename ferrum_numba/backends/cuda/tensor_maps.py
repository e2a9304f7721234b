"""Tensor maps, which tell Hopper's copy engine how a tensor lies in global memory."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from ferrum_numba.backends.cuda.launch import Buffer

MAP_BYTES = 128
MOST_STAGES = 8  # of a `Ring` of boxes, each of which has 16 bytes of barriers


class TensorMap(NamedTuple):
    """A tensor of 2 to 5 axes, innermost first, that is copied a `box` at a time.

    `strides` are in bytes, for the axes after the first; they and the address are multiples of 16.
    A box has rows of 128 bytes, swizzled in shared memory, and no side above 256. What lies outside
    the tensor is read as zeros and is not written, except that a store runs on to the end of the
    16 bytes in which a row ends.
    """

    buffer: Buffer
    itemsize: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    box: tuple[int, ...]
