"""What a benchmark is: a row of data that the harness knows how to check and time."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, NamedTuple

from ferrum_numba.core.dtypes import dtype_named

Call = Callable[[], Any]
ArrayKind = Literal["numpy", "torch", "cupy", "jax", "tensor"]


class Input(NamedTuple):
    """Normal noise, which `adjust` may then change in place."""

    shape: tuple[int, ...]
    dtype: str
    adjust: Callable[[Any], None] | None = None

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * dtype_named(self.dtype).itemsize


class Form(NamedTuple):
    """One way to compute a row. `bind(*inputs)` does the untimed set-up and returns the call."""

    arrays: ArrayKind
    bind: Callable[..., Call]


def plain(arrays: ArrayKind, function: Callable[..., Any]) -> Form:
    return Form(arrays, lambda *inputs: partial(function, *inputs))


def jitted(function: Callable[..., Any]) -> Form:
    def bind(*inputs: Any) -> Call:
        import jax

        return partial(jax.jit(function), *inputs)

    return Form("jax", bind)


def compiled(function: Callable[..., Any]) -> Form:
    """For the peer named "torch.compile". It takes seconds, so only rows that gain use it."""

    def bind(*inputs: Any) -> Call:
        import torch

        return partial(torch.compile(function, dynamic=False), *inputs)

    return Form("torch", bind)


class Group(NamedTuple):
    """A table of the docs. Its targets are on the geometric mean and on the least of its ratios."""

    name: str
    title: str
    mean_must: float | None = None
    least_must: float | None = None


@dataclass(frozen=True)
class Row:
    """A peer's name starts with the module it needs. `must` is the least acceptable ratio.

    `floor_suffices` marks a `must` that was set against a slower peer than has since been found. It
    then asks for no less time than 1.15 times the floor.

    `reference` takes float64 or complex128 NumPy arrays, or PyTorch tensors on the GPU if it is too
    slow to be `checked_on_host`. With `batched`, the items along the first axis of the first
    `batched_inputs` are independent, and the reference sees a sample of them.

    If the result `is_random`, `reference` is instead the distribution function that it must fit.

    `clock` is "events" for a GPU's time over a burst of calls, "graph" for a GPU's time with Python
    left out, and "wall" for whole calls. `streams_memory` is false where the copy floor means
    nothing, and `explainable` is false where `fn.explain` cannot list the kernels beforehand.
    A GPU row that `weighs_memory` also records each contender's `peak_bytes`.
    """

    group: Group
    case: str
    device: Literal["cpu", "cuda"]
    inputs: tuple[Input, ...]
    ours: Form
    reference: Callable[..., Any]
    peers: Mapping[str, Form] = field(default_factory=dict)
    must: float | None = None
    floor_suffices: bool = False
    clock: Literal["events", "graph", "wall"] = "events"
    threads: int = 1
    batched: bool = True
    batched_inputs: int = 1
    streams_memory: bool = True
    explainable: bool = True
    checked_on_host: bool = True
    is_random: bool = False
    weighs_memory: bool = False

    @property
    def name(self) -> str:
        return f"{self.group.name}/{self.case}"
