"""How the kernels of a matrix product are told which block to work on."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cpu.program import Call, Counter, Kernel, Linear
from ferrum_numba.jit.control import minimum, where
from ferrum_numba.jit.values import Value, constant

EVERYWHERE = 1 << 60  # the end of a Band that has none
_LONGEST_KNOWN = 16 << 10  # a longer stride is likely to change with the size of the problem


class Place(NamedTuple):
    """A batch of matrices: the first element, and strides in bytes."""

    address: Any
    item: Any
    down: Any
    across: Any

    @property
    def transposed(self) -> Place:
        return self._replace(down=self.across, across=self.down)


class Band(NamedTuple):
    """The columns wanted in row `i` are those from `start + i` to `stop + i`."""

    start: Any
    stop: Any

    def columns(self, first_row: Value, last_row: Value, count: Value) -> tuple[Value, Value]:
        """The range, within `count`, that these rows want."""
        start = at_least(self.start + first_row, 0)
        return start, minimum(self.stop + last_row, count)


def at_least(value: Value, least: Any) -> Value:
    return where(value > least, value, least)


@dataclass(frozen=True)
class Specialised(Kernel):
    """A kernel with some arguments compiled in, so that its short loops are unrolled."""

    kernel: Kernel
    known: tuple[int | None, ...]

    @property
    def Arguments(self) -> Any:
        return self.kernel.Arguments

    def emit(self, given: Any) -> None:
        pairs = zip(given, self.known, strict=True)
        self.kernel.emit([x if known is None else constant(known, np.int64) for x, known in pairs])


def specialised(call: Call) -> Call:
    """On all that is the same in every call, but for the first Span, which counts the items."""

    def known(word: Linear | int) -> int | None:
        linear = Linear() + word
        is_fixed = all(isinstance(term, Counter) and term.count == 1 for term in linear.factors)
        is_short = abs(linear.constant) <= _LONGEST_KNOWN or abs(linear.constant) == EVERYWHERE
        return linear.constant if is_fixed and is_short else None

    words = None, None, *map(known, call.arguments[2:])
    return Call(Specialised(call.kernel, words), call.arguments)
