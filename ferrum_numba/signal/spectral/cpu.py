"""Planning an analysis on the CPU: a vector of frames goes through every step in the cache."""

from __future__ import annotations

from ferrum_numba.backends.cpu.executor import CACHE_LINE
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
from ferrum_numba.fft.cpu import costs, tables
from ferrum_numba.fft.cpu.access import Vectors
from ferrum_numba.fft.cpu.across import Across
from ferrum_numba.fft.cpu.places import Place, table
from ferrum_numba.fft.cpu.transposes import Transpose
from ferrum_numba.fft.problem import Step
from ferrum_numba.fft.recipes import ComplexTransform
from ferrum_numba.signal.spectral import stepwise
from ferrum_numba.signal.spectral.analysis import Spectra, Sweep
from ferrum_numba.signal.spectral.arithmetic import TAPS, band_spans, band_weights, slope_factor
from ferrum_numba.signal.spectral.cpu_bins import AddLanes, Bins, Clear, SumBands, Summarise, Write
from ferrum_numba.signal.spectral.cpu_frames import Cut, Locate

_LARGEST_BUFFER_BYTES = 1 << 19  # beyond it, lanes along one frame do better
_SAMPLES_PER_THREAD = 1 << 17
_MOST_TURNS = 64  # terms that a lane adds one after another
_LEAST_PARTS = 16  # of all the averages together, for threads to share
_LEAST_LONELY_SIZE = 512  # from which a few frames are quicker with lanes along them


class _Calls:
    """The calls for the vector of lines from `first` on, which runs on through `inner`'s signals.

    `addresses` are those of the signals and the result.
    """

    def __init__(
        self,
        sweep: Sweep,
        vectors: Vectors,
        inner: Dimension,
        first: Linear,
        addresses: list[Linear],
    ) -> None:
        self.sweep, self.vectors, self.inner, self.addresses = sweep, vectors, inner, addresses
        self.analysis = analysis = sweep.analysis
        self.lines = first, inner.size * analysis.frames, analysis.frames
        self.left = self.lines[1] - first
        self.buffers = Buffer(), Buffer()
        self.fft = Across(vectors, Linear(vectors.width), self.buffers)
        self.body, self.parts = self.fft.body, 2 if sweep.result.dtype.kind == "c" else 1
        self.window, self.weights = sweep.tables(analysis.recipe.gain)

    def transform(self, position: int) -> Place:
        vectors, analysis, signal = self.vectors, self.analysis, self.sweep.signals[position]
        size, recipe = analysis.window.size, analysis.recipe
        parts, length = 2 if signal.dtype.kind == "c" else 1, recipe.size(analysis.n)
        pitch = size * parts * vectors.precision.itemsize
        pitch += -pitch % CACHE_LINE + CACHE_LINE
        frames, contiguous = (
            Buffer().holding(8 * vectors.width),
            signal.stride == signal.dtype.itemsize,
        )
        locate = Locate(vectors, signal.dtype, contiguous, self.sweep.boundary_of(signal))
        source = self.addresses[position], self.inner.strides[position], signal.stride
        framing = signal.length, analysis.start, analysis.hop, size, analysis.margin
        copies = self.buffers[1].holding(vectors.width * pitch)
        cut = Cut(vectors, parts, recipe.paired, analysis.window.is_complex, analysis.detrend)
        place = self.fft.in_buffer(self.buffers[0], length)
        tapering = Linear.of(self.window), float_bits(slope_factor(size))
        self.body += [
            locate(*self.lines, *source, *framing, frames, copies, pitch),
            cut(frames, size, *tapering, place.address, 2 * length, size * signal.stride),
        ]
        return self.fft.step(Step(0, length, ComplexTransform(False), 1.0), place, None, None)

    def bins(self, kernel: Bins, source: Place, target: Linear, other: Linear | int) -> None:
        analysis, found = self.analysis, self.analysis.recipe.roots(self.analysis.n)
        roots = table(tables.recipe_roots, found[0], self.fft.dtype) if found else 0
        weights = Linear.of(self.weights) if self.weights else 0
        numbers = weights, float_bits(analysis.power or 0), other, self.left
        self.body.append(kernel(source.address, target, analysis.n, roots, *numbers))

    def finish(self, sums: Linear | None) -> Place:
        """Add the calls up to the finished bins, which are added to `sums` or left in a buffer."""
        vectors, analysis, crossed = self.vectors, self.analysis, len(self.sweep.signals) > 1
        spectrum, recipe = self.transform(0), analysis.recipe
        other = Buffer().holding(analysis.bins * vectors.element_bytes) if crossed else 0
        if isinstance(other, Linear):
            self.bins(Bins(vectors, recipe, "complex"), spectrum, other, 0)
            spectrum = self.transform(1)
        kernel = Bins(
            vectors,
            recipe,
            "complex" if crossed else analysis.finish,
            analysis.weights_dtype(vectors.precision),
            crossed,
            adds=sums is not None,
        )
        result = self.fft.spare(spectrum, analysis.bins + TAPS)
        self.bins(kernel, spectrum, sums or result.address, other)
        return result

    def write(self, source: Place) -> None:
        vectors, sweep, analysis = self.vectors, self.sweep, self.analysis
        if bands := analysis.bands:
            powers, source = source, self.fft.spare(source, bands.size)
            spans = table(band_spans, bands.matrix)
            weights = table(band_weights, bands.matrix, sweep.precision)
            matrix = (
                analysis.bins,
                bands.size,
                spans,
                weights,
                float_bits(bands.log),
                float_bits(bands.floor),
            )
            self.body.append(
                SumBands(vectors, bool(bands.log))(powers.address, source.address, *matrix)
            )
        if summary := analysis.summary:
            powers, source = source, self.fft.spare(source, 1)
            numbers = analysis.bins, float_bits(summary.number)
            self.body.append(
                Summarise(vectors, summary.feature)(powers.address, source.address, *numbers)
            )
        size, target = analysis.outputs, self.addresses[-1]
        apart, pitch = self.inner.strides[-1], sweep.row_stride
        pitch = apart if analysis.frames == 1 else pitch
        evenly = self.inner.size == 1 or apart == analysis.frames * pitch
        if evenly and sweep.bin_stride == sweep.result.dtype.itemsize:
            rows = target + self.lines[0] * pitch, source.address, self.left, size * self.parts
            call = Transpose(vectors, back=True)(
                *rows, pitch, 0, float_bits(1.0), vectors.width * pitch
            )
        else:
            where = target, apart, sweep.row_stride, sweep.bin_stride
            call = Write(vectors, self.parts)(*self.lines, source.address, size, *where)
        self.body.append(call)


