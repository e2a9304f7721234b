"""Adding an outer product to a triangle on the CPU, in place."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from ferrum_numba.backends.cpu.kernels import vector_bytes
from ferrum_numba.backends.cpu.program import Kernel
from ferrum_numba.blas.sums import multiply_add
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.promotion import real_dtype
from ferrum_numba.jit import simd, spaced
from ferrum_numba.jit.control import loop, minimum, where
from ferrum_numba.tensor.elementwise.numbers import cast


class _Arguments(NamedTuple):
    """A call takes `rows` rows from `top` on."""

    x: Any
    y: Any
    a: Any
    down: Any
    across: Any
    n: Any
    lower: Any
    top: Any
    rows: Any


@dataclass(frozen=True)
class TriangularOuter(Kernel):
    stored: DType
    dtype: DType
    dense: bool
    Arguments = _Arguments

    def emit(self, given: _Arguments) -> None:
        dtype, is_lower = self.dtype, given.lower != 0
        lanes = vector_bytes() // real_dtype(dtype).itemsize
        step, across = (None, self.stored.itemsize) if self.dense else (given.across,) * 2
        for i in loop(given.top, minimum(given.top + given.rows, given.n)):
            x = simd.load_elements(given.x + i * dtype.itemsize, dtype)
            start, stop = where(is_lower, 0, i), where(is_lower, i + 1, given.n)
            for j in loop(start, stop, lanes):
                address, count = given.a + i * given.down + j * across, minimum(stop - j, lanes)
                old = cast(spaced.read(address, step, self.stored, lanes, count), dtype)
                y = spaced.read(given.y + j * dtype.itemsize, None, dtype, lanes, count)
                spaced.write(address, step, self.stored, multiply_add(x, y, old), count)
