"""A launch as the driver takes it."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ferrum_numba.backends.cuda.tensor_maps import TensorMap


class KernelCall(NamedTuple):
    """The arguments are the `tensor_maps`, the packed `addresses` and the `constants`.

    `pick(pointers)` gives an address for each map, and then the others. Grids and blocks have one
    dimension.
    """

    function: int
    blocks: int
    threads: int
    shared_bytes: int
    cluster: int
    addresses: struct.Struct
    pick: Callable[[Sequence[int]], Sequence[int]]
    constants: bytes
    tensor_maps: tuple[TensorMap, ...]
    follows: bool
    together: bool
