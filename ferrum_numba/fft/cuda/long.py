"""Transforms too long for a block: passes over subsequences, with no separate transpose."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ferrum_numba.core.layout import WIDEST_ACCESS, contiguous_strides
from ferrum_numba.core.plans import Table
from ferrum_numba.fft import convolutions
from ferrum_numba.fft.cuda.chains import chained
from ferrum_numba.fft.cuda.cores import rounded
from ferrum_numba.fft.cuda.options import LARGEST_PRIME_RADIX, Option, Work
from ferrum_numba.fft.cuda.passes import PLAIN, End, Pass, Spacing, demand_of, kernel_of, launch_of
from ferrum_numba.fft.cuda.schedules import (
    Schedule,
    Target,
    in_sequence,
    on_chip_plane,
    one_kernel,
    quickest,
    starts_early,
)
from ferrum_numba.fft.cuda.specs import Core, PairsKernel, Tile
from ferrum_numba.fft.factors import divisors, largest_prime_factor, prime_factors, smooth_lengths
from ferrum_numba.fft.line import Extras
from ferrum_numba.fft.problem import complex_dtype
from ferrum_numba.fft.roots import Array
from ferrum_numba.fft.routing import View

_SPLITS_TRIED = 4
_CHIRP_COLUMNS = 256
_PAIRS_TILE = Tile(lines=256, width=1, capacity=0, blocks_per_sm=4)


class _LongLine:
    """Makes the passes of `whole`, a pass that does not fit on chip."""

    def __init__(self, whole: Pass, target: Target, in_place: bool) -> None:
        self.whole, self.target, self.in_place = whole, target, in_place
        self.dtype = complex_dtype(whole.precision)
        demand = demand_of(whole, target.limits.sm_count)
        # Where the lines are columns of the array, threads go across the batch, else along a line.
        self.column = int(demand.entry.across and demand.exit.across)

    def scratch(self, length: int, copy: int = 0) -> tuple[End, int]:
        """Room for every line, and the bytes that this and the earlier copies take."""
        sizes = list(self.whole.sizes)
        sizes.insert(self.column, length)
        strides = list(contiguous_strides(sizes[::-1], self.dtype.itemsize)[::-1])
        view = View(
            self.target.scratch_slot,
            self.dtype,
            strides.pop(self.column),
            length,
            self.dtype.itemsize,
        )
        nbytes = math.prod(sizes) * self.dtype.itemsize
        nbytes += -nbytes % WIDEST_ACCESS
        end = End(view, tuple(strides), offset=self.target.scratch_offset + copy * nbytes)
        return end, (copy + 1) * nbytes

    def _with_columns(self, end: End, spacing: Spacing) -> End:
        strides = (*end.strides[: self.column], 0, *end.strides[self.column :])
        return replace(end, strides=strides, spacing=spacing)

    def make_pass(
        self,
        size: int,
        columns: int,
        span: int,
        ends: tuple[End, End],
        spacings: tuple[Spacing, Spacing],
    ) -> Pass:
        """A pass without the scale, and without the response unless it reads the input."""
        whole = self.whole
        entry, exit = map(self._with_columns, ends, spacings)
        response = self._with_columns(whole.response, spacings[0])
        return replace(
            whole,
            size=size,
            sizes=(*whole.sizes[: self.column], columns, *whole.sizes[self.column :]),
            entry=entry,
            exit=exit,
            response=response if entry.extras.weighted else replace(response, view=None),
            scale=1.0,
            columns=columns,
            column=tuple(int(i == self.column) for i in range(len(whole.sizes) + 1)),
            span=span,
        )

    def last_end(self, spare: End) -> End:
        """Where the FFT's output goes: a paired scatter needs all of it first."""
        return spare if self.whole.exit.recipe.paired else self.whole.exit

    def finishing(self, p: Pass) -> Pass:
        whole = self.whole
        return p if whole.exit.recipe.paired else replace(p, scale=whole.scale)

    def pairs(self, spectrum: End) -> list[Schedule]:
        whole = self.whole
        if not whole.exit.recipe.paired:
            return []
        columns = whole.size // 2 + 1
        p = self.make_pass(1, columns, columns, (spectrum, whole.exit), (Spacing(), Spacing()))
        p = replace(p, scale=whole.scale)
        demand = demand_of(p, self.target.limits.sm_count)
        option = Option(
            demand, Core(1, "stockham", (1,)), _PAIRS_TILE, "direct", "direct", Work(0, 0, 0, 0)
        )
        kernel = kernel_of(p, option, starts_early(self.target.limits))
        launch = launch_of(p, PairsKernel(**vars(kernel)))
        return [Schedule((launch,), "pairs", 2.2 * whole.lines * whole.size * self.dtype.itemsize)]

    def stockham_passes(self, factors: Sequence[int], ends: Sequence[End]) -> list[Pass]:
        """The first pass writes transposed, and the last can work in place."""
        passes, span = [], 1
        for i, factor in enumerate(factors):
            columns = self.whole.size // factor
            spacings = Spacing(span, 1, columns), Spacing(span * factor, 1, span)
            entry = replace(ends[i], twiddled=i > 0)
            passes.append(self.make_pass(factor, columns, span, (entry, ends[i + 1]), spacings))
            span *= factor
        return [*passes[:-1], self.finishing(passes[-1])]

    def _result_as_scratch(self) -> End | None:
        whole, view = self.whole, self.whole.exit.view
        assert view is not None
        usable = (
            view.dtype == self.dtype
            and view.length == whole.size
            and whole.exit.extras.writes_plainly
        )
        usable = (
            usable
            and not whole.exit.recipe.paired
            and whole.exit.recipe.output_length(whole.n) == whole.size
        )
        return replace(whole.exit, recipe=PLAIN, extras=Extras()) if usable else None

    def _twinned(self, last: Pass, source: End) -> Pass:
        """The last pass and the paired scatter in one, which visits half of the subsequences."""
        ends = replace(source, twiddled=True), self.whole.exit
        spacings = last.entry.spacing, last.exit.spacing
        p = self.make_pass(last.size, last.span // 2 + 1, last.span, ends, spacings)
        return replace(p, scale=self.whole.scale)

    def by_passes(self, factors: Sequence[int]) -> Schedule | None:
        """Intermediates alternate between two places, one of them the result if it can be."""
        whole, result = self.whole, self._result_as_scratch()
        (first, one_copy), (second, two_copies) = (
            self.scratch(whole.size),
            self.scratch(whole.size, 1),
        )
        between = len(factors) - 1
        if result is None:
            places, nbytes = [first, second], one_copy if between == 1 else two_copies
        elif self.in_place:
            places, nbytes = [first, result], one_copy
        else:
            places, nbytes = [result, first], 0 if between == 1 else one_copy
        stops = [places[i % 2] for i in range(between)]
        passes = self.stockham_passes(factors, [whole.entry, *stops, self.last_end(stops[-1])])
        kernels = [one_kernel(p, self.target.limits) for p in passes]
        ways = [[*kernels, *self.pairs(stops[-1])]]
        if whole.exit.recipe.paired:
            twinned = self._twinned(passes[-1], stops[-1])
            ways.append([*kernels[:-1], one_kernel(twinned, self.target.limits)])
        return quickest(chained(way, self.target, nbytes) for way in ways)

    def by_cluster(self, factors: Sequence[int]) -> Schedule | None:
        whole = self.whole
        spare, nbytes = self.scratch(whole.size)
        first, second = self.stockham_passes(factors, [whole.entry, spare, self.last_end(spare)])
        plane = on_chip_plane(first, second, factors[1], factors[0], self.target.limits)
        schedule = in_sequence([plane, *self.pairs(spare)])
        return schedule and replace(
            schedule, scratch_bytes=nbytes if whole.exit.recipe.paired else 0
        )

    def by_convolution(self, factors: Sequence[int]) -> Schedule | None:
        """Bluestein in place: down through the factors, a filter along the last, and back up."""
        whole, padded = self.whole, math.prod(factors)
        work, nbytes = self.scratch(padded)
        chirp = rounded(whole.precision, Table(convolutions.chirp, (whole.size,)))

        def nested(level: int, entry: End, exit: End) -> Pass:
            span = math.prod(factors[level + 1 :])
            spacing = Spacing(span * factors[level], 1, span)
            p = self.make_pass(
                factors[level], padded // factors[level], span, (entry, exit), (spacing, spacing)
            )
            return replace(p, chirp=chirp if entry.chirped or exit.chirped else None)

        levels, turned = range(len(factors) - 1), replace(work, twiddled=True)
        down = [
            nested(i, work if i else replace(whole.entry, chirped=True), turned) for i in levels
        ]
        up = [
            nested(i, turned, work if i else replace(self.last_end(work), chirped=True))
            for i in levels
        ]
        up[0] = self.finishing(replace(up[0], n=whole.size) if whole.exit.recipe.paired else up[0])
        middle = nested(len(levels), work, work)
        table = View(0, self.dtype, self.dtype.itemsize, padded, WIDEST_ACCESS)
        middle = replace(
            middle,
            filtering=True,
            response=End(table, (0,) * len(middle.sizes), spacing=middle.entry.spacing),
            response_table=rounded(
                whole.precision, Table(_nested_response, (whole.size, tuple(factors)))
            ),
        )
        chunk = min(_CHIRP_COLUMNS, factors[-1])
        kernels = [
            self._batch_first(down[0], chunk),
            *(one_kernel(p, self.target.limits) for p in down[1:]),
            self._batch_first(middle, 1),
            *(one_kernel(p, self.target.limits) for p in reversed(up[1:])),
            self._batch_first(up[0], chunk),
        ]
        schedule = chained([*kernels, *self.pairs(work)], self.target, nbytes)
        return schedule and replace(
            schedule, description=f"bluestein {whole.size}: {schedule.description}"
        )

    def _batch_first(self, p: Pass, chunk: int) -> Schedule | None:
        """Take `chunk` columns through the whole batch at a time, while their table is cached."""
        if self.column:
            return one_kernel(p, self.target.limits)
        longer = p.with_ends(lambda end: replace(end, strides=(*end.strides, 0)))
        sizes = (chunk, *p.sizes[1:], p.columns // chunk)
        reordered = replace(longer, sizes=sizes, column=(*p.column, chunk))
        schedule = one_kernel(reordered, self.target.limits)
        return schedule and replace(schedule, only_pass=p)


def _nested_response(size: int, factors: tuple[int, ...]) -> Array:
    """In the digit-reversed order in which in-place passes leave a spectrum."""
    return convolutions.chirp_response(size, math.prod(factors)).reshape(factors[::-1]).T.ravel()


def _splits(size: int, parts: int, longest: int) -> Iterator[tuple[int, ...]]:
    """Both orders of two factors, but of more only the descending one, or there are millions."""
    if parts == 1:
        yield from [(size,)] * (size <= longest)
        return
    for factor in divisors(size)[1:-1]:
        next_longest = factor if parts > 2 else longest
        if factor <= longest and factor * next_longest ** (parts - 1) >= size:
            yield from (
                (factor, *rest) for rest in _splits(size // factor, parts - 1, next_longest)
            )


def _rough_time(factor: int, word: int) -> float:
    """Enough to shortlist splits: long passes have narrow tiles, and large primes take long."""
    primes = prime_factors(factor)
    if primes[-1] > LARGEST_PRIME_RADIX[word]:
        return 1.5 + factor / 1024
    aligned = factor * 2 * word % 32 == 0
    return max(1.0, sum(primes) / 50) + factor / 4096 + 2 / factor + (0.0 if aligned else 0.05)


def _shortlist(size: int, parts: int, longest: int, word: int) -> list[tuple[int, ...]]:
    splits = _splits(size, parts, longest)
    return sorted(splits, key=lambda split: sum(_rough_time(f, word) for f in split))[
        :_SPLITS_TRIED
    ]


def _cluster_splits(size: int, max_cluster: int, word: int) -> list[tuple[int, ...]]:
    """For each size of cluster, the squarest split that divides evenly among its blocks."""
    splits = sorted(
        _splits(size, 2, 1024), key=lambda s: (sum(_rough_time(f, word) for f in s), -s[0])
    )
    chosen = [
        next((split for split in splits if math.gcd(*split) % cluster == 0), ())
        for cluster in range(2, max_cluster + 1)
    ]
    return [split for split in dict.fromkeys(chosen) if split]


def _paddings(size: int, longest: int, word: int) -> Iterator[tuple[int, ...]]:
    """Factors of a length for Bluestein: a power of two last, and the least that then suffices."""
    least = 2 * size - 1
    rows = [1 << k for k in range(4, 15) if 1 << k <= longest and 4 << k <= least]
    rows.sort(key=lambda row: abs(math.log2(row**2 / (8 * least))))
    for row in rows[:3]:
        needed = -(-least // row)
        parts = math.ceil(math.log(needed) / math.log(longest // 8))
        for rest in smooth_lengths(needed, 2 * needed, (2, 3, 5, 7))[:2]:
            yield from ((*split, row) for split in _shortlist(rest, parts, longest, word)[:1])


def long_transform(whole: Pass, target: Target, in_place: bool) -> Schedule | None:
    line, limits = _LongLine(whole, target, in_place), target.limits
    size, word = whole.size, whole.precision.itemsize
    longest = limits.shared_per_block // (2 * word)
    fewest = max(2, math.ceil(math.log(size) / math.log(longest)))
    schedules = [line.by_passes(split) for split in _shortlist(size, fewest, longest, word)]
    if size > (longest // 16) ** fewest or not any(schedules):
        schedules += [
            line.by_passes(split) for split in _shortlist(size, fewest + 1, longest, word)
        ]
    if line.column == 0 and size <= longest * limits.max_cluster:
        schedules += [
            line.by_cluster(split) for split in _cluster_splits(size, limits.max_cluster, word)
        ]
    if largest_prime_factor(size) > LARGEST_PRIME_RADIX[word] or not any(schedules):
        schedules += [line.by_convolution(factors) for factors in _paddings(size, longest, word)]
    return quickest(schedules)
