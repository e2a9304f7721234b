"""What a window does to staged numbers, on a GPU's registers and a CPU's vectors alike."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.core.dtypes import DType
from ferrum_numba.jit.boundaries import folded, is_inside, is_stored
from ferrum_numba.jit.bundles import each, leaves
from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.control import Condition, both, loop, where
from ferrum_numba.jit.functions import absolute, convert, multiply_add, rounded_product
from ferrum_numba.jit.memory import decode, encode, from_bits, to_bits
from ferrum_numba.jit.native import branch
from ferrum_numba.jit.trace import on_gpu
from ferrum_numba.jit.values import Value, constant, select
from ferrum_numba.ndimage.stencils.frames import Axis
from ferrum_numba.ndimage.stencils.problem import NEGLIGIBLE, Rule
from ferrum_numba.ndimage.stencils.taps import RUN_BYTES, Piece, Run, piece_bytes

Word = Callable[[Value, int], Value]  # reads an int64 of a table, at an address plus an offset


def _quotient(total: Value, divisor: Value) -> Value:
    """A GPU's division is a long call for a zero, and one correction is exact for so few bits."""
    if not on_gpu():
        return total / divisor
    inverse = 1 / divisor * (1 - float(np.finfo(total.dtype).eps))  # so that nothing overflows
    rough = rounded_product(total, inverse)
    rest = multiply_add(-rough, divisor, total)
    return select(rest == rest, multiply_add(rest, inverse, rough), rough)


class Form(NamedTuple):
    """The dtypes that a kernel reads and writes, and the rule of each of its passes."""

    source: DType
    result: DType
    rules: tuple[Rule, ...]

    @property
    def dtype(self) -> DType:
        return self.rules[0].dtype

    def _like(self, stored: DType) -> DType:
        return np.result_type(self.dtype, 1j) if stored.kind == "c" else self.dtype

    @property
    def element(self) -> DType:
        """The dtype of the input in a kernel's buffer."""
        return self._like(self.source)

    @property
    def total(self) -> DType:
        return self._like(self.result)

    def entered(self, number: Any) -> Any:
        return each(lambda part: convert(part, self.dtype), number)

    def fill(self, bits: Sequence[Value]) -> Any:
        real, imag = (from_bits([word], self.dtype) for word in bits)
        return Complex(real, imag) if self.source.kind == "c" else real

    def identity(self, lanes: int = 1) -> Any:
        """What a window starts from. Among floats the extremes ignore NaN, so that serves."""
        method, number = self.rules[0].method, 0.0
        if method != "sum":
            is_float = self.dtype.kind == "f"
            number = math.nan if is_float else getattr(np.iinfo(self.dtype), _OTHER[method])
        start = constant(number, self.dtype, lanes)
        return Complex(start, start) if self.result.kind == "c" else start

    def _cast(self, total: Value) -> Value:
        """As C casts it. SciPy's bool is a byte."""
        if self.result.kind not in "biu" or total.dtype.kind != "f":
            return total
        return convert(total, np.dtype(np.uint8) if self.result.kind == "b" else self.result)

    def bits_of(self, fill: complex) -> tuple[int, int]:
        return to_bits(fill.real, self.dtype), to_bits(fill.imag, self.dtype)

    def finished(self, total: Any, divisor: Value, position: int = -1) -> Any:
        """A pass's result, ready to be stored."""
        if self.rules[position].divides:
            total = each(lambda part: _quotient(part, from_bits([divisor], self.dtype)), total)
        return each(self._cast, total)

    def handed_on(self, total: Any, divisor: Value) -> Any:
        """The first pass's result, as if the second had read it from an array."""
        number = self.finished(total, divisor, 0)
        if self.result.kind not in "bc":
            number = decode(encode(number, self.result), self.result)
        return self.entered(number)


_OTHER = {"min": "max", "max": "min"}


def combined(rule: Rule, total: Any, term: Any) -> Any:
    if total is None or rule.method == "sum":
        return term if total is None else total + term
    if rule.dtype.kind == "f" and on_gpu():
        return (ptx.smaller_number if rule.method == "min" else ptx.larger_number)(total, term)
    better = select(total < term if rule.method == "min" else total > term, total, term)
    may_be_nan = rule.dtype.kind == "f" and rule.wraps is None
    return select(term == term, better, total) if may_be_nan else better


