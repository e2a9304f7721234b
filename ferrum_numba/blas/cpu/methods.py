"""Choosing the kernel, what to pack, and the sizes of the blocks.

Nothing here depends on the number of threads, and the order of every sum is settled here.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from ferrum_numba.backends.cpu.executor import CACHE_LINE
from ferrum_numba.backends.cpu.kernels import vector_bytes
from ferrum_numba.blas.cpu.multiplying import Ahead, Dots, Tiles
from ferrum_numba.blas.product import Matrix, Product
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.integers import ceil_div, power_of_two, round_up
from ferrum_numba.jit.loader import host_cpu
from ferrum_numba.jit.simd import has_mask_registers

_FIRST_LEVEL_BYTES = 16 << 10  # half of the smallest first-level cache
_UNPACKED_BYTES = 192 << 10  # up to which packing `b` was measured not to pay
_UNCACHED_BYTES = 24 << 20  # prefetching costs a tenth on operands that are in a cache
_TILES_DOWN = 12  # in a block
_FEW_ROWS = 16  # for which packing `b` would cost as much as multiplying
_STREAMS = 8  # rows that the hardware prefetches well at once; 16 halve the speed from memory
_PAGE = 4096
_TINY_SIDE = 32
_FEW_ITEMS, _MANY_ITEMS, _MANY_ROWS = 16, 256, 8192
_FEW_SUMS = 2048  # too few to share among threads, so that the depth is shared instead
_SLOW_SUMS, _SHALLOW = 64, 128  # so few wait on their additions, so short runs cost them little
_MOST_PARTS = 64
_PART_WORK = 1 << 18  # multiplications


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
    ahead: Ahead

    def shares_a_stream(self, threads: int) -> bool:
        """Whether each thread had better read its own columns of `b` from memory, in long runs."""
        is_wide = self.product.n * self.product.b.dtype.itemsize >= threads * _PAGE
        return self.name == "streamed tiles" and is_wide and _is_uncached(self.product)

    @property
    def is_unrolled(self) -> bool:
        """For many tiny matrices or short rows, whose loops cost more than their arithmetic."""
        product = self.product
        is_many = product.batch[0] >= _MANY_ITEMS and product.m <= _TINY_SIDE
        return max(product.n, product.k) <= _TINY_SIDE and (is_many or product.m >= _MANY_ROWS)


def even_block(size: int, most: int, multiple: int = 1) -> int:
    """The side of the fewest blocks of about `most` that cover `size`, none of them a sliver."""
    size = max(size, 1)
    return round_up(ceil_div(size, ceil_div(size, max(most, multiple))), multiple)


def lanes_for(count: int, dtype: DType) -> int:
    """A whole vector's, or fewer if those hold `count`."""
    wanted = max(16 // dtype.itemsize, power_of_two(count))
    return min(vector_bytes() // dtype.itemsize, wanted)


def reals_in(dtype: DType) -> int:
    return 2 if dtype.kind == "c" else 1


def is_stored_as(x: Matrix, accumulator: DType) -> bool:
    wraps_alike = x.dtype.kind in "iu" and accumulator.kind == "i"
    return x.dtype == accumulator or (wraps_alike and x.dtype.itemsize == accumulator.itemsize)


def _block_of_b(packs_a: str) -> tuple[int, int]:
    """Its bytes down a column, and in all: half of the usual second-level cache for such vectors.

    `a` is read again for each block of columns. Where that costs more, or the cache is smaller,
    blocks are shallower, so as to be wider.
    """
    if vector_bytes() < 64:
        return 1024, 256 << 10
    return 1024 if packs_a else 2048, 512 << 10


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


def _signs(product: Product) -> tuple[int, ...]:
    return tuple(-1 if x.conjugate else 1 for x in (product.a, product.b))


def registers() -> int:
    return 16 if host_cpu()[1].isdisjoint({"avx512f", "neon"}) else 32


def _is_ready(x: Matrix, columns: int, accumulator: DType) -> bool:
    return is_stored_as(x, accumulator) and (x.has_dense_rows or columns <= 1)


def _is_uncached(product: Product) -> bool:
    m, n, k, a, b = product.m, product.n, product.k, product.a, product.b
    return product.count * k * (m * a.dtype.itemsize + n * b.dtype.itemsize) > _UNCACHED_BYTES


def _dots(product: Product) -> Method:
    m, n, k, accumulator = product.m, product.n, product.k, product.accumulator
    itemsize, reals, lanes = accumulator.itemsize, reals_in(accumulator), lanes_for(k, accumulator)
    is_long = k * itemsize >= _PAGE
    columns = min(registers() // 8 // reals, power_of_two(n))
    rows = min(_STREAMS if is_long and columns * reals == 1 else 4, power_of_two(m))
    chains = max(1, 4 // (rows * columns)) if k >= 8 * lanes else 1
    packs_a = not _is_ready(product.a, k, accumulator)
    packs_b = not _is_ready(product.b.transposed, k, accumulator)
    pages = 1 if packs_a or n > 1 else 4 if m > 1 else 16  # fewer, where they are read again
    depth = even_block(k, pages * _PAGE // itemsize, lanes * chains)
    row_bytes = power_of_two(depth * itemsize)
    block = round_up(ceil_div(_FIRST_LEVEL_BYTES * (1 if packs_a else 4), row_bytes), rows)
    prefetches = _is_uncached(product) and not packs_a and m > 1 and k * itemsize >= CACHE_LINE
    ahead = _PAGE // 4 if is_long else _PAGE
    return Method(
        "dot products", product,
        Dots(accumulator, _signs(product), prefetches, lanes, rows, columns, chains),
        "rows" if packs_a else "", packs_b, _items(product), block, n, depth,
        _parts(product, depth), Ahead(ahead, ahead),
    )  # fmt: skip


def _tile(product: Product) -> Tiles:
    """As wide as pays, and as tall as the registers allow, with its rows spread evenly."""
    m, accumulator, reals = product.m, product.accumulator, reals_in(product.accumulator)
    lanes = lanes_for(product.n, accumulator)
    # A row or two leave registers free, and need four sums each to hide an addition's latency.
    most = 4 if m * reals <= 2 else registers() // 8
    vectors = min(most, ceil_div(product.n, lanes))
    tallest = min(8, (registers() - 2) // vectors - 1) // reals
    rows = even_block(m, tallest)
    return Tiles(accumulator, _signs(product), False, lanes, rows, vectors, has_mask_registers())


def _packing_of_a(product: Product, tile: Tiles) -> str:
    a, is_ready = product.a, is_stored_as(product.a, product.accumulator)
    if _runs_across(a, product.m, product.k):
        return "" if is_ready else "rows"
    is_spread_out = product.k * abs(a.across) > _UNPACKED_BYTES and product.n > tile.width
    return "" if is_ready and not is_spread_out else "panels"


def _most_streamed_rows(product: Product) -> int:
    if vector_bytes() >= 64:
        return _FEW_ROWS * (4 if _is_uncached(product) else 1)
    # Narrow tiles read `b` more often, and rows that are whole pages apart evict each other.
    return _FEW_ROWS if product.b.down % _PAGE else _FEW_ROWS // 2


def _tiles(product: Product) -> Method:
    m, n, k, b = product.m, product.n, product.k, product.b
    itemsize, tile = product.accumulator.itemsize, _tile(product)
    row_bytes = max(abs(b.down), n * itemsize)
    is_small = k * row_bytes <= _UNPACKED_BYTES
    is_streamed = m <= _most_streamed_rows(product) and not is_small and _runs_across(b, k, n)
    packs_a = _packing_of_a(product, tile)
    packs_b = not (_is_ready(b, n, product.accumulator) and (is_small or is_streamed))

    if is_streamed:
        depth = max(_STREAMS * (2 if m > 8 else 1), min(256, _FIRST_LEVEL_BYTES // row_bytes))
        most_columns = _FIRST_LEVEL_BYTES // itemsize // (4 if packs_b or m > _FEW_ROWS else 1)
        ahead = Ahead(0, depth * b.down)
    else:
        column_bytes, block_bytes = _block_of_b(packs_a)
        depth = even_block(k, _SHALLOW if m * n <= _SLOW_SUMS else column_bytes // itemsize)
        most_columns = block_bytes // (max(depth, 32) * itemsize)
        ahead = Ahead(product.a.batch[0], b.batch[0])
    has_large_items = is_small and min(ahead) > _PAGE
    has_more = k > depth if is_streamed else has_large_items
    # With AVX2, asking for long rows too was measured to halve the speed of the hardware's streams.
    is_left_to_hardware = is_streamed and row_bytes >= _PAGE and vector_bytes() < 64
    prefetches = _is_uncached(product) and not packs_b and has_more and not is_left_to_hardware
    tiles_down = max(_TILES_DOWN, _FIRST_LEVEL_BYTES // ((n + k) * itemsize * tile.rows))
    return Method(
        "packed tiles" if packs_b else "small tiles" if is_small else "streamed tiles",
        product, replace(tile, prefetches=prefetches), packs_a, packs_b, _items(product),
        tiles_down * tile.rows, even_block(n, most_columns, tile.width), depth,
        _parts(product, depth), ahead,
    )  # fmt: skip


def _longest_batch_first(product: Product) -> Product:
    """Kernels loop over the first batch axis, and each step of the others costs a call."""
    if product.batch[0] >= _FEW_ITEMS:
        return product
    order = sorted(range(len(product.batch)), key=lambda axis: -product.batch[axis])

    def reordered(x: Any) -> Any:
        return replace(x, batch=tuple(x.batch[axis] for axis in order))

    matrices = {name: reordered(getattr(product, name)) for name in ("a", "b", "out")}
    terms = {name: reordered(term) for name, term in product.terms.items()}
    return replace(reordered(product), terms=terms, **matrices)


def choose(product: Product) -> Method:
    product = _longest_batch_first(product)
    tall = product if product.n <= product.m else product.transposed
    lanes = vector_bytes() // product.accumulator.itemsize
    if _runs_across(tall.a, tall.m, tall.k):
        if tall.n == 1 or (tall.n <= 2 * lanes and tall.k >= 16 * tall.n):
            return _dots(tall)
    elif tall.n == 1 or (2 * tall.n <= lanes < tall.m and tall.k >= 32):
        return _tiles(tall.transposed)
    return _tiles(product)
