"""A convolution as a matrix product: rows are pixels, columns filters, and k taps and channels.

Its methods, their costs and their kernels are those of `blas.cuda`, which plans for matrices that
stand in for the gathered operands.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cuda.division import Divisor
from ferrum_numba.backends.cuda.launch import Buffer, Launch, Resources
from ferrum_numba.backends.cuda.limits import SECTOR, Limits
from ferrum_numba.backends.cuda.tensor_maps import Pixels, TensorMap
from ferrum_numba.blas.cuda import hopper, packing, tiled
from ferrum_numba.blas.cuda.grid import Grid
from ferrum_numba.blas.cuda.hopper import HopperKernel, HopperTile
from ferrum_numba.blas.cuda.methods import Method
from ferrum_numba.blas.cuda.operands import Targets
from ferrum_numba.blas.cuda.packing import STEP_BYTES, Copy, Packed
from ferrum_numba.blas.cuda.parts import in_parts
from ferrum_numba.blas.cuda.routes import Route, Scratch
from ferrum_numba.blas.cuda.tiled import TiledKernel
from ferrum_numba.blas.product import Matrix, Product
from ferrum_numba.core.layout import WIDEST_ACCESS, Dimension, merge_dimensions
from ferrum_numba.dnn.convolution.correlation import Correlation, with_steps
from ferrum_numba.dnn.convolution.cuda import strips
from ferrum_numba.dnn.convolution.cuda.packing import pack_image, pack_weights
from ferrum_numba.dnn.convolution.cuda.windows import (
    Order,
    Windows,
    has_channel_runs,
    has_tap_runs,
    weights_as_matrix,
    windows_of,
)


@dataclass(frozen=True)
class Way:
    method: Method
    order: Order
    pads_colours: bool = False


class TiledConstants(NamedTuple):
    grid: Grid
    targets: Targets
    windows: tuple[Windows, Windows]


class HopperConstants(NamedTuple):
    """`depth` has the elements of a tap, in all its planes, and the taps along each axis."""

    grid: Grid
    moves: tuple[tuple[Any, ...], ...]
    targets: Targets
    windows: tuple[Windows, Windows]
    depth: tuple[Divisor, ...]
    dilations: tuple[Any, ...]
    group_pitch: Any
    scales: tuple[()] = ()


class TiledConvolution(TiledKernel):
    @property
    def resources(self) -> Resources:
        """Gathering elements waits on memory, which a second block hides if registers allow."""
        tile, least = self.tile, super().resources
        is_light = tile.math in tiled.PACKED_MATHS and tile.m * tile.n <= 32 * tile.threads
        crowds = is_light and self.a.access.run == 1
        return least._replace(blocks_per_sm=max(1, 512 // tile.threads)) if crowds else least

    def build(self) -> Any:
        from ferrum_numba.blas.cuda.tiled_kernel import build
        from ferrum_numba.dnn.convolution.cuda.implicit_kernels import TiledBlock

        return build(self, TiledBlock)


class HopperConvolution(HopperKernel):
    def build(self) -> Any:
        from ferrum_numba.blas.cuda.hopper_kernel import build
        from ferrum_numba.dnn.convolution.cuda.implicit_kernels import HopperBlock

        return build(self, HopperBlock)


def in_runs(x: Matrix) -> Matrix:
    """A stand-in that is read 16 bytes at a time, along k."""
    pitch, groups = 2 * SECTOR, tuple(SECTOR * bool(step) for step in x.batch)
    return Matrix(x.slot, x.dtype, pitch, x.dtype.itemsize, groups, WIDEST_ACCESS, x.offset)


def _by_elements(x: Matrix) -> Matrix:
    """A stand-in that is read an element at a time, with neighbouring lines together."""
    apart = 2 * SECTOR + x.dtype.itemsize
    return Matrix(x.slot, x.dtype, apart, 2 * apart, x.batch, x.element_alignment, x.offset)


def stand_ins(problem: Correlation, order: Order) -> tuple[Matrix, Matrix]:
    x, weight, matrix = problem.x, problem.weight, weights_as_matrix(problem, order)
    a, b = (
        in_runs(each)
        if order.by_taps and has_channel_runs(each, problem.channels)
        else _by_elements(each)
        for each in (x, weight)
    )
    if not order.by_taps and has_tap_runs(problem):
        a = in_runs(x)
    if matrix and has_channel_runs(matrix, problem.channels * problem.taps):
        b = in_runs(matrix)
    elif not b.has_dense_rows and abs(weight.across) < abs(weight.down):
        b = b.transposed
    return a, b


def product_of(problem: Correlation, order: Order, a: Matrix, b: Matrix) -> Product:
    """`b` has a row for each filter. The result's rows are folded only if they must be."""
    matrices = problem.out, *problem.terms.values()
    strides = zip(*(x.row_steps for x in matrices), strict=True)
    rows = merge_dimensions(map(Dimension, (axis.results for axis in problem.axes), strides))
    out, *terms = (
        with_steps(x, [axis.strides[i] for axis in rows] or [0]) for i, x in enumerate(matrices)
    )
    return Product(
        problem.pixels, problem.filters, order.pitch * problem.taps, (problem.groups,), a,
        b.transposed, out, dict(zip(problem.terms, terms, strict=True)), problem.accumulator,
        problem.finish, "full", "", problem.scratch_slot,
        tuple(axis.size for axis in rows) if len(rows) > 1 else (),
    )  # fmt: skip