def _addresses(batch: tuple[Dimension, ...], counters: list[Counter], count: int) -> list[Linear]:
    return [
        sum(
            (Linear.of(c) * each.strides[slot] for c, each in zip(counters, batch, strict=True)),
            Linear.of(Slot(slot)),
        )
        for slot in range(count)
    ]


def _stage(sweep: Sweep, vectors: Vectors, rows: int) -> tuple[Stage, str]:
    analysis, width, operands = sweep.analysis, vectors.width, len(sweep.signals) + 1
    inner, outer = sweep.batch[0], sweep.batch[1:]
    if rows:
        inner, outer = Dimension(1, (0,) * operands), sweep.batch
    counters = [Counter(dimension.size) for dimension in outer]
    addresses = _addresses(outer, counters, operands)
    groups = -(-inner.size * analysis.frames // width)
    item, turn = Counter(rows or groups), Counter(-(-groups // rows) if rows else 1)
    first = Linear.of(item) * (turn.count * width) + (Linear.of(turn) * width if rows else 0)
    calls = _Calls(sweep, vectors, inner, first, addresses)
    body: tuple[Call | Loop, ...]
    if rows:
        sums = Buffer().holding(analysis.bins * calls.parts * vectors.part_bytes)
        calls.finish(sums)
        target = addresses[-1] + Linear.of(item) * sweep.row_stride
        body = (
            Clear(vectors)(sums, analysis.bins * calls.parts),
            Loop(turn, tuple(calls.body)),
            AddLanes(vectors, calls.parts)(sums, analysis.bins, target, sweep.bin_stride),
        )
    else:
        calls.write(calls.finish(None))
        body = tuple(calls.body)
    work = sweep.batch_size * analysis.frames * analysis.n
    threads = min(threads_for(work, _SAMPLES_PER_THREAD), Stage((item, *counters), body).items or 1)
    return Stage((item, *counters), body, threads), calls.fft.descriptions[0]


def _suits(sweep: Sweep, vectors: Vectors) -> bool:
    analysis, width = sweep.analysis, vectors.width
    size = analysis.recipe.size(analysis.n)
    lines = analysis.frames * (1 if analysis.averaged else sweep.batch[0].size)
    if analysis.averaged and lines < width:
        return False
    lonely = 2 * lines <= width and size >= _LEAST_LONELY_SIZE
    too_long = costs.method(size, vectors, False).length * vectors.element_bytes
    return not (
        lonely
        or too_long > _LARGEST_BUFFER_BYTES
        or analysis.window.size < width
        or sweep.reaches_far
    )


def plan(task: Task[Spectra]) -> Plan:
    sweep, rows = Sweep.of(task), task.problem.rows
    vectors = Vectors(sweep.precision, vector_bytes() // sweep.precision.itemsize)
    if not _suits(sweep, vectors):
        return stepwise.plan(task)
    if sweep.analysis.averaged and not rows:
        groups = -(-sweep.analysis.frames // vectors.width)
        turns = min(_MOST_TURNS, max(_MOST_TURNS // 8, groups * sweep.batch_size // _LEAST_PARTS))
        return stepwise.plan(task, -(-groups // turns))
    stage, description = _stage(sweep, vectors, rows)
    return cpu_plan(f"frames by {description}", [[stage]], len(task.inputs) + 1)
