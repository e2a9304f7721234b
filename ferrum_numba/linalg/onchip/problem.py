"""An algorithm and its tiles, as a step of a composite and as the planners see them."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cuda.device import Device as Gpu
from ferrum_numba.blas.product import Matrix
from ferrum_numba.blas.triangular.problem import batch_and_matrices
from ferrum_numba.core import registry
from ferrum_numba.core.device import Device
from ferrum_numba.core.dispatch import call
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Operation, Task
from ferrum_numba.linalg.onchip import unrolled
from ferrum_numba.linalg.onchip.room import Extent, Room, in_lanes
from ferrum_numba.linalg.onchip.team import Algorithm


class Held(NamedTuple):
    """A tile is loaded from a `source`, stored to a `target`, or has only a `shape` and `dtype`."""

    source: Any = None
    target: Any = None
    shape: tuple[int, ...] = ()
    dtype: Any = None

    @property
    def extent(self) -> Extent:
        like = self if self.shape else self.target if self.source is None else self.source
        return Extent(like.shape[-2], like.shape[-1], np.dtype(like.dtype))


@dataclass(frozen=True)
class OnChip:
    """`sources` and `targets` have the tile of each input and of each result."""

    algorithm: Algorithm
    extents: tuple[Extent, ...]
    sources: tuple[int, ...]
    targets: tuple[int, ...]
    members: int
    numbers: tuple[int, ...]
    shape: tuple[int, ...]
    dtype: DType
    other_results: tuple[Layout, ...]
    batch_axes: tuple[int, ...] = ()


class Move(NamedTuple):
    tile: int
    matrix: Matrix


def moves_of(task: Task[OnChip]) -> tuple[Sequence[int], list[Move], list[Move]]:
    """The sizes of the batch, innermost first, then the loads and the stores that move anything."""
    problem, layouts = task.problem, (*task.inputs, *task.results)
    batch, matrices = batch_and_matrices(layouts, task.result.shape[:-2])
    moves = map(Move, (*problem.sources, *problem.targets), matrices)
    real = [move for move in moves if layouts[move.matrix.slot].size]
    loads = [move for move in real if move.matrix.slot < len(task.inputs)]
    return batch, loads, real[len(loads) :]


@functools.cache
def _operation(inputs: int) -> Operation:
    return Operation("on chip", lambda *arguments: arguments[-1], ("matrix",) * inputs)


registry.implement(_operation(1), cpu=f"{__package__}.cpu:plan", cuda=f"{__package__}.cuda:plan")


def fits(device: Device, *held: Held, members: int) -> bool:
    """Whether the tiles have room in one block's shared memory, or in a core's second cache."""
    extents = [each.extent for each in held]
    if isinstance(device, Gpu):
        return Room.of(extents, members, device.limits).fits
    return in_lanes(extents).fits


def on_chip(algorithm: Algorithm, *held: Held, members: int, numbers: Sequence[int] = ()) -> None:
    """`algorithm.run(team, *tiles, *numbers)` for each matrix of the targets' batch.

    A GPU gives a matrix at least `members` threads, or a whole block. A tile's source and target
    have its dtype, and may be the same array.
    """
    sources = {i: each.source for i, each in enumerate(held) if each.source is not None}
    targets = {i: each.target for i, each in enumerate(held) if each.target is not None}
    extents = tuple(each.extent for each in held)
    for i, x in (*sources.items(), *targets.items()):
        assert (*x.shape[-2:], x.dtype) == extents[i], "an array is not like its tile"
    result, *others = (Layout.contiguous(x.shape, x.dtype) for x in targets.values())
    first, *rest = sources.values()
    if algorithm.unrolls and unrolled.suits(first.device, extents, math.prod(result.shape[:-2])):
        algorithm = unrolled.Unrolled(algorithm.plain, extents, tuple(sources), tuple(targets))
        members = 1
    problem = OnChip(
        algorithm, extents, tuple(sources), tuple(targets), members, tuple(numbers),
        result.shape, result.dtype, tuple(others),
    )  # fmt: skip
    call(_operation(len(sources)), (problem,), first, tuple(targets.values()), *rest)
