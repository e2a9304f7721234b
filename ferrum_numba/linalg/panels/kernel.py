"""The kernel that hands a method its matrices, and the runs of numbers that threads trade."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.backends.cuda.division import coordinates_of
from ferrum_numba.backends.cuda.elements import load_elements, store_elements
from ferrum_numba.backends.cuda.ptx_async import follow_earlier_launches
from ferrum_numba.blas.cuda.writing import address_of
from ferrum_numba.jit.control import Condition
from ferrum_numba.jit.gpu import cuda, cuda_jit, unrolled
from ferrum_numba.jit.values import Value
from ferrum_numba.linalg.onchip import Tile
from ferrum_numba.linalg.panels.problem import Constants, PanelKernel


class Block(NamedTuple):
    """Its `number` among those of its matrix, and the address of its dynamic shared memory."""

    number: Value
    shared: Value


@dataclass(frozen=True, eq=False)
class _InMemory(Tile):
    alignment: int = 1

    def get(self, where: Condition = True) -> Any:
        return load_elements(self.address, self.offset, self.dtype, 1, self.alignment, where)[0]

    def put(self, number: Any, where: Condition = True) -> None:
        store_elements(self.address, self.offset, self.dtype, [number], self.alignment, where)


def build(spec: PanelKernel) -> Any:
    @unrolled
    def run(shared: Value, buffers: Sequence[Value], given: Constants) -> None:
        follow_earlier_launches(spec.follows)
        number, *item = coordinates_of(ptx.block_index().view("u4"), given.sizes)
        matrices = [
            _InMemory(
                address_of(first, steps, item, 0, 0), *steps[:2], *extent, x.dtype, 0, x.alignment
            )
            for first, steps, extent, x in zip(
                buffers, given.steps, given.extents, spec.accesses, strict=True
            )
        ]
        block = Block(number.view(np.int32), ptx.shared_address(shared))
        spec.method.run(block, *matrices, *given.numbers)

    @cuda_jit
    def factor_panel(buffers: tuple[int, ...], constants: Constants) -> None:
        run(cuda.shared.array(0, np.uint8), buffers, constants)

    return factor_panel
