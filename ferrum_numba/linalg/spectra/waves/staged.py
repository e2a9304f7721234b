"""What a wave kernel is written with.

A value is either the same in all the lanes, or differs among them. On the CPU the second kind is a
vector. Loops and branches depend only on the first kind.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from ferrum_numba.blas.sums import add
from ferrum_numba.core.dtypes import DType
from ferrum_numba.jit.bundles import Carried, Combine, each, pairwise
from ferrum_numba.jit.control import Condition, loop
from ferrum_numba.jit.values import Value, constant, select

Term = Callable[[Value], Any]


class Wave:
    """`lane` numbers the lanes, as int32s."""

    on_gpu: ClassVar[bool]
    width: Any
    lane: Value
    member: Any = 0
    members: Any = 1
    bits: Any = 0

    def spread(self, bundle: Any) -> Any:
        """As values that may differ among the lanes, which is how a `Carried` one must start."""
        return each(lambda value: value.broadcast(self.lane.lanes), bundle)

    def chunks(self, start: Any, stop: Value, worker: Any = 0, workers: Any = 1) -> Iterator[Value]:
        """Where each run of lanes starts, of those that fall to one of several workers."""
        first = constant(0, np.int32) + start + worker * self.width
        return loop(first, stop, workers * self.width, rolled=True)

    def sum(
        self, count: Value, term: Term, zero: Any, together: int = 4, combine: Combine = add
    ) -> Any:
        """Of `term(j)` below `count`, a few at a time, which hides latency and rounds less."""
        count = count.astype(np.int64)  # so that the terms' addresses differ by constants
        total, whole = Carried(zero), count & -together
        for j in loop(0, whole, together, rolled=True):
            some = pairwise(combine, [term(j + i) for i in range(together)])
            total.set(combine(total.get(), some))
        for some in self._rest(whole, count, term, zero, together):
            total.set(combine(total.get(), pairwise(combine, some)))
        return total.get()

    def _rest(
        self, start: Value, stop: Value, term: Term, zero: Any, most: int
    ) -> Iterator[list[Any]]:
        """A run-time loop over the last few terms."""
        for j in loop(start, stop, rolled=True):
            yield [term(j)]

    def in_groups(self, bits: Value) -> Wave:
        """On a GPU a narrower wave, each of whose lanes is `2**bits` threads that share a `sum`.

        Each has its own `member` number, by which they may share other loops too.
        """
        return self

    @property
    def apart(self) -> Wave:
        """The same wave, in which every member stores and not only the first."""
        return self

    def of_members(self, bundle: Any, combine: Combine = add) -> Any:
        """The total of a lane's members."""
        return bundle

    def total(self, bundle: Any) -> Any:
        """The sum over the lanes."""
        raise NotImplementedError

    def any(self, condition: Value) -> Value:
        raise NotImplementedError

    def sync(self) -> None:
        """Let each lane read what the others have written."""

    def phases(
        self, counters: Array, count: Value, crew: Value, nbytes: Value, body: Callable[..., None]
    ) -> None:
        """`body(phase, worker, workers)` for each phase in turn, shared by `crew` places.

        The two `counters` start at zero. Places draw tickets for the parts of the phases, so they
        wait only for work that has been started, however few of them run at once. A phase reads
        about `nbytes` at most.
        """
        raise NotImplementedError

    def load(self, address: Value, dtype: DType) -> Any:
        raise NotImplementedError

    def store(self, address: Value, dtype: DType, number: Any, mask: Condition = True) -> None:
        raise NotImplementedError

    def load_run(self, array: Array, start: Value, stop: Value | None) -> Any:
        index = start + self.lane
        return array[index if stop is None else clamped(index, 0, stop - 1)]

    def store_run(self, array: Array, start: Value, number: Any, stop: Value | None) -> None:
        index = start + self.lane
        array.scatter(index, number, stop is None or index < stop)


def clamped(index: Value, low: Any, high: Any) -> Value:
    """`low` wins if the range is empty."""
    index = select(index < high, index, high)
    return select(index > low, index, low)


@dataclass(frozen=True, eq=False)
class Array:
    """An index into the last axis reads or writes an element, and may differ among the lanes."""

    wave: Wave
    address: Value
    dtype: DType
    strides: tuple[Any, ...]

    @property
    def is_dense(self) -> bool:
        return isinstance(self.strides[0], int)

    def address_of(self, index: Value | int) -> Value:
        wide = index.astype(np.int64) if isinstance(index, Value) else index
        return self.address + wide * self.strides[0]

    def after(self, start: Value | int) -> Array:
        return replace(self, address=self.address_of(start))

    @property
    def transposed(self) -> Array:
        return replace(self, strides=self.strides[::-1])

    def __getitem__(self, index: Value | int) -> Any:
        if len(self.strides) == 1:
            return self.wave.load(self.address_of(index), self.dtype)
        return replace(self, address=self.address_of(index), strides=self.strides[1:])

    def __setitem__(self, index: Value | int, number: Any) -> None:
        """One element, on which the lanes agree."""
        only_one = not self.wave.on_gpu or self.wave.lane == 0
        self.wave.store(self.address_of(index), self.dtype, number, only_one)

    def scatter(self, index: Value, number: Any, mask: Condition) -> None:
        self.wave.store(self.address_of(index), self.dtype, self.wave.spread(number), mask)

    def run(self, start: Value, stop: Value | None = None) -> Any:
        """An element for each lane. Those from `stop` on are not read, and may get any value."""
        return self.wave.load_run(self, start, stop)

    def put(self, start: Value, number: Any, stop: Value | None = None) -> None:
        self.wave.store_run(self, start, self.wave.spread(number), stop)
