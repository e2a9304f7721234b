"""Tensor maps, which tell Hopper's copy engine how a tensor lies in global memory."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from ferrum_numba.backends.cuda.launch import Buffer

MAP_BYTES = 128
MOST_STAGES = 8  # of a `Ring` of boxes, each of which has 16 bytes of barriers


class Pixels(NamedTuple):
    """Where the rows of a box are, along each axis but the first and the last (im2col mode).

    They go by `strides` from `lower` to the axis's last place plus `upper`, and then on to the next
    axis. A copy says at which of them its box starts, and adds an offset to all.
    """

    lower: tuple[int, ...]
    upper: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def reach(self) -> int:
        """Offsets are less than this, and corners are within half of it."""
        return 1 << 16 // len(self.lower)

    @property
    def can_be_encoded(self) -> bool:
        near = all(-self.reach <= 2 * corner < self.reach for corner in self.lower + self.upper)
        return near and max(self.strides) <= 8


class TensorMap(NamedTuple):
    """A tensor of 2 to 5 axes, innermost first, that is copied a `box` at a time.

    `strides` are in bytes, for the axes after the first; they and the address are multiples of 16.
    A box has rows of 128 bytes, swizzled in shared memory, and no side above 256. What lies outside
    the tensor is read as zeros and is not written, except that a store runs on to the end of the
    16 bytes in which a row ends. With `pixels`, a box has only two sides.
    """

    buffer: Buffer
    itemsize: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    box: tuple[int, ...]
    pixels: Pixels | None = None
