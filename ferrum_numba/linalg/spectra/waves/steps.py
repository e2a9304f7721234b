"""Running a wave kernel as a step of a composite."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ferrum_numba.backends.cpu.kernels import vector_bytes
from ferrum_numba.backends.cpu.pool import thread_count
from ferrum_numba.backends.cuda.launch import Resources
from ferrum_numba.backends.cuda.limits import WARP
from ferrum_numba.core import registry
from ferrum_numba.core.device import Device
from ferrum_numba.core.dispatch import call
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Operation
from ferrum_numba.core.promotion import real_dtype
from ferrum_numba.jit.values import Value
from ferrum_numba.linalg.spectra.waves.staged import Array, Wave

FEWEST_LANES = 4
_WORK_FOR_A_THREAD = 1 << 18


class Body:
    """A frozen record whose repr names everything that it depends on.

    A wave runs it for each place of a grid; on a GPU, a whole block does if it has a `block`.
    """

    algorithm: ClassVar[str]

    @property
    def block(self) -> Resources | None:
        return None

    def run(self, wave: Wave, given: Any, *place: Value) -> None:
        """`given` has the step's arguments by name, as Arrays and int32s."""
        raise NotImplementedError


class Form(NamedTuple):
    """What a kernel knows of an array."""

    name: str
    dtype: DType
    ndim: int
    dense: bool


@dataclass(frozen=True)
class Signature:
    """A kernel's words are the arrays' addresses, their strides, the numbers and the grid."""

    body: Body
    lanes: int
    arrays: tuple[Form, ...]
    numbers: tuple[str, ...]
    grid_axes: int

    @property
    def words(self) -> int:
        return sum(1 + form.ndim for form in self.arrays) + len(self.numbers) + self.grid_axes

    def run(self, wave: Wave, words: Sequence[Value], position: Value) -> None:
        """For the place of the grid that has this number."""
        rest, given = iter(words[len(self.arrays) :]), {}
        layouts = [[next(rest) for _ in range(form.ndim)] for form in self.arrays]
        numbers = {name: next(rest).astype(np.int32) for name in self.numbers}
        wave = wave.in_groups(numbers["group_bits"]) if "group_bits" in numbers else wave
        for form, address, (*outer, last) in zip(self.arrays, words, layouts, strict=False):
            strides = *outer, form.dtype.itemsize if form.dense else last
            given[form.name] = Array(wave, address, form.dtype, strides)
        place = [*_digits(position.astype(np.uint64), [*rest][::-1])][::-1]
        self.body.run(wave, SimpleNamespace(**given, **numbers), *place)


def _digits(position: Value, sizes: Sequence[Value]) -> Iterator[Value]:
    for size in sizes[:-1]:
        outer = position // size.view(np.uint64)
        yield (position - outer * size.view(np.uint64)).astype(np.int32)
        position = outer
    yield position.astype(np.int32)


@dataclass(frozen=True)
class Step:
    shape: tuple[int, ...]
    dtype: DType
    signature: Signature
    constants: tuple[int, ...]
    places: int
    threads: int
    batch_axes: tuple[int, ...] = ()


def lanes_of(device: Device, dtype: DType) -> int:
    if device.type != "cpu":
        return WARP
    return max(FEWEST_LANES, vector_bytes() // real_dtype(dtype).itemsize)


def threads_for(work: int) -> int:
    """On the CPU, for so many operations on an element."""
    return max(1, min(thread_count(), work // _WORK_FOR_A_THREAD))


def _check(*arguments: Layout | Step) -> Any:
    return arguments[-1]


@functools.cache
def _operation(arrays: int) -> Operation:
    return Operation("waves", _check, ("operand",) * arrays)


registry.implement(
    _operation(1),
    cpu="ferrum_numba.linalg.spectra.waves.cpu:plan",
    cuda="ferrum_numba.linalg.spectra.waves.cuda:plan",
)


def run_waves(body: Body, grid: tuple[int, ...], threads: int = 1, **arguments: Any) -> None:
    """The arguments are ints and aligned Placeholders, any of which may be written.

    The first one's dtype decides the lanes. `threads` is how many a CPU should use. With an
    argument `group_bits`, the body gets a wave that is `in_groups`.
    """
    numbers = {name: int(x) for name, x in arguments.items() if isinstance(x, int)}
    arrays = {name: x for name, x in arguments.items() if name not in numbers}
    first, *others = arrays.values()
    forms = tuple(Form(n, x.dtype, x.ndim, x.strides[-1] == x.itemsize) for n, x in arrays.items())
    lanes, places = lanes_of(first.device, first.dtype), int(np.prod(grid))
    signature = Signature(body, lanes, forms, tuple(numbers), len(grid))
    constants = (*(stride for x in arrays.values() for stride in x.strides), *numbers.values())
    step = Step((1,), first.dtype, signature, (*constants, *grid), places, min(threads, places))
    nominal_result = first._view((1,), (first.itemsize,))
    call(_operation(len(arrays)), (step,), first, nominal_result, *others)
