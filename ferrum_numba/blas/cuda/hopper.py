"""The kernel for Hopper: one warp queues bulk copies, and groups of four warps run `wgmma`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from ferrum_numba.backends.cuda.launch import Buffer, Launch, Resources
from ferrum_numba.backends.cuda.limits import WARP, Limits
from ferrum_numba.backends.cuda.tensor_maps import MOST_STAGES, TensorMap
from ferrum_numba.blas.cuda.grid import Grid
from ferrum_numba.blas.cuda.operands import (
    Ending,
    Rescue,
    Steps,
    Targets,
    buffers_of,
    ending_buffers,
    is_deep,
)
from ferrum_numba.blas.cuda.packing import LINES, STEP_BYTES, Form, Packed
from ferrum_numba.blas.product import Matrix, Product
from ferrum_numba.core.integers import round_up
from ferrum_numba.core.layout import WIDEST_ACCESS
from ferrum_numba.core.promotion import is_half

GROUP_THREADS, GROUP_ROWS, WARP_ROWS = 128, 64, 16
SWIZZLE_BYTES = 1024  # the period of the pattern, to which tiles are aligned
PANEL = 64  # lines of an operand that is not deep, which form a square of their own
CHUNK = 32  # columns of sums that a warp passes through shared memory at a time
CHUNK_PITCH = 4 * (CHUNK + 8)
BOX_BYTES = WARP_ROWS * STEP_BYTES  # of results, that a warp stores in bulk; it has two boxes
MOST_BATCH_AXES = 3
_MOST_SUMS = 192  # in a thread's registers


@dataclass(frozen=True)
class HopperTile:
    """A cluster has `down` x `across` tiles, whose blocks share out the copies that they share."""

    m: int
    n: int
    down: int = 1
    across: int = 1

    @property
    def cluster(self) -> int:
        return self.down * self.across

    def clusters(self, limits: Limits) -> int:
        """That run at once. SMs come in groups, which are not all multiples of four."""
        return max(1, limits.sm_count * (10 if self.cluster > 2 else 11) // 11 // self.cluster)

    @property
    def groups(self) -> int:
        """Of warps, which multiply. Three have no registers to borrow, so they take one plane."""
        bands = self.m // GROUP_ROWS
        return bands if bands % 2 else 2


class Constants(NamedTuple):
    """`moves` is, for each operand and batch axis, 0 if it is broadcast and otherwise 1."""

    grid: Grid
    moves: tuple[tuple[Any, ...], ...]
    targets: Targets
    scales: tuple[Steps, ...]
    rescue: tuple[Any, ...]


@dataclass(frozen=True)
class HopperKernel:
    """Its buffers are any verdict, any scales, any rescue's, and the ending's.

    A `guarded` kernel with two planes runs unless the verdict is raised; with three, only if it is.
    """

    tile: HopperTile
    forms: tuple[Form, Form]
    deep: tuple[bool, bool]
    ending: Ending
    stores_boxes: bool
    rescue: Rescue | None
    guarded: bool
    shared_limit: int

    @property
    def planes(self) -> int:
        return self.forms[0].planes

    @property
    def promotes(self) -> bool:
        """Whether each step's sum joins the total by a rounded add. Tensor cores truncate."""
        return _promotes(self.forms[0])

    @property
    def borrows_registers(self) -> bool:
        """From the producer, which is then a whole group. Otherwise a thread has 168."""
        needs_more = _sums(self.tile, self.forms[0]) > 128 or self.rescue is not None
        return self.tile.groups > 1 and needs_more

    @property
    def columns(self) -> int:
        """Of the result, in a tile."""
        return self.tile.n * 4 // self.ending.accumulator.itemsize

    @property
    def stage_bytes(self) -> int:
        return (self.tile.m + self.tile.n) * STEP_BYTES * self.planes

    @property
    def warp_bytes(self) -> int:
        return 2 * BOX_BYTES if self.stores_boxes else WARP_ROWS * CHUNK_PITCH

    @property
    def other_bytes(self) -> int:
        """The warps' sums, the barriers, and room to align."""
        return 4 * self.tile.groups * self.warp_bytes + 16 * MOST_STAGES + SWIZZLE_BYTES

    @property
    def stages(self) -> int:
        return min(MOST_STAGES, (self.shared_limit - self.other_bytes) // self.stage_bytes)

    @property
    def resources(self) -> Resources:
        threads = self.tile.groups * GROUP_THREADS + (
            GROUP_THREADS if self.borrows_registers else WARP
        )
        shared = self.stages * self.stage_bytes + self.other_bytes
        return Resources(threads, shared, cluster=self.tile.cluster, follows=True)

    def build(self) -> Any:
        from ferrum_numba.blas.cuda.hopper_kernel import build

        return build(self)


def _promotes(form: Form) -> bool:
    return form.planes > 1 or form.kind in ("e4m3", "e5m2")


def _sums(tile: HopperTile, form: Form) -> int:
    totals = tile.m // tile.groups // GROUP_ROWS * min(2, form.planes)
    return (totals + _promotes(form)) * tile.n // 2


def fits(tile: HopperTile, form: Form, b_is_deep: bool, limits: Limits) -> bool:
    """In registers and shared memory. Scales are for blocks of one size."""
    if tile.n % PANEL and not b_is_deep:
        return False
    if form.planes == 2:
        return tile.m == tile.n == LINES
    stage_bytes = (tile.m + tile.n) * STEP_BYTES * form.planes
    fits_twice = 2 * stage_bytes < limits.shared_per_block - 2**15
    return fits_twice and _sums(tile, form) <= _MOST_SUMS


def can_index(product: Product) -> bool:
    """A box's corner is five int32s at most."""
    largest = max(product.m, product.n, product.k, product.count)
    return len(product.batch) <= MOST_BATCH_AXES and largest < 2**28


def can_map(x: Matrix, rows: int) -> bool:
    """Whether a tensor map can describe these rows."""
    strides = [x.down or (WIDEST_ACCESS if rows == 1 else -1), *x.batch]
    fit = all(0 <= stride < 2**40 for stride in strides)
    return x.has_dense_rows and x.row_alignment == WIDEST_ACCESS and fit


def can_read(x: Matrix, lines: int, depth: int, form: Form) -> bool:
    """Whether the kernel can take this operand, which has a row for each line, without packing."""
    if x.dtype != form.dtype or form.planes > 1 or form.kind == "tf32":
        return False
    return can_map(x, lines) if is_deep(x) else is_half(x.dtype) and can_map(x.transposed, depth)


def stores_boxes(product: Product, tile: HopperTile, form: Form) -> bool:
    out, columns = product.out, STEP_BYTES // 2
    plain = form.planes == 1 and not product.triangle and product.finish.dtype.itemsize == 4
    whole = tile.n % columns == 0 and product.n * out.dtype.itemsize % WIDEST_ACCESS == 0
    return plain and whole and is_half(out.dtype) and not out.folded and can_map(out, product.m)


def box_map(x: Matrix, shape: tuple[int, int], batch: tuple[int, ...], box_rows: int) -> TensorMap:
    size = x.dtype.itemsize
    sizes = [count if step else 1 for count, step in zip(batch, x.batch, strict=True)]
    unused = round_up(shape[1] * size, WIDEST_ACCESS)
    strides = tuple(step or unused for step in (x.down, *x.batch))
    box = STEP_BYTES // size, box_rows, *[1] * len(batch)
    return TensorMap(Buffer(x.slot, x.offset), size, (*shape[::-1], *sizes), strides, box)


def _operand_map(
    x: Matrix, lines: int, product: Product, form: Form, tile_lines: int, sharers: int
) -> TensorMap:
    if not is_deep(x):
        return box_map(x.transposed, (product.k, lines), product.batch, form.depth // sharers)
    depth = product.k if form.planes == 1 else x.down // x.dtype.itemsize
    return box_map(x, (lines, depth), product.batch, tile_lines // sharers)


def launch(
    packed: Packed,
    tile: HopperTile,
    forms: tuple[Form, Form],
    parts: int,
    limits: Limits,
    original: Product,
    verdict: Buffer | None = None,
) -> Launch:
    product, out, planes = packed.product, packed.product.out, forms[0].planes
    a, b = product.a, product.b.transposed
    rescue, rescue_buffers, rescue_constants = Rescue.of(original if planes == 3 else None)
    ending = Ending.of(product)
    kernel = HopperKernel(
        tile, forms, (is_deep(a), is_deep(b)), ending, stores_boxes(product, tile, forms[0]),
        rescue, verdict is not None, limits.shared_per_block,
    )  # fmt: skip
    b_lines = product.n * tile.n // kernel.columns
    maps = [
        _operand_map(a, product.m, product, forms[0], tile.m, tile.across),
        _operand_map(b, b_lines, product, forms[1], tile.n, tile.down),
    ]
    if kernel.stores_boxes:
        maps.append(box_map(out, (product.m, product.n), product.batch, WARP_ROWS))
    grid = Grid.of(product, tile.m * tile.down, kernel.columns * tile.across, forms[0].depth, parts)
    moves = tuple(tuple(int(step != 0) for step in x.batch) for x in (a, b))
    scales = tuple(map(Steps.of, packed.scales))
    constants = Constants(grid, moves, Targets.of(product), scales, rescue_constants)
    buffers = [] if verdict is None else [verdict]
    buffers += [buffer for x in packed.scales for buffer in buffers_of(x)]
    # A triangle's tiles are uneven, so the GPU's own scheduler shares them out.
    clusters = grid.tiles if product.triangle else min(grid.tiles, tile.clusters(limits))
    return Launch(
        kernel, clusters * tile.cluster, (*buffers, *rescue_buffers, *ending_buffers(product)),
        constants, as_tuple=True, tensor_maps=tuple(maps),
    )  # fmt: skip
