"""The GPU kernel that adds an outer product to a lower triangle, in place."""

from __future__ import annotations

from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.backends.cuda.elements import store_elements
from ferrum_numba.backends.cuda.ptx_async import follow_earlier_launches
from ferrum_numba.blas.cuda.writing import address_of, load_run, narrowed
from ferrum_numba.blas.sums import multiply_add
from ferrum_numba.blas.triangular.cuda import OuterKernel, Squares
from ferrum_numba.blas.triangular.cuda_tiles import square_of_block
from ferrum_numba.jit.control import where
from ferrum_numba.jit.gpu import cuda_jit, unrolled
from ferrum_numba.jit.values import Value
from ferrum_numba.tensor.elementwise.numbers import cast
from ferrum_numba.tensor.reductions.cuda import log2


def build(spec: OuterKernel) -> Any:
    side, working = spec.tile, spec.accesses[0].dtype
    downs = range(0, side, spec.resources.threads // side)

    @unrolled
    def square(x: Value, y: Value, a: Value, given: Squares) -> None:
        row, column, exists, item = square_of_block(given)
        thread, (of_x, of_y, of_a) = ptx.thread_index(), given.steps
        i = row.astype(np.int64) * side + (thread >> log2(side))
        j = column.astype(np.int64) * side + (thread & side - 1)
        x, y = address_of(x, of_x, item, 0, i), address_of(y, of_y, item, 0, j)
        a, rows = address_of(a, of_a, item, i, j), where(exists, narrowed(given.n - i), 0)
        wanted = [(down < rows) & (down >= narrowed(j - i)) for down in downs]

        def read(which: int, address: Value, valid: Value) -> Any:
            return load_run(spec.accesses[which], address, of_a.across, 1, valid)[0]

        follow_earlier_launches(spec.follows)
        held = [
            (read(2, a + of_a.down * down, ok), read(0, x + of_x.across * down, ok))
            for down, ok in zip(downs, wanted, strict=True)
        ]
        factor, alignment = read(1, y, j < given.n), spec.accesses[2].alignment
        for down, ok, (old, other) in zip(downs, wanted, held, strict=True):
            new = multiply_add(other, factor, cast(old, working))
            store_elements(a + of_a.down * down, 0, spec.dtype, [new], alignment, ok)

    @cuda_jit
    def triangular_outer(x: int, y: int, a: int, constants: Squares) -> None:
        """A block takes a square, and a thread every few rows of one of its columns."""
        square(x, y, a, constants)

    return triangular_outer
