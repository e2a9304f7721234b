"""Planning a block convolution on the CPU: a thread takes a block through all its passes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ferrum_numba.backends.cpu.kernels import vector_bytes
from ferrum_numba.backends.cpu.linking import cpu_plan
from ferrum_numba.backends.cpu.pool import threads_for
from ferrum_numba.backends.cpu.program import (
    Buffer,
    Call,
    Counter,
    Linear,
    Loop,
    Slot,
    Stage,
    float_bits,
)
from ferrum_numba.core.layout import Dimension
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.fft.cpu import costs
from ferrum_numba.fft.cpu.access import Form, Lanes, Vectors
from ferrum_numba.fft.cpu.places import table
from ferrum_numba.fft.factors import prime_factors
from ferrum_numba.fft.problem import complex_dtype
from ferrum_numba.fft.roots import Array, unit_roots
from ferrum_numba.signal.convolution.blocks.cpu_kernels import Leaves, Mend, Move, Pass
from ferrum_numba.signal.convolution.blocks.problem import (
    RESULT,
    SIGNAL,
    TAPS,
    BlockConvolution,
    Cut,
    Lines,
)

Body = list[Call | Loop]

_CYCLES_PER_THREAD = 250_000  # waking a thread takes about a third of this
_CYCLES_PER_BIT, _CYCLES_TO_MOVE = 4.0, 20.0  # for a vector: of one transform, and in and out
_CACHED_BYTES = costs.FIRST_LEVEL_BYTES // 2  # a part of a block, with room for its tables
_DEEPEST_PARTS = 3  # the executor nests four loops, and one may run over blocks
_FILTERS_PER_THREAD = 4
_FIRST = Linear()


def _radices(count: int) -> tuple[int, ...]:
    bits = prime_factors(count).count(2)
    fours = -bits % 3 if bits > 1 else 0
    odd = [p for p in prime_factors(count) if p > 2]
    return *odd, *[2] * (bits == 1), *[4] * fours, *[8] * ((bits - 2 * fours) // 3)


def _twiddles(earlier: Sequence[int], radix: int) -> Array:
    """For each polynomial that the `earlier` passes leave, the powers of a root of its constant."""
    turns, order = np.array([-1]), 4  # the constant is exp(-2 pi i turns / order)
    for each in earlier:
        turns, order = (turns[:, None] + order * np.arange(each)).ravel(), order * each
    return unit_roots(np.outer(turns, np.arange(radix)), order * radix)


def _pass_table(earlier: Sequence[int], radix: int, vectors: Vectors) -> Array:
    return _twiddles(earlier, radix)[:, 1:].astype(complex_dtype(vectors.precision))


def _leaves_table(earlier: Sequence[int], vectors: Vectors) -> Array:
    width = vectors.width
    powers = _twiddles(earlier, width).reshape(-1, width, width).swapaxes(1, 2)
    return np.stack([powers.real, powers.imag], axis=-2).astype(vectors.precision)


def _cycles(lines: Lines, cut: Cut, vectors: Vectors, across: bool) -> float:
    bits = math.log2(cut.size)
    held = cut.size * (vectors.element_bytes // (1 if across else vectors.width))
    transform = bits * (_CYCLES_PER_BIT + costs.traffic(2 * held) / 3) + _CYCLES_TO_MOVE / 2
    transforms = 2 * lines.count * cut.blocks + lines.filters
    return transforms * (
        cut.size / vectors.width * transform + bits * costs.CALL / (16 if across else 2)
    )


@dataclass
class _Calls:
    """The calls for the lines at `indices` of the dimensions `walked`."""

    task: Task[BlockConvolution]
    lines: Lines
    cut: Cut
    vectors: Vectors
    walked: Sequence[Dimension]
    indices: Sequence[Linear]
    block: Linear
    along: bool

    @property
    def radices(self) -> tuple[int, ...]:
        return _radices(self.cut.size // (self.vectors.width if self.along else 1))

    def _line(self, slot: int) -> Linear:
        pairs = zip(self.indices, self.walked, strict=True)
        return sum((i * each.strides[slot] for i, each in pairs), Linear.of(Slot(slot)))

    def _form(self, slot: int) -> Form:
        dtype = (*self.task.inputs, self.task.result)[slot].dtype
        stride = (self.lines.along if self.along else self.lines.batch[0]).strides[slot]
        if stride == dtype.itemsize:
            return Form(dtype, Lanes.ALONG if self.along else Lanes.ADJACENT)
        return Form(dtype, Lanes.STRIDED if self.along or stride else Lanes.SHARED)

    def _move(
        self, slot: int, origin: Linear | int, low: Linear | int, high: Linear | int, length: int
    ) -> Call:
        lines, kernel = self.lines, (self._form(slot), self.lines.halves, slot == RESULT)
        across: tuple[int, Linear | int] = 0, 0
        if not self.along:
            left = lines.batch[0].size - self.indices[0] * self.vectors.width
            across = lines.batch[0].strides[slot], left
        line = self._line(slot), lines.along.strides[slot], *across
        return Move(self.vectors, self.along, *kernel)(
            self.block, self.cut.size, *line, origin, low, high, length
        )

    def _passes(
        self,
        leaves: Callable[[Linear, int], Call],
        back: bool,
        depth: int = 0,
        part: Linear = _FIRST,
    ) -> Body:
        """Polynomial number `part` of those at `depth`. Each is finished while it is in cache."""
        vectors, radices = self.vectors, self.radices
        nbytes = math.prod(radices[depth:]) * vectors.element_bytes
        whole = nbytes <= _CACHED_BYTES or depth == _DEEPEST_PARTS
        inner: Call | Loop = leaves(part * nbytes, nbytes)
        if not whole:
            children = Counter(radices[depth])
            child = part * children.count + Linear.of(children)
            inner = Loop(children, tuple(self._passes(leaves, back, depth + 1, child)))
        body = [inner]
        for level in reversed(range(depth, len(radices) if whole else depth + 1)):
            radix, count = radices[level], math.prod(radices[depth:level])
            twiddles = table(_pass_table, radices[:level], radix, vectors)
            twiddles += part * (count * (radix - 1) * 2 * vectors.precision.itemsize)
            arguments = self.block + part * nbytes, count, nbytes // count // radix, twiddles
            body.insert(0, Pass(vectors, radix, back=False)(*arguments))
            body += [Pass(vectors, radix, back=True)(*arguments)] * back
        return body

    def _transforms(self, spectrum: Linear, keeps: bool, *ahead: Linear) -> Body:
        twiddles = table(_leaves_table, self.radices, self.vectors) if self.along else Linear()
        scale = float_bits(1 / self.cut.size)

        def leaves(offset: Linear, nbytes: int) -> Call:
            fetched = (address + offset for address in ahead or (self.block, self.block))
            return Leaves(self.vectors, self.along, keeps)(
                self.block + offset, nbytes, spectrum + offset, twiddles + offset, scale, *fetched
            )

        return self._passes(leaves, back=not keeps)

    def transform_taps(self, spectrum: Linear) -> Body:
        taps = self.lines.taps
        return [self._move(TAPS, 0, 0, taps, taps), *self._transforms(spectrum, True)]

    def convolve(self, spectrum: Linear, number: Linear) -> Body:
        """Block `number` of the lines."""
        lines, cut, first = self.lines, self.cut, number * self.cut.step
        strides, results = lines.along.strides, lines.along.size
        source = self._line(SIGNAL) + (first + cut.origin + cut.step) * strides[SIGNAL]
        if cut.blocks == 1:
            source = self._line(SIGNAL) + (self.walked[0].strides[SIGNAL] if self.walked else 0)
        target = self._line(RESULT) + first * strides[RESULT]
        ahead = (
            address if self._form(slot).lanes is Lanes.ALONG else self.block
            for slot, address in ((SIGNAL, source), (RESULT, target))
        )
        body = [
            self._move(SIGNAL, first + cut.origin, 0, lines.length, lines.length),
            *self._transforms(spectrum, False, *ahead),
            self._move(RESULT, first + -cut.skip, first, first + cut.step, results),
        ]
        if self.task.problem.mends and self.along:
            forms = self._form(SIGNAL), self._form(TAPS)._replace(lanes=Lanes.SHARED)
            arrays = (x for slot, stride in enumerate(strides) for x in (self._line(slot), stride))
            sizes = lines.length, lines.taps, lines.start, first, cut.step, results
            body.append(
                Mend(self.vectors, (*forms, self._form(RESULT)))(self.block, *arrays, *sizes)
            )
        return body


def _sizes(least: int, largest: int) -> list[int]:
    doubled = (odd * least << k for odd in (1, 3, 5) for k in range(largest.bit_length()))
    return sorted(size for size in doubled if size <= largest)


def plan(task: Task[BlockConvolution]) -> Plan:
    lines = Lines.of_task(task)
    vectors = Vectors(lines.precision, vector_bytes() // lines.precision.itemsize)
    width = vectors.width
    are_short = lines.length + lines.taps <= width * width and lines.count >= width
    across = lines.are_columns or (are_short and 2 * lines.batch[0].size >= width)
    sizes = _sizes(4 if across else width * width, lines.largest_size(task.device))
    cycles, cut = min(
        (_cycles(lines, c, vectors, across), c) for c in lines.cuts(sizes, 1 if across else width)
    )
    threads = threads_for(int(cycles), _CYCLES_PER_THREAD)

    walked = list(lines.batch)
    if across:
        walked[0] = Dimension(
            -(-walked[0].size // width), tuple(s * width for s in walked[0].strides)
        )
    counters, blocks = [Counter(each.size) for each in walked], Counter(cut.blocks)
    own = [counter for counter, each in zip(counters, walked, strict=True) if each.strides[TAPS]]
    filters = math.prod(counter.count for counter in own)
    nbytes = cut.size * vectors.element_bytes // (1 if across else width)

    def calls(varying: Sequence[Counter]) -> _Calls:
        indices = [Linear.of(counter) if counter in varying else Linear() for counter in counters]
        return _Calls(
            task, lines, cut, vectors, walked, indices, Buffer().holding(nbytes), not across
        )

    def stage(over: Sequence[Counter], body: Body) -> Stage:
        return Stage(tuple(over), tuple(body), min(threads, math.prod(c.count for c in over)))

    each = calls(counters)
    if own == counters and (1 in (threads, cut.blocks) or filters >= _FILTERS_PER_THREAD * threads):
        spectrum = Buffer().holding(nbytes)
        every_block = Loop(blocks, tuple(each.convolve(spectrum, Linear.of(blocks))))
        stages = [stage(counters, [*each.transform_taps(spectrum), every_block])]
    else:
        spectrum, pitch = Buffer(shared=True).holding(filters * nbytes), nbytes
        for counter in own:
            spectrum, pitch = spectrum + Linear.of(counter) * pitch, pitch * counter.count
        order = [*counters[:across], blocks, *counters[across:]]
        stages = [
            stage(own, calls(own).transform_taps(spectrum)),
            stage(order, each.convolve(spectrum, Linear.of(blocks))),
        ]
    name = "overlap-save" if cut.blocks > 1 else "one block"
    return cpu_plan(f"{name} of {cut.size * lines.halves}", [stages], RESULT + 1)
