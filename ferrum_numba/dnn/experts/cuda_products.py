"""The experts' products on the GEMM's kernels, where a table gives each tile of rows its matrix.

The grid covers as many tiles as there could be, and those with no owner do nothing.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.backends.cuda.launch import Buffer, Launch, Resources
from ferrum_numba.backends.cuda.limits import Limits
from ferrum_numba.blas.cuda import cost, hopper, tiled
from ferrum_numba.blas.cuda.grid import Grid
from ferrum_numba.blas.cuda.hopper import HopperKernel, HopperTile
from ferrum_numba.blas.cuda.methods import Method, methods
from ferrum_numba.blas.cuda.operands import is_deep
from ferrum_numba.blas.cuda.packing import Packed
from ferrum_numba.blas.cuda.routes import Route, Scratch
from ferrum_numba.blas.general import settings_of
from ferrum_numba.blas.problem import check_product
from ferrum_numba.blas.product import Matrix, Product
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Task
from ferrum_numba.core.promotion import is_half
from ferrum_numba.dnn.experts.parts import Part
from ferrum_numba.jit.values import Value

_TILES = 32, 64, 128, 256
# With no more rows than this for each expert, the work is reading their matrices. On an H100 the
# shortest tiles did that 12% sooner than the cost model's choice.
_STREAMED_ROWS = 16
_ROWS, _OWNERS, _GATE, _RESULT, _SCRATCH = 0, 1, 2, 5, 6  # the runner's slots


@dataclass(frozen=True)
class RoutedKernel:
    """Its first buffer is the table, and an entry of that serves `share` rows of the grid.

    With a `half`, the product is a `GatedKernel`, and each half of its `b` is copied as for that.
    """

    product: Any
    share: int
    half: HopperKernel | None = None

    @property
    def resources(self) -> Resources:
        return self.product.resources

    def build(self) -> Any:
        from ferrum_numba.dnn.experts.cuda_products_kernel import build

        return build(self)


class GatedKernel(HopperKernel):
    """A tile's first columns are the gate's, and the rest the up projection's, from a last map."""

    @property
    def columns(self) -> int:
        return self.tile.n // 2


@dataclass(frozen=True)
class RoughSilu:
    """An epilogue for half precision. A true division would idle the tensor cores for longer."""

    def replay(self, x: Value) -> Value:
        return x * ptx.reciprocal(1 + ptx.power_of_two(x * -math.log2(math.e)))


def _matrix(slot: int, x: Layout) -> Matrix:
    *experts, down, across = (step * (n > 1) for n, step in zip(x.shape, x.strides, strict=True))
    return Matrix(slot, x.dtype, down, across, (*experts, 0)[:1], x.alignment)


def _products(matrices: Sequence[Layout], rows: int, scratch: Scratch) -> list[Product]:
    """The gate's, with its SiLU; the up projection's, which multiplies that; and the last."""
    (count, inner, hidden), dtype = matrices[0].shape, matrices[0].dtype
    x, out = (_matrix(slot, Layout.contiguous((rows, hidden), dtype)) for slot in (_ROWS, _RESULT))
    between, one = scratch.matrix(dtype, rows, inner, (1,)), Layout.contiguous((1, 1), dtype)

    def product(i: int, a: Matrix, c: Matrix, activation: str | None, **terms: Matrix) -> Product:
        gemm = check_product({"a": one, "b": one}, settings_of(activation, "full", None))
        rough: Any = RoughSilu()
        finish = (
            replace(gemm.finish, epilogue=rough) if activation and is_half(dtype) else gemm.finish
        )
        b, (_, n, k) = _matrix(_GATE + i, matrices[i]).transposed, matrices[i].shape
        return Product(
            rows, n, k, (count,), a, b, c, terms, gemm.accumulator, finish, "full", "", _SCRATCH
        )

    return [
        product(0, x, between, "silu"),
        product(1, x, between, None, scale_a=between),
        product(2, between, out, None),
    ]


def _height(method: Method) -> int:
    return method.tile.m * (method.tile.down if isinstance(method.tile, HopperTile) else 1)


