"""What a reducer is, over staged scalars and vectors for both back ends.

A reducer turns items into a state, a bundle that stands for any number of them. States combine in
any order, so that threads and lanes can interleave, and each back end keeps to one fixed order.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.promotion import computed_as, real_dtype
from ferrum_numba.jit.bundles import choose, leaves, pairwise
from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.control import Condition, both
from ferrum_numba.jit.values import BOOL, Value, constant
from ferrum_numba.tensor.elementwise.numbers import cast

BYTE, INT32, INT64 = np.dtype(np.uint8), np.dtype(np.int32), np.dtype(np.int64)


class Chunk(NamedTuple):
    """At most 64 items, in the order of their positions. The valid ones come first.

    `position` gives an item's flat position in the array from its int32 number in the chunk.
    """

    items: Sequence[Any]
    valid: Sequence[Condition]
    position: Callable[[Value], Value]


def number_in(real: Any, dtype: DType, imag: Any = 0) -> Any:
    part = real_dtype(dtype)
    if dtype.kind == "c":
        return Complex(constant(real, part), constant(imag, part))
    return constant(real, dtype)


def is_nan(x: Any) -> Value:
    return reduce(operator.or_, [part != part for part in leaves(x)])


def is_nonzero(x: Any) -> Value:
    return reduce(operator.or_, [part.astype(BOOL) for part in leaves(x)])


class Reducer:
    """For items of dtype `source`, which are first converted to `dtype`.

    `working` is the dtype of most of its arithmetic, and `identity` the state of no items.
    """

    positional = False  # whether it needs to know where items are
    rounds = True  # whether, on floats, its error grows with the length of a chain of `combine`
    identity: Any

    def __init__(self, source: DType, dtype: DType, skip_nan: bool = False) -> None:
        self.source, self.dtype, self.skip_nan = source, dtype, skip_nan
        self.working = computed_as(dtype)

    def converted(self, item: Any) -> Any:
        return item if self.source == self.dtype else cast(item, self.dtype)

    def lift(self, item: Any) -> Any:
        """The state of one item."""
        return self.converted(item)

    def combine(self, a: Any, b: Any) -> Any:
        raise NotImplementedError

    def counted(self, chunk: Chunk) -> list[Condition]:
        if not self.skip_nan:
            return list(chunk.valid)
        return [both(v, ~is_nan(x)) for x, v in zip(chunk.items, chunk.valid, strict=True)]

    def gather(self, chunk: Chunk) -> Any:
        """The state of a chunk."""
        return self.merge([self.lift(item) for item in chunk.items], self.counted(chunk))

    def merge(self, states: Sequence[Any], valid: Sequence[Condition]) -> Any:
        pairs = zip(valid, states, strict=True)
        return pairwise(self.combine, [choose(*pair, self.identity) for pair in pairs])

    def settled(self, state: Any) -> Condition:
        """Whether no later item can change the result."""
        return False

    def finish(self, state: Any, divisor: Any) -> Any:
        """The result. `divisor` is the number of items, less any degrees of freedom."""
        return state

    @property
    def fields(self) -> list[DType]:
        return [value.dtype for value in leaves(self.identity)]

    @property
    def words(self) -> int:
        """The 32-bit registers that a state takes."""
        return sum(-(-field.itemsize // 4) for field in self.fields)

    @property
    def divisor_dtype(self) -> DType:
        return real_dtype(self.working) if self.working.kind in "fc" else np.dtype(np.float32)
