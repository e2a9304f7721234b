"""The roots of the secular equation `1 + sum(weight**2 / (pole - x)) = 0`, one in each lane.

A root is kept as its offset from the nearer pole, so that its distance from every pole is accurate.
Terms are multiplied by that offset, which keeps them and their derivatives at most `weight**2`.
The steps are Li's "fixed weight" and "middle way" (LAPACK Working Note 89), within a bracket.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.jit.bundles import Carried, choose, repeating
from ferrum_numba.jit.functions import absolute
from ferrum_numba.jit.values import Value, constant, select
from ferrum_numba.linalg.numbers import larger, like, square_root
from ferrum_numba.linalg.spectra.arithmetic import epsilon
from ferrum_numba.linalg.spectra.waves.staged import Array, Wave, clamped

_TO_NORMAL = 2.0**40  # times any float32 but zero
_PATIENCE = 16  # steps, after which every other one halves the bracket
_MOST_STEPS = _PATIENCE + 2 * 80  # enough halvings for a float64's exponent and fraction


class Root(NamedTuple):
    anchor: Value
    offset: Value


class _Search(NamedTuple):
    """`low` and `high` bracket the offset's magnitude. `weight` is the anchor's, squared."""

    anchor: Value
    neighbour: Value
    weight: Value
    offset: Value
    low: Value
    high: Value
    previous: Value
    fixes_weight: Value
    done: Value


def _factor(value: Value, near: Value, far: Value, offset: Value, gap: Value) -> Value:
    """What to multiply the offset by, if the slopes belong to the anchor and a pole `gap` away."""
    inverse, shrink = 1 / (gap - offset), 1 / (near + far)
    ratio, rest = offset * inverse, gap * inverse
    value, near, far = value * shrink, near * shrink, far * shrink
    a, b, c = far - ratio * (value + near), (value + near) * rest + near * ratio - far, near * rest
    root = square_root(absolute(b * b + 4 * a * c))
    return select(b > 0, 2 * c, root - b) / select(b > 0, b + root, 2 * a)


@dataclass(frozen=True)
class Equation:
    """`count` poles, which ascend. For `singular` values, their squares stand in the equation."""

    wave: Wave
    singular: bool
    poles: Array
    weights: Array
    count: Value

    def gap(self, pole: Value, anchor: Value) -> Value:
        return (pole - anchor) * (pole + anchor) if self.singular else pole - anchor

    def ratio(self, pole: Value, root: Root) -> Value:
        """The offset over the pole's distance: within 1, and negative on the anchor's side."""
        distance = self.gap(pole, root.anchor) - root.offset
        if self.wave.on_gpu and distance.dtype == np.float32:  # an exact quotient has branches
            return root.offset * _TO_NORMAL * ptx.reciprocal(distance * _TO_NORMAL)
        return root.offset / distance

    def value_of(self, root: Root) -> Value:
        return (
            square_root(root.anchor * root.anchor + root.offset)
            if self.singular
            else root.anchor + root.offset
        )

    def _sums(self, root: Root) -> Any:
        """Of the terms and their slopes, on the anchor's side and on the other."""

        def terms(j: Value) -> tuple[Value, ...]:
            weight, ratio = self.weights[j], self.ratio(self.poles[j], root)
            term = weight * weight * ratio
            near, far = select(term < 0, term, 0.0), larger(term, 0.0)
            return near, far, near * ratio, far * ratio

        return self.wave.sum(self.count, terms, (like(root.offset, 0.0),) * 4)

    def root(self, index: Value, reach: Value) -> Root:
        """The one after this pole. The last is within `reach`, the sum of the squared weights."""
        is_last, index = index >= self.count - 1, clamped(index, 0, self.count - 1)
        beside = clamped(select(is_last, index - 1, index + 1), 0, self.count - 1)
        anchor, neighbour = self.poles[index], self.poles[beside]
        weight, other_weight = (w * w for w in (self.weights[index], self.weights[beside]))
        offset, zero = select(is_last, reach, 0.5 * self.gap(neighbour, anchor)), like(anchor, 0.0)
        state = Carried(
            _Search(anchor, neighbour, weight, offset, zero, offset, zero, zero == 0, zero != 0)
        )
        steps = Carried(constant(0, np.int32))
        with repeating() as stop_if:
            old, step = state.get(), steps.get()
            near, far, near_slope, far_slope = self._sums(Root(old.anchor, old.offset))
            value, size = old.offset + near + far, absolute(old.offset) + far - near
            turned = old._replace(
                anchor=old.neighbour, neighbour=old.anchor, weight=other_weight, offset=-old.offset
            )
            now, value, slopes = choose(
                (step == 0) & ~is_last & (value < 0),  # the root is beyond the middle
                (turned, -value, (far_slope, near_slope)),
                (old, value, (near_slope, far_slope)),
            )
            halves = (step >= _PATIENCE) & (step & 1 != 0)
            state.set(choose(old.done, old, self._improved(now, value, size, slopes, halves)))
            steps.set(step + 1)
            stop_if(~self.wave.any(~state.get().done) | (step == _MOST_STEPS))
        return Root(state.get().anchor, state.get().offset)

    def _improved(
        self, now: _Search, value: Value, size: Value, slopes: Any, halves: Value
    ) -> _Search:
        eps, distance = epsilon(value), absolute(now.offset)
        low, high = choose(value > 0, (now.low, distance), (distance, now.high))
        unscaled = value / distance
        is_slow = ((unscaled > 0) == (now.previous > 0)) & (now.previous != 0)
        fixes = now.fixes_weight ^ (is_slow & (10 * absolute(unscaled) > absolute(now.previous)))
        others = slopes[1] + larger(slopes[0] - now.weight, 0.0)
        near, far = choose(fixes, (now.weight, others), slopes)
        factor = _factor(value, near, far, now.offset, self.gap(now.neighbour, now.anchor))
        wanted = distance * factor
        inside = (wanted >= low) & (wanted <= high) & (wanted > 0)
        # The model has the right slope, so a step leaves an error of about its square.
        done = inside & (absolute(factor - 1) <= 0.25 * eps**0.5)
        done = done | (absolute(value) <= 2 * eps * size) | (high - low <= 2 * eps * high)
        middle = select(low > 0, square_root(low) * square_root(high), high * 2.0**-12)
        distance = select(inside & (done | ~halves), wanted, select(done, distance, middle))
        offset = select(now.offset < 0, -distance, distance)
        return now._replace(
            offset=offset, low=low, high=high, previous=unscaled, fixes_weight=fixes, done=done
        )