def _is_one_launch(method: Method) -> bool:
    """A split float32 product is left out too, since it would recompute the padding's NaN."""
    splits = method.forms and (method.forms[0].kind == "split" or method.forms[0].planes > 1)
    return method.parts == 1 and not (splits or any(method.packs) or method.swapped or method.tail)


def _best(product: Product, tile: int, slots: int, limits: Limits) -> tuple[float, Method | None]:
    """And its microseconds, if tokens choose their experts at random."""
    active = math.ceil(product.count * (1 - (1 - 1 / product.count) ** slots))
    tiles = max(active, round(slots / tile + active / 2))
    estimate = cost.Estimate(replace(product, m=tile, batch=(tiles,)), limits)
    fitting = (x for x in methods(product, limits) if _is_one_launch(x) and tile % _height(x) == 0)
    timed = ((estimate.microseconds(method), method) for method in fitting)
    return min(timed, key=lambda pair: pair[0], default=(math.inf, None))


def best_tile(matrices: Sequence[Layout], slots: int, limits: Limits) -> int:
    if 1 <= slots / matrices[0].shape[0] <= _STREAMED_ROWS:
        return _TILES[0]
    products = _products(matrices, slots + _TILES[-1], Scratch(_SCRATCH))

    def microseconds(tile: int) -> float:
        """Only Hopper's kernel can take the first two products in one launch."""
        times, ways = zip(*(_best(x, tile, slots, limits) for x in products), strict=True)
        is_gated = ways[0] is not None and isinstance(ways[0].tile, HopperTile)
        return sum(times) + cost.LAUNCH_MICROSECONDS * (not is_gated)

    return min(_TILES, key=microseconds)


def _launch(product: Product, method: Method, tile_rows: int, limits: Limits) -> Launch:
    """The experts are the product's batch, which only `b` has and the grid has not."""
    tile, alone = method.tile, replace(product, batch=(1,))
    if isinstance(tile, HopperTile):
        assert method.forms is not None
        launch = hopper.launch(Packed(product, (), ()), tile, method.forms, 1, limits, product)
        grid = Grid.of(alone, _height(method), tile.n * tile.across, method.step, 1)
        blocks = tile.cluster * min(grid.tiles, tile.clusters(limits))
        launch = replace(launch, blocks=blocks, constants=launch.constants._replace(grid=grid))  # type: ignore[attr-defined]
    else:
        launch = tiled.launch(alone, tile, 1, limits, alone)
    kernel = RoutedKernel(launch.kernel, tile_rows // _height(method))
    return replace(launch, kernel=kernel, buffers=(Buffer(_OWNERS), *launch.buffers))


def _gated(gate: Product, up: Product, tile: int, slots: int, limits: Limits) -> Launch | None:
    """Both in one launch, where Hopper's kernel suits them and can copy them alike."""
    plain = replace(gate, finish=up.finish), replace(up, terms={})
    (_, method), (_, other) = (_best(replace(x, n=2 * x.n), tile, slots, limits) for x in plain)
    if method is None or method != other or not isinstance(method.tile, HopperTile):
        return None
    half = replace(method.tile, n=method.tile.n // 2)
    if half.n % (hopper.CHUNK if is_deep(gate.b.transposed) else hopper.PANEL):
        return None
    first, second = (_launch(x, replace(method, tile=half), tile, limits) for x in plain)
    if (first.kernel, first.constants) != (second.kernel, second.constants):
        return None
    routed = first.kernel
    assert isinstance(routed, RoutedKernel)
    whole = GatedKernel(**vars(routed.product) | {"tile": method.tile})
    kernel = RoutedKernel(whole, routed.share, routed.product)
    return replace(first, kernel=kernel, tensor_maps=(*first.tensor_maps, second.tensor_maps[1]))


def route(task: Task[Part], limits: Limits) -> Route:
    (tile, slots), scratch = task.problem.setting, Scratch(_SCRATCH)
    gate, up, down = _products(task.inputs[_GATE:], task.result.shape[0], scratch)
    gated = _gated(gate, up, tile, slots, limits)
    launches = [gated] if gated else []
    for product in (down,) if gated else (gate, up, down):
        _, method = _best(product, tile, slots, limits)
        assert method is not None
        launches.append(_launch(product, method, tile, limits))
    return Route(f"grouped products in tiles of {tile} rows", tuple(launches), scratch.nbytes)
