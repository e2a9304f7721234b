"""The launches that compute a product, and matrices that live in its scratch."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import NamedTuple

from ferrum_numba.backends.cuda.launch import Launch
from ferrum_numba.blas.product import Matrix
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.integers import round_up
from ferrum_numba.core.layout import WIDEST_ACCESS

_BOUNDARY = 256  # bytes; copies are quickest from whole cache lines


class Route(NamedTuple):
    algorithm: str
    launches: tuple[Launch, ...]
    scratch_bytes: int = 0


class Scratch:
    """Hands out the runner's scratch, from its start."""

    def __init__(self, slot: int) -> None:
        self.slot, self.nbytes = slot, 0

    def take(self, nbytes: int) -> int:
        """The offset of so many bytes."""
        start = round_up(self.nbytes, _BOUNDARY)
        self.nbytes = start + nbytes
        return start

    def matrix(self, dtype: DType, rows: int, columns: int, batch: Sequence[int]) -> Matrix:
        """Row-major, with aligned rows. It is broadcast along batch axes of size one."""
        pitch = round_up(columns * dtype.itemsize, WIDEST_ACCESS)
        *steps, nbytes = itertools.accumulate(batch, operator.mul, initial=rows * pitch)
        strides = tuple(step if size > 1 else 0 for step, size in zip(steps, batch, strict=True))
        offset = self.take(nbytes)
        return Matrix(self.slot, dtype, pitch, dtype.itemsize, strides, WIDEST_ACCESS, offset)
