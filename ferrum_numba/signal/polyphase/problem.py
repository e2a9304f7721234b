"""The polyphase engine's one problem, and how its arrays lie.

For each result `r` and each source `s`, continued beyond its ends,

    result[r][m] = sum(bank[s, r, m * down + offset - i * up] * source[s][i] for all s and i)

The bank is real. A wavelet transform has two results and its inverse has two sources; complex taps
take the two parts of one array as two sources, and give the two parts of the result.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ferrum_numba.core import registry
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Dimension, Layout, merge_dimensions
from ferrum_numba.core.plans import Operation, Task
from ferrum_numba.core.promotion import real_dtype
from ferrum_numba.tensor.designs import Design
from ferrum_numba.tensor.reductions.passes import nearest_first

# What is done to the element that an index is folded onto.
AS_IT_IS, CONSTANT, NEGATED, TURNED, END_SLOPE, MEAN_SLOPE = range(6)

# For SciPy's names: the fold, as `jit.boundaries` calls it, and the rule.
EXTENSIONS = {
    "constant": ("nearest", CONSTANT),
    "wrap": ("wrap", AS_IT_IS),
    "edge": ("nearest", AS_IT_IS),
    "smooth": ("nearest", END_SLOPE),
    "symmetric": ("reflect", AS_IT_IS),
    "reflect": ("mirror", AS_IT_IS),
    "antisymmetric": ("reflect", NEGATED),
    "antireflect": ("mirror", TURNED),
    "line": ("nearest", MEAN_SLOPE),
}
WRAP_EVEN = "wrap, with the last element repeated if that makes the length even"


class Rate(NamedTuple):
    """`length` is that of each filter of the bank. In a kernel the fields are staged."""

    up: Any
    down: Any
    offset: Any
    length: Any

    @property
    def taps(self) -> Any:
        """For one element of the result, from one source."""
        return (self.length + self.up - 1) // self.up


@dataclass(frozen=True)
class Filtering:
    """`bank` has the shape (sources, results, length). If it is None, it is the last input."""

    shape: tuple[int, ...]
    dtype: DType
    axis: int
    bank: Design | None
    rate: Rate
    extension: str = "constant"
    constant: complex = 0
    has_complex_taps: bool = False
    other_results: tuple[Layout, ...] = ()
    batch_axes: tuple[int, ...] = ()


def operation(check: Callable[..., Filtering], *inputs: str) -> Operation:
    return Operation("polyphase", check, inputs)


class Part(NamedTuple):
    """Real numbers `offset` bytes into one of the runner's arrays."""

    slot: int
    offset: int


@dataclass(frozen=True)
class Job:
    """A problem in real numbers. Strides are those of the sources, and then of the results.

    `others` are the axes that are not filtered, nearest in memory first. `stored` is the sources'
    dtype, and `constants` stand beyond their ends.
    """

    problem: Filtering
    sources: tuple[Part, ...]
    results: tuple[Part, ...]
    stored: DType
    size: int
    steps: tuple[int, ...]
    others: tuple[Dimension, ...]
    constants: tuple[float, ...]

    @property
    def dtype(self) -> DType:
        return real_dtype(self.problem.dtype)

    @property
    def outputs(self) -> int:
        return self.problem.shape[self.problem.axis]

    @property
    def lines(self) -> int:
        return math.prod(dimension.size for dimension in self.others)

    @property
    def has_columns(self) -> bool:
        """Whether neighbours in the first source belong to different lines."""
        nearest = nearest_first(self.others[0].strides[0]) if self.others else math.inf
        return nearest < abs(self.steps[0])

    def columns(self) -> tuple[Dimension, tuple[Dimension, ...]]:
        """The nearest of the other axes, and the rest."""
        first, *rest = self.others or (Dimension(1, (0,) * len(self.steps)),)
        return first, tuple(rest)


def _parts(slots: Sequence[int], dtype: DType, apart: bool) -> tuple[Part, ...]:
    offsets = (0, dtype.itemsize // 2) if apart and dtype.kind == "c" else (0,)
    return tuple(Part(slot, offset) for slot in slots for offset in offsets)


def jobs_of(task: Task[Filtering]) -> list[Job]:
    problem, layouts = task.problem, (*task.inputs, *task.results)
    stored, constant = task.inputs[0].dtype, complex(problem.constant)
    given = len(task.inputs) - (problem.bank is None)
    sources = _parts(range(given), stored, problem.has_complex_taps)
    results = _parts(range(len(task.inputs), len(layouts)), problem.dtype, problem.has_complex_taps)
    strides = zip(*(layouts[part.slot].strides for part in (*sources, *results)), strict=True)
    axes = list(map(Dimension, problem.shape, strides))
    steps = axes.pop(problem.axis).strides
    halves = (stored.itemsize // 2,) * len(sources) + (problem.dtype.itemsize // 2,) * len(results)
    parts_are_lines = problem.dtype.kind == "c" and not problem.has_complex_taps
    if parts_are_lines and not constant:
        axes.append(Dimension(2, halves))
    others = merge_dimensions(sorted(axes, key=lambda axis: nearest_first(axis.strides[0])))
    size = task.inputs[0].shape[problem.axis]
    constants = (constant.real, constant.imag)[: len(sources)]
    job = Job(problem, sources, results, real_dtype(stored), size, steps, others, constants)
    if not (parts_are_lines and constant):
        return [job]
    imaginary = (Part(sources[0].slot, halves[0]),), (Part(results[0].slot, halves[-1]),)
    return [
        job,
        replace(job, sources=imaginary[0], results=imaginary[1], constants=(constant.imag,)),
    ]


registry.implement(
    operation(Filtering), cpu=f"{__package__}.cpu:plan", cuda=f"{__package__}.cuda:plan"
)
