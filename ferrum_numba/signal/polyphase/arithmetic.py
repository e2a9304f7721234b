"""What both back ends compute on staged values: a line beyond its ends, and a result on its own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.core.dtypes import DType
from ferrum_numba.jit.boundaries import MODES, folded, is_inside
from ferrum_numba.jit.bundles import Carried
from ferrum_numba.jit.control import loop, minimum, where
from ferrum_numba.jit.memory import from_bits, to_bits
from ferrum_numba.jit.native import branch
from ferrum_numba.jit.values import Value, constant
from ferrum_numba.signal.polyphase import problem
from ferrum_numba.signal.polyphase.problem import Job, Rate

Read = Callable[[Value], Value]


@dataclass(frozen=True)
class Form:
    """What every kernel is compiled for. It reads `stored` numbers and computes in `dtype`."""

    stored: DType
    dtype: DType
    sources: int
    results: int

    @staticmethod
    def of(job: Job) -> Form:
        return Form(job.stored, job.dtype, len(job.sources), len(job.results))


class Line(NamedTuple):
    """A source's `size`, and how it goes on. It is folded as if it had `folded_size` elements."""

    size: Any = 0
    folded_size: Any = 0
    fold: Any = 0
    rule: Any = 0
    constant: Any = 0


def line_of(extension: str, size: int) -> Line:
    is_even = extension == problem.WRAP_EVEN
    fold, rule = problem.EXTENSIONS["wrap" if is_even else extension]
    return Line(size, max(1, size + size % 2 * is_even), MODES.index(fold), rule)


def lines_of(job: Job) -> tuple[Line, ...]:
    line = line_of(job.problem.extension, job.size)
    return tuple(line._replace(constant=to_bits(x, job.dtype)) for x in job.constants)


def _continued(line: Line, index: Value, read: Read, element: Value) -> Value:
    """For the rules that do arithmetic. Only the elements that a rule names can spoil it."""
    last, is_before, dtype = line.size - 1, index < 0, element.dtype

    def negated() -> Value:
        return where(index // line.size & 1 == 1, -element, element)

    def turned() -> Value:
        turns, start, end = index // where(last > 0, last, 1), read(last * 0), read(last)
        is_odd, pivot = turns & 1 == 1, where(is_before, start, end)
        near = where(is_odd, pivot + (pivot - element), element)
        rises = where(is_odd, where(is_before, turns + 1, turns - 1), turns)
        return where(rises == 0, near, near + rises.astype(dtype) * (end - start))

    def sloped() -> Value:
        reach = where(line.rule == problem.END_SLOPE, minimum(last, 1), last)
        inward = read(where(is_before, reach, last - reach))
        slope = (element - inward) / where(reach > 0, reach, 1).astype(dtype)
        return element + where(is_before, -index, index - last).astype(dtype) * slope

    return branch(
        line.rule == problem.NEGATED,
        negated,
        lambda: branch(line.rule == problem.TURNED, turned, sloped),
    )


def beyond(line: Line, index: Value, dtype: DType, lanes: int = 1) -> Callable[[Read], Value]:
    """A function that gives what stands at an int64 `index` outside a line, from its reader."""
    place = minimum(folded(index, line.folded_size, line.fold), line.size - 1)

    def from_elements(read: Read) -> Value:
        element = read(place)
        is_plain = line.rule == problem.AS_IT_IS
        return branch(is_plain, lambda: element, lambda: _continued(line, index, read, element))

    return lambda read: branch(
        line.rule == problem.CONSTANT,
        lambda: from_bits([line.constant], dtype).broadcast(lanes),
        lambda: from_elements(read),
    )


def sums_at(
    form: Form,
    rate: Rate,
    output: Value,
    lines: Sequence[Line],
    reads: Sequence[Read],
    read_tap: Read,
    share: tuple[Any, int] = (0, 1),
) -> tuple[Value, ...]:
    """One element of each result, straight from the sources and the bank.

    `share` is the first term to take, and the distance to the next.
    """
    time = output * rate.down + rate.offset
    newest, taps = time // rate.up, rate.taps
    sums = Carried((constant(0, form.dtype),) * form.results)

    def element(line: Line, index: Value, read: Read) -> Value:
        return branch(
            is_inside(index, line.size),
            lambda: read(index),
            lambda: beyond(line, index, form.dtype)(read),
        )

    for term in loop(share[0], taps, share[1], rolled=True):
        index = newest - (taps - 1 - term).astype(np.int64)
        tap = time - index * rate.up
        totals = list(sums.get())
        for source, (line, read) in enumerate(zip(lines, reads, strict=True)):
            x = element(line, index, read)
            for result in range(form.results):
                start = (source * form.results + result) * rate.length
                weight = read_tap(start + minimum(tap, rate.length - 1))
                totals[result] += where(tap < rate.length, weight, 0.0) * x
        sums.set(tuple(totals))
    return sums.get()
