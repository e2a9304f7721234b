"""A launch as the driver takes it."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple


class KernelCall(NamedTuple):
    """The arguments are `addresses.pack(*pick(pointers)) + constants`.

    Grids and blocks have one dimension.
    """

    function: int
    blocks: int
    threads: int
    shared_bytes: int
    cluster: int
    addresses: struct.Struct
    pick: Callable[[Sequence[int]], Sequence[int]]
    constants: bytes
