"""How a warp multiplies its share of two tiles in shared memory."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.backends.cuda.ptx_matrix import load_matrices, mma, mma_doubles, round_to_tf32
from ferrum_numba.blas.cuda.splitting import LIFT, PRODUCTS, split_pair
from ferrum_numba.blas.cuda.tiled import PACKED_MATHS, Load, TiledKernel
from ferrum_numba.blas.cuda.tiled_loads import Shared
from ferrum_numba.blas.sums import multiply_add, zero
from ferrum_numba.core.layout import WIDEST_ACCESS
from ferrum_numba.jit.values import Value

Sums = tuple[Any, ...]


def _bundled(nested: Any) -> Any:
    return tuple(map(_bundled, nested)) if isinstance(nested, list) else nested


class Math:
    """A lane holds `sums`, and `places` says where each run of them belongs in the warp's tile."""

    step: int

    def __init__(self, spec: TiledKernel) -> None:
        self.spec, self.lane = spec, ptx.thread_index() & 31
        self.rows, self.columns, self.depth = spec.tile.of_a_warp

    def zeros(self) -> Sums:
        return (zero(self.spec.sum_dtype),) * (self.rows * self.columns // 32)

    def operands(self, a: Shared, b: Shared, k: int) -> Any:
        """A bundle of what the lane needs for the `step` of depth from `k`."""
        raise NotImplementedError

    def multiply(self, sums: Sums, operands: Any) -> Sums:
        raise NotImplementedError

    def places(self, sums: Sums) -> Iterator[tuple[Value, Value, Sums]]:
        raise NotImplementedError


class Plain(Math):
    """Lanes form 4 rows of 8, and each adds outer products to a patch of its own."""

    def __init__(self, spec: TiledKernel) -> None:
        super().__init__(spec)
        self.step = WIDEST_ACCESS // spec.sum_dtype.itemsize
        self.of_a = self._lines(spec.a, self.rows, self.lane >> 3, 4)
        self.of_b = self._lines(spec.b, self.columns, self.lane & 7, 8)

    def _lines(self, load: Load, lines: int, lane: Value, lanes: int) -> tuple[Value, range, int]:
        """A lane's first line, the distances to its runs of lines, and their length."""
        run = 1 if load.deep else min(self.step, lines // lanes)
        return lane * run, range(0, lines, lanes * run), run

    def _read(self, x: Shared, lines: tuple[Value, range, int], k: int) -> list[Any]:
        """For each k of a step, the lane's elements."""
        first, starts, run = lines
        x = x.at(first, 0)
        if x.spec.deep:
            return list(zip(*(x.run(line, k, self.step) for line in starts), strict=True))
        steps = range(k, k + self.step)
        return [[element for line in starts for element in x.run(line, i, run)] for i in steps]

    def operands(self, a: Shared, b: Shared, k: int) -> Any:
        return _bundled([self._read(a, self.of_a, k), self._read(b, self.of_b, k)])

    def multiply(self, sums: Sums, operands: Any) -> Sums:
        for xs, ys in zip(*operands, strict=True):
            pairs = zip(itertools.product(xs, ys), sums, strict=True)
            sums = tuple(multiply_add(x, y, total) for (x, y), total in pairs)
        return sums

    def places(self, sums: Sums) -> Iterator[tuple[Value, Value, Sums]]:
        (top, row_starts, height), (left, column_starts, run) = self.of_a, self.of_b
        corners = itertools.product(row_starts, range(height), column_starts)
        for i, (row, down, column) in enumerate(corners):
            yield top + (row + down), left + column, sums[i * run : (i + 1) * run]


class Fragments(Math):
    """Tensor cores' sums: two rows of two for each 16 x 8 patch, first among those `held`."""

    step, held = 16, 4

    def zeros(self) -> Sums:
        return super().zeros() * (self.held // 4)

    def patches(self) -> list[tuple[int, int]]:
        return list(itertools.product(range(self.rows // 16), range(self.columns // 8)))

    def places(self, sums: Sums) -> Iterator[tuple[Value, Value, Sums]]:
        row, column = self.lane >> 2, (self.lane & 3) * 2
        for (at, (i, j)), half in itertools.product(enumerate(self.patches()), range(2)):
            yield row + (16 * i + 8 * half), column + 8 * j, sums[self.held * at + 2 * half :][:2]

    def operands(self, a: Shared, b: Shared, k: int) -> Any:
        return _bundled([self.read(a, self.rows, k), self.read(b, self.columns, k)])

    def multiply(self, sums: Sums, operands: Any) -> Sums:
        (xs, ys), updated = operands, []
        for at, (i, j) in enumerate(self.patches()):
            x = [word for pair in zip(*xs[2 * i : 2 * i + 2], strict=True) for word in pair]
            updated += self.add_product(x, ys[j], sums[self.held * at :][: self.held])
        return tuple(updated)

    def read(self, x: Shared, lines: int, k: int) -> list[list[Any]]:
        """For each 8 lines, a lane's two registers of one `step`."""
        raise NotImplementedError

    def add_product(self, x: list[Any], y: list[Any], sums: Sums) -> list[Value]:
        raise NotImplementedError


class Words(Fragments):
    """16-bit and 8-bit operands, read by `ldmatrix`."""

    def __init__(self, spec: TiledKernel) -> None:
        super().__init__(spec)
        self.step = 32 // spec.a.stored.itemsize

    def read(self, x: Shared, lines: int, k: int) -> list[list[Any]]:
        row, half, eighth = self.lane & 7, (self.lane >> 3 & 1) * (self.step // 2), self.lane >> 4
        x = x.at(eighth * 8 + row, half) if x.spec.deep else x.at(eighth * 8, half + row)
        places = (x.address(line, k) for line in range(0, lines, 16))
        quads = [load_matrices(*place, 4, not x.spec.deep) for place in places]
        return [pair for quad in quads for pair in (quad[:2], quad[2:])]

    def add_product(self, x: list[Any], y: list[Any], sums: Sums) -> list[Value]:
        kind = self.spec.tile.math
        if self.spec.architecture >= 80:
            return mma((16, 8, self.step), kind, x, y, sums)
        return mma((16, 8, 8), kind, x[2:], y[1:], mma((16, 8, 8), kind, x[:2], y[:1], sums))


class Elements(Fragments):
    """TF32, and float64 sums of float64 or float32."""

    step = 8

    def __init__(self, spec: TiledKernel) -> None:
        super().__init__(spec)
        self.kind = "tf32" if spec.tile.math == "tf32" else "f64"

    def zeros(self) -> Sums:
        sums = super().zeros()
        return sums if self.kind == "tf32" else tuple(x.astype(np.float64) for x in sums)

    def read(self, x: Shared, lines: int, k: int) -> list[list[Any]]:
        x = x.at(self.lane >> 2, self.lane & 3)
        convert = round_to_tf32 if self.kind == "tf32" else lambda y: y.astype(np.float64)
        return [[convert(*x.run(line, i, 1)) for i in (k, k + 4)] for line in range(0, lines, 8)]

    def add_product(self, x: list[Any], y: list[Any], sums: Sums) -> list[Value]:
        if self.kind == "tf32":
            return mma((16, 8, 8), self.kind, x, y, sums)
        return mma_doubles(x, y, sums, self.spec.architecture)


class Split(Fragments):
    """float32, split as it is read.

    Tensor cores truncate, so each step joins the total by a rounded addition, and the next step
    starts from what that rounded off.
    """

    held = 8

    def pair(self, x: Shared, line: int, k: int) -> list[Value]:
        return x.run(line, k, 2) if x.spec.deep else x.run(line, k, 1) + x.run(line, k + 1, 1)

    def read(self, x: Shared, lines: int, k: int) -> list[list[Any]]:
        x = x.at(self.lane >> 2, (self.lane & 3) * 2)
        return [
            [split_pair("bf16", 3, *(y * LIFT for y in self.pair(x, line, i))) for i in (k, k + 8)]
            for line in range(0, lines, 8)
        ]

    def add_product(self, x: list[Any], y: list[Any], sums: Sums) -> list[Value]:
        before, part = sums[:4], list(sums[4:])
        for i, j in PRODUCTS[3]:
            part = mma((16, 8, 16), "bf16", [w[i] for w in x], [w[j] for w in y], part)
        after = [total + fresh for total, fresh in zip(before, part, strict=True)]
        terms = zip(part, before, after, strict=True)
        return after + [fresh - (new - old) for fresh, old, new in terms]


MATHS: dict[str, type[Math]] = {
    "fma": Plain, "split": Split, "tf32": Elements, "f64": Elements, "wide": Elements,
    **dict.fromkeys(PACKED_MATHS, Words),
}  # fmt: skip
