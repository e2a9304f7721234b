"""Which matrices are factored whole on the chip, and the blocks in which the others are."""

from __future__ import annotations

import math
from typing import Any

from ferrum_numba.backends.cuda.device import Device as Gpu
from ferrum_numba.backends.cuda.limits import WARP
from ferrum_numba.core import tuning
from ferrum_numba.linalg.onchip import Held, fits
from ferrum_numba.linalg.onchip.room import Extent, Room, lanes_for
from ferrum_numba.tensor.reductions.cuda import power_of_two_from

_REGISTER_BYTES = 256  # of a row, which leaves room for the pivot's row as well
_REGISTER_STEP = 4  # sizes that round up to one multiple of this share a kernel
ALONG_ROWS = 64  # what a tall algorithm does quicker than the steps of a blocked one on the CPU
_SMALL_IN_LANES = 64  # beyond which products in registers beat updates in the cache
_WIDTHS = WARP, 16, 8
_WARPS_PER_SM = 8
_CPU_PANELS = (32, 64 << 10), (16, 512 << 10)  # widths, and the bytes up to which each pays
_CPU_TREE_WIDTH = 16
_LAST_CACHE = 8 << 20  # a core's fair share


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
    """What a square matrix is padded to if a GPU's threads can each hold a row, or else 0."""
    rows, columns = a.shape[-2:]
    size = -(-rows // _REGISTER_STEP) * _REGISTER_STEP
    has_lanes = size <= min(WARP, power_of_two_from(rows))
    held = rows == columns and has_lanes and size * a.itemsize <= _REGISTER_BYTES
    return size if held and isinstance(a.device, Gpu) else 0


def tuned(family: str, a: Any, candidates: list[int]) -> int:
    key = f"{a.shape[-2:]} {math.prod(a.shape[:-2])} {a.dtype}"
    return tuning.choose(family, key, candidates, a.device.limits.name)


def members_for(like: Any, size: int) -> int:
    """Threads for each matrix of a batch `like` this.

    A few more rows than a warp has lanes would leave a second warp idle but for its barriers.
    """
    if not isinstance(like.device, Gpu) or not WARP < size <= 2 * WARP:
        return size
    fills_the_card = math.prod(like.shape[:-2]) >= _WARPS_PER_SM * like.device.limits.sm_count
    return tuned("members", like, [WARP, size][:: 1 if fills_the_card else -1])


def holds_panel(a: Any, width: int) -> bool:
    """Whether so many columns fit in a cluster, with its other tiles, or in a CPU's last cache."""
    if not isinstance(a.device, Gpu):
        return a.shape[-2] * width * a.itemsize <= _LAST_CACHE
    limits = a.device.limits
    rows = -(-a.shape[-2] // limits.max_cluster) + 6 * limits.max_cluster
    return Room.of([Extent(rows, width, a.dtype)], WARP, limits).fits


def panel_width(a: Any) -> int:
    """For LU and QR. On a GPU, as wide as keeps the tallest panel in a cluster's shared memory."""
    if not isinstance(a.device, Gpu):
        column = a.shape[-2] * a.itemsize
        return next((w for w, most in _CPU_PANELS if w * column <= most), _WIDTHS[-1])
    held = [width for width in _WIDTHS if holds_panel(a, width)]
    return tuned("panel", a, held or [*_WIDTHS[1:]])


def tree_sizes(a: Any) -> tuple[int, int] | None:
    """If the panels of a QR are best factored by a tree: their width, and the height of a band."""
    widths = (
        [min(each, a.shape[-1]) for each in _WIDTHS]
        if isinstance(a.device, Gpu)
        else [min(_CPU_TREE_WIDTH, a.shape[-1])]
    )
    if holds_panel(a, widths[-1]):
        return None
    for width in widths:
        for height in (256, 128):
            tiles = [Held(shape=(height + width, width), dtype=a.dtype)] * 2
            if fits(a.device, *tiles, members=height):
                return width, height
    return None


def square_width(a: Any) -> int:
    """Of the blocks on the diagonal in Cholesky's factorization."""
    if not isinstance(a.device, Gpu):
        return 32
    widths = (
        w for w in (128, 64, 32) if fits(a.device, Held(None, None, (w, w), a.dtype), members=w)
    )
    return tuned("cholesky", a, list(widths))


def reflectors_at_once(a: Any) -> int:
    """Deep enough for a product to run at its speed, and no more than one launch can solve by."""
    if not isinstance(a.device, Gpu):
        return 64
    most = 1024 // a.itemsize
    return tuned("reflectors", a, [most, most // 2])