class Weight(NamedTuple):
    """A tap's weight in the rule's dtype, and whether the tap counts."""

    value: Any = None
    counts: Condition = True

    @staticmethod
    def of(rule: Rule, stored: Any) -> Weight:
        if rule.skips and rule.method != "sum":  # a footprint
            return Weight(None, stored != 0)
        value = each(lambda part: convert(part, rule.dtype), stored)
        if rule.conjugates:
            value = value.conjugate()
        if not rule.skips:
            return Weight(value)
        sizable = [absolute(part) > NEGLIGIBLE for part in leaves(value)]
        return Weight(value, sizable[0] | sizable[-1])


def _with_product(rule: Rule, total: Any, x: Any, weight: Any) -> Any:
    if isinstance(x, Complex) and isinstance(weight, Complex):  # as four fused operations
        return total + x * weight.real + x.times_i() * weight.imag
    if rule.exact:
        return combined(rule, total, rounded_product(x, weight))
    product = weight * x if isinstance(weight, Complex) else x * weight
    is_widened = isinstance(total, Complex) and not isinstance(product, Complex)
    return combined(rule, total, Complex(product) if is_widened else product)


def _wrapped(x: Value, dtype: DType, wanted: Condition) -> Value:
    """A sum of two integers, as it overflows their dtype."""
    limits = np.iinfo(dtype)
    period = where(wanted, constant(2.0**limits.bits, x.dtype), constant(0, x.dtype))
    x = x - select(x > float(limits.max), period, 0.0)
    return x + select(x < float(limits.min), period, 0.0)


def tapped(
    rule: Rule, total: Any, x: Any, weight: Weight, sign: Any = 0, partner: Any = None
) -> Any:
    """The total, which may be None, after one more tap. `partner()` reads a paired element."""
    if rule.is_paired and (isinstance(sign, Value) or sign):
        x = x + partner() * sign
    if rule.method == "sum":
        return where(weight.counts, _with_product(rule, total, x, weight.value), total)
    if rule.wraps is not None and rule.wraps == np.uint64:
        x = _wrapped(x, rule.wraps, sign != 0)  # a negative fill, before a sum that does not wrap
    if weight.value is not None:
        x = x + weight.value
    if rule.wraps is not None:
        x = _wrapped(x, rule.wraps, sign == 0)
    return where(weight.counts, combined(rule, total, x), total)


def located(axis: Axis, index: Value) -> tuple[Value, Condition]:
    """The int64 place that is read for an index, and whether it stands there, or the fill does."""
    size, mode = axis.size.astype(index.dtype), axis.mode.astype(np.int32)
    place = branch(is_inside(index, size), lambda: index, lambda: folded(index, size, mode))
    return place.astype(np.int64), is_stored(index, size, mode)


def plane_of(x: Value, outer: Sequence[Axis], indices: Sequence[Value]) -> tuple[Value, Condition]:
    """The address of the input's plane at these indices, and whether it is not all fill."""
    stored: Condition = True
    for axis, index in zip(outer, indices, strict=True):
        place, is_there = located(axis, index)
        x, stored = x + place * axis.step, both(stored, is_there)
    return x, stored


def piece_at(address: Value, word: Word) -> Piece:
    return Piece(*(word(address, 8 * i) for i in range(len(Piece._fields))))


def pieces(table: Value, axes: int, word: Word) -> Iterator[tuple[Piece, list[Value], Value]]:
    """A run-time loop over the pieces, their corners, and whether each is the first."""
    for at in loop(8, word(table, 0), piece_bytes(axes), rolled=True):
        corner = [word(table + at, piece_bytes(axis)) for axis in range(axes)]
        yield piece_at(table + at, word), corner, at == 8


def runs(table: Value, piece: Piece, word: Word) -> Iterator[Run]:
    """A run-time loop."""
    for at in loop(piece.first_run, piece.last_run, RUN_BYTES, rolled=True):
        yield Run(*(word(table + at, offset) for offset in range(0, RUN_BYTES, 8)))
