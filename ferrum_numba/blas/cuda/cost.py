"""Estimating a method's time from counts of its work."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from math import gcd

from ferrum_numba.backends.cuda.limits import CACHE_LINE, REGISTERS_PER_SM, SECTOR, Limits
from ferrum_numba.backends.cuda.tensor_maps import MOST_STAGES
from ferrum_numba.blas.cuda import hopper, tiled
from ferrum_numba.blas.cuda.hopper import HopperTile
from ferrum_numba.blas.cuda.methods import Method
from ferrum_numba.blas.cuda.operands import Access, is_deep
from ferrum_numba.blas.cuda.tiled import Tile
from ferrum_numba.blas.cuda.weights import microseconds_of
from ferrum_numba.blas.product import Matrix, Product
from ferrum_numba.core.integers import ceil_div
from ferrum_numba.core.layout import WIDEST_ACCESS

_LATER_LAUNCHES = {"pack": 1, "parts": 1, "two planes": 3}
_CALL_MICROSECONDS, LAUNCH_MICROSECONDS, _SHARE_OF_WAITING = 11, 4.5, 0.15
_MATHS = {"f16": "words", "bf16": "words", "s8": "words", "tf32": "words"}

Counts = dict[str, float]


def _pitch(x: Matrix) -> int:
    """What the starts of its rows in memory are multiples of, up to a cache line."""
    rows = x if is_deep(x) else x.transposed
    if not rows.has_dense_rows:
        return 1
    is_aligned = rows.row_alignment == WIDEST_ACCESS
    return gcd(rows.down, CACHE_LINE) if is_aligned else rows.row_alignment


def _straddling(rows: Sequence[float], pitches: Sequence[int]) -> float:
    """How many of the operands' rows start within a cache line, and so touch one more."""
    return sum(count * (1 - pitch / CACHE_LINE) for count, pitch in zip(rows, pitches, strict=True))


