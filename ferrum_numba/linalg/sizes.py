"""Which matrices are factored whole on the chip, and the blocks in which the others are."""

from __future__ import annotations

import math
from itertools import product
from typing import Any, NamedTuple

from ferrum_numba.backends.cuda.device import Device as Gpu
from ferrum_numba.backends.cuda.limits import WARP
from ferrum_numba.core import tuning
from ferrum_numba.core.integers import power_of_two
from ferrum_numba.linalg.onchip import Held, fits
from ferrum_numba.linalg.onchip.room import Extent, Room, lanes_for, room_for_tiles
from ferrum_numba.linalg.panels import PanelShape, SquareShape

_REGISTER_BYTES = 256  # of a row, which leaves room for the pivot's row as well
REGISTER_STEP = 4  # sizes that round up to one multiple of this share a kernel
ALONG_ROWS = 64  # what a tall algorithm does quicker than the steps of a blocked one on the CPU
_SMALL_IN_LANES = 64  # beyond which products in registers beat updates in the cache
_SMALL_IN_A_BLOCK = 64  # beyond which panels in registers beat updates in shared memory
_WORTH_TWO_ROWS = 48  # beyond which a warp's second rows are enough to pay for their steps
_SIDE, _FEW_LANES = 16, 8
_LANE_BYTES = 512  # of all the rows that a thread holds
# Warps, rows and blocks, the quickest first. Each warp repeats a step's overhead.
_PANEL_SHAPES = (
    (4, 1, 1), (4, 2, 1), (4, 4, 1), (4, 2, 8), (4, 4, 8),
    (8, 2, 1), (8, 4, 1), (8, 2, 8), (8, 4, 8), (8, 8, 1), (8, 8, 8),
)  # fmt: skip
_WIDTHS = WARP, 16, 8
_WIDEST_SQUARE = {4: 256, 8: 160, 16: 96}  # by the size of an element
_WARPS_PER_SM = 8
_CPU_PANELS = (32, 64 << 10), (16, 512 << 10)  # widths, and the bytes up to which each pays
_CPU_TREE_WIDTH = 16
_LAST_CACHE = 8 << 20  # a core's fair share


def is_on_gpu(a: Any) -> bool:
    return isinstance(a.device, Gpu)


def is_small(like: Any, *tiles: Held, alone: int = 12) -> bool:
    """Whether one algorithm should take these tiles, for each matrix of a batch `like` this.

    `alone` is the most for a batch that would leave a CPU's lanes idle.
    """
    batch, (rows, columns, dtype) = like.shape[:-2], tiles[0].extent
    has_room = fits(like.device, *tiles, members=max(rows, columns))
    if isinstance(like.device, Gpu):
        return has_room
    fills_lanes = 2 * math.prod(batch) > lanes_for(dtype)
    return has_room and min(rows, columns) <= (_SMALL_IN_LANES if fills_lanes else alone)


