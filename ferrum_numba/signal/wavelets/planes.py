"""One level along two axes: three passes of the polyphase engine, or on a GPU one kernel.

Bands are in the order of their filters along the first axis and then the second: cA, cV, cH, cD.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

from ferrum_numba.core import registry
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Operation, Plan, Task
from ferrum_numba.signal.polyphase.problem import Filtering
from ferrum_numba.signal.wavelets.levels import (
    Step,
    check_one_shape,
    decompose,
    decomposition,
    reconstruct,
    reconstruction,
    result_of,
)
from ferrum_numba.tensor.composite import Placeholder, plan_steps


@dataclass(frozen=True)
class PlaneLevel:
    """`passes` are those of the `steps`. `between` is the layout of a band after one of them."""

    shape: tuple[int, ...]
    dtype: DType
    steps: tuple[Step, ...]
    passes: tuple[Filtering, Filtering]
    between: Layout
    other_results: tuple[Layout, ...] = ()
    batch_axes: tuple[int, ...] = ()


def _check_data(data: Layout, *steps: Step) -> PlaneLevel:
    first = decomposition(data, *steps[0])
    second = decomposition(result_of(first), *steps[1])
    details = (result_of(second),) * 3
    return PlaneLevel(second.shape, second.dtype, steps, (first, second), result_of(first), details)


def _check_bands(band: Layout, *arguments: Any) -> PlaneLevel:
    check_one_shape(each.shape for each in (band, *arguments[:3]))
    steps = arguments[3:]
    second = reconstruction(band, *steps[1])
    first = reconstruction(result_of(second), *steps[0])
    return PlaneLevel(first.shape, first.dtype, steps, (first, second), result_of(second))


def _passes(level: PlaneLevel, *arrays: Placeholder) -> None:
    halves = tuple(arrays[0].temporary(level.between.shape, level.dtype) for _ in range(2))
    if level.other_results:
        decompose(arrays[0], *level.steps[0], out=halves)
        decompose(halves[0], *level.steps[1], out=arrays[1:3])
        decompose(halves[1], *level.steps[1], out=arrays[3:])
    else:
        reconstruct(arrays[0], arrays[1], *level.steps[1], out=halves[0])
        reconstruct(arrays[2], arrays[3], *level.steps[1], out=halves[1])
        reconstruct(halves[0], halves[1], *level.steps[0], out=arrays[4])


def plan_passes(task: Task[PlaneLevel]) -> Plan:
    return plan_steps(task, partial(_passes, task.problem))


DECOMPOSE_PLANE = Operation("wavelet_plane", _check_data, ("data",))
# For bands of one dtype.
RECONSTRUCT_PLANE = Operation("wavelet_plane", _check_bands, ("cA", "cV", "cH", "cD"))
registry.implement(DECOMPOSE_PLANE, cpu=plan_passes, cuda=f"{__package__}.cuda:plan")
