"""A convolution as a matrix product: rows are pixels, columns filters, and k taps and channels.

Its methods, their costs and their kernels are those of `blas.cuda`, which plans for matrices that
stand in for the gathered operands.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cuda.division import Divisor
from ferrum_numba.backends.cuda.launch import Buffer, Launch, Resources
from ferrum_numba.backends.cuda.limits import Limits
from ferrum_numba.backends.cuda.tensor_maps import Pixels, TensorMap
from ferrum_numba.blas.cuda import hopper, packing, tiled
from ferrum_numba.blas.cuda.cost import Estimate
from ferrum_numba.blas.cuda.grid import Grid
from ferrum_numba.blas.cuda.hopper import HopperKernel, HopperTile
from ferrum_numba.blas.cuda.methods import Method, methods
from ferrum_numba.blas.cuda.operands import Targets
from ferrum_numba.blas.cuda.packing import STEP_BYTES, Form, Packed
from ferrum_numba.blas.cuda.parts import in_parts
from ferrum_numba.blas.cuda.routes import Route, Scratch, rounded_up
from ferrum_numba.blas.cuda.tiled import TiledKernel
from ferrum_numba.blas.product import Matrix, Product
from ferrum_numba.core.layout import WIDEST_ACCESS, Dimension, merge_dimensions
from ferrum_numba.dnn.convolution.correlation import Correlation, with_steps
from ferrum_numba.dnn.convolution.cuda.packing import pack_image, pack_weights
from ferrum_numba.dnn.convolution.cuda.windows import (
    Order,
    Windows,
    has_channel_runs,
    has_tap_runs,
    weights_as_matrix,
    windows_of,
)

_SECTOR = 32
# Convolutions have far more rows than columns, so they also try these in place of a product's tile.
_TALLER = {
    HopperTile(256, 128): (
        HopperTile(256, 128, 2, 1),
        HopperTile(256, 64),
        HopperTile(256, 64, 2, 1),
    ),
    HopperTile(128, 64): (HopperTile(128, 64, 2, 1),),
}


@dataclass(frozen=True)
class Way:
    method: Method
    order: Order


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


def _in_runs(x: Matrix) -> Matrix:
    """A stand-in that is read 16 bytes at a time, along k."""
    pitch, groups = 2 * _SECTOR, tuple(_SECTOR * bool(step) for step in x.batch)
    return Matrix(x.slot, x.dtype, pitch, x.dtype.itemsize, groups, WIDEST_ACCESS, x.offset)


def _by_elements(x: Matrix) -> Matrix:
    """A stand-in that is read an element at a time, with neighbouring lines together."""
    apart = 2 * _SECTOR + x.dtype.itemsize
    return Matrix(x.slot, x.dtype, apart, 2 * apart, x.batch, x.element_alignment, x.offset)


def _stand_ins(problem: Correlation, order: Order) -> tuple[Matrix, Matrix]:
    x, weight, matrix = problem.x, problem.weight, weights_as_matrix(problem, order)
    a, b = (
        _in_runs(each)
        if order.by_taps and has_channel_runs(each, problem.channels)
        else _by_elements(each)
        for each in (x, weight)
    )
    if not order.by_taps and has_tap_runs(problem):
        a = _in_runs(x)
    if matrix and has_channel_runs(matrix, problem.channels * problem.taps):
        b = _in_runs(matrix)
    elif not b.has_dense_rows and abs(weight.across) < abs(weight.down):
        b = b.transposed
    return a, b


def _product(problem: Correlation, order: Order, a: Matrix, b: Matrix) -> Product:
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


def _pixels(problem: Correlation) -> Pixels | None:
    """If the copy engine can walk the windows."""
    axes = problem.axes[:-1]
    pixels = Pixels(
        tuple(axis.start for axis in axes),
        tuple(axis.start + (axis.results - 1) * axis.stride + 1 - axis.size for axis in axes),
        tuple(axis.stride for axis in axes),
    )
    is_near = all((axis.taps - 1) * axis.dilation < pixels.reach for axis in axes)
    return pixels if is_near and pixels.can_be_encoded else None


def _packs(problem: Correlation, order: Order, form: Form) -> tuple[bool, bool]:
    """Which operands must be packed for each tap to be whole steps of aligned channels."""
    x, matrix, size = problem.x, weights_as_matrix(problem, order), form.dtype.itemsize
    if form.planes > 1 or x.dtype != form.dtype:
        return True, True
    steps = zip(problem.axes, x.row_steps, strict=True)
    reads_x = has_channel_runs(x, problem.channels) and all(
        0 < step < 2**40 for axis, step in steps if axis.size > 1
    )
    keeps_groups_apart = (
        problem.groups == 1 or problem.channels == order.pitch == x.batch[0] // size
    )
    reads_weights = (
        matrix and order.pitch == problem.channels and hopper.can_map(matrix, problem.filters)
    )
    return not (reads_x and keeps_groups_apart), not reads_weights


def _estimate(problem: Correlation, product: Product, limits: Limits) -> Estimate:
    """The image is far smaller than the matrix of its windows."""
    estimate = Estimate(product, limits)
    sizes = (axis.size for axis in problem.axes)
    estimate.elements[0] = math.prod(sizes) * problem.groups * problem.channels
    estimate.bytes[0] = estimate.elements[0] * problem.x.dtype.itemsize
    return estimate


def _shallower(tile: tiled.Tile) -> tiled.Tile:
    """Each element that is gathered alone takes registers, so it is better to have half as many."""
    is_deep = tile.of_a_warp[2] >= (64 if tile.math in tiled.PACKED_MATHS else 32)
    return replace(tile, k=tile.k // 2) if is_deep else tile


def _gathered(problem: Correlation, limits: Limits) -> Iterator[tuple[float, Way]]:
    """The tiled kernel, on the operands as they lie."""
    weight = problem.weight
    by_taps = has_channel_runs(problem.x, problem.channels) or weight.has_dense_rows
    order = Order(by_taps, problem.channels)
    product = _product(problem, order, *_stand_ins(problem, order))
    estimate = _estimate(problem, product, limits)
    for method in methods(product, limits):
        if isinstance(method.tile, tiled.Tile) and not any(method.packs):
            tile = method.tile if product.a.has_dense_rows else _shallower(method.tile)
            yield estimate.microseconds(method), Way(replace(method, tile=tile), order)


def _stepped(problem: Correlation, depth: int, limits: Limits) -> Iterator[tuple[float, Way]]:
    """Tensor cores whose steps are so deep, with whole ones for each tap."""
    order = Order(True, rounded_up(problem.channels, depth))
    product = _product(problem, order, _in_runs(problem.x), _in_runs(problem.weight))
    estimate, can_walk = _estimate(problem, product, limits), _pixels(problem) is not None
    for method in methods(product, limits):
        form = method.forms[0] if method.forms else None
        if not form or form.depth != depth or form.planes == 2 or method.swapped or method.tail:
            continue
        method, tile = replace(method, packs=_packs(problem, order, form)), method.tile
        tiles: list[Any] = [tile] * any(method.packs)
        if isinstance(tile, HopperTile):
            taller = (x for x in _TALLER.get(tile, ()) if product.m > x.m * (x.down - 1))
            tiles = [x for x in (tile, *taller) if can_walk and hopper.fits(x, form, True, limits)]
        for each in (replace(method, tile=own) for own in tiles):
            yield estimate.microseconds(each), Way(each, order)


def ranked(problem: Correlation, limits: Limits) -> list[Way]:
    timed = list(_gathered(problem, limits))
    for size in {problem.x.dtype.itemsize, 2 if problem.x.dtype == np.float32 else 0} - {0}:
        timed += _stepped(problem, STEP_BYTES // size, limits)
    return [way for _, way in sorted(timed, key=lambda pair: pair[0])]


def _on_tiles(product: Product, packed: Correlation, way: Way, limits: Limits) -> Launch:
    assert isinstance(way.method.tile, tiled.Tile)
    a, b = _stand_ins(packed, way.order)
    runs = (_in_runs(x) if packs else x for x, packs in zip((a, b), way.method.packs, strict=True))
    product = replace(product, a=next(runs), b=next(runs).transposed)
    launch = tiled.launch(product, way.method.tile, way.method.parts, limits, product)
    ((grid, _, _, targets, _),) = launch.constants
    constants = TiledConstants(grid, targets, windows_of(packed, way.order))
    return replace(launch, kernel=TiledConvolution(**vars(launch.kernel)), constants=(constants,))


def _on_hopper(
    product: Product, problem: Correlation, packed: Correlation, way: Way, limits: Limits
) -> Launch:
    (tile, forms, x), axes = (way.method.tile, way.method.forms, packed.x), problem.axes
    assert isinstance(tile, HopperTile)
    assert forms is not None
    size, pitch = x.dtype.itemsize, way.order.pitch * forms[0].planes
    rows = replace(packed.weight, down=packed.weight.down or pitch * problem.taps * size, folded=())
    operands = Packed(replace(product, a=_in_runs(x), b=rows.transposed), ())
    launch = hopper.launch(operands, tile, forms, way.method.parts, limits, product)
    channels = problem.groups * (pitch if way.method.packs[0] else problem.channels)
    image = TensorMap(
        Buffer(x.slot, x.offset), size, (channels, *(axis.size for axis in axes)),
        tuple(step or channels * size for step in x.row_steps),
        (STEP_BYTES // size, tile.m // tile.across), _pixels(problem),
    )  # fmt: skip
    grid, moves, targets, *_ = launch.constants
    constants = HopperConstants(
        grid, moves, targets, windows_of(problem, way.order),
        tuple(map(Divisor.of, (pitch, *(axis.taps for axis in axes[:-1])))),
        tuple(np.int32(axis.dilation) for axis in axes[:-1]), np.int32(pitch),
    )  # fmt: skip
    kernel, maps = HopperConvolution(**vars(launch.kernel)), (image, *launch.tensor_maps[1:])
    return replace(launch, kernel=kernel, constants=constants, tensor_maps=maps)


def route_by(way: Way, problem: Correlation, limits: Limits) -> Route:
    method, scratch, packed = way.method, Scratch(problem.scratch_slot), problem
    copies: list[packing.Copy] = []
    packers = ("x", pack_image), ("weight", pack_weights)
    for (name, pack), packs in zip(packers, method.packs, strict=True):
        if packs and method.forms:
            copy, matrix = pack(problem, method.forms[0], scratch)
            packed, copies = replace(packed, **{name: matrix}), [*copies, copy]  # type: ignore[arg-type]
    originals = _by_elements(problem.x), _by_elements(problem.weight)
    product, summing = in_parts(
        _product(problem, way.order, *originals), method.parts, scratch, limits
    )
    if isinstance(method.tile, HopperTile):
        launch = _on_hopper(product, problem, packed, way, limits)
    else:
        launch = _on_tiles(product, packed, way, limits)
    packings = [packing.launch(copies, limits)] if copies else []
    return Route(f"implicit {method.describe()}", (*packings, launch, *summing), scratch.nbytes)
