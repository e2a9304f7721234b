"""One line of a transform as its recipe sees it: padded, shifted, weighted and scaled."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.control import Condition, both, where


class LineFunction(Protocol):
    """A user's traced `f(value, index)`; hashable, with a repr that names all it depends on."""

    @property
    def returns_complex(self) -> bool: ...

    def __call__(self, value: Complex, index: Any) -> Complex: ...


@dataclass(frozen=True)
class Extras:
    """What happens to an element between memory and the transform proper."""

    padded: bool = False  # the input is shorter than the transform
    centered: bool = False
    weighted: bool = False  # the input is multiplied by a filter's response
    prologue: LineFunction | None = None
    epilogue: LineFunction | None = None

    @property
    def reads_plainly(self) -> bool:
        return not (self.padded or self.centered or self.weighted or self.prologue)

    @property
    def writes_plainly(self) -> bool:
        return not (self.centered or self.epilogue)


class Port(Protocol):
    """A back end's access to one line, or to a vector of lines, in the working precision.

    Where `valid` is false nothing is accessed, the index may be out of range, and a load gives 0.
    A real element is a Complex without an imaginary part.
    """

    def load(self, index: Any, valid: Condition) -> Complex: ...

    def store(self, index: Any, value: Complex, valid: Condition) -> None: ...

    def load_pair(self, pair: Any) -> Complex:
        """Real elements 2 * pair and 2 * pair + 1."""

    def store_pair(self, pair: Any, value: Complex) -> None: ...

    def weight(self, index: Any, valid: Condition) -> Complex:
        """An element of the response."""

    def root(self, which: int, k: Any) -> Complex:
        """Element k of the recipe's `roots(n)[which]`."""


@dataclass(frozen=True)
class Line:
    """`n` is the transform's length and `available` the input's; both may be staged."""

    port: Port
    extras: Extras
    n: Any
    available: Any
    scale: Any

    def read(self, index: Any, valid: Condition = True) -> Complex:
        extras = self.extras
        if extras.padded:
            valid = both(valid, index < self.available)
        if extras.centered:
            index = _rolled(index, self.available)
        value = self.port.load(index, valid)
        if extras.weighted:
            value = value * self.port.weight(index, valid)
        if extras.prologue is not None:
            value = where(valid, extras.prologue(value, index), Complex(0.0))
        return value

    def read_pair(self, pair: Any) -> Complex:
        if self.extras.reads_plainly:
            return self.port.load_pair(pair)
        return Complex(self.read(2 * pair).real, self.read(2 * pair + 1).real)

    def write(self, index: Any, value: Complex, valid: Condition = True) -> None:
        if valid is False:
            return
        if self.extras.centered:
            index = _rolled(index, self.n)
        value = value * self.scale
        if self.extras.epilogue is not None:
            value = self.extras.epilogue(value, index)
        self.port.store(index, value, valid)

    def write_pair(self, pair: Any, value: Complex) -> None:
        if self.extras.writes_plainly:
            self.port.store_pair(pair, value * self.scale)
        else:
            self.write(2 * pair, Complex(value.real))
            self.write(2 * pair + 1, Complex(value.imag))

    def root(self, which: int, k: Any) -> Complex:
        return self.port.root(which, k)


def _rolled(index: Any, length: Any) -> Any:
    """Where ifftshift takes element `index` from, which is also where fftshift puts it."""
    half = length // 2
    return where(index < length - half, index + half, index + half - length)