class Estimate:
    """For one product, whose facts are found once for all of its methods."""

    def __init__(self, product: Product, limits: Limits) -> None:
        self.product, self.limits, self.count = product, limits, product.count
        operands = product.a, product.b.transposed
        self.pitches = [_pitch(x) for x in operands]
        self.b_is_deep = is_deep(operands[1])
        self.writes_runs = Access.widest(product.out, product.n).run > 1 and not product.triangle
        self.elements = [
            lines * product.k * (self.count if any(x.batch) else 1)
            for x, lines in zip(operands, (product.m, product.n), strict=True)
        ]
        self.bytes = [n * x.dtype.itemsize for n, x in zip(self.elements, operands, strict=True)]
        self.results = product.m * product.n * self.count

    @functools.cached_property
    def turned(self) -> Product:
        return self.product.transposed

    def _pitches(self, method: Method) -> list[int]:
        own = self.pitches[::-1] if method.swapped else self.pitches
        return [
            CACHE_LINE if packs else pitch for pitch, packs in zip(own, method.packs, strict=True)
        ]

    def _tiled(self, method: Method, tile: Tile, steps: int) -> Counts:
        (m, n, _), limits, dtype = method.sizes(self.product), self.limits, self.product.accumulator
        size = method.forms[0].dtype.itemsize if method.forms else dtype.itemsize
        blocks = ceil_div(m, tile.m) * ceil_div(n, tile.n) * self.count * method.parts
        each, (rows, columns, depth) = ceil_div(blocks, limits.sm_count), tile.of_a_warp
        stage, threads = (tile.m + tile.n) * tile.k * size, tile.threads
        sum_words = 2 if tile.math in ("wide", "f64", "split") else max(1, size // 4)
        registers = min(255, 64 + rows * columns * sum_words // 24)
        resident = min(
            limits.shared_per_sm // (stage * tile.stages), REGISTERS_PER_SM // (registers * threads)
        )
        rounds, work = max(1.0, each / max(1, resident)), each * steps
        counts = dict.fromkeys(("copies", "narrow copies", "loads"), 0.0)
        pitches, is_across = self._pitches(method), not (self.b_is_deep or method.packs[1])
        unused = is_across * max(0, CACHE_LINE - tile.n * size)  # of each of b's cache lines
        for lines, pitch in zip((tile.m, tile.n), pitches, strict=True):
            width = WIDEST_ACCESS if pitch >= WIDEST_ACCESS else max(size, min(4, pitch))
            name = (
                "copies" if width == WIDEST_ACCESS else "narrow copies" if width >= 4 else "loads"
            )
            counts[name] += work * lines * tile.k * size / width
        read, math = (rows + columns) * depth * threads / 32, _MATHS.get(tile.math, tile.math)
        plain_reads = (math == "fma") * 8 * (rows + columns) / (rows * columns)  # share its issue
        half_rate = math in ("wide", "f64") and limits.architecture != 90  # as float64 is there
        sums = "tiled runs" if self.writes_runs else "tiled singles"
        return counts | {
            "tiled" if tiled.is_brief(tile, steps * tile.k) else "tiled in turn": 1,
            "fill": stage * tile.stages / 1024,
            sums: each * tile.m * tile.n * tile.warps[2] ** 0.5,
            math: work * tile.m * tile.n * tile.k * size * (1 + plain_reads + half_rate),
            "fragments": work * read * size,
            "conversions": work * read * (tile.math in ("wide", "split")),
            "rounds": rounds,
            "load steps" if counts["loads"] else "copy steps": rounds * steps,
            "thread accesses": rounds * sum(counts.values()) / each / threads,
            "warp words" if math == "words" else "warp work": rounds
            * steps
            * rows
            * columns
            * depth,
            "straddling copies": work * tile.k * size * _straddling((tile.m, tile.n), pitches),
            "tile bytes": blocks * steps * stage,
            "unused bytes": blocks * steps * tile.k * unused,
        }

    def _hopper(self, method: Method, tile: HopperTile, m: int, steps: int) -> Counts:
        assert method.forms is not None
        _, n, k = method.sizes(self.product)
        form, pitches = method.forms[0], self._pitches(method)
        grid = ceil_div(m, tile.m * tile.down), ceil_div(n, tile.n * tile.across)
        clusters = grid[0] * grid[1] * self.count * method.parts
        each, area = ceil_div(clusters, tile.clusters(self.limits)), tile.m * tile.n
        work, products = each * steps, form.planes * (form.planes + 1) // 2
        shares = tile.m * form.planes / tile.across, tile.n * form.planes / tile.down
        odd = sum(share for share, pitch in zip(shares, pitches, strict=True) if pitch < SECTOR)
        rows = (tile.m + tile.n) * form.planes
        outside = min(tile.m, -m % (tile.m * tile.down)) + min(tile.n, -n % (tile.n * tile.across))
        sums = "run sums" if self.writes_runs and not method.swapped else "single sums"
        if (
            sums == "run sums"
            and method.parts == 1
            and hopper.stores_boxes(self.product, tile, form)
        ):
            sums = "box sums"
        ragged = n % hopper.PANEL > 0 and not (self.b_is_deep or method.packs[1] or method.swapped)
        everywhere = clusters * tile.cluster * steps * 128
        return {
            "hopper": 1,
            "cluster": tile.cluster - 1,
            sums: each * area / tile.groups * 2,
            "last sums": area,
            "wgmma": work * area * products,
            "power": everywhere * area * products,
            "lone wgmma": work * area * products * (tile.groups == 1),
            "promotions": work * area * (form.planes > 1 or form.kind[0] == "e") / tile.groups,
            "wgmma rows": work * products * tile.m,
            "rows": work * rows,
            "odd rows": work * odd,
            "shallow rows": sum(shares) * (k % form.depth > 0),
            "outside rows": steps * outside * form.planes * max(1.0, each / min(grid)),
            "ragged panels": steps * ragged * max(1.0, each / grid[1]),
            "hopper steps": work,
            "stage steps": work / min(MOST_STAGES, 1664 // rows),
            "box bytes": everywhere * sum(shares),
            "odd box bytes": everywhere * odd,
            "straddling box bytes": everywhere * _straddling(shares, pitches),
        }

    def counts(self, method: Method) -> Counts:
        product, tile = self.product, method.tile
        steps = ceil_div(ceil_div(method.sizes(product)[2], method.step), method.parts)
        if isinstance(tile, Tile):
            counts = self._tiled(method, tile, steps)
        else:
            counts = defaultdict(float)
            for rows, own in method.bands(self.turned if method.swapped else product, self.limits):
                for name, count in self._hopper(method, own, len(rows), steps).items():
                    counts[name] += count
        nbytes = sum(self.bytes) + self.results * product.out.dtype.itemsize
        counts["cached bytes" if nbytes < self.limits.l2_bytes // 2 else "uncached bytes"] = nbytes
        if method.forms and any(method.packs):
            packed = [i for i in range(2) if method.packs[i ^ method.swapped]]
            form = method.forms[0]
            written = form.planes * form.dtype.itemsize * (1 + (product.accumulator.kind == "c"))
            counts["pack"], counts["two planes"] = 1, form.planes == 2
            counts["packed bytes"] = sum(self.bytes[i] + self.elements[i] * written for i in packed)
            counts["narrow reads"] = sum(self.elements[i] for i in packed if self.pitches[i] < 16)
        if method.parts > 1:
            counts["parts"], sums = 1, self.results * method.parts
            counts["part bytes"] = sums * product.accumulator.itemsize
            counts["single parts"] = sums * (not self.writes_runs)
        return counts

    def microseconds(self, method: Method) -> float:
        """A second launch and its scratch also cost the host, which small calls often wait for."""
        counts, forms = self.counts(method), method.forms
        on_gpu = microseconds_of(counts, forms is not None and forms[0].is_plain_half)
        later = sum(counts.get(name, 0) * launches for name, launches in _LATER_LAUNCHES.items())
        on_host = _CALL_MICROSECONDS + LAUNCH_MICROSECONDS * (later + (later > 0))
        return on_gpu + _SHARE_OF_WAITING * max(0, on_host - max(on_gpu, _CALL_MICROSECONDS))


def microseconds(method: Method, product: Product, limits: Limits) -> float:
    return Estimate(product, limits).microseconds(method)


def microseconds_together(method: Method, products: Sequence[Product], limits: Limits) -> float:
    """In one launch: each has a share of the SMs, in proportion to its work."""
    sizes = [each.m * each.n * each.count * max(1, each.k) for each in products]
    shares = (max(1, round(limits.sm_count * size / sum(sizes))) for size in sizes)
    return max(
        microseconds(method, product, replace(limits, sm_count=share))
        for product, share in zip(products, shares, strict=True)
    )
