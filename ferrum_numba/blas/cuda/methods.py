"""The ways in which a GPU can compute a product."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ferrum_numba.backends.cuda.limits import SECTOR, Limits
from ferrum_numba.blas.cuda import hopper, tiled
from ferrum_numba.blas.cuda.hopper import HopperTile
from ferrum_numba.blas.cuda.operands import is_deep
from ferrum_numba.blas.cuda.packing import Form
from ferrum_numba.blas.cuda.tiled import Tile
from ferrum_numba.blas.cuda.tiles import TAILS, hopper_tiles_for, tiles_for
from ferrum_numba.blas.product import Matrix, Product
from ferrum_numba.core.integers import ceil_div
from ferrum_numba.core.layout import WIDEST_ACCESS

_KINDS = {
    "float16": "f16", "bfloat16": "bf16", "int8": "s8",
    "float8_e4m3fn": "e4m3", "float8_e5m2": "e5m2",
}  # fmt: skip
_FLOAT8 = {"e4m3", "e5m2"}

# A split float32 product is a little less accurate than the best that float32 sums can be, and
# cuBLAS comes close to that best when it cuts k into pieces, as it does for few results. For each
# number of planes: the results and the depth from which a split was measured to be more accurate.
LEAST_FOR_PLANES = {3: (750_000, 64), 2: (2**21, 256)}
_MOST_DEPTH_FOR_A_RESULT = 2**-8  # in one part, so 4096 for a million results
_LEAST_WIDE_DEPTH = 32  # below which plain sums round too few times to differ
_NARROW = 32  # columns, of the narrowest tile
_WAVES = 0.5, 1, 2, 3, 4  # of blocks, that a split of k aims for


@dataclass(frozen=True)
class Method:
    """`forms` are what the tile multiplies, and `packs` says which operands are copied into them.

    With two planes, a check on the device falls back on three. A `swapped` method is for
    `product.transposed`, so that a few rows become the columns of a narrow tile. The rows that
    would leave the last wave of tiles mostly empty may go to a second launch, of `tail` tiles.
    """

    tile: Tile | HopperTile
    forms: tuple[Form, Form] | None = None
    packs: tuple[bool, bool] = (False, False)
    parts: int = 1
    swapped: bool = False
    tail: HopperTile | None = None

    @property
    def step(self) -> int:
        """Of k, in real elements."""
        if isinstance(self.tile, Tile):
            return self.tile.k
        assert self.forms is not None
        return self.forms[0].depth

    @property
    def is_one_tiled_launch(self) -> bool:
        return isinstance(self.tile, Tile) and self.parts == 1 and not any(self.packs)

    def describe(self) -> str:
        how = "fma"
        if self.forms:
            kind, planes = self.forms[0]
            how = f"{'mma' if isinstance(self.tile, Tile) else 'wgmma'} {kind}"
            how += f" x {planes}" if planes > 1 else ""
        notes = [how, f"{self.tile.m} x {self.tile.n} tiles"]
        if packed := sorted(itertools.compress("ba" if self.swapped else "ab", self.packs)):
            notes.append(f"{' and '.join(packed)} packed")
        if self.parts > 1:
            notes.append(f"k in {self.parts} parts")
        if self.tail:
            notes.append(f"the last rows in {self.tail.m} x {self.tail.n}")
        return ", ".join(notes)

    def bands(self, product: Product, limits: Limits) -> list[tuple[range, HopperTile]]:
        """The rows of each launch of the Hopper kernel, for a product as the tile sees it."""
        tile = self.tile
        assert isinstance(tile, HopperTile)
        if self.tail is None:
            return [(range(product.m), tile)]
        height, across = tile.m * tile.down, ceil_div(product.n, tile.n * tile.across)
        wave = tile.clusters(limits)
        top = ceil_div(product.m, height) * across // wave * wave // across * height
        return [(range(top), tile), (range(top, product.m), self.tail)]

    def sizes(self, product: Product) -> tuple[int, int, int]:
        """The product's m, n and k as the tile sees them: tensor cores take only reals."""
        reals = 2 if self.forms and product.accumulator.kind == "c" else 1
        m, n = (product.n, product.m) if self.swapped else (product.m, product.n)
        return m, n * reals, product.k * reals


def _is_hopper(limits: Limits) -> bool:
    """Later cards lack `wgmma`, even when they are capped at its architecture."""
    return limits.architecture == limits.capability == 90


def _tensor_core_kinds(product: Product, limits: Limits) -> tuple[str, str] | None:
    a, b = (_KINDS.get(x.dtype.name, "") for x in (product.a, product.b))
    sums, architecture = product.accumulator.name, limits.architecture
    if sums == "float32" and {a, b} <= _FLOAT8:
        return (a, b) if _is_hopper(limits) else ("f16", "f16")
    if sums == "float32" and {a, b} - _FLOAT8 in ({"f16"}, {"bf16"}):
        kind = b if a in _FLOAT8 else a
        return (kind, kind) if architecture >= 80 or kind == "f16" else None
    if architecture < 80:
        return None
    if sums == "int32":
        return ("s8", "s8") if a == b == "s8" else None
    if sums in ("float32", "complex64") and product.precision == "tf32":
        return "tf32", "tf32"
    # Other cards' tensor cores are no faster at these than their plain arithmetic.
    if architecture not in (80, 90, 100) or sums == "int64":
        return None
    if sums in ("float64", "complex128"):
        return "f64", "f64"
    return "split", "split"


def _may_split(product: Product, planes: int) -> bool:
    results, depth = LEAST_FOR_PLANES[planes]
    return product.m * product.n * product.count >= results and product.k >= depth


def _packings(x: Matrix, is_readable: bool, quick_pitch: int) -> tuple[bool, ...]:
    """Whether to pack an operand. It may pay unless rows start on multiples of `quick_pitch`."""
    if not is_readable:
        return (True,)
    rows = x if is_deep(x) else x.transposed
    is_quick = rows.row_alignment == WIDEST_ACCESS and rows.down % quick_pitch == 0
    return (False,) if is_quick and rows.has_dense_rows else (False, True)


def _on_tiles(product: Product, kind: str, limits: Limits) -> Iterator[Method]:
    form = Form("f16" if kind in _FLOAT8 else kind)

    def packings(x: Matrix) -> tuple[bool, ...]:
        is_ready = x.dtype == form.dtype and product.accumulator.kind != "c"
        return _packings(x, is_ready and (kind != "s8" or is_deep(x)), WIDEST_ACCESS)

    a, b = packings(product.a), packings(product.b.transposed)
    for packs in itertools.product(a, b):
        for tile in tiles_for(form.kind, form.dtype.itemsize, limits):
            yield Method(tile, (form, form), packs)


def _with_tails(method: Method, product: Product, limits: Limits) -> Iterator[Method]:
    assert method.forms is not None
    is_plain = product.count == method.forms[0].planes == 1 and product.accumulator.kind != "c"
    if is_plain and not product.triangle and method.tile.m * method.tile.n > 128 * 128:
        for way in (replace(method, tail=tail) for tail in TAILS):
            if all(rows for rows, _ in way.bands(product, limits)):
                yield way


def _on_hopper(product: Product, kinds: tuple[str, str], limits: Limits) -> Iterator[Method]:
    choices = [(Form(kinds[0]), Form(kinds[1]))]
    if kinds[0] == "split":
        splits = Form("bf16", 3), Form("f16", 2)
        choices = [(form, form) for form in splits if _may_split(product, form.planes)]
    operands = (product.a, product.m), (product.b.transposed, product.n)
    is_real = product.accumulator.kind != "c"
    for forms in choices:
        # A bulk copy is twice as slow on a row that starts in the middle of a sector.
        a, b = (
            _packings(x, is_real and hopper.can_read(x, lines, product.k, form), SECTOR)
            for (x, lines), form in zip(operands, forms, strict=True)
        )
        for tile, packs in itertools.product(hopper_tiles_for(forms[0]), itertools.product(a, b)):
            b_is_deep = packs[1] or is_deep(operands[1][0])
            fills = product.m > tile.m * (tile.down - 1) and product.n > tile.n * (tile.across - 1)
            if fills and hopper.fits(tile, forms[0], b_is_deep, limits):
                yield (method := Method(tile, forms, packs))
                yield from _with_tails(method, product, limits)


def _unsplit(product: Product, limits: Limits) -> Iterator[Method]:
    kinds = _tensor_core_kinds(product, limits) if product.k else None
    inexact = kinds is not None and kinds[0] in ("split", "tf32", "f64")
    if kinds is None or (inexact and product.k < _LEAST_WIDE_DEPTH):
        yield from map(Method, tiles_for("fma", product.accumulator.itemsize, limits))
    if kinds is None:
        return
    if kinds[0] == "split":
        yield from _on_tiles(product, "wide", limits)
        if not _may_split(product, 3):
            return
    yield from _on_tiles(product, kinds[0], limits)
    if _is_hopper(limits) and kinds[0] != "f64" and hopper.can_index(product):
        yield from _on_hopper(product, kinds, limits)
        if product.m <= _NARROW < product.n and kinds[0] not in ("split", "tf32"):
            others = _on_hopper(product.transposed, kinds[::-1], limits)
            yield from (replace(way, swapped=True) for way in others if way.tile.n == _NARROW)


def _least_parts(method: Method, product: Product) -> int:
    if method.forms is None or (method.forms[0].kind != "split" and method.forms[0].planes == 1):
        return 1
    results = product.m * product.n * product.count
    return math.ceil(product.k / (results * _MOST_DEPTH_FOR_A_RESULT))


def methods(product: Product, limits: Limits) -> Iterator[Method]:
    """Each with the splits of k that leave no part empty and might fill idle SMs."""
    for method in _unsplit(product, limits):
        tile, (m, n, k) = method.tile, method.sizes(product)
        if isinstance(tile, Tile) and not tiled.fits(tile, product, limits):
            continue
        tiles = ceil_div(m, tile.m) * ceil_div(n, tile.n) * product.count
        steps, least = max(1, ceil_div(k, method.step)), _least_parts(method, product)
        wanted = {least}
        if tiles < 3 * limits.sm_count and method.tail is None:
            wanted |= {max(least, 2, int(limits.sm_count * waves / tiles)) for waves in _WAVES}
        for parts in sorted({ceil_div(steps, ceil_div(steps, count)) for count in wanted}):
            yield replace(method, parts=parts)
