"""The GEMM's two kernels, with each tile's item of the batch read from a table."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.backends.cuda.ptx_async import follow_earlier_launches
from ferrum_numba.blas.cuda import hopper_kernel, tiled_kernel
from ferrum_numba.blas.cuda.grid import Place
from ferrum_numba.blas.cuda.hopper import SWIZZLE_BYTES, HopperKernel
from ferrum_numba.dnn.experts.cuda_products import RoutedKernel
from ferrum_numba.jit.control import when
from ferrum_numba.jit.gpu import cuda, cuda_jit, unrolled
from ferrum_numba.jit.values import Value


def _routed(spec: RoutedKernel, owners: Value, place: Place) -> tuple[Place, Value]:
    """The place with its owner as the item, and whether it has one."""
    (owner,) = ptx.load_global(owners + (place.row // spec.share).astype(np.int64) * 4, 0, np.int32)
    return place._replace(item=[owner.view(np.uint32), *place.item[1:]]), owner >= 0


class _HopperBlock(hopper_kernel.Block):
    routed: Callable[[Place], tuple[Place, Value]]

    def each_tile(self, work: Callable[[Place, Value, Value], None]) -> None:
        def if_owned(place: Place, first: Value, last: Value) -> None:
            owned, has_owner = self.routed(place)
            # The result's tensor map has one item, so only the copies may see the owner.
            when(has_owner, partial(work, owned if work == self.produce else place, first, last))

        super().each_tile(if_owned)


def build(spec: RoutedKernel) -> Any:
    @unrolled
    def multiply(memory: Value, buffers: tuple[Value, ...], given: Any) -> None:
        shared, routed = ptx.shared_address(memory), partial(_routed, spec, buffers[0])
        if isinstance(spec.product, HopperKernel):
            aligned = shared + (SWIZZLE_BYTES - 1) & -SWIZZLE_BYTES
            persistent = _HopperBlock(spec.product, aligned, buffers[1:], given)
            persistent.routed = routed
            return persistent.run()
        block = tiled_kernel.Block(spec.product, shared, buffers[1:], given[0], ptx.block_index())
        follow_earlier_launches(spec.product.architecture >= 90)
        block.place, has_owner = routed(block.place)
        when(has_owner, lambda: block.write(block.multiply()))

    @cuda_jit
    def routed_gemm(buffers: tuple[int, ...], constants: Any) -> None:
        multiply(cuda.shared.array(0, np.uint8), buffers, constants)

    return routed_gemm
