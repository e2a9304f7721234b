"""The online softmax of a warp's rows, and its derivative."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, Protocol

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.backends.cuda.collectives import shuffle
from ferrum_numba.core.promotion import is_half
from ferrum_numba.dnn.attention.cuda.share import Share, Sums, half_of, in_half
from ferrum_numba.dnn.attention.cuda.specs import SUMMARIES
from ferrum_numba.dnn.attention.cuda.views import Line
from ferrum_numba.jit.bundles import Carried, Combine, pairwise
from ferrum_numba.jit.control import Condition, both, either, when, where
from ferrum_numba.jit.values import Value

_LARGEST_FOLDED = 2.0**22  # beyond which a peak's rounding would show in the weights


def _over_row(x: Value, combine: Combine) -> Value:
    """Four lanes share a row."""
    for distance in 1, 2:
        x = combine(x, shuffle("bfly", x, distance))
    return x


def rescale(sums: Carried, factors: Sums) -> None:
    sums.set(tuple(x * factors[half_of(i)] for i, x in enumerate(sums.get())))


class Softmax:
    """Each lane keeps its two rows' peaks, and its own part of their total weights.

    A peak moves only for a level that is more than `slack` above it, so sums are seldom rescaled.
    """

    def __init__(self, share: Share, warp: Value, slack: float = 0.0) -> None:
        self.share, self.arrays, self.warp, self.slack = share, share.arrays, warp, slack
        self.lines = share.own_lines(warp)
        self.peaks, self.totals = (Carried((self.arrays.number(x),) * 2) for x in (-math.inf, 0))

    def weigh(
        self, dots: Sums, step: Value, terms: Sequence[Sums] | None = None
    ) -> tuple[Sums, Sums]:
        """A step's weights, and each row's factor for what has been summed before."""
        arrays, scores = self.arrays, self.share.scores(dots, self.lines, step, terms)
        tops = (pairwise(ptx.larger_number, in_half(scores, half)) for half in range(2))
        levels = [arrays.level(_over_row(top, ptx.larger_number)) for top in tops]
        if self.slack:
            pairs = zip(levels, self.peaks.get(), strict=True)
            levels = [where(level > peak + self.slack, level, peak) for level, peak in pairs]
        peaks, references, factors = zip(*map(arrays.raised, self.peaks.get(), levels), strict=True)
        weights = [arrays.weight(x, references[half_of(i)]) for i, x in enumerate(scores)]
        fresh = (pairwise(operator.add, in_half(weights, half)) for half in range(2))
        rows = zip(self.totals.get(), factors, fresh, strict=True)
        self.totals.set(tuple(total * factor + more for total, factor, more in rows))
        self.peaks.set(peaks)
        return weights, factors

    def finish(self, sums: Sums) -> None:
        arrays, share, setting = self.arrays, self.share, self.arrays.setting
        spoiled: list[Condition] = []
        for half, (line, peak) in enumerate(zip(self.lines, self.peaks.get(), strict=True)):
            total = _over_row(self.totals.get()[half], operator.add)
            leader = line._replace(valid=both(line.valid, share.column == 0))
            factor = arrays.finish(leader, peak, total, share.keys.spoiled)
            huge = both(setting.folds, (peak * peak > _LARGEST_FOLDED**2) & (peak != -math.inf))
            # Only float32's planes turn a score into NaN that is not one.
            doubt = both(setting.hides, factor == factor) if is_half(setting.dtype) else True
            factor = where(huge, math.nan, factor)
            is_finite = share.write("out", line, [x * factor for x in in_half(sums, half)])
            spoiled.append(either(both(doubt, ~is_finite), huge))
        share.mend(self.warp, self.lines, spoiled)


class Multiplier(Protocol):
    """A warp's products. Their sums may be read only after they have passed through `wait`."""

    def zeros(self, name: str) -> tuple[Value, ...]:
        """Sums for a weighted sum of rows of that array."""

    def dots(self, which: int, tile: Value) -> Sums:
        """Of the rows of a resident array with those of the streamed array beside it."""

    def operand(self, weights: Sums) -> Any:
        """As `mix` takes them."""

    def mix(self, weights: Any, which: int, tile: Value, sums: Sums) -> Sums:
        """Add the rows of a streamed array, with these weights."""

    def wait(self, pending: int, sums: Sums) -> tuple[Value, ...]:
        """For all but the latest `pending` products."""

    def summaries(self, which: int, tile: Value, step: Value) -> Sums:
        """The references or the deltas of the streamed queries in the lane's columns."""


