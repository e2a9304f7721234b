"""CPU kernels whose arguments come in groups, each a named tuple of words."""

from __future__ import annotations

import functools
from collections import namedtuple
from collections.abc import Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

from ferrum_numba.backends.cpu.program import Call, Kernel
from ferrum_numba.jit.control import minimum


class Span(NamedTuple):
    """A block's side: the lesser of what is `left` of the axis, if any, and a `whole` side."""

    left: Any
    whole: Any

    @property
    def size(self) -> Any:
        return minimum(self.left, self.whole)


@functools.cache
def words(count: int) -> Any:
    """`Arguments` with no names of their own."""
    return namedtuple("Arguments", [f"word_{i}" for i in range(count)])


class RecordKernel(Kernel):
    @property
    def records(self) -> tuple[Any, ...]:
        """The type of each."""
        raise NotImplementedError

    def run(self, *records: Any) -> None:
        """The body, over staged records."""
        raise NotImplementedError

    @property
    def Arguments(self) -> Any:
        return words(sum(len(kind._fields) for kind in self.records))

    def emit(self, given: Any) -> None:
        left = iter(given)
        self.run(*(kind(*islice(left, len(kind._fields))) for kind in self.records))

    def on(self, *records: Sequence[Any]) -> Call:
        return self(*chain(*records))
