"""A launch as the driver takes it."""

from __future__ import annotations

import struct
from typing import TYPE_CHECKING, NamedTuple

from ferrum_numba.backends.cuda.tensor_maps import MAP_BYTES, TensorMap

if TYPE_CHECKING:
    from ferrum_numba.backends.cuda.launch import Buffer


class KernelCall(NamedTuple):
    """The arguments are the `tensor_maps`, the addresses of the `buffers` and the `constants`.

    `codes` is the constants' format for `struct`. Grids and blocks have one dimension.
    """

    function: int
    blocks: int
    threads: int
    shared_bytes: int
    cluster: int
    buffers: tuple[Buffer, ...]
    codes: str
    constants: bytes
    tensor_maps: tuple[TensorMap, ...]
    follows: bool
    together: bool

    @property
    def all_buffers(self) -> list[Buffer]:
        return [*(each.buffer for each in self.tensor_maps), *self.buffers]

    @property
    def parameter_offsets(self) -> list[int]:
        """The maps are one parameter, and Numba makes one of each number in a tuple."""
        end = MAP_BYTES * len(self.tensor_maps)
        offsets = [0] if end else []
        for size in map(struct.calcsize, "Q" * len(self.buffers) + self.codes):
            offsets.append(end + -end % size)
            end = offsets[-1] + size
        return offsets