def pixels_of(problem: Correlation) -> Pixels | None:
    """If the copy engine can walk the windows."""
    axes = problem.axes[:-1]
    pixels = Pixels(
        tuple(axis.start for axis in axes),
        tuple(axis.start + (axis.results - 1) * axis.stride + 1 - axis.size for axis in axes),
        tuple(axis.stride for axis in axes),
    )
    is_near = all((axis.taps - 1) * axis.dilation < pixels.reach for axis in axes)
    return pixels if is_near and pixels.can_be_encoded else None


def _on_tiles(product: Product, packed: Correlation, way: Way, limits: Limits) -> Launch:
    assert isinstance(way.method.tile, tiled.Tile)
    a, b = stand_ins(packed, way.order)
    operands = zip((a, b), way.method.packs, strict=True)
    runs = (in_runs(x) if packs or way.pads_colours else x for x, packs in operands)
    product = replace(product, a=next(runs), b=next(runs).transposed)
    launch = tiled.launch(product, way.method.tile, way.method.parts, limits, product)
    ((grid, _, _, targets, _),) = launch.constants
    constants = TiledConstants(grid, targets, windows_of(packed, way.order))
    kernel = TiledConvolution(**vars(launch.kernel))
    if way.pads_colours:
        pixel = replace(kernel.a.access, run=strips.COLOURS, alignment=2 * strips.COLOURS)
        loads = (
            replace(x, access=pixel, copies=limits.architecture >= 80) for x in (kernel.a, kernel.b)
        )
        kernel = replace(kernel, a=next(loads), b=next(loads))
    return replace(launch, kernel=kernel, constants=(constants,))


def _on_hopper(
    product: Product, problem: Correlation, packed: Correlation, way: Way, limits: Limits
) -> Launch:
    (tile, forms, x), axes = (way.method.tile, way.method.forms, packed.x), problem.axes
    assert isinstance(tile, HopperTile)
    assert forms is not None
    size, pitch = x.dtype.itemsize, way.order.pitch * forms[0].planes
    rows = replace(packed.weight, down=packed.weight.down or pitch * problem.taps * size, folded=())
    operands = Packed(replace(product, a=in_runs(x), b=rows.transposed), ())
    launch = hopper.launch(operands, tile, forms, way.method.parts, limits, product)
    channels = problem.groups * (pitch if way.method.packs[0] else problem.channels)
    image = TensorMap(
        Buffer(x.slot, x.offset), size, (channels, *(axis.size for axis in axes)),
        tuple(step or channels * size for step in x.row_steps),
        (STEP_BYTES // size, tile.m // tile.across), pixels_of(problem),
    )  # fmt: skip
    grid, moves, targets, *_ = launch.constants
    constants = HopperConstants(
        grid, moves, targets, windows_of(problem, way.order),
        tuple(map(Divisor.of, (pitch, *(axis.taps for axis in axes[:-1])))),
        tuple(np.int32(axis.dilation) for axis in axes[:-1]), np.int32(pitch),
    )  # fmt: skip
    kernel, maps = HopperConvolution(**vars(launch.kernel)), (image, *launch.tensor_maps[1:])
    return replace(launch, kernel=kernel, constants=constants, tensor_maps=maps)


def _packed(
    problem: Correlation,
    method: Method,
    scratch: Scratch,
    made: dict[Hashable, tuple[Copy, Matrix]],
) -> Correlation:
    """It adds to the copies that are `made`, unless the same one is there."""
    operands = [problem.x, problem.weight]
    shapes = [axis.size for axis in problem.axes], [axis.taps for axis in problem.axes]
    for i, pack in enumerate((pack_image, pack_weights)):
        if method.forms and method.packs[i]:
            key = operands[i], *shapes[i], method.forms[i]
            if key not in made:
                made[key] = pack(problem, method.forms[i], scratch)
            operands[i] = made[key][1]
    return replace(problem, x=operands[0], weight=operands[1])


def route_by(chosen: Sequence[tuple[Way, Correlation]], scratch: Scratch, limits: Limits) -> Route:
    """One launch packs for all of them."""
    made: dict[Hashable, tuple[Copy, Matrix]] = {}
    launches, names = [], []
    for way, problem in chosen:
        method = way.method
        if way.pads_colours:
            padding, packed = strips.padded(problem, scratch)
            launches.append(padding)
        else:
            packed = _packed(problem, method, scratch, made)
        operands = _by_elements(problem.x), _by_elements(problem.weight)
        whole = product_of(problem, way.order, *operands)
        product, summing = in_parts(whole, method.parts, scratch, limits)
        if isinstance(method.tile, HopperTile):
            launches += [_on_hopper(product, problem, packed, way, limits), *summing]
        else:
            launches += [_on_tiles(product, packed, way, limits), *summing]
        names.append(f"implicit {method.describe()}{', padded channels' * way.pads_colours}")
    packings = [packing.launch([copy for copy, _ in made.values()], limits)] if made else []
    return Route("; ".join(dict.fromkeys(names)), (*packings, *launches), scratch.nbytes)
