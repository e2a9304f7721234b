"""A checked call of the engine."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from ferrum_numba.core import registry
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Operation
from ferrum_numba.core.room import check_table
from ferrum_numba.tensor.designs import Design
from ferrum_numba.tensor.strided import Shape

NEGLIGIBLE = 2.0**-52  # SciPy leaves out the taps of an N-D window that weigh no more

Method = Literal["sum", "min", "max"]
# In which order a window's taps are taken. "even" and "odd" ones start at the centre, and then
# go inwards in pairs that are added or subtracted before they are weighted.
Order = Literal["plain", "last first", "first apart", "even", "odd"]


class Window(NamedTuple):
    """`result[i]` combines `x[i + k - before]` for each k in `shape` that the `footprint` has.

    `fill` stands beyond the ends of an axis whose mode is "constant". Weights multiply in a sum
    and are added otherwise. There is one, or one for each tap. A Layout stands for an operand.
    """

    method: Method
    shape: Shape
    before: Shape
    modes: tuple[str, ...]
    fill: Any = 0
    weights: Design | Layout | None = None
    footprint: Design | None = None
    divisor: float = 1.0
    flipped: bool = False
    conjugated: bool = False
    skips: bool = False  # the taps of an operand whose weights are next to nothing

    @property
    def axes(self) -> tuple[int, ...]:
        """Those along which it has several taps."""
        return tuple(axis for axis, taps in enumerate(self.shape) if taps > 1)


class Rule(NamedTuple):
    """A window's arithmetic, for which kernels are compiled.

    `dtype` is real, and `weights` is the dtype that they are stored in. An `exact` rule keeps to
    its order and rounds every product. With `wraps`, an element plus its weight overflows that
    dtype, at every tap but the first.
    """

    method: Method
    dtype: DType
    weights: DType | None = None
    order: Order = "plain"
    exact: bool = False
    divides: bool = False
    conjugates: bool = False
    skips: bool = False
    wraps: DType | None = None

    @staticmethod
    def of(window: Window, dtype: DType, order: Order = "plain", exact: bool = False) -> Rule:
        weights = window.weights.dtype if window.weights else None
        if isinstance(window.weights, Design):
            weights = np.result_type(dtype, 1j) if window.weights.dtype.kind == "c" else dtype
        conjugates = window.conjugated and weights is not None and weights.kind == "c"
        divides = window.divisor != 1
        return Rule(window.method, dtype, weights, order, exact, divides, conjugates, window.skips)

    @property
    def is_paired(self) -> bool:
        return self.order in ("even", "odd")


class Pass(NamedTuple):
    window: Window
    rule: Rule


@dataclass(frozen=True)
class Stencil:
    """One pass, or two that `frames.can_fuse`, whose rules have one dtype."""

    shape: Shape
    dtype: DType
    passes: tuple[Pass, ...]
    batch_axes: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        for window, _ in self.passes:
            check_table("the window", math.prod(window.shape))


def operation(check: Callable[..., Stencil], *inputs: str) -> Operation:
    return Operation("stencil", check, inputs, design_inputs=inputs[1:])


def _as_given(*arguments: Any) -> Stencil:
    return arguments[-1]


STENCIL, WEIGHTED_STENCIL = operation(_as_given, "input"), operation(_as_given, "input", "weights")

registry.implement(
    STENCIL,
    cpu="ferrum_numba.ndimage.stencils.cpu:plan",
    cuda="ferrum_numba.ndimage.stencils.cuda:plan",
)
