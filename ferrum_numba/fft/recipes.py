"""Every transform as a gather, one forward complex FFT, and a scatter.

A recipe holds no length, so the CPU can compile it once for all lengths of one parity. Indices are
ints, `Index`es or staged values. Constant factors are left to `gain`, which joins the scale.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from ferrum_numba.fft.line import Line
from ferrum_numba.fft.roots import Roots
from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.control import Condition, both, either, where


class Recipe:
    """With `paired`, `scatter_pair` takes the place of `scatter`."""

    real_input: ClassVar[bool] = True
    real_output: ClassVar[bool] = True

    @property
    def paired(self) -> bool:
        return False

    @property
    def paired_input(self) -> bool:
        """Whether `gather_pair` can do the work of two `gather`s at the cost of one."""
        return False

    @property
    def hermitian(self) -> bool:
        """Whether the FFT's input is real, so that `scatter` ignores elements past size // 2."""
        return False

    @property
    def gain(self) -> float:
        return 1.0

    def size(self, n: Any) -> Any:
        """The length of the complex FFT."""
        return n

    def input_length(self, n: Any) -> Any:
        return n

    def output_length(self, n: Any) -> Any:
        return n

    def roots(self, n: int) -> tuple[Roots, ...]:
        """What `line.root(which, k)` gives."""
        return ()

    def gather(self, line: Line, k: Any) -> Complex:
        """Element k of the FFT's input."""
        raise NotImplementedError

    def gather_pair(self, line: Line, k: Any) -> tuple[Complex, Complex]:
        """Elements k and size - k of the FFT's input; for k = 0 ignore the second."""
        raise NotImplementedError

    def scatter(self, line: Line, k: Any, z: Complex) -> None:
        """Write what follows from element k of the FFT's output."""
        raise NotImplementedError

    def scatter_pair(self, line: Line, k: Any, z: Complex, mirror: Complex) -> None:
        """The same for elements k and -k modulo the size, for k up to and including size // 2."""
        raise NotImplementedError


def swapped(z: Complex) -> Complex:
    """Swapping the parts before and after a forward FFT makes it an inverse one, at no cost."""
    return Complex(z.imag, z.real)


def _real_where(condition: Condition, z: Complex) -> Complex:
    return Complex(z.real, where(condition, 0.0, z.imag))


@dataclass(frozen=True)
class ComplexTransform(Recipe):
    inverse: bool

    real_input = False
    real_output = False

    def gather(self, line: Line, k: Any) -> Complex:
        return swapped(line.read(k)) if self.inverse else line.read(k)

    def scatter(self, line: Line, k: Any, z: Complex) -> None:
        line.write(k, swapped(z) if self.inverse else z)


@dataclass(frozen=True)
class _ThroughReals(Recipe):
    """Rests on a real transform, which takes half as long a complex FFT if its length is even."""

    even: bool

    def period(self, n: Any) -> Any:
        """The length of the real transform."""
        return n

    def size(self, n: Any) -> Any:
        return self.period(n) // 2 if self.even else self.period(n)


