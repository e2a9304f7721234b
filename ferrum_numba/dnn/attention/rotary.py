"""Rotary position embedding.

An angle is a position times a frequency in 64-bit fixed point, as a fraction of a turn. Whole turns
wrap away, so it is as accurate at the millionth token as at the first.
"""

from __future__ import annotations

import math
import numbers
import operator
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from ferrum_numba.blas.product import Matrix
from ferrum_numba.core import registry
from ferrum_numba.core.dispatch import call
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Operation, Table, Task
from ferrum_numba.core.room import check_table
from ferrum_numba.dnn.attention.matrices import stacked, steps_of
from ferrum_numba.dnn.attention.problem import (
    check_broadcast,
    check_floats,
    check_indices,
    heads_first_or_not,
)
from ferrum_numba.tensor.strided import Shape

_TURN = Fraction("6.28318530717958647692528676655900576839")


def _fixed_point(frequencies: tuple[float, ...]) -> np.ndarray[Any, Any]:
    return np.array([round(Fraction(x) / _TURN * 2**64) % 2**64 for x in frequencies], np.uint64)


@dataclass(frozen=True)
class Rotation:
    shape: Shape
    dtype: DType
    frequencies: tuple[float, ...]
    interleaved: bool
    axis_order: tuple[int, ...] | None
    batch_axes: tuple[int, ...] = ()

    @property
    def table(self) -> Table:
        return Table(_fixed_point, (self.frequencies,))

    def matrices(self, task: Task[Rotation]) -> tuple[list[int], list[Matrix]]:
        """The sizes of the heads and the batch; and x, the positions and the result."""
        x, positions, out = layouts = *task.inputs, task.result
        *batch, token = [0, *steps_of(positions)]
        strides = steps_of(x), [*batch, 0, token, 0], steps_of(out)
        sizes, matrices = stacked(self.shape[:-3], layouts, strides)
        return [math.prod(self.shape[-3:-2]), *sizes], matrices


def _check(
    x: Layout, positions: Layout, base: float, given: bytes | None, width: int | None,
    interleaved: bool,
) -> Rotation:  # fmt: skip
    dtype = check_floats(x=x)
    if x.ndim < 2:
        raise RuntimeError(f"x has shape {x.shape}; it must be (..., heads, tokens, width)")
    check_indices("positions", positions)
    check_broadcast("positions", positions, (*x.shape[:-3], x.shape[-2]))
    if width is None:
        width = x.shape[-1] if given is None else len(given) // 4
    if width % 2 or not 0 <= width <= x.shape[-1]:
        raise ValueError(
            f"{width} elements are to be rotated, in rows of {x.shape[-1]}; "
            "rotary_dim must be even, and no more than a row"
        )
    if not 0 < base < math.inf:
        raise ValueError(f"base is {base}; it must be positive and finite")
    check_table("the list of frequencies", width // 2)
    rates = base ** (-np.arange(0, width, 2) / width) if given is None else np.frombuffer(given)
    if len(rates) != width // 2 or not np.isfinite(rates).all():
        raise ValueError(f"frequencies is {rates}; it must have {width // 2} finite numbers")
    return Rotation(x.shape, dtype, tuple(rates.tolist()), interleaved, heads_first_or_not(x))


_ROTATE = Operation("rotary embedding", _check, ("x", "positions"))
registry.implement(
    _ROTATE, **{x: f"{__package__}.{x}.tokens:plan_rotation" for x in ("cpu", "cuda")}
)


def rotary_embedding(
    x: Any, positions: Any, *, base: float = 10000.0, frequencies: Any = None,
    rotary_dim: int | None = None, interleaved: bool = False,
) -> Any:  # fmt: skip
    """Turn pair i of each row by the angle `position * base ** (-2 * i / rotary_dim)`.

    `x` is (..., heads, tokens, width) and the integer `positions` broadcast to (..., tokens). Of
    the first `rotary_dim` elements of a row, pair i is elements i and `i + rotary_dim // 2`, as in
    Llama, or if `interleaved` elements 2i and 2i + 1, as in GPT-J. `frequencies`, a host array with
    one for each pair, takes the place of the powers of `base`.
    """
    if not isinstance(base, numbers.Real):
        raise TypeError(f"base must be a real number, got {base!r}")
    given = None if frequencies is None else np.asarray(frequencies, np.float64).tobytes()
    width = None if rotary_dim is None else operator.index(rotary_dim)
    return call(_ROTATE, (float(base), given, width, bool(interleaved)), x, None, positions)
