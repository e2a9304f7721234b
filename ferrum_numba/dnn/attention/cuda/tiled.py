"""Attention with `mma.sync`, after FlashAttention-2 (Dao, 2023). It also decodes over pages."""

from __future__ import annotations

from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx, ptx_async
from ferrum_numba.dnn.attention.cuda.operands import Operands
from ferrum_numba.dnn.attention.cuda.share import Share, Sums
from ferrum_numba.dnn.attention.cuda.softmax import Gradients, Softmax, rescale
from ferrum_numba.dnn.attention.cuda.specs import Constants, TiledKernel
from ferrum_numba.dnn.attention.cuda.tiled_products import Doubles, Halves, Planes, Singles
from ferrum_numba.jit.bundles import Carried
from ferrum_numba.jit.gpu import cuda, cuda_jit, unrolled
from ferrum_numba.jit.values import Value


def _attend(tiles: Halves) -> None:
    softmax, sums = Softmax(tiles.share, tiles.warp), Carried(tiles.zeros("value"))

    def add(stage: Sums, step: Value) -> None:
        weights, factors = softmax.weigh(tiles.dots(0, stage[0]), step)
        rescale(sums, factors)
        sums.set(tuple(tiles.mix(tiles.operand(weights), 1, stage[1], sums.get())))

    tiles.sweep(add)
    softmax.finish(sums.get())


def build(spec: TiledKernel) -> Any:
    setting = spec.setting

    @unrolled
    def own_tile(memory: Value, buffers: tuple[Value, ...], given: Constants) -> None:
        arrays = Operands(setting, buffers, given)
        tile, *item = arrays.locate(ptx.block_index())
        if not setting.by_key:  # the longest first
            tile = given.grid[0].size.astype(np.int32) - 1 - tile
        ptx_async.follow_earlier_launches(spec.resources.follows)
        share = Share(arrays, tile, item, spec.rows, spec.step, packs=not setting.wants)
        kind = {2: Halves, 4: Singles, 8: Doubles}[setting.dtype.itemsize]
        kind = Planes if spec.splits_once else kind
        tiles = kind(spec, share, ptx.shared_address(memory))
        if not setting.wants:
            return _attend(tiles)
        gradients = Gradients(share, tiles.warp, tiles)
        tiles.sweep(gradients.add)
        gradients.finish()

    @cuda_jit
    def tiled_attention(buffers: tuple[int, ...], constants: Constants) -> None:
        """Each warp owns 16 resident rows, and all of them share the streamed tiles."""
        own_tile(cuda.shared.array(0, np.uint8), buffers, constants)

    return tiled_attention
