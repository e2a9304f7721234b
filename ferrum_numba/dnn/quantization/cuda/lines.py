"""The two lines of the weight whose codes a lane holds, their scales, and the results."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.backends.cuda.division import quotient
from ferrum_numba.dnn.numbers import load_numbers, store_numbers
from ferrum_numba.dnn.quantization.cuda.halves import BFLOAT16, FLOAT16
from ferrum_numba.dnn.quantization.cuda.specs import Setting
from ferrum_numba.dnn.quantization.linear import Sizes
from ferrum_numba.jit.control import Condition, minimum
from ferrum_numba.jit.values import Value

Sums = tuple[Value, ...]


def scaled(sums: Sequence[Value], factors: Sequence[Value]) -> Sums:
    """By any factors: one for a lane's upper line, and one for its lower."""
    return tuple(x * factors[i >> 1 & 1] if factors else x for i, x in enumerate(sums))


class Lines:
    """A warp has the 16 from `left`. Scales are read for `depth` codes at a time.

    Each `span` of those lies in one group, and is at most the `longest`.
    """

    def __init__(
        self, setting: Setting, buffers: Sequence[Value], sizes: Sizes, left: Value, depth: int,
        longest: int,
    ) -> None:  # fmt: skip
        self.setting, self.buffers, self.sizes, self.depth = setting, buffers, sizes, depth
        self.m, self.n, self.k = (x.astype(np.int32) for x in sizes[:3])
        zero = (self.k >> 31 & ptx.thread_index()).view(np.uint32)
        self.half = (FLOAT16 if setting.dtype == np.float16 else BFLOAT16)._replace(zero=zero)
        self.group = 0 if setting.format.has_tensor_scale else setting.group
        self.span = math.gcd(self.group, longest)
        own = (self.clamped(left + (ptx.thread_index() >> 2 & 7) + down) for down in (0, 8))
        rows = (quotient(line.view(np.uint32), sizes.height) for line in own)
        self.scale_rows = [buffers[2] + row * sizes.scale_pitch for row in rows]

    def clamped(self, line: Value) -> Value:
        return minimum(line, self.n - 1)

    def within(self, k: Value) -> Condition:
        return not self.setting.ragged or k < self.k

    def _group_scales(self, row: Value, k: Value) -> list[Value]:
        setting, group, spans = self.setting, self.group, range(0, self.depth, self.span)
        dtype = setting.scale_dtype

        def load(at: Value, count: int, wanted: Condition) -> list[Value]:
            address = row + at.view(np.uint32) // group * dtype.itemsize
            alignment = math.gcd(setting.scale_alignment, count * dtype.itemsize)
            return load_numbers(address, 0, dtype, count, alignment, wanted, ptx.load_table)

        if self.depth % group or setting.ragged:
            return [load(k + at, 1, self.within(k + at))[0] for at in spans]
        found = load(k, self.depth // group, True)
        return [found[at // group] for at in spans]

    def _small_scales(self, row: Value, k: Value) -> list[Value]:
        return [
            ptx.load_table(row + (k >> 4), at // 16, np.uint32, 1, self.within(k + at))[0]
            for at in range(0, self.depth, 64)
        ]

    def scales(self, k: Value) -> tuple[Sums, ...]:
        """For each line, as they are stored: one for each span, or words of four for "nvfp4"."""
        if not self.group and not self.setting.format.has_tensor_scale:
            return (), ()
        read = self._group_scales if self.group else self._small_scales
        return tuple(tuple(read(row, k)) for row in self.scale_rows)

    def span_factors(self, scales: Sequence[Sums], at: int) -> list[Value]:
        decode = self.setting.format.decode_scale
        return [decode(side[at // self.span]) for side in scales if self.group]

    def last_factors(self) -> list[Value]:
        """The scales that serve whole lines."""
        format, dtype = self.setting.format, self.setting.scale_dtype
        if format.has_tensor_scale:
            return ptx.load_table(self.buffers[3], 0, np.float32) * 2
        rows = [] if self.group else self.scale_rows
        return [format.decode_scale(load_numbers(r, 0, dtype, 1, dtype.itemsize)[0]) for r in rows]

    def biases(self, line: Value, count: int) -> list[Sums]:
        """Those of so many lines, as one more part of their sums, if there are any."""
        if not self.setting.has_bias:
            return []
        dtype, step = self.setting.dtype, self.sizes.bias_step
        places = (self.buffers[-2] + self.clamped(line + i) * step for i in range(count))
        return [tuple(load_numbers(at, 0, dtype, 1, dtype.itemsize)[0] for at in places)]

    def write(self, row: Value, line: Value, parts: Sequence[Sequence[Value]]) -> None:
        """The sums of the parts, for a run of lines that divides their number."""
        dtype, totals = self.setting.dtype, [sum(x[1:], x[0]) for x in zip(*parts, strict=True)]
        target = self.buffers[-1] + (row * self.sizes.n + line) * dtype.itemsize
        wanted = (row < self.m) & (line < self.n)
        store_numbers(target, 0, dtype, totals, len(totals) * dtype.itemsize, True, wanted)
