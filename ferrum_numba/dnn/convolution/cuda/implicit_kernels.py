"""The kernels of the matrix product, with the loads of a convolution."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx, ptx_async
from ferrum_numba.backends.cuda.division import coordinates_of
from ferrum_numba.blas.cuda import hopper_kernel, tiled_kernel
from ferrum_numba.blas.cuda.grid import Place
from ferrum_numba.blas.cuda.hopper import GROUP_THREADS
from ferrum_numba.blas.cuda.tiled_loads import Loader
from ferrum_numba.blas.cuda.writing import Mend, Writer
from ferrum_numba.dnn.convolution.cuda.gathering import WindowLoader, places_of, rescuer
from ferrum_numba.jit.values import Value


class TiledBlock(tiled_kernel.Block):
    given: Any

    def loaders(self) -> list[Loader]:
        spec = self.spec
        operands = zip(
            (spec.a, spec.b), self.given.windows, self.buffers, self.first_lines, strict=False
        )
        return [
            WindowLoader(load, spec.tile.threads, windows, first, self.place, top)
            for load, windows, first, top in operands
        ]

    def mend(self) -> Mend | None:
        originals = self.buffers[2:4]
        return rescuer(self.spec.rescue, originals, self.given.windows, self.writer, self.place)


class HopperBlock(hopper_kernel.Block):
    """The copy engine walks the windows, and fills the padding with zeros."""

    given: Any

    def load(
        self, i: int, target: Value, corner: Sequence[Value], full: Value, blocks: Value | None
    ) -> None:
        if i:
            return super().load(i, target, corner, full, blocks)
        (k, line, group), given = corner, self.given
        channel, *taps = (x.view(np.int32) for x in coordinates_of(k.view(np.uint32), given.depth))
        channel += group * given.group_pitch
        offsets = [tap * dilation for tap, dilation in zip(taps, given.dilations, strict=True)]
        pixel = places_of(given.windows[0], line)
        ptx_async.load_box(
            target, ptx_async.tensor_map(0), [channel, *pixel], full, blocks, offsets
        )

    def consume(self, warp: Value, place: Place, first: Value, last: Value) -> None:
        """The tensor cores stand idle while a residual is read, so it is fetched beforehand."""
        tile, writer = self.spec.tile, self.writer(place, *self.own(place))
        writer.prefetch("c", (tile.m, tile.n), ptx.thread_index(), tile.groups * GROUP_THREADS)
        super().consume(warp, place, first, last)

    def mend(self, writer: Writer, place: Place) -> Mend | None:
        return rescuer(self.spec.rescue, self.originals, self.given.windows, writer, place)
