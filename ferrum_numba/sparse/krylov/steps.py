"""A step of a solver: one pass that updates some vectors, sums some products and uses the sums.

The solver's scalars lie in one small array on its device. A step reads them, and once its sums are
complete changes them: on the GPU, in whichever block finishes last, from the blocks' sums in a
fixed order. A step does nothing once `status` is set, so the host may queue steps past convergence.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np

from ferrum_numba.backends.cpu.kernels import vector_bytes
from ferrum_numba.backends.cuda import ptx, ptx_sync
from ferrum_numba.backends.cuda.collectives import block_reduce, ticket
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import WIDEST_ACCESS, Layout
from ferrum_numba.core.plans import Operation
from ferrum_numba.jit.bundles import Carried, each, pairwise
from ferrum_numba.jit.control import loop, minimum, when
from ferrum_numba.jit.values import Value, constant
from ferrum_numba.sparse.kernels.access import Strip, read, total_of, write
from ferrum_numba.sparse.kernels.routines import THREADS, Pass, Routine, Work, operation

PADDING = 32  # vectors have zeros up to a multiple of this, so no step has a ragged end
SCALARS = (
    *("status", "is_last", "is_whole", "tolerance", "norm", "rho", "alpha", "beta", "omega"),
    *("column", "row", "coefficient", "pending", "scale", "rest", "is_exact"),
)
COUNTER = len(SCALARS)  # the place of the blocks' counter; the sums of each part follow it
MOST_PARTS, MOST_SUMS = 2048, 2
FIRST_FREE = COUNTER + 1 + MOST_PARTS * MOST_SUMS

_BLOCKS_PER_SM = 8
_CPU_PART = 8192


class Scalars:
    """The scalars as a step found them, by name. More may lie from `FIRST_FREE` on, by position."""

    def __init__(self, state: Value, dtype: DType) -> None:
        self._state, self._dtype = state, dtype
        vars(self).update({name: read(state, i, dtype) for i, name in enumerate(SCALARS)})

    def __getattr__(self, name: str) -> Value:
        raise AttributeError(name)

    def _number(self, value: Any) -> Value:
        return (
            value.astype(self._dtype) if isinstance(value, Value) else constant(value, self._dtype)
        )

    def set(self, **changes: Any) -> None:
        for name, value in changes.items():
            write(self._state, SCALARS.index(name), self._number(value))

    def __getitem__(self, position: Any) -> Value:
        return read(self._state, FIRST_FREE + position, self._dtype)

    def __setitem__(self, position: Any, value: Any) -> None:
        write(self._state, FIRST_FREE + position, self._number(value))


@dataclass(frozen=True)
class Step:
    """`vectors` names its arguments, which may be the same vector if only one is written."""

    vectors: ClassVar[str]
    sums: ClassVar[int] = 0

    def apply(self, s: Scalars, v: Any) -> Sequence[Value]:
        """Assign to the elements in `v` that change, and give a term for each sum."""
        raise NotImplementedError

    def conclude(self, s: Scalars, *sums: Any) -> None:
        """Runs once, after the pass."""

    @property
    def concludes(self) -> bool:
        return type(self).conclude is not Step.conclude


def _add(a: Any, b: Any) -> Any:
    return each(operator.add, a, b)


@dataclass(frozen=True)
class _StepRoutine(Routine):
    step: Step
    strip: Strip

    def _zeros(self, like: Value | None = None) -> tuple[Value, ...]:
        return (constant(0, self.strip.dtype) if like is None else like,) * self.step.sums

    def _sweep(self, s: Scalars, given: Any, first: Value, stop: Value, stride: Any) -> Any:
        strip, names = self.strip, self.step.vectors.split()
        sums = Carried(self._zeros(strip.zeros()[0]))
        for place in loop(first, stop, stride, rolled=True):
            found = {name: strip.read(getattr(given, name), place) for name in names}
            elements = [
                SimpleNamespace(**dict(zip(names, parts, strict=True)))
                for parts in zip(*found.values(), strict=True)
            ]
            terms = [tuple(self.step.apply(s, element)) for element in elements]
            for name in names:
                if getattr(elements[0], name) is not found[name][0]:
                    strip.write(getattr(given, name), place, [getattr(x, name) for x in elements])
            sums.set(_add(sums.get(), pairwise(_add, terms)))
        return sums.get()

    def _place(self, given: Any, part: Value, which: int) -> Value:
        return given.out + (COUNTER + 1 + which * MOST_PARTS + part) * self.strip.dtype.itemsize

    def _leave(self, given: Any, part: Value, sums: Any, wanted: Any = True) -> None:
        for which, total in enumerate(sums):
            write(self._place(given, part, which), 0, total, wanted)

    def emit(self, item: Value, given: Any) -> None:
        s = Scalars(given.out, self.strip.dtype)
        when(s.status == 0, lambda: self._run(s, item, given))

    def _run(self, s: Scalars, item: Value, given: Any) -> None:
        raise NotImplementedError


@dataclass(frozen=True)
class StepOfBlock(_StepRoutine):
    @property
    def team(self) -> int:
        return THREADS

    def _total(self, sums: Any) -> Any:
        return block_reduce(sums, _add, THREADS) if sums else sums

    def _run(self, s: Scalars, item: Value, given: Any) -> None:
        thread, dtype, width = (
            ptx.thread_index().astype(np.int64),
            self.strip.dtype,
            self.strip.width,
        )
        first, stride = (item * THREADS + thread) * width, given.items * THREADS * width
        sums = self._sweep(s, given, first, given.length, stride)
        if not self.step.concludes:
            return
        counter = given.out + COUNTER * dtype.itemsize

        def conclude() -> None:
            ptx_sync.fence()
            totals = Carried(self._zeros())
            for part in loop(thread, given.items, THREADS):
                places = (self._place(given, part, which) for which in range(self.step.sums))
                totals.set(
                    _add(
                        totals.get(),
                        tuple(ptx_sync.load_volatile(at, 0, dtype)[0] for at in places),
                    )
                )
            complete = self._total(totals.get())
            when(thread == 0, lambda: self.step.conclude(s, *complete))
            write(counter, 0, constant(0, np.uint32), thread == 0)

        self._leave(given, item, self._total(sums), thread == 0)
        ptx.barrier()  # every thread has read the scalars, which the last block will change
        when(thread == 0, ptx_sync.fence)
        when(ticket(counter).astype(np.int64) == given.items - 1, conclude)


@dataclass(frozen=True)
class StepOfPart(_StepRoutine):
    def _run(self, s: Scalars, item: Value, given: Any) -> None:
        stop = minimum((item + 1) * given.part, given.length)
        sums = self._sweep(s, given, item * given.part, stop, self.strip.width)
        self._leave(given, item, map(total_of, sums))


@dataclass(frozen=True)
class Conclusion(_StepRoutine):
    def _run(self, s: Scalars, item: Value, given: Any) -> None:
        dtype, wide = self.strip.dtype, np.dtype(np.float64)
        totals = Carried(self._zeros(constant(0, wide)))
        for part in loop(0, given.parts):
            places = (self._place(given, part, which) for which in range(self.step.sums))
            totals.set(_add(totals.get(), tuple(read(at, 0, dtype).astype(wide) for at in places)))
        self.step.conclude(s, *(total.astype(dtype) for total in totals.get()))


def _plan(*arguments: Any) -> Work:
    vectors: list[Layout]
    *vectors, step, device, state_size = arguments
    dtype, length = vectors[0].dtype, vectors[0].size
    if device.type == "cuda":
        strip = Strip(dtype, WIDEST_ACCESS // dtype.itemsize)
        most = min(_BLOCKS_PER_SM * device.limits.sm_count, MOST_PARTS)
        blocks = min(-(-length // (THREADS * strip.width)), most)
        passes = [Pass(StepOfBlock(step, strip), blocks, {"length": length})]
    else:
        strip = Strip(dtype, 2 * vector_bytes() // dtype.itemsize)
        part = _CPU_PART * -(-length // (_CPU_PART * MOST_PARTS))
        parts, nbytes = -(-length // part), sum(each.nbytes for each in vectors)
        passes = [Pass(StepOfPart(step, strip), parts, {"length": length, "part": part}, nbytes)]
        passes += [Pass(Conclusion(step, strip), 1, {"parts": parts})] * step.concludes
    return Work((state_size,), dtype, type(step).__name__, passes)


@functools.cache
def operation_on(vectors: str) -> Operation:
    """Its options are the step, the device and the size of its result, the scalars."""
    return operation("krylov_step", _plan, *vectors.split())
