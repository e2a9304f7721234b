"""The FFT's core with fewer instructions, for kernels that memory does not hold back.

A radix that is a power of two is split into butterflies of two, a + w b and a - w b. Each takes six
fused multiply-adds, and its w includes the stage's twiddle.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.plans import Table
from ferrum_numba.fft.butterflies import rotate
from ferrum_numba.fft.cuda.cores import CORES, Stockham, core_tables, rounded
from ferrum_numba.fft.cuda.memories import look_up
from ferrum_numba.fft.cuda.slots import Slot
from ferrum_numba.fft.cuda.specs import Core
from ferrum_numba.fft.cuda.twiddles import fetched_powers
from ferrum_numba.fft.cuda.workspace import Workspace
from ferrum_numba.fft.roots import Array, unit_root, unit_roots
from ferrum_numba.jit.bundles import each
from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.functions import multiply_add
from ferrum_numba.jit.trace import remember
from ferrum_numba.jit.values import Value, constant

Pair = tuple[Complex, Complex]


def _by_halves(
    x: list[Complex], pair: Callable[[Complex, Complex, int, int], Pair]
) -> list[Complex]:
    n = len(x)
    if n == 1:
        return x
    halves = zip(_by_halves(x[::2], pair), _by_halves(x[1::2], pair), strict=True)
    low, high = zip(*(pair(a, b, k, n) for k, (a, b) in enumerate(halves)), strict=True)
    return [*low, *high]


def _constant_pair(a: Complex, b: Complex, k: int, n: int) -> Pair:
    """The root's larger part is taken out as a factor (Linzer and Feig)."""
    if 4 * k % n == 0:
        turned = rotate(b, k, n)
    else:
        root = unit_root(k, n)
        larger = max(root.real, root.imag, key=abs)
        turned = b * complex(root.real / larger, root.imag / larger) * larger
    return a + turned, a - turned


def _roots(radix: int) -> list[tuple[int, int]]:
    """Root k of order n, for the butterflies that are not a quarter turn from an earlier one."""
    orders = (2 << bit for bit in range(radix.bit_length() - 1))
    return [(k, n) for n in orders for k in range(max(1, n // 4))]


def _stages(radices: Sequence[int]) -> list[tuple[int, int]]:
    """The span and the radix of each stage that has twiddles."""
    return [(math.prod(radices[:i]), radices[i]) for i in range(1, len(radices))]


def _table(radices: Sequence[int]) -> Array:
    """For each stage after the first, each root times the twiddle of each position in the span."""
    parts = [
        unit_roots(np.arange(span) + k * span, n * span)
        for span, radix in _stages(radices)
        for k, n in _roots(radix)
    ]
    return np.concatenate([np.zeros(0, complex), *parts])


class _Fused(Stockham):
    def _twiddles(
        self, table: Value, start: int, span: int, radix: int, butterfly: list[Slot]
    ) -> list[Complex]:
        position, precision = butterfly[0].index % span, self.space.precision
        earlier = (each for each in _stages(self.core.radices) if each[0] < span)
        first = sum(each_span * each_radix // 2 for each_span, each_radix in earlier)
        rows = range(first, first + span * radix // 2, span)
        return remember(
            (table, span, position),
            lambda: [look_up(table, position + row, precision) for row in rows],
        )

    def _butterfly(self, values: list[Complex], twiddles: list[Complex] | None) -> list[Complex]:
        if twiddles is None:
            return _by_halves(values, _constant_pair)
        two = constant(2, self.space.precision)
        roots = dict(zip(_roots(len(values)), twiddles, strict=True))

        def pair(a: Complex, b: Complex, k: int, n: int) -> Pair:
            w = roots[k, n] if 4 * k < n else roots[k - n // 4, n].times_minus_i()
            total = a + b * w.real + b.times_i() * w.imag
            return total, each(lambda x, y: multiply_add(x, two, -y), a, total)

        return _by_halves(values, pair)


def is_fused(core: Core) -> bool:
    return core.method == "stockham" and core.size.bit_count() == 1


def tables(core: Core, precision: DType) -> tuple[Table, ...]:
    if is_fused(core):
        return (rounded(precision, Table(_table, (core.radices,))),)
    return core_tables(core, precision, filtering=False)


def on_chip(core: Core, space: Workspace, tables: Sequence[Value]) -> Stockham:
    return (_Fused if is_fused(core) else CORES[core.method])(core, space, tables)


def twiddles_held(core: Core, width: int) -> int:
    """By each thread after `fetch_twiddles`. Rounds share theirs if the span divides the width."""
    return sum(
        (-(-core.size // radix // width) if width % span else 1)
        * (radix // 2 if is_fused(core) else radix - 1)
        for span, radix in _stages(core.radices)
    )


def fetch_twiddles(core: Stockham) -> None:
    """Before a loop, so that its transforms find them in registers."""
    start = 0
    for span, radix in _stages(core.core.radices):
        for butterfly in core.space.team.butterflies(core.length, radix, across=False):
            core._twiddles(core.tables[0], start, span, radix, butterfly)
        start += span * len(fetched_powers(radix))