@dataclass(frozen=True)
class _FromReals(_ThroughReals):
    """Subclasses supply the real sequence and take its half spectrum."""

    def sample(self, line: Line, i: Any) -> Any:
        raise NotImplementedError

    def emit(self, line: Line, k: Any, value: Complex, valid: Condition) -> None:
        raise NotImplementedError

    @property
    def paired(self) -> bool:
        return self.even

    @property
    def hermitian(self) -> bool:
        return not self.even

    @property
    def gain(self) -> float:
        return 0.5 if self.even else 1.0

    def roots(self, n: int) -> tuple[Roots, ...]:
        return (Roots(self.period(n), self.size(n) // 2 + 1 if self.even else 0),)

    def gather(self, line: Line, k: Any) -> Complex:
        if self.even:
            return Complex(self.sample(line, 2 * k), self.sample(line, 2 * k + 1))
        return Complex(self.sample(line, k))

    def scatter(self, line: Line, k: Any, z: Complex) -> None:
        self.emit(line, k, _real_where(k < 1, z), 2 * k < self.period(line.n))

    def scatter_pair(self, line: Line, k: Any, z: Complex, mirror: Complex) -> None:
        size = self.size(line.n)
        evens = z + mirror.conjugate()
        odds = (z - mirror.conjugate()).times_minus_i() * line.root(0, k)
        self.emit(line, k, _real_where(k < 1, evens + odds), True)
        self.emit(line, size - k, _real_where(k < 1, (evens - odds).conjugate()), 2 * k < size)


@dataclass(frozen=True)
class _ToReals(_ThroughReals):
    """Subclasses supply a half spectrum and take the real sequence."""

    def bin(self, line: Line, k: Any) -> Complex:
        raise NotImplementedError

    def emit(self, line: Line, i: Any, value: Any) -> None:
        raise NotImplementedError

    @property
    def paired_input(self) -> bool:
        return self.even

    def roots(self, n: int) -> tuple[Roots, ...]:
        return (Roots(self.period(n), self.size(n) if self.even else 0, step=-1),)

    def gather_pair(self, line: Line, k: Any) -> tuple[Complex, Complex]:
        low, high = (_real_where(k < 1, self.bin(line, i)) for i in (k, self.size(line.n) - k))
        evens = low + high.conjugate()
        odds = (low - high.conjugate()).times_i() * line.root(0, k)
        return swapped(evens + odds), swapped((evens - odds).conjugate())

    def gather(self, line: Line, k: Any) -> Complex:
        if self.even:
            return self.gather_pair(line, k)[0]
        stored = 2 * k < line.n
        z = _real_where(k < 1, self.bin(line, where(stored, k, line.n - k)))
        return swapped(Complex(z.real, where(stored, z.imag, -z.imag)))

    def scatter(self, line: Line, k: Any, z: Complex) -> None:
        if self.even:
            self.emit(line, 2 * k, z.imag)
            self.emit(line, 2 * k + 1, z.real)
        else:
            self.emit(line, k, z.imag)


@dataclass(frozen=True)
class RealForward(_FromReals):
    """rfft, or ihfft with `conjugate`. With `whole`, the mirrored half is written too."""

    conjugate: bool = False
    whole: bool = False

    real_output = False

    def output_length(self, n: Any) -> Any:
        return n if self.whole else n // 2 + 1

    def sample(self, line: Line, i: Any) -> Any:
        return line.read(i).real

    def gather(self, line: Line, k: Any) -> Complex:
        return line.read_pair(k) if self.even else super().gather(line, k)

    def emit(self, line: Line, k: Any, value: Complex, valid: Condition) -> None:
        value = value.conjugate() if self.conjugate else value
        line.write(k, value, valid)
        if self.whole:
            line.write(line.n - k, value.conjugate(), both(valid, both(k > 0, 2 * k < line.n)))


@dataclass(frozen=True)
class RealBackward(_ToReals):
    """irfft, or hfft with `conjugate`."""

    conjugate: bool = False

    real_input = False

    def input_length(self, n: Any) -> Any:
        return n // 2 + 1

    def bin(self, line: Line, k: Any) -> Complex:
        return line.read(k).conjugate() if self.conjugate else line.read(k)

    def emit(self, line: Line, i: Any, value: Any) -> None:
        line.write(i, Complex(value))

    def scatter(self, line: Line, k: Any, z: Complex) -> None:
        if self.even:
            line.write_pair(k, swapped(z))
        else:
            super().scatter(line, k, z)


def _scaled_where(condition: Condition, value: Any, factor: float) -> Any:
    return value if condition is False else where(condition, value * factor, value)


def _alternating(index: Any, value: Any) -> Any:
    return where(index % 2 < 1, value, -value)


def _evens_then_odds(i: Any, n: Any) -> Any:
    """Makhoul's order: the even positions ascending, then the odd ones descending."""
    return where(2 * i < n, 2 * i, 2 * n - 1 - 2 * i)


def _reversed_if(sine: bool, n: Any) -> Callable[[Any], Any]:
    return lambda index: n - 1 - index if sine else index


@dataclass(frozen=True)
class Cosine1(_FromReals):
    """The real transform of the even extension."""

    orthogonalize: bool = False

    def period(self, n: Any) -> Any:
        return 2 * (n - 1)

    def _at_an_end(self, line: Line, index: Any) -> Condition:
        return self.orthogonalize and either(index < 1, index > line.n - 2)

    def sample(self, line: Line, i: Any) -> Any:
        index = where(i < line.n, i, self.period(line.n) - i)
        return _scaled_where(self._at_an_end(line, index), line.read(index).real, math.sqrt(2))

    def emit(self, line: Line, k: Any, value: Complex, valid: Condition) -> None:
        scaled = _scaled_where(self._at_an_end(line, k), value.real, math.sqrt(0.5))
        line.write(k, Complex(scaled), valid)


@dataclass(frozen=True)
class Sine1(_FromReals):
    """The real transform of the odd extension."""

    def period(self, n: Any) -> Any:
        return 2 * (n + 1)

    def sample(self, line: Line, i: Any) -> Any:
        rising = i <= line.n
        position = where(rising, i, self.period(line.n) - i)
        value = line.read(position - 1, both(position > 0, position <= line.n)).real
        return where(rising, value, -value)

    def emit(self, line: Line, k: Any, value: Complex, valid: Condition) -> None:
        line.write(k - 1, Complex(-value.imag), both(valid, both(k > 0, k <= line.n)))


@dataclass(frozen=True)
class Type2(_FromReals):
    """DCT-II by Makhoul's method. DST-II alternates the input's signs and reverses the output."""

    sine: bool = False
    orthogonalize: bool = False

    @property
    def gain(self) -> float:
        return 2 * super().gain

    def roots(self, n: int) -> tuple[Roots, ...]:
        return (*super().roots(n), Roots(4 * n, self.size(n) + 1))

    def sample(self, line: Line, i: Any) -> Any:
        value = line.read(_evens_then_odds(i, line.n)).real
        return where(2 * i < line.n, value, -value) if self.sine else value

    def emit(self, line: Line, k: Any, value: Complex, valid: Condition) -> None:
        if valid is False:
            return
        place, turned = _reversed_if(self.sine, line.n), value * line.root(1, k)
        first = _scaled_where(self.orthogonalize and k < 1, turned.real, math.sqrt(0.5))
        line.write(place(k), Complex(first), valid)
        distinct = both(k > 0, 2 * k < line.n)
        line.write(place(line.n - k), Complex(-turned.imag), both(valid, distinct))


@dataclass(frozen=True)
class Type3(_ToReals):
    """The transpose of `Type2`."""

    sine: bool = False
    orthogonalize: bool = False

    def roots(self, n: int) -> tuple[Roots, ...]:
        return (*super().roots(n), Roots(4 * n, n // 2 + 1, step=-1))

    def bin(self, line: Line, k: Any) -> Complex:
        place = _reversed_if(self.sine, line.n)
        first = _scaled_where(self.orthogonalize and k < 1, line.read(place(k)).real, math.sqrt(2))
        return Complex(first, -line.read(place(line.n - k), k > 0).real) * line.root(1, k)

    def emit(self, line: Line, i: Any, value: Any) -> None:
        signed = where(2 * i < line.n, value, -value) if self.sine else value
        line.write(_evens_then_odds(i, line.n), Complex(signed))


@dataclass(frozen=True)
class Type4(_ThroughReals):
    """DCT-IV between two rotations. DST-IV reverses the input and alternates the output's signs."""

    sine: bool = False

    @property
    def gain(self) -> float:
        return 2.0

    def roots(self, n: int) -> tuple[Roots, ...]:
        size = self.size(n)
        return Roots(2 * n, size), Roots(8 * n, size, step=4 if self.even else 2, start=1)

    def gather(self, line: Line, k: Any) -> Complex:
        place = _reversed_if(self.sine, line.n)
        if self.even:
            z = Complex(line.read(place(2 * k)).real, line.read(place(line.n - 1 - 2 * k)).real)
        else:
            value = line.read(place(_evens_then_odds(k, line.n))).real
            z = Complex(where(2 * k < line.n, value, -value))
        return z * line.root(0, k)

    def scatter(self, line: Line, k: Any, z: Complex) -> None:
        turned = z * line.root(1, k)
        if self.even:
            line.write(2 * k, Complex(turned.real))
            line.write(line.n - 1 - 2 * k, Complex(turned.imag if self.sine else -turned.imag))
        else:
            line.write(k, Complex(_alternating(k, turned.real) if self.sine else turned.real))
