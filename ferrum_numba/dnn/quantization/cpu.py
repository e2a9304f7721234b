"""The quantized linear layer on the CPU: dot products of rows with lines that stay packed."""

from __future__ import annotations

import math
import operator
from collections import namedtuple
from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrum_numba.backends.cpu.kernels import vector_bytes
from ferrum_numba.backends.cpu.linking import cpu_plan
from ferrum_numba.backends.cpu.pool import threads_for
from ferrum_numba.backends.cpu.program import Counter, Kernel, Linear, Slot, Stage
from ferrum_numba.core.dtypes import DType, dtype_named
from ferrum_numba.core.integers import power_of_two
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.dnn.quantization.formats import Format, Minifloat, as_read
from ferrum_numba.dnn.quantization.linear import Layer, Sizes, sizes_of, through_gemm
from ferrum_numba.jit import simd
from ferrum_numba.jit.bundles import Carried, each
from ferrum_numba.jit.control import loop, minimum, where
from ferrum_numba.jit.memory import decode, gather, load
from ferrum_numba.jit.values import Value, constant, shuffle

_LINES, _ROWS = 4, 4  # whose sums are in registers together
_MOST_ROWS = 16
_WEIGHTS_PER_CALL, _WEIGHTS_PER_THREAD = 1 << 16, 1 << 19
_LEAST_LANES = 4
_CHAIN = 1024  # of depth: two short chains of additions round less than one long one
_ADDRESSES = "x", "data", "scale", "tensor_scale", "bias", "out"

Values = list[Value]


@dataclass(frozen=True)
class DotsKernel(Kernel):
    """`rows` rows from `top`, by lines `first` to `stop`. Past the last, it is repeated."""

    format: Format
    dtype: DType
    scale_dtype: DType
    has_bias: bool
    rows: int
    lanes: int

    Arguments = namedtuple("Arguments", [*_ADDRESSES, "top", "first", "stop", *Sizes._fields])  # type: ignore[misc]

    def _values(self, address: Value) -> Value:
        element, lanes = self.format.element, self.lanes
        stored = load(address, np.uint8, lanes // self.format.per_byte)
        if element.bits == 8 and isinstance(element, Minifloat):
            return decode(stored, dtype_named(self.format.data))
        if element.bits == 8:
            return element.decode(stored.astype(np.int32))
        if lanes == 16:
            doubled = shuffle([lane // 2 for lane in range(lanes)], stored).astype(np.int32)
            codes = doubled >> simd.constants([0, 4] * (lanes // 2), np.int32)
            return simd.permuted(element.decode(simd.constants(range(16), np.int32)), codes & 15)
        word = load(address, f"u{lanes // 2}").astype(np.int32).broadcast(lanes)
        codes = word >> simd.constants(range(0, 4 * lanes, 4), np.int32)
        if lanes < 8 or not isinstance(element, Minifloat):
            return element.decode(codes)
        sizes = simd.permuted(element.decode(simd.constants(range(8), np.int32)), codes & 7)
        return (sizes.view(np.int32) | codes >> 3 << 31).view(np.float32)

    def _scale(self, address: Value) -> Value:
        stored = simd.load_elements(address, self.scale_dtype)
        if not self.format.has_tensor_scale:
            return self.format.decode_scale(stored)
        every_code = np.arange(256, dtype=np.uint8).view(dtype_named(self.format.scale))
        return gather(every_code.astype(np.float32), self.format.scale, stored.astype(np.int64))

    def _zeros(self) -> Carried:
        return Carried(((constant(0, np.float32, self.lanes),) * self.rows,) * _LINES)

    def _sums(self, given: Any, rows: Values, lines: Values) -> Any:
        totals = self._zeros()
        scales = [given.scale + line // given.height * given.scale_pitch for line in lines]
        for start in loop(0, given.k, _CHAIN):
            depth = start, minimum(start + _CHAIN, given.k)
            chain = self._chain(given, rows, lines, scales, *depth)
            totals.set(each(operator.add, totals.get(), chain))
        return totals.get()

    def _chain(
        self, given: Any, rows: Values, lines: Values, scales: Values, start: Value, stop: Value
    ) -> Any:
        size, sums = self.dtype.itemsize, self._zeros()
        for group in loop(start // given.group, (stop - 1) // given.group + 1):
            left, right = group * given.group, (group + 1) * given.group
            factors = [self._scale(first + group * self.scale_dtype.itemsize) for first in scales]
            for k in loop(where(left > start, left, start), minimum(right, stop), self.lanes, True):
                starts = (given.x + row * given.x_pitch + k * size for row in rows)
                inputs = [simd.load_elements(at, self.dtype, self.lanes) for at in starts]
                column, added = given.data + (k >> self.format.per_byte - 1), []
                for line, factor, own in zip(lines, factors, sums.get(), strict=True):
                    weights = self._values(column + line * given.data_pitch) * factor
                    added.append(tuple(s + weights * x for s, x in zip(own, inputs, strict=True)))
                sums.set(tuple(added))
        return sums.get()

    def emit(self, given: Any) -> None:
        rows = [minimum(given.top + i, given.m - 1) for i in range(self.rows)]
        for first in loop(given.first, minimum(given.stop, given.n), _LINES):
            lines = [minimum(first + i, given.n - 1) for i in range(_LINES)]
            for line, own in zip(lines, self._sums(given, rows, lines), strict=True):
                for row, total in zip(rows, map(simd.folded, own), strict=True):
                    if self.format.has_tensor_scale:
                        total *= load(given.tensor_scale, np.float32)
                    if self.has_bias:
                        total += simd.load_elements(given.bias + line * given.bias_step, self.dtype)
                    target = given.out + (row * given.n + line) * self.dtype.itemsize
                    simd.store_elements(target, self.dtype, total)


def plan(task: Task[Layer]) -> Plan:
    layer, sizes, slots = task.problem, sizes_of(task), len(task.inputs) + 1
    lanes = math.gcd(vector_bytes() // 4, sizes.group) if sizes else 0
    if not sizes or sizes.m > _MOST_ROWS or lanes < _LEAST_LANES:
        return through_gemm(task)
    rows = min(_ROWS if vector_bytes() == 64 else 2, power_of_two(sizes.m))
    kernel = DotsKernel(
        layer.format, layer.dtype, as_read(task.inputs[2].dtype), layer.has_bias, rows, lanes
    )
    lines = _LINES * -(-_WEIGHTS_PER_CALL // (_LINES * sizes.k))
    down, across = Counter(-(-sizes.m // rows)), Counter(-(-sizes.n // lines))
    addresses = (Linear.of(Slot(slot)) for slot in (0, 1, 2, 3, slots - 2, slots - 1))
    first = Linear.of(across) * lines
    call = kernel(*addresses, Linear.of(down) * rows, first, first + lines, *sizes)
    threads = threads_for(sizes.m * sizes.n * sizes.k, _WEIGHTS_PER_THREAD)
    return cpu_plan("dequantized in registers", [[Stage((down, across), (call,), threads)]], slots)
