"""How the kernels of a matrix product are told which block to work on."""

from __future__ import annotations

import functools
from collections import namedtuple
from itertools import islice
from typing import Any, NamedTuple

from ferrum_numba.backends.cpu.program import Call, Kernel
from ferrum_numba.core.dtypes import DType
from ferrum_numba.jit import simd
from ferrum_numba.jit.control import minimum, where
from ferrum_numba.jit.values import Value
from ferrum_numba.tensor.elementwise.numbers import fetch


class Span(NamedTuple):
    """A block's side: the lesser of what is `left` of the axis, if any, and a `whole` side."""

    left: Any
    whole: Any

    @property
    def size(self) -> Any:
        return minimum(self.left, self.whole)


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
    """The columns wanted in row `i` are those from `start + slope * i` to `stop + slope * i`."""

    start: Any
    stop: Any
    slope: Any

    def columns(self, first_row: Value, last_row: Value, count: Value) -> tuple[Value, Value]:
        """The range, within `count`, that these rows want."""
        start = at_least(self.start + self.slope * first_row, 0)
        return start, minimum(self.stop + self.slope * last_row, count)


def at_least(value: Value, least: Any) -> Value:
    return where(value > least, value, least)


@functools.cache
def _words(count: int) -> Any:
    return namedtuple("Arguments", [f"word_{i}" for i in range(count)])


class BlockKernel(Kernel):
    """A kernel whose arguments are `records` of the kinds above."""

    @property
    def records(self) -> tuple[Any, ...]:
        raise NotImplementedError

    def run(self, *records: Any) -> None:
        """The body, over staged records."""
        raise NotImplementedError

    @property
    def Arguments(self) -> Any:
        return _words(sum(len(kind._fields) for kind in self.records))

    def emit(self, given: Any) -> None:
        words = iter(given)
        self.run(*(kind(*islice(words, len(kind._fields))) for kind in self.records))

    def on(self, *records: Any) -> Call:
        return self(*(word for record in records for word in record))


def lanes_apart(address: Value, step: Value, lanes: int, left: Value) -> tuple[Value, Value]:
    """The addresses of elements `step` bytes apart, and the mask of the `left` that exist."""
    numbers = simd.lane_numbers(lanes)
    return numbers * step + address, numbers < left


def read(address: Value, step: Value | None, dtype: DType, lanes: int, left: Value) -> Any:
    """At most `left` elements, `step` bytes apart or else consecutive."""
    if step is None:
        return simd.load_run(address, dtype, lanes, left)
    addresses, exists = lanes_apart(address, step, lanes, left)
    return fetch(addresses, dtype, 1, exists)
