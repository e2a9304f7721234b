"""What a Tensor shares with a window on another library's array: a place, a shape and strides."""

from __future__ import annotations

import math
from typing import Any, Self

import numpy as np

from ferrum_numba.core.device import Device
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout, alignment_of

Shape = tuple[int, ...]
API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12")  # of the array API standard


class Strided:
    """Strides are in bytes. `_storage` keeps the memory alive."""

    __slots__ = ("_pointer", "_storage", "_writable", "device", "dtype", "shape", "strides")

    _pointer: int
    _storage: Any
    _writable: bool
    device: Device
    dtype: DType
    shape: Shape
    strides: Shape

    def _view(
        self, shape: Shape, strides: Shape, offset: int = 0, dtype: DType | None = None
    ) -> Self:
        """Other elements of the same memory, `offset` bytes on. Nothing is checked."""
        view = object.__new__(type(self))
        view._storage, view._writable, view.device = self._storage, self._writable, self.device
        view._pointer = self._pointer if 0 in shape else self._pointer + offset
        view.shape, view.strides = shape, strides
        view.dtype = self.dtype if dtype is None else dtype
        return view

    def _complex_part(self, part: int) -> Self:
        """The real (0) or the imaginary (1) parts of a complex array."""
        half = self.dtype.itemsize // 2
        return self._view(self.shape, self.strides, part * half, np.dtype(f"f{half}"))

    def _is_aligned(self, nbytes: int) -> bool:
        return math.gcd(nbytes, self._pointer, *self.strides) == nbytes

    @property
    def _layout(self) -> Layout:
        return Layout(self.shape, self.strides, self.dtype, alignment_of(self._pointer))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize
