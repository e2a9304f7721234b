"""Choosing the kernel, what to pack, and the sizes of the blocks.

Nothing here depends on the number of threads, and the order of every sum is settled here.
"""

from __future__ import annotations

from dataclasses import dataclass

from ferrum_numba.backends.cpu.kernels import vector_bytes
from ferrum_numba.blas.cpu.multiplying import Dots, Tiles
from ferrum_numba.blas.product import Matrix, Product
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.promotion import real_dtype
from ferrum_numba.jit.loader import host_cpu
from ferrum_numba.jit.simd import has_mask_registers

_FIRST_LEVEL_BYTES = 16 << 10  # half of the smallest first-level cache
_DEPTH_BYTES = 2048  # of a row of `a`, so that a tile's rows stay in the first level
_ROWS_OF_A_BLOCK = 48
_FEW_ROWS = 16  # for which packing `b` would cost as much as multiplying
_STREAMS = 16  # rows of `b` that the hardware can prefetch at once
_STREAMED_BYTES = 16 << 10
_DOT_BYTES = 16 << 10
_FEW_SUMS = 64 * 64  # too few to share among threads, so that the depth is shared instead
_MOST_PARTS = 64
_PART_WORK = 1 << 18


@dataclass(frozen=True)
class Method:
    """`product` is the task's, or its transpose. `a` is packed as "rows", "panels" or not at all.

    A block has so many `items`, `rows`, `columns` and `depth`. The depth is cut into `parts` that
    are summed apart.
    """

    name: str
    product: Product
    kernel: Tiles | Dots
    packs_a: str
    packs_b: bool
    items: int
    rows: int
    columns: int
    depth: int
    parts: int


def ceil_div(count: int, divisor: int) -> int:
    return -(-count // divisor)


def round_up(count: int, multiple: int) -> int:
    return ceil_div(count, multiple) * multiple


def even_block(size: int, most: int, multiple: int = 1) -> int:
    """The side of the fewest blocks of about `most` that cover `size`, none of them a sliver."""
    size = max(size, 1)
    return round_up(ceil_div(size, ceil_div(size, max(most, multiple))), multiple)


def lanes_for(count: int, dtype: DType) -> int:
    """A whole vector's, or fewer if those hold `count`."""
    wanted = max(16 // dtype.itemsize, 1 << max(count - 1, 0).bit_length())
    return min(vector_bytes() // dtype.itemsize, wanted)


def reals_in(dtype: DType) -> int:
    return 2 if dtype.kind == "c" else 1


def is_stored_as(x: Matrix, accumulator: DType) -> bool:
    wraps_alike = x.dtype.kind in "iu" and accumulator.kind == "i"
    return x.dtype == accumulator or (wraps_alike and x.dtype.itemsize == accumulator.itemsize)


def _second_level_bytes() -> int:
    """Half of the least that processors with such vectors usually have."""
    return 512 << 10 if vector_bytes() == 64 else 192 << 10


def _is_dense(x: Matrix, columns: int) -> bool:
    return x.has_dense_rows or columns <= 1


def _runs_across(x: Matrix, rows: int, columns: int) -> bool:
    return rows == 1 or (columns > 1 and abs(x.across) <= (abs(x.down) or abs(x.across)))


def _parts(product: Product, depth: int) -> int:
    sums = product.count * product.m * product.n
    if sums > _FEW_SUMS or len(product.batch) > 1:
        return 1
    return max(1, min(_MOST_PARTS, sums * product.k // _PART_WORK, product.k // (4 * depth)))


def _items(product: Product) -> int:
    m, n, k = product.m, product.n, product.k
    each = (m * k + k * n + m * n) * product.accumulator.itemsize
    return even_block(product.batch[0], _FIRST_LEVEL_BYTES // each)


def _dots(product: Product) -> Method:
    m, n, k, accumulator = product.m, product.n, product.k, product.accumulator
    real, reals = real_dtype(accumulator), reals_in(accumulator)
    columns = min(4 if _registers() > 16 else 2, 1 << (n * reals - 1).bit_length())
    rows = min(8 if columns == 1 else 4, 1 << (m - 1).bit_length())
    lanes = lanes_for(k * reals, real)
    chains = max(1, 4 // (rows * columns)) if k * reals >= 8 * lanes else 1
    packs_a = not (is_stored_as(product.a, accumulator) and _is_dense(product.a, k))
    b = product.b.transposed
    packs_b = reals > 1 or not (is_stored_as(b, accumulator) and _is_dense(b, k))
    depth_bytes = _DOT_BYTES // (4 if packs_a or n * reals > 1 else 1)
    depth = even_block(k, depth_bytes // accumulator.itemsize, lanes * chains)
    block_bytes = _FIRST_LEVEL_BYTES if packs_a else 4 * _FIRST_LEVEL_BYTES
    return Method(
        "dot products", product, Dots(real, lanes, rows, columns, chains),
        "rows" if packs_a else "", packs_b, _items(product),
        even_block(m, block_bytes // (depth * accumulator.itemsize), rows), n, depth,
        _parts(product, depth),
    )  # fmt: skip


def _registers() -> int:
    return 16 if host_cpu()[1].isdisjoint({"avx512f", "neon"}) else 32


def _tile(m: int, n: int, real: DType) -> Tiles:
    lanes = lanes_for(n, real)
    vectors = min(_registers() // 8, ceil_div(n, lanes))
    rows = 1 << (m - 1).bit_length()
    if m > 4:
        heights = (6, 8) if 9 * vectors + 1 < _registers() else (6,)
        rows = min(heights, key=lambda rows: (round_up(min(m, 96), rows), -rows))
    return Tiles(real, lanes, rows, vectors, has_mask_registers())


def _tiles(product: Product) -> Method:
    m, n, k, accumulator = product.m, product.n, product.k, product.accumulator
    a, b, itemsize = product.a, product.b, accumulator.itemsize
    reals = reals_in(accumulator)
    tile = _tile(m, n * reals, real_dtype(accumulator))
    width = tile.width // reals
    is_small = k * max(abs(b.down), n * itemsize) <= 2 * _FIRST_LEVEL_BYTES
    is_streamed = m <= _FEW_ROWS and not is_small and _runs_across(b, k, n)
    b_is_ready = reals == 1 and is_stored_as(b, accumulator) and _is_dense(b, n)
    packs_b = not (b_is_ready and (is_small or is_streamed))

    if is_streamed and n > width:
        depth = _STREAMS
        columns = even_block(n, _STREAMED_BYTES // itemsize // (4 if packs_b else 1), width)
    else:
        depth = even_block(k, _DEPTH_BYTES // itemsize)
        columns = even_block(n, _second_level_bytes() // (max(depth, 32) * itemsize * reals), width)

    packs_a, is_spread_out = "", k * abs(a.across) > 2 * _FIRST_LEVEL_BYTES and n > width
    if _runs_across(a, m, k):
        if not is_stored_as(a, accumulator) or (reals > 1 and not _is_dense(a, k)):
            packs_a = "rows"
    elif not is_stored_as(a, accumulator) or reals > 1 or is_spread_out:
        packs_a = "panels"
    name = "packed tiles" if packs_b else "small tiles" if is_small else "streamed tiles"
    rows = even_block(m, _ROWS_OF_A_BLOCK, tile.rows)
    return Method(
        name, product, tile, packs_a, packs_b, _items(product), rows, columns, depth,
        _parts(product, depth),
    )  # fmt: skip


def choose(product: Product) -> Method:
    tall = product if product.n <= product.m else product.transposed
    reals = reals_in(product.accumulator)
    lanes = vector_bytes() // real_dtype(product.accumulator).itemsize
    columns, depth = tall.n * reals, tall.k * reals
    if _runs_across(tall.a, tall.m, tall.k):
        if tall.n == 1 or (columns <= 2 * lanes and depth >= 16 * columns):
            return _dots(tall)
    elif tall.n == 1 or (2 * columns <= lanes < tall.m and depth >= 32):
        return _tiles(tall.transposed)
    return _tiles(product)