def register_size(a: Any) -> int:
    """What a square matrix is padded to if a warp's registers can hold it, or else 0."""
    rows, columns = a.shape[-2:]
    size = -(-rows // REGISTER_STEP) * REGISTER_STEP
    fits = size * a.itemsize <= _REGISTER_BYTES and not WARP < size <= _WORTH_TWO_ROWS
    return size if fits and 2 < rows == columns and is_on_gpu(a) else 0


def tuned(family: str, a: Any, candidates: list[int]) -> int:
    key = f"{a.shape[-2:]} {math.prod(a.shape[:-2])} {a.dtype}"
    return tuning.choose(family, key, candidates, a.device.limits.name)


def _fills_the_card(like: Any) -> bool:
    return bool(math.prod(like.shape[:-2]) >= _WARPS_PER_SM * like.device.limits.sm_count)


def members_for(like: Any, size: int) -> int:
    """Threads for each matrix of a batch `like` this.

    A few more rows than a warp has lanes would leave a second warp idle but for its barriers.
    """
    if not isinstance(like.device, Gpu) or not WARP < size <= 2 * WARP:
        return size
    return tuned("members", like, [WARP, size][:: 1 if _fills_the_card(like) else -1])


def team_for(like: Any, a: Any, lane_bytes: int = 320) -> tuple[int, int]:
    """The `register_size` of `a`, and the members that take it, in a batch `like` this.

    Many matrices get few lanes each, if a lane's rows then have at most `lane_bytes`.
    """
    size = register_size(a)
    if not size:
        return 0, members_for(like, max(a.shape[-2:]))
    widest = min(WARP, power_of_two(size))
    if widest <= _FEW_LANES or -(-size // _FEW_LANES) * size * a.itemsize > lane_bytes:
        return size, widest
    return size, tuned("lanes", like, [_FEW_LANES, widest][:: 1 if _fills_the_card(like) else -1])


def holds_panel(a: Any, width: int) -> bool:
    """Whether so many columns fit in a cluster, with its other tiles, or in a CPU's last cache."""
    if not isinstance(a.device, Gpu):
        return a.shape[-2] * width * a.itemsize <= _LAST_CACHE
    limits = a.device.limits
    rows = -(-a.shape[-2] // limits.max_cluster) + 6 * limits.max_cluster
    return Room.of([Extent(rows, width, a.dtype)], WARP, limits).fits


def _all_panel_shapes(a: Any, width: int) -> list[PanelShape]:
    """The ways in which a GPU's registers hold so many columns, the quickest first."""
    nbytes = width * a.itemsize
    if not is_on_gpu(a) or a.device.limits.architecture < 80 or nbytes > _REGISTER_BYTES:
        return []
    limits = a.device.limits
    shapes = [PanelShape(width, *each) for each in _PANEL_SHAPES]
    return [
        shape
        for shape in shapes
        if shape.blocks <= limits.max_cluster
        and shape.rows * nbytes <= _LANE_BYTES
        and shape.shared_bytes(a.dtype) <= room_for_tiles(limits)
    ]


def panel_shape(panel: Any, width: int) -> PanelShape | None:
    """If registers hold it. Its kernel steps down the rows by 32 bits."""
    shapes = [x for x in _all_panel_shapes(panel, width) if x.height >= panel.shape[-2]]
    if not shapes or abs(panel.strides[-2]) >= 2**31:
        return None
    items, sms = math.prod(panel.shape[:-2]), panel.device.limits.sm_count
    return min(shapes, key=lambda shape: shape.blocks > 1 and items * shape.blocks > sms)


def prefers_panels(a: Any, in_batches: int = _SMALL_IN_A_BLOCK) -> bool:
    """Whether a GPU's LU or QR is quicker in steps, although it might fit in shared memory.

    Many matrices are, if they have more than `in_batches` rows.
    """
    if not is_on_gpu(a) or a.shape[-2] <= (in_batches if _is_many(a) else _SMALL_IN_A_BLOCK):
        return False
    return panel_shape(a, panel_width(a)) is not None


def _is_many(a: Any) -> bool:
    return bool(math.prod(a.shape[:-2]) > a.device.limits.sm_count)


def holds_square(a: Any) -> bool:
    """Whether Cholesky's factorization is one step."""
    if is_on_gpu(a):
        return a.shape[-1] <= _WIDEST_SQUARE[a.itemsize]
    return is_small(a, Held(a), alone=square_width(a))


def square_shape(a: Any, width: int, below: int = 0) -> SquareShape:
    """Fewer threads repeat less of each step, which pays if other matrices fill the card."""
    has_registers = not below and 2 * width <= _WIDEST_SQUARE[a.itemsize]
    side = _SIDE // 2 if has_registers and _is_many(a) else _SIDE
    return SquareShape(side, -(-width // side), below)


def rows_with_square(a: Any, width: int, rows: int) -> int:
    """For each thread, of so many below a square; or 0 if those are better solved afterwards."""
    if not is_on_gpu(a):
        return 0
    items, counts = math.prod(a.shape[:-2]), (1, 2, 4) if a.itemsize == 4 else (1, 2)
    for waves, count in product((1, 2), counts):
        if items * square_shape(a, width, count).bands(rows) <= waves * a.device.limits.sm_count:
            return count
    return 0


def _useful_widths(a: Any) -> list[int]:
    return [width for width in _WIDTHS if width < 2 * a.shape[-1]] or [_WIDTHS[-1]]


def panel_width(a: Any) -> int:
    """For LU and QR. On a GPU, as wide as keeps the tallest panel on the chip."""
    if not isinstance(a.device, Gpu):
        column = a.shape[-2] * a.itemsize
        return next((w for w, most in _CPU_PANELS if w * column <= most), _WIDTHS[-1])
    held = [width for width in _useful_widths(a) if panel_shape(a, width)]
    held = held or [width for width in _WIDTHS if holds_panel(a, width)]
    return tuned("panel", a, held or [*_WIDTHS[1:]])


class TreeSizes(NamedTuple):
    """The width of a panel, and the most rows of a band and of the last stack."""

    width: int
    band: int
    last: int


def tree_sizes(a: Any) -> TreeSizes | None:
    """If the panels of a QR are best factored by a tree."""
    widths = (
        [min(each, a.shape[-1]) for each in _WIDTHS]
        if isinstance(a.device, Gpu)
        else [min(_CPU_TREE_WIDTH, a.shape[-1])]
    )
    if holds_panel(a, widths[-1]):
        return None
    for width in _useful_widths(a):
        if shapes := _all_panel_shapes(a, width):
            band = max(x.height for x in shapes if x.blocks == 1)
            return TreeSizes(width, band, max(x.height for x in shapes))
    for width in widths:
        for height in (256, 128):
            tiles = [Held(shape=(height + width, width), dtype=a.dtype)] * 2
            if fits(a.device, *tiles, members=height):
                return TreeSizes(width, height, height)
    return None


def square_width(a: Any) -> int:
    """Of the blocks on the diagonal in Cholesky's factorization."""
    if not isinstance(a.device, Gpu):
        return 32
    return tuned("cholesky", a, [w for w in (128, 64) if w <= _WIDEST_SQUARE[a.itemsize]])


def reflectors_at_once(a: Any) -> int:
    """Deep enough for a product to run at its speed, and no more than one launch can solve by."""
    if not isinstance(a.device, Gpu):
        return 64
    most = 1024 // a.itemsize
    return tuned("reflectors", a, [most, most // 2])
