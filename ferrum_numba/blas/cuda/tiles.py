"""The tile sizes that the planner chooses among."""

from __future__ import annotations

from collections.abc import Iterator

from ferrum_numba.backends.cuda.limits import Limits
from ferrum_numba.blas.cuda.hopper import HopperTile
from ferrum_numba.blas.cuda.packing import Form
from ferrum_numba.blas.cuda.tiled import Tile

# For each way to multiply: m, n, bytes of depth, the warps along each, and the stages.
_WORD_TILES = (
    (128, 256, 128, (2, 4, 1), 3),
    (128, 128, 64, (2, 2, 1), 4),
    (128, 64, 128, (4, 2, 1), 3),
    (64, 64, 128, (2, 2, 1), 4),
    (64, 64, 256, (2, 2, 2), 3),
    (32, 64, 256, (1, 2, 4), 3),
    (32, 32, 128, (2, 2, 1), 4),
    (32, 32, 256, (1, 1, 4), 4),
)
_MORE_FOR_HALVES = (
    (64, 128, 64, (2, 2, 1), 3),
    (64, 32, 256, (2, 1, 4), 4),
    (64, 16, 256, (2, 1, 4), 4),
    (32, 16, 256, (1, 1, 4), 4),
    (16, 16, 256, (1, 1, 4), 4),
)
_SINGLE_TILES = (
    (128, 128, 128, (2, 4, 1), 3),
    (128, 64, 128, (4, 2, 1), 3),
    (64, 64, 128, (2, 2, 1), 3),
    (64, 32, 128, (2, 1, 2), 4),
    (32, 32, 256, (1, 1, 4), 3),
)
_DOUBLE_TILES = (
    (128, 64, 128, (2, 2, 1), 4),
    (64, 64, 128, (2, 2, 1), 3),
    (32, 64, 128, (1, 2, 2), 4),
    (32, 32, 256, (1, 1, 4), 3),
    (32, 16, 256, (1, 1, 4), 4),
    (32, 8, 256, (1, 1, 4), 4),
    (16, 16, 512, (1, 1, 8), 3),
)
_WIDE_TILES = (
    (128, 64, 128, (2, 2, 1), 3),
    (64, 64, 128, (2, 2, 1), 3),
    (64, 32, 128, (2, 1, 2), 4),
    (32, 64, 128, (1, 2, 2), 4),
    (32, 32, 128, (1, 1, 4), 4),
    (32, 32, 256, (2, 1, 4), 4),
    (16, 32, 256, (1, 1, 4), 4),
    (16, 16, 256, (1, 1, 4), 4),
)
_PLAIN_TILES = (
    (128, 128, 64, (4, 2, 1), 3),
    (64, 128, 64, (2, 2, 1), 3),
    (64, 64, 64, (2, 2, 1), 3),
    (32, 64, 128, (2, 2, 2), 3),
    (32, 32, 128, (2, 1, 4), 3),
    (16, 16, 256, (1, 1, 8), 3),
)
_TILES = {
    **dict.fromkeys(("f16", "bf16"), _WORD_TILES + _MORE_FOR_HALVES), "s8": _WORD_TILES,
    "split": _SINGLE_TILES, "tf32": _SINGLE_TILES, "f64": _DOUBLE_TILES,
    "wide": _WIDE_TILES, "fma": _PLAIN_TILES,
}  # fmt: skip
_MOST_SUM_BYTES = {"fma": 256, "split": 128}  # for a thread

# m, n, and the tiles down and across a cluster.
_HOPPER_TILES = tuple(
    HopperTile(*sizes)
    for sizes in (
        (128, 256), (128, 256, 2, 1), (128, 256, 2, 2), (256, 128), (128, 192),
        (128, 192, 2, 1), (128, 192, 2, 2),
        (128, 128), (128, 128, 2, 1), (128, 128, 2, 2), (128, 64), (128, 64, 2, 2), (128, 32),
        (64, 256), (64, 256, 2, 2), (64, 128), (64, 128, 2, 2), (64, 64), (64, 32),
    )
)  # fmt: skip
_MORE_HOPPER_FOR_HALVES = tuple(
    HopperTile(*sizes)
    for sizes in (
        (192, 192), (192, 192, 2, 1), (192, 192, 1, 2), (192, 128), (192, 128, 1, 2),
        (192, 128, 2, 2), (128, 128, 4, 1), (128, 128, 1, 4), (128, 64, 1, 4), (64, 192),
        (64, 128, 4, 1), (64, 64, 2, 2), (64, 64, 4, 1), (64, 64, 1, 4),
    )
)  # fmt: skip
TAILS = HopperTile(128, 128), HopperTile(64, 128), HopperTile(64, 64)


def hopper_tiles_for(form: Form) -> tuple[HopperTile, ...]:
    return _HOPPER_TILES + _MORE_HOPPER_FOR_HALVES * form.is_plain_half


def tiles_for(kind: str, itemsize: int, limits: Limits) -> Iterator[Tile]:
    for m, n, nbytes, warps, stages in _TILES[kind]:
        k = nbytes // itemsize
        tile = Tile(kind, m, n, k, warps, stages if limits.architecture >= 80 else 2)
        if m * n * warps[2] * itemsize <= _MOST_SUM_BYTES.get(kind, 512) * tile.threads:
            yield tile
