"""The engine's problem, and the walk over memory that both back ends plan from."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from ferrum_numba.core import registry
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import WIDEST_ACCESS, Dimension, Layout, merge_dimensions
from ferrum_numba.core.plans import Operation, Task
from ferrum_numba.core.scalars import Scalar

_INT64 = np.dtype(np.int64)


class Formula(Protocol):
    """A frozen record whose repr names everything that it depends on."""

    @property
    def cost(self) -> int:
        """About how many instructions an element takes."""

    def __call__(self, *numbers: Any) -> Sequence[Any]:
        """A Value or a Complex for each result, from one for each input and then each index.

        They are scalars on the GPU and vectors on the CPU, and half precision is float32. It also
        runs on zeros beyond the end of the arrays, and those results are dropped.
        """


@dataclass(frozen=True)
class Mapped:
    """`formula` at every element of `shape`, to which the inputs broadcast.

    Each of `indices` has a weight for each axis, and gives the formula the weighted sum of the
    element's coordinates as an int64. The inputs at the positions in `addressed` are not read:
    the formula gets their address, for `numbers.fetch`.
    """

    shape: tuple[int, ...]
    dtype: DType
    formula: Formula
    other_dtypes: tuple[DType, ...] = ()
    indices: tuple[tuple[int, ...], ...] = ()
    addressed: tuple[int, ...] = ()
    batch_axes: tuple[int, ...] = ()

    @property
    def other_results(self) -> tuple[Layout, ...]:
        return tuple(Layout.contiguous(self.shape, dtype) for dtype in self.other_dtypes)


def mapping(check: Callable[..., Mapped], *inputs: str, pointwise: bool = True) -> Operation:
    """An operation that the engine runs. One with `addressed` inputs is not `pointwise`."""
    return Operation("elementwise", check, inputs, scalars=True, pointwise=pointwise)


registry.implement(
    mapping(Mapped),
    cpu="ferrum_numba.tensor.elementwise.cpu:plan",
    cuda="ferrum_numba.tensor.elementwise.gpu:plan",
)


def broadcast_shape(names: Sequence[str], layouts: Sequence[Layout]) -> tuple[int, ...]:
    shape = []
    for axis in range(-max(layout.ndim for layout in layouts), 0):
        sizes = {layout.shape[axis] for layout in layouts if layout.ndim >= -axis} - {1}
        if len(sizes) > 1:
            pairs = zip(names, layouts, strict=True)
            shapes = ", ".join(f"{name} has shape {layout.shape}" for name, layout in pairs)
            raise ValueError(f"operands could not be broadcast together: {shapes}")
        shape.append(max(sizes, default=1))
    return tuple(shape)


class Port(NamedTuple):
    """An operand: an "array", a "scalar" or an "index", and its place among the pointers."""

    role: str
    dtype: DType
    slot: int = -1
    alignment: int = WIDEST_ACCESS


@dataclass(frozen=True)
class Walk:
    """`ports` has the formula's `inputs` and then the results, and a dimension a stride for each.

    There is at least one dimension, and the first result's innermost comes first. `computed` has
    the dtypes that the formula's results are rounded to before they are stored. `shifts`, if any,
    has one for each dimension: the inputs are read that far behind, and wrap around.
    """

    formula: Formula
    ports: tuple[Port, ...]
    computed: tuple[DType, ...]
    dimensions: tuple[Dimension, ...]
    shifts: tuple[int, ...] = ()

    @property
    def inputs(self) -> int:
        return len(self.ports) - len(self.computed)

    @property
    def size(self) -> int:
        return math.prod(dimension.size for dimension in self.dimensions)

    @property
    def arrays(self) -> list[int]:
        return [position for position, port in enumerate(self.ports) if port.role == "array"]

    def strides(self, position: int) -> list[int]:
        return [dimension.strides[position] for dimension in self.dimensions]

    def crossing(self, line_bytes: int, least_size: int) -> tuple[int, list[int]]:
        """Another dimension along which inputs lie, and those inputs, which are best read by tiles.

        Read along the first, they would use a small part of every `line_bytes` that is fetched.
        """
        found: dict[int, list[int]] = {}
        for position in (p for p in self.arrays if p < self.inputs):
            steps = [abs(stride) for stride in self.strides(position)]
            axis = min(range(len(steps)), key=lambda axis: steps[axis] or math.inf)
            sizes = self.dimensions[0].size, self.dimensions[axis].size
            if 0 < steps[axis] < line_bytes <= steps[0] and min(sizes) >= least_size:
                found.setdefault(axis, []).append(position)
        return max(found.items(), key=lambda item: len(item[1]), default=(0, []))

    @staticmethod
    def of(task: Task[Mapped]) -> Walk:
        problem, shape = task.problem, task.result.shape
        ports, strides = [], []

        def add(port: Port, steps: Sequence[int] = ()) -> None:
            ports.append(port)
            strides.append((*[0] * (len(shape) - len(steps)), *steps))

        def add_array(slot: int, layout: Layout) -> None:
            steps = [s if n > 1 else 0 for n, s in zip(layout.shape, layout.strides, strict=True)]
            add(Port("array", layout.dtype, slot, math.gcd(layout.alignment, 16)), steps)

        for slot, layout in enumerate(task.inputs):
            if slot in problem.addressed:
                add(Port("scalar", _INT64, slot))
            elif isinstance(layout, Scalar):
                add(Port("scalar", layout.dtype, slot))
            else:
                add_array(slot, layout)
        for weights in problem.indices:
            add(
                Port("index", _INT64),
                [w * (n > 1) for n, w in zip(problem.shape, weights, strict=True)],
            )
        first_result = len(ports)
        for slot, layout in enumerate(task.results, len(task.inputs)):
            add_array(slot, layout)
        axes = map(Dimension, shape, zip(*strides, strict=True))
        merged = merge_dimensions(sorted(axes, key=lambda axis: abs(axis.strides[first_result])))
        alone = Dimension(1, tuple(p.dtype.itemsize * (p.role == "array") for p in ports))
        computed = (problem.dtype, *problem.other_dtypes)
        return Walk(problem.formula, tuple(ports), computed, merged or (alone,))
