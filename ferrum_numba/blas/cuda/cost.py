"""Estimating a method's time."""

from __future__ import annotations

from collections.abc import Sequence

from ferrum_numba.backends.cuda.limits import Limits
from ferrum_numba.blas.cuda.methods import Method
from ferrum_numba.blas.cuda.routes import ceil_div
from ferrum_numba.blas.cuda.tiled import Tile
from ferrum_numba.blas.product import Product

_RATES = {"fma": 110.0, "split": 200, "tf32": 600, "f64": 120, "wide": 115, "s8": 2400}


def microseconds(method: Method, product: Product, limits: Limits) -> float:
    tile, (m, n, k) = method.tile, method.sizes(product)
    blocks = ceil_div(m, tile.m) * ceil_div(n, tile.n) * product.count * method.parts
    steps = ceil_div(ceil_div(k, method.step), method.parts)
    if isinstance(tile, Tile):
        rate, fixed = _RATES.get(tile.math, 1200), 2.0
    else:
        assert method.forms is not None
        rate, fixed = 2000 * method.step / 64 / (1, 3, 6)[method.forms[0].planes - 1], 3.0
    size = product.a.dtype.itemsize
    cycles = method.step * (tile.m * tile.n / rate + (tile.m + tile.n) * size / 100)
    busy = ceil_div(blocks, limits.sm_count) * (steps * cycles + tile.m * tile.n / 16) / 1700
    packing = sum(
        x * k * product.count for x, packs in zip((m, n), method.packs, strict=True) if packs
    )
    summing = (method.parts > 1) * (2 + m * n * product.count * method.parts * 8 / 3e6)
    return fixed + busy + (packing > 0) * (2 + packing * 2.5 * size / 3e6) + summing


def microseconds_together(method: Method, products: Sequence[Product], limits: Limits) -> float:
    return max(microseconds(method, p, limits) for p in products)
