"""The ways in which an implicit product can run, ranked by the matrix product's cost model."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda.limits import Limits
from ferrum_numba.blas.cuda import hopper, tiled
from ferrum_numba.blas.cuda.cost import Estimate
from ferrum_numba.blas.cuda.hopper import HopperTile
from ferrum_numba.blas.cuda.methods import methods
from ferrum_numba.blas.cuda.packing import STEP_BYTES, Form
from ferrum_numba.blas.product import Product
from ferrum_numba.core.integers import round_up
from ferrum_numba.dnn.convolution.correlation import Correlation
from ferrum_numba.dnn.convolution.cuda import strips
from ferrum_numba.dnn.convolution.cuda.implicit import (
    Way,
    in_runs,
    pixels_of,
    product_of,
    stand_ins,
)
from ferrum_numba.dnn.convolution.cuda.windows import (
    Order,
    has_channel_runs,
    weights_as_matrix,
)

# Convolutions have far more rows than columns, so they also try these in place of a product's tile.
_TALLER = {
    HopperTile(256, 128): (HopperTile(256, 64),),
    HopperTile(128, 64): (HopperTile(128, 64, 2, 1),),
}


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
    """The image is far smaller than the matrix of its windows, but is packed with its padding."""
    estimate = Estimate(product, limits)
    pixels = math.prod(axis.size for axis in problem.axes) * problem.groups
    estimate.elements[0] = pixels * (product.k // problem.taps)
    estimate.bytes[0] = pixels * problem.channels * problem.x.dtype.itemsize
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
    product = product_of(problem, order, *stand_ins(problem, order))
    estimate = _estimate(problem, product, limits)
    for method in methods(product, limits):
        if isinstance(method.tile, tiled.Tile) and not any(method.packs):
            tile = method.tile if product.a.has_dense_rows else _shallower(method.tile)
            yield estimate.microseconds(method), Way(replace(method, tile=tile), order)


def _by_pixels(problem: Correlation, limits: Limits) -> Iterator[tuple[float, Way]]:
    """The tiled kernel, on padded colours."""
    order = Order(True, strips.COLOURS)
    product = product_of(problem, order, in_runs(problem.x), in_runs(problem.weight))
    estimate = _estimate(problem, product, limits)
    for method in methods(product, limits):
        if isinstance(method.tile, tiled.Tile) and method.forms:
            tile = _shallower(method.tile)
            if (tile.m, tile.n) == (128, 64):  # on an H100, four warps take 12% less than eight
                tile = replace(tile, warps=(2, 2, 1))
            way = Way(replace(method, tile=tile), order, pads_colours=True)
            yield estimate.microseconds(replace(method, packs=(True, True))), way


def _gains_from_its_cluster(tile: HopperTile, form: Form) -> bool:
    """In half precision, sharing a narrow panel of weights saves less than the waiting costs."""
    return tile.down == 1 or tile.across > 1 or tile.n > 128 or not form.is_plain_half


def _stepped(problem: Correlation, depth: int, limits: Limits) -> Iterator[tuple[float, Way]]:
    """Tensor cores whose steps are so deep, with whole ones for each tap."""
    order = Order(True, round_up(problem.channels, depth))
    product = product_of(problem, order, in_runs(problem.x), in_runs(problem.weight))
    estimate, can_walk = _estimate(problem, product, limits), pixels_of(problem) is not None
    for method in methods(product, limits):
        form = method.forms[0] if method.forms else None
        if not form or form.depth != depth or form.planes == 2 or method.swapped or method.tail:
            continue
        method, tile = replace(method, packs=_packs(problem, order, form)), method.tile
        tiles: list[Any] = [tile] * any(method.packs)
        if isinstance(tile, HopperTile):
            taller = (x for x in _TALLER.get(tile, ()) if product.m > x.m * (x.down - 1))
            fitting = (x for x in (tile, *taller) if hopper.fits(x, form, True, limits))
            tiles = [x for x in fitting if can_walk and _gains_from_its_cluster(x, form)]
        for each in (replace(method, tile=own) for own in tiles):
            yield estimate.microseconds(each), Way(each, order)


def ranked(problem: Correlation, limits: Limits) -> list[Way]:
    timed = list(_gathered(problem, limits))
    timed += _by_pixels(problem, limits) if strips.has_colours(problem) else ()
    for size in {problem.x.dtype.itemsize, 2 if problem.x.dtype == np.float32 else 0} - {0}:
        timed += _stepped(problem, STEP_BYTES // size, limits)
    return [way for _, way in sorted(timed, key=lambda pair: pair[0])]