class Gradients:
    """Scores are computed again, so each gradient is one warp's sum in a fixed order."""

    def __init__(self, share: Share, warp: Value, multiplier: Multiplier) -> None:
        self.share, self.arrays, self.warp, self.multiplier = share, share.arrays, warp, multiplier
        self.lines, setting = share.own_lines(warp), share.arrays.setting
        # By the streamed array whose rows they add up.
        self.names = {int(name == "grad_value"): name for name in setting.wants}
        self.sums = {i: Carried(multiplier.zeros(setting.streamed[i])) for i in self.names}
        views = (self.arrays.views[name] for name in SUMMARIES if not share.by_key)
        self.own = [[view.read(line)[0] for line in self.lines] for view in views]

    def _summaries(self, which: int, tiles: Sequence[Value], step: Value) -> list[Value]:
        """One for each of the lane's scores."""
        places = range(self.share.step // 2)
        if self.own:
            return [self.own[which][half_of(i)] for i in places]
        columns = self.multiplier.summaries(which, tiles[which], step)
        return [columns[i // 4 * 2 + i % 2] for i in places]

    def _slopes(self, weights: Sums, dots: Sums, deltas: Sums, step: Value) -> Sums:
        slopes = Carried(tuple(map(operator.mul, weights, map(operator.sub, dots, deltas))))

        def clear_hidden() -> None:
            pairs = zip(weights, slopes.get(), strict=True)
            slopes.set(tuple(where(weight == 0, 0.0, slope) for weight, slope in pairs))

        edge = "mask" in self.arrays.views or self.share.is_edge(self.share.streamed(step)[1])
        when(both(self.arrays.setting.hides, edge), clear_hidden)
        return slopes.get()

    def add(self, tiles: Sequence[Value], step: Value) -> None:
        """The step whose two streamed tiles are at these addresses."""
        multiplier = self.multiplier
        dots = [multiplier.dots(i, tiles[i]) for i in range(len(self.arrays.setting.resident))]
        references = self._summaries(0, tiles, step)
        scores = self.share.scores(multiplier.wait(len(dots) - 1, dots[0]), self.lines, step)
        weights: dict[int, Sums] = {1: [*map(self.arrays.weight, scores, references)]}
        if 0 in self.sums:
            deltas = self._summaries(1, tiles, step)
            weights[0] = self._slopes(weights[1], multiplier.wait(0, dots[1]), deltas, step)
        operands = {i: multiplier.operand(weights[i]) for i in self.sums}
        started = {
            i: multiplier.mix(operands[i], i, tiles[i], x.get()) for i, x in self.sums.items()
        }
        for i, sums in started.items():
            self.sums[i].set(multiplier.wait(0, sums))

    def _write(self, half: int, line: Line) -> Condition:
        """This gives whether the row may be wrong."""
        setting, spoiled = self.arrays.setting, []
        for i, name in self.names.items():
            row = in_half(self.sums[i].get(), half)
            row = row if i else [x * self.arrays.given.scale for x in row]
            spoiled.append(~self.share.write(name, line, row))
        doubt = not is_half(setting.dtype) or (setting.hides and not setting.by_key)
        return both(doubt, pairwise(operator.or_, spoiled))

    def finish(self) -> None:
        self.share.mend(self.warp, self.lines, [*map(self._write, range(2), self.lines)])
