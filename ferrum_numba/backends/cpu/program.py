"""What a CPU plan does, as data: stages of kernel calls whose arguments follow loop counters."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ferrum_numba.backends.cpu.device import CPU
from ferrum_numba.core.plans import Table
from ferrum_numba.core.room import check_room
from ferrum_numba.jit.memory import load
from ferrum_numba.jit.native import align_stack
from ferrum_numba.jit.values import Value


class Slot(NamedTuple):
    """One of the addresses that the plan's runner is given, or a scalar's bits.

    `high` is the upper half of a scalar that has 128.
    """

    position: int
    high: bool = False


@dataclass(eq=False)
class Counter:
    """A loop's variable, which runs over range(count)."""

    count: int


@dataclass(eq=False)
class Buffer:
    """Working memory that starts on a cache line. Unless `shared`, each thread has its own."""

    shared: bool = False
    nbytes: int = 0

    def holding(self, nbytes: int) -> Linear:
        """Its address, for a use that needs so many bytes."""
        check_room("this call's scratch", nbytes, CPU)  # before its loops are planned
        self.nbytes = max(self.nbytes, nbytes)
        return Linear.of(self)


Term = Slot | Counter | Buffer | Table


@dataclass(frozen=True)
class Linear:
    """A constant plus multiples of addresses and counters that are not known while planning."""

    constant: int = 0
    factors: Mapping[Term, int] = field(default_factory=dict)

    @staticmethod
    def of(term: Term) -> Linear:
        return Linear(0, {term: 1})

    def __add__(self, other: Linear | int) -> Linear:
        if isinstance(other, int):
            return Linear(self.constant + other, self.factors)
        factors = dict(self.factors)
        for term, factor in other.factors.items():
            factors[term] = factors.get(term, 0) + factor
        return Linear(self.constant + other.constant, factors)

    def __mul__(self, number: int) -> Linear:
        return Linear(self.constant * number, {t: f * number for t, f in self.factors.items()})

    __radd__ = __add__

    def __rsub__(self, number: int) -> Linear:
        return self * -1 + number


def float_bits(number: float) -> int:
    """A float as an argument; the kernel takes it back with `.view(np.float64)`."""
    return struct.unpack("q", struct.pack("d", number))[0]


class Kernel:
    """A frozen record, as `CpuKernel` asks, whose arguments are a named tuple of int64."""

    Arguments: ClassVar[Any]

    def emit(self, given: Any) -> None:
        """The body, over staged arguments."""
        raise NotImplementedError

    def build(self) -> Callable[..., None]:
        from ferrum_numba.jit.host import unrolled

        @unrolled
        def body(address: Value) -> None:
            align_stack()
            offsets = range(0, 8 * len(self.Arguments._fields), 8)
            self.emit(self.Arguments(*(load(address + offset, np.int64) for offset in offsets)))

        def kernel(address: int) -> None:
            body(address)

        return kernel

    def __call__(self, *arguments: Linear | int, **named: Linear | int) -> Call:
        return Call(self, self.Arguments(*arguments, **named))


class Call(NamedTuple):
    kernel: Kernel
    arguments: tuple[Linear | int, ...]


class Loop(NamedTuple):
    """Its turns, of which there is at least one, run in order on one thread."""

    counter: Counter
    body: tuple[Call | Loop, ...]


def _calls(body: tuple[Call | Loop, ...]) -> Iterator[Call]:
    for entry in body:
        yield from _calls(entry.body) if isinstance(entry, Loop) else [entry]


@dataclass(frozen=True)
class Stage:
    """`body` for every value of the counters, the first changing fastest, shared among threads.

    A stage starts when the one before it has finished.
    """

    counters: tuple[Counter, ...]
    body: tuple[Call | Loop, ...]
    threads: int = 1

    @property
    def items(self) -> int:
        return math.prod(counter.count for counter in self.counters)

    def calls(self) -> Iterator[Call]:
        return _calls(self.body)

    def terms(self) -> list[Term]:
        arguments = (a for call in self.calls() for a in call.arguments if isinstance(a, Linear))
        return list(dict.fromkeys(term for argument in arguments for term in argument.factors))
