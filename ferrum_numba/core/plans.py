"""Operations, the tasks they hand to back ends, and the plans that come back."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from ferrum_numba.core.device import Device
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout


class Problem(Protocol):
    """A checked call: a dataclass, of which only `shape` has the sizes of the batch axes.

    A call with several results also has `other_results`, the contiguous Layouts of those after the
    first. It returns a tuple, and its `out` is a tuple.

    It may have an `axis_order`, its axes from outermost to innermost in memory. New results of its
    shape lie that way if their kind allows, so a planner still reads the strides of `Task.result`.
    A `device_axis_order` takes its place outside the host.
    """

    @property
    def shape(self) -> tuple[int, ...]:
        """The result's."""

    @property
    def dtype(self) -> DType:
        """The result's."""

    @property
    def batch_axes(self) -> tuple[int, ...]:
        """Axes along which the first input and the result can be cut into independent parts."""


P = TypeVar("P", bound=Problem)


@dataclass(frozen=True, eq=False)
class Operation:
    """`check(*layouts, *options)` raises for bad arguments and returns the Problem.

    `inputs` names the array arguments. Those in `design_inputs` may be host arrays when the data
    is on a GPU. With `in_place`, planners accept a result that is exactly the first input; any
    other overlap goes through a temporary. With `scalars`, Python's and NumPy's scalars are passed
    by value (see `core.scalars`). A `pointwise` operation reads each input only where it writes:
    any input may be exactly a result, and as in NumPy `out` may be larger by broadcasting and of
    another dtype of the same kind. One that `updates` changes only some elements of its `out`,
    and one that `picks` reads only some of an input's.
    """

    name: str
    check: Callable[..., Problem]
    inputs: tuple[str, ...] = ("x",)
    design_inputs: tuple[str, ...] = ()
    in_place: bool = False
    scalars: bool = False
    pointwise: bool = False
    updates: bool = False
    picks: bool = False


@dataclass(frozen=True)
class Task(Generic[P]):
    """What a back end plans for. The results have at least one element."""

    problem: P
    inputs: tuple[Layout, ...]
    result: Layout
    device: Device
    in_place: bool = False
    other_results: tuple[Layout, ...] = ()

    @property
    def results(self) -> tuple[Layout, ...]:
        return self.result, *self.other_results


def hazards(task: Task[Any], pointwise: bool) -> Iterator[tuple[int, int, int, int, bool]]:
    """For each input and result: their positions among the pointers, the open range of distances
    from one to the other at which they share memory, and whether a distance of zero is safe."""
    for written, result in enumerate(task.results, len(task.inputs)):
        for read, source in enumerate(task.inputs):
            (first, last), (low, high) = source.extent, result.extent
            if first < last and low < high:
                in_place = task.in_place and (read, written) == (0, len(task.inputs))
                alike = pointwise and source.placement == result.placement
                yield read, written, first - high, last - low, in_place or alike


def are_apart(extents: Sequence[tuple[int, int]], pointers: Sequence[int], inputs: int) -> bool:
    """Whether no array after the first `inputs` shares a byte's address with any other."""
    spans = sorted(
        (pointer + low, pointer + high, position >= inputs)
        for position, ((low, high), pointer) in enumerate(zip(extents, pointers, strict=True))
        if low < high
    )
    touched = written = 0
    for start, end, is_result in spans:
        if start < (touched if is_result else written):
            return False
        touched, written = max(touched, end), end if is_result else written
    return True


@dataclass(frozen=True)
class Table:
    """Read-only data that a plan needs, named by how to compute it so that plans can share it."""

    compute: Callable[..., np.ndarray[Any, Any]]
    arguments: tuple[Hashable, ...]


@dataclass(frozen=True)
class Runner:
    """`run(stream, *inputs, *results[, scratch])` takes raw addresses and queues the work.

    The scratch address is passed only if the plan asked for scratch. `table_bytes` is the memory
    that stays held for as long as the runner lives.
    """

    run: Callable[..., None]
    table_bytes: int = 0


@dataclass(frozen=True)
class Plan:
    """A back end's decision. Making one compiles nothing; `load()` does."""

    algorithm: str
    launches: tuple[Any, ...]
    scratch_bytes: int
    load: Callable[[], Runner]


NOTHING_TO_DO = Plan("empty", (), 0, lambda: Runner(lambda *_: None))
