"""Where a plan's data lies between one kernel call and the next."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ferrum_numba.backends.cpu.program import Buffer, Linear
from ferrum_numba.core.plans import Table
from ferrum_numba.fft.cpu.access import Form, Lanes, Vectors
from ferrum_numba.fft.problem import complex_dtype


@dataclass(frozen=True)
class Place:
    """Lines of `length` elements in memory.

    `swap` and `scale` are for the complex FFT to apply as it reads or writes here. `ahead` is the
    distance to what comes next, to be prefetched in steps of `ahead_step`, by default the stride.
    With `streams`, stores should bypass the cache.
    """

    address: Linear
    form: Form
    length: int
    stride: int
    lane_stride: int = 0
    ahead: Linear | int = 0
    ahead_step: int | None = None
    streams: bool = False
    swap: bool = False
    scale: float = 1.0
    buffer: Buffer | None = None

    @property
    def prefetching(self) -> tuple[Linear, int]:
        return self.address + self.ahead, self.ahead_step or self.stride


def table(compute: Callable[..., Any], *arguments: Any) -> Linear:
    return Linear.of(Table(compute, arguments))


def split_place(buffer: Buffer, length: int, vectors: Vectors) -> Place:
    """Transposing writes whole squares, so the length is rounded up."""
    size = vectors.element_bytes
    address = buffer.holding((length + -length % vectors.width) * size)
    form = Form(complex_dtype(vectors.precision), Lanes.SPLIT)
    return Place(address, form, length, size, buffer=buffer)
