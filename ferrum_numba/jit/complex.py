"""Complex numbers whose parts are staged values, NumPy arrays or Python floats."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any


def _is(part: Any, number: float) -> bool:
    return isinstance(part, int | float) and part == number


def _add(a: Any, b: Any) -> Any:
    return b if _is(a, 0) else a if _is(b, 0) else a + b


def _subtract(a: Any, b: Any) -> Any:
    return a if _is(b, 0) else -b if _is(a, 0) else a - b


def _multiply(a: Any, b: Any) -> Any:
    if _is(a, 0) or _is(b, 0):
        return 0.0
    return b if _is(a, 1) else a if _is(b, 1) else a * b


@dataclass(frozen=True, eq=False)
class Complex:
    """A part that is the Python number 0 is absent: padding and real input cost no arithmetic."""

    real: Any
    imag: Any = 0.0

    def __add__(self, other: Complex) -> Complex:
        return Complex(_add(self.real, other.real), _add(self.imag, other.imag))

    def __sub__(self, other: Complex) -> Complex:
        return Complex(_subtract(self.real, other.real), _subtract(self.imag, other.imag))

    def __neg__(self) -> Complex:
        return Complex(-self.real, -self.imag)

    def __mul__(self, other: Any) -> Complex:
        """The product with a Complex, a Python complex or a real of any kind."""
        if not isinstance(other, Complex | complex):
            return Complex(_multiply(self.real, other), _multiply(self.imag, other))
        return Complex(
            _subtract(_multiply(self.real, other.real), _multiply(self.imag, other.imag)),
            _add(_multiply(self.real, other.imag), _multiply(self.imag, other.real)),
        )

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imag)

    def times_i(self) -> Complex:
        return Complex(-self.imag, self.real)

    def times_minus_i(self) -> Complex:
        return Complex(self.imag, -self.real)
