"""Estimating a method's time from counts of its work."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ferrum_numba.backends.cuda.limits import REGISTERS_PER_SM, Limits
from ferrum_numba.backends.cuda.tensor_maps import MOST_STAGES
from ferrum_numba.blas.cuda import hopper, tiled
from ferrum_numba.blas.cuda.hopper import HopperTile
from ferrum_numba.blas.cuda.methods import Method
from ferrum_numba.blas.cuda.operands import Access, is_deep
from ferrum_numba.blas.cuda.tiled import Tile
from ferrum_numba.blas.product import Matrix, Product
from ferrum_numba.core.integers import ceil_div
from ferrum_numba.core.layout import WIDEST_ACCESS

# Microseconds for each count, fitted to an H100. Counts are totals within a group. The groups
# overlap in time, but for "serial", so the largest of them all but decides.
WEIGHTS: dict[str, dict[str, float]] = {
    "serial": {
        "tiled": 1.29, "tiled in turn": 1.59, "hopper": 1.64, "cluster": 0.0177, "fill": 0.00448,
        "box sums": 1.89e-05, "run sums": 5.78e-05, "single sums": 0.000103, "pack": 1.14,
        "packed bytes": 3.03e-07, "narrow reads": 8.65e-08, "two planes": 8.95, "parts": 1.23,
        "part bytes": 3.51e-07, "single parts": 1.36e-06, "tiled runs": 9e-05,
        "tiled singles": 0.000122,
    },
    "tensor cores": {
        "words": 2.92e-07, "split": 1.58e-06, "wide": 1.11e-06, "f64": 5.53e-07, "fma": 1.12e-06,
        "wgmma": 1.9e-05, "lone wgmma": 3.67e-06, "promotions": 1.41e-05, "wgmma rows": 0.000263,
    },
    "issue": {
        "copies": 0.0001, "narrow copies": 6.8e-05, "loads": 6.25e-05, "fragments": 4.63e-06,
        "conversions": 1.18e-05, "rows": 0.000589, "odd rows": 0.000189, "outside rows": 0.0005,
        "ragged panels": 0.000688, "hopper steps": 0.0415,
    },
    "latency": {
        "rounds": 0.000556, "copy steps": 0.0995, "load steps": 0.218, "thread accesses": 0.00303,
        "warp work": 9.42e-06, "warp words": 2.34e-06, "stage steps": 1.11,
    },
    "cache": {
        "tile bytes": 1.05e-07, "box bytes": 9.39e-08, "odd box bytes": 8.5e-08,
    },
    "memory": {
        "cached bytes": 3.24e-07, "uncached bytes": 3.34e-07,
    },
}  # fmt: skip
SHARPNESS = 4
_LATER_LAUNCHES = {"pack": 1, "parts": 1, "two planes": 3}
_CALL_MICROSECONDS, LAUNCH_MICROSECONDS, _SHARE_OF_WAITING = 11, 4.5, 0.15
_MATHS = {"f16": "words", "bf16": "words", "s8": "words", "tf32": "words"}

Counts = dict[str, float]


def _pitch(x: Matrix) -> int:
    """What the starts of its rows in memory are multiples of, up to a sector."""
    rows = x if is_deep(x) else x.transposed
    if not rows.has_dense_rows:
        return 1
    return 32 if rows.row_alignment == WIDEST_ACCESS and rows.down % 32 == 0 else rows.row_alignment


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
        return [32 if packs else pitch for pitch, packs in zip(own, method.packs, strict=True)]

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
        for lines, pitch in zip((tile.m, tile.n), self._pitches(method), strict=True):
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
            "tile bytes": blocks * steps * stage,
        }

    def _hopper(self, method: Method, tile: HopperTile, m: int, steps: int) -> Counts:
        assert method.forms is not None
        n, form, pitches = method.sizes(self.product)[1], method.forms[0], self._pitches(method)
        grid = ceil_div(m, tile.m * tile.down), ceil_div(n, tile.n * tile.across)
        clusters = grid[0] * grid[1] * self.count * method.parts
        each, area = ceil_div(clusters, tile.clusters(self.limits)), tile.m * tile.n
        work, products = each * steps, form.planes * (form.planes + 1) // 2
        shares = tile.m * form.planes / tile.across, tile.n * form.planes / tile.down
        odd = sum(share for share, pitch in zip(shares, pitches, strict=True) if pitch < 32)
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
            "wgmma": work * area * products,
            "lone wgmma": work * area * products * (tile.groups == 1),
            "promotions": work * area * (form.planes > 1 or form.kind[0] == "e") / tile.groups,
            "wgmma rows": work * products * tile.m,
            "rows": work * rows,
            "odd rows": work * odd,
            "outside rows": steps * outside * form.planes * max(1.0, each / min(grid)),
            "ragged panels": steps * ragged * max(1.0, each / grid[1]),
            "hopper steps": work,
            "stage steps": work / min(MOST_STAGES, 1664 // rows),
            "box bytes": everywhere * sum(shares),
            "odd box bytes": everywhere * odd,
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
        on_gpu = microseconds_of(counts := self.counts(method))
        later = sum(counts.get(name, 0) * launches for name, launches in _LATER_LAUNCHES.items())
        on_host = _CALL_MICROSECONDS + LAUNCH_MICROSECONDS * (later + (later > 0))
        return on_gpu + _SHARE_OF_WAITING * max(0, on_host - max(on_gpu, _CALL_MICROSECONDS))


_GROUPS = {name: (i, x) for i, group in enumerate(WEIGHTS.values()) for name, x in group.items()}


def microseconds_of(counts: Mapping[str, float]) -> float:
    totals = [0.0] * len(WEIGHTS)
    for name, count in counts.items():
        group, weight = _GROUPS[name]
        totals[group] += weight * count
    return totals[0] + sum(total**SHARPNESS for total in totals[1:]) ** (1 / SHARPNESS)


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
