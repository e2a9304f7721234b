"""A matrix in compressed rows, which is what every format computes with."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ferrum_numba.core.device import Device
from ferrum_numba.core.dispatch import interceptor
from ferrum_numba.core.dtypes import DType
from ferrum_numba.sparse.arrangements import arrangement, few_diagonals
from ferrum_numba.sparse.kernels.dense import SPMM, span_for
from ferrum_numba.sparse.kernels.lookup import DIAGONAL
from ferrum_numba.sparse.kernels.routines import Request, Shortcut
from ferrum_numba.sparse.kernels.serial import BY_ROWS
from ferrum_numba.sparse.kernels.stream import Tiling
from ferrum_numba.sparse.patterns import Assembly, Pattern
from ferrum_numba.sparse.structure import analysis, gathered, scatter, zeros
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.elementwise.fusion import fuse
from ferrum_numba.tensor.tensor import Tensor

UNARRANGED_PRODUCTS = 4  # on the CPU, before a matrix is taken to be worth arranging


@fuse
def _present(value: Any) -> Any:
    """An arrangement holds +0 where there is no entry, so a stored zero becomes -0."""
    return -abs(value) if value == 0 else value


class Compressed:
    """Neither its pattern nor its values ever change, so what is derived from them is kept."""

    def __init__(self, pattern: Pattern, values: Tensor) -> None:
        self.pattern, self.values = pattern, values
        self.shape, self.dtype, self.device = pattern.shape, values.dtype, values.device
        self.analyses: dict[Any, Any] = {}
        self.shortcuts: dict[Any, Shortcut] = {}  # by the key of the dense operand
        self.unarranged_left = UNARRANGED_PRODUCTS if self.device.type == "cpu" else 0

    @staticmethod
    def assembled(assembly: Assembly, values: Tensor) -> Compressed:
        pattern, sources = assembly
        if pattern.entries == sources.entries:
            return Compressed(pattern, gathered(values, sources.indices))
        adding = Compressed(sources, xp.ones_like(values))  # which is balanced and deterministic
        return Compressed(pattern, adding.times(values)())

    @property
    def parts(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.values, self.pattern.indices, self.pattern.indptr

    def picked(self, pattern: Pattern, places: Tensor) -> Compressed:
        return Compressed(pattern, gathered(self.values, places))

    def canonical(self) -> Compressed:
        """With sorted columns, and duplicates summed."""
        return self if self.pattern.is_canonical() else self._summed()

    @analysis
    def _summed(self) -> Compressed:
        return Compressed.assembled(self.pattern.assembly(), self.values)

    @analysis
    def transposed(self) -> Compressed:
        return self.picked(*self.pattern.transposed())

    def converted(self, dtype: DType, device: Device) -> Compressed:
        unchanged = dtype == self.dtype and device is self.device
        return self if unchanged else self._converted(dtype, device)

    @analysis
    def _converted(self, dtype: DType, device: Device) -> Compressed:
        pattern = self.pattern
        if device is not self.device:
            parts = (part.to_device(device) for part in (pattern.indptr, pattern.indices))
            pattern = Pattern(self.shape, *parts)
        return Compressed(pattern, xp.asarray(self.values, dtype, device=device))

    def without_zeros(self) -> Compressed:
        kept = self.values != 0
        return self if xp.all(kept) else self.picked(*self.pattern.selected(kept))

    def diagonal(self, k: int = 0) -> Tensor:
        length = max(0, min(self.shape[0] + min(k, 0), self.shape[1] - max(k, 0)))
        if not (length and self.pattern.entries):
            return zeros(length, self.values)
        return Request(DIAGONAL, (k, length), self.canonical().parts)()

    @analysis
    def _arranged(self) -> tuple[Any, ...]:
        operation, options, places, size, tables = arrangement(self.pattern, self.dtype)
        values = scatter(zeros(size, self.values), places, _present(self.values))
        return operation, options, values, *tables

    def _times_as_it_is(self, x: Any) -> Request:
        self.unarranged_left -= interceptor.get() is None
        is_stream = few_diagonals(self.pattern, self.dtype) is None
        span = Tiling.of(1, self.dtype, self.device).span if is_stream else 2**62
        return Request(BY_ROWS, (span,), (x, *self.parts))

    def times(self, x: Any) -> Request:
        """With a contiguous vector or matrix of this dtype. There must be entries."""
        if len(x.shape) == 1 and self.unarranged_left > 0:
            return self._times_as_it_is(x)
        if len(x.shape) == 1:
            operation, options, *arrays = self._arranged()
            return Request(operation, options, (x, *arrays))
        pattern = self.pattern
        span = span_for(
            self.shape[0] + pattern.entries, pattern.longest_row(), x.shape[1], self.device
        )
        return Request(SPMM, (self.device, span), (x, *self.parts, pattern.spans(span)))

    def bound(self, x: Tensor, y: Tensor) -> Callable[[], Any]:
        """A function that sets `y` to the product with the vector `x`, as quickly as can be."""
        if not self.pattern.entries:
            return lambda: y.fill(0)
        matrix = self.converted(x.dtype, x.device)
        matrix.unarranged_left = 0
        return matrix.times(x).bound(y)
