"""The GEMM's two kernels, with each tile's item of the batch read from a table."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.backends.cuda.ptx_async import follow_earlier_launches
from ferrum_numba.blas.cuda import hopper_kernel, tiled_kernel
from ferrum_numba.blas.cuda.grid import Place
from ferrum_numba.blas.cuda.hopper import SWIZZLE_BYTES, HopperKernel
from ferrum_numba.blas.cuda.packing import STEP_BYTES
from ferrum_numba.dnn.experts.cuda_products import RoughSilu, RoutedKernel
from ferrum_numba.jit.control import when
from ferrum_numba.jit.gpu import cuda, cuda_jit, unrolled
from ferrum_numba.jit.values import Value


def _routed(spec: RoutedKernel, owners: Value, place: Place) -> tuple[Place, Value]:
    """The place with its owner as the item, and whether it has one."""
    (owner,) = ptx.load_global(owners + (place.row // spec.share).astype(np.int64) * 4, 0, np.int32)
    return place._replace(item=[owner.view(np.uint32), *place.item[1:]]), owner >= 0


class _RoutedBlock(hopper_kernel.Block):
    def __init__(
        self, spec: RoutedKernel, shared: Value, buffers: Sequence[Value], given: Any
    ) -> None:
        super().__init__(spec.product, shared, buffers[1:], given)
        self.routed = partial(_routed, spec, buffers[0])

    def each_tile(self, work: Callable[[Place, Value, Value], None]) -> None:
        def if_owned(place: Place, first: Value, last: Value) -> None:
            owned, has_owner = self.routed(place)
            # The result's tensor map has one item, so only the copies may see the owner.
            when(has_owner, partial(work, owned if work == self.produce else place, first, last))

        super().each_tile(if_owned)


class _UpCopier(hopper_kernel.Block):
    def load(self, i: int, *arguments: Any) -> None:
        super().load(2 + self.spec.stores_boxes, *arguments)


class _GatedBlock(_RoutedBlock):
    """A thread's sums for a column of the gate and of the up projection are half a tile apart."""

    def __init__(
        self, spec: RoutedKernel, shared: Value, buffers: Sequence[Value], given: Any
    ) -> None:
        super().__init__(spec, shared, buffers, given)
        assert spec.half is not None
        kinds = hopper_kernel.Block, _UpCopier
        self.copiers = [kind(spec.half, shared, buffers[1:], given) for kind in kinds]

    def copy_share(self, i: int, place: Place, step: Value, target: Value, full: Value) -> None:
        if i == 0:
            return super().copy_share(i, place, step, target, full)
        for side, copier in enumerate(self.copiers):
            copier.copy_share(i, place, step, target + side * self.spec.columns * STEP_BYTES, full)

    def sum_in_tensor_cores(self, rows: Sequence[Value], first: Value, last: Value) -> Any:
        silu, half = RoughSilu().replay, self.spec.columns // 2
        return tuple(
            tuple(silu(gate) * up for gate, up in zip(sums[:half], sums[half:], strict=True))
            for sums in super().sum_in_tensor_cores(rows, first, last)
        )


def build(spec: RoutedKernel) -> Any:
    @unrolled
    def multiply(memory: Value, buffers: tuple[Value, ...], given: Any) -> None:
        shared = ptx.shared_address(memory)
        if isinstance(spec.product, HopperKernel):
            aligned = shared + (SWIZZLE_BYTES - 1) & -SWIZZLE_BYTES
            return (_GatedBlock if spec.half else _RoutedBlock)(spec, aligned, buffers, given).run()
        block = tiled_kernel.Block(spec.product, shared, buffers[1:], given[0], ptx.block_index())
        follow_earlier_launches(spec.product.architecture >= 90)
        block.place, has_owner = _routed(spec, buffers[0], block.place)
        when(has_owner, lambda: block.write(block.multiply()))

    @cuda_jit
    def routed_gemm(buffers: tuple[int, ...], constants: Any) -> None:
        multiply(cuda.shared.array(0, np.uint8), buffers, constants)

    return routed_gemm
