"""Index arithmetic whose ranges are known while compiling.

An `Index` is a constant plus multiples of bounded, non-negative atoms. Knowing the bounds lets
division, remainder and comparison resolve at compile time, and keeping the constant apart lets it
become the immediate offset of a load. An Index is only a formula: it can be staged into a kernel,
or evaluated on NumPy arrays by a planner that wants to see the access pattern.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ferrum_numba.jit.trace import remember
from ferrum_numba.jit.values import Value, constant


@dataclass(frozen=True)
class Symbol:
    """A run-time integer in range(count); `emit` stages it."""

    emit: Callable[[], Value]
    count: int


@dataclass(frozen=True)
class _Quotient:
    dividend: Index
    divisor: int
    count: int


@dataclass(frozen=True)
class _Remainder:
    dividend: Index
    count: int


_Atom = Symbol | _Quotient | _Remainder


def _atom_value(atom: _Atom, evaluate: Callable[[Index], Any]) -> Any:
    assert not isinstance(atom, Symbol)
    dividend = evaluate(atom.dividend)
    return dividend // atom.divisor if isinstance(atom, _Quotient) else dividend % atom.count


@dataclass(frozen=True, eq=False)
class Index:
    terms: tuple[tuple[_Atom, int], ...] = ()
    offset: int = 0
    __array_ufunc__ = None  # so that `np.int64(2) * index` reaches __rmul__

    @staticmethod
    def of(atom: _Atom) -> Index:
        return Index(((atom, 1),) if atom.count > 1 else ())

    @cached_property
    def _hash(self) -> int:
        return hash((self.terms, self.offset))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        """Whether two formulas are the same. Comparing with a number would drop a branch."""
        if isinstance(other, Index):
            return self.offset == other.offset and self.terms == other.terms
        if not isinstance(other, int | np.integer | Value):
            return NotImplemented
        if self.terms or isinstance(other, Value):
            raise TypeError("an Index is not known while compiling; use < and >, or .staged() ==")
        return bool(self.offset == other)

    def __bool__(self) -> bool:
        return self != 0

    @cached_property
    def low(self) -> int:
        return self.offset + sum(min(0, factor * (atom.count - 1)) for atom, factor in self.terms)

    @cached_property
    def high(self) -> int:
        return self.offset + sum(max(0, factor * (atom.count - 1)) for atom, factor in self.terms)

    @property
    def varying(self) -> Index:
        """This index without its constant."""
        return Index(self.terms)

    def __add__(self, other: Any) -> Any:
        if isinstance(other, Value):
            return self.staged() + other
        if isinstance(other, int | np.integer):
            return Index(self.terms, self.offset + int(other))
        factors = dict(self.terms)
        for atom, factor in other.terms:
            factors[atom] = factors.get(atom, 0) + factor
        for atom, factor in factors.items():  # x // d * d + x % d is x
            if factor and isinstance(atom, _Remainder):
                divisor = atom.count
                quotient = _Quotient(atom.dividend, divisor, atom.dividend.high // divisor + 1)
                if factors.get(quotient) == factor * divisor:
                    rest = tuple(
                        term for term in factors.items() if term[0] not in (atom, quotient)
                    )
                    return Index(rest, self.offset + other.offset) + atom.dividend * factor
        return Index(tuple(term for term in factors.items() if term[1]), self.offset + other.offset)

    def __mul__(self, other: Any) -> Any:
        if not isinstance(other, int | np.integer):
            return self.staged() * staged(other)
        other = int(other)
        terms = tuple((atom, factor * other) for atom, factor in self.terms if other)
        return Index(terms, self.offset * other)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Index:
        return self * -1

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __divmod__(self, divisor: int) -> tuple[Index, Index]:
        whole = tuple((atom, f // divisor) for atom, f in self.terms if f % divisor == 0)
        rest = Index(tuple(term for term in self.terms if term[1] % divisor), self.offset)
        carried = rest.low // divisor
        quotient, rest = Index(whole, carried), rest - carried * divisor
        if rest.high < divisor:
            return quotient, rest
        for _, step in rest.terms:  # (step * a + b) // divisor ignores b when b < step
            if step > 1 and divisor % step == 0:
                steps, within = divmod(rest, step)
                upper, lower = divmod(steps, divisor // step)
                if not any(isinstance(a, _Remainder) and a.count == step for a, _ in within.terms):
                    return quotient + upper, lower * step + within
        quotient += Index.of(_Quotient(rest, divisor, rest.high // divisor + 1))
        return quotient, Index.of(_Remainder(rest, divisor))

    def __floordiv__(self, divisor: int) -> Index:
        return divmod(self, divisor)[0]

    def __mod__(self, divisor: int) -> Index:
        return divmod(self, divisor)[1]

    def __lt__(self, other: Any) -> bool | Value:
        """A Python bool wherever the ranges decide."""
        if isinstance(other, Value):
            return self.varying.staged() < other - self.offset
        gap = self - other
        if gap.high < 0 or gap.low >= 0:
            return gap.high < 0
        return gap.varying.staged() < -gap.offset

    def __le__(self, other: Any) -> bool | Value:
        return self - 1 < other

    def __gt__(self, other: Any) -> bool | Value:
        return -self < -other

    def __ge__(self, other: Any) -> bool | Value:
        return -self <= -other

    def evaluate(self, symbols: Mapping[Symbol, Any]) -> Any:
        """The value for given numbers or NumPy arrays."""

        def value(atom: _Atom) -> Any:
            if isinstance(atom, Symbol):
                return symbols[atom]
            return _atom_value(atom, lambda index: index.evaluate(symbols))

        return sum((factor * value(atom) for atom, factor in self.terms), self.offset)

    def staged(self) -> Value:
        """The value as an int32 register."""
        return remember(self, self._emit)

    def _emit(self) -> Value:
        if not self.terms:
            return constant(self.offset, np.int32)
        if self.offset:
            return self.varying.staged() + self.offset
        atom, factor = self.terms[-1]
        if len(self.terms) > 1:
            return Index(self.terms[:-1]).staged() + Index(self.terms[-1:]).staged()
        if factor != 1:
            return Index.of(atom).staged() * factor
        if isinstance(atom, Symbol):
            return atom.emit().astype(np.int32)
        return _atom_value(atom, lambda index: index.staged().view(np.uint32)).view(np.int32)


def staged(number: Any) -> Any:
    """An Index as a register, or as an int if it is constant; anything else as it is."""
    if isinstance(number, Index):
        return number.staged() if number.terms else number.offset
    return number
