"""A bank as lists of terms, each a place in a tile and the weights that multiply what is there.

The taps repeat every cycle, which takes `down` elements and gives `up`. A tile holds element
`c * down + q` of column `w` in plane `q`, at row `c * width + w`. A term is then the same distance
from every row, so neighbouring lanes take neighbouring rows and share its weights.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.integers import ceil_div
from ferrum_numba.signal.polyphase.problem import Rate
from ferrum_numba.tensor.designs import Design

Array = np.ndarray[Any, Any]

FILLER = -0.0  # the weight of a term outside a phase's window; a tap that is zero is +0.0
NO_TAP, ZERO_TAP = -2, -1


@dataclass(frozen=True)
class Cycle:
    """`repeats` of the rate's shortest cycle, whose phases are summed `together` at a time.

    Such a group has one list of terms, which covers the windows of all its phases; where a phase
    has no tap, its weight is FILLER. The list is cut into `parts`, each a multiple of `unrolled`.
    """

    rate: Rate
    sources: int
    results: int
    repeats: int = 1
    together: int = 1
    parts: int = 1
    unrolled: int = 1

    @cached_property
    def up(self) -> int:
        return self.rate.up // math.gcd(self.rate.up, self.rate.down) * self.repeats

    @cached_property
    def down(self) -> int:
        return self.up * self.rate.down // self.rate.up

    @property
    def groups(self) -> int:
        return ceil_div(self.up, self.together)

    @property
    def origin(self) -> int:
        """The first element that the first cycle reads."""
        return self.rate.offset // self.rate.up - self.rate.taps + 1

    def _start(self, phase: Any) -> Any:
        """Of a phase's window, from the origin."""
        up, down, offset, _ = self.rate
        return (phase * down + offset % up) // up

    @property
    def starts(self) -> tuple[int, ...]:
        return tuple(map(self._start, range(self.up)))

    @property
    def reach(self) -> int:
        """The elements that a cycle reads."""
        return self._start(self.up - 1) + self.rate.taps

    def stop(self, outputs: int) -> int:
        """The element after the last that the cycles of so many outputs read."""
        return (ceil_div(outputs, self.up) - 1) * self.down + self.reach + self.origin

    @property
    def halo(self) -> int:
        """The cycles after its own that a cycle reads from."""
        return (self.reach - 1) // self.down

    @cached_property
    def _window(self) -> int:
        firsts = np.arange(0, self.up, self.together)
        lasts = np.minimum(firsts + self.together, self.up) - 1
        return int((self._start(lasts) - self._start(firsts)).max()) + self.rate.taps

    @property
    def terms(self) -> int:
        """In each part of a group's list."""
        return ceil_div(self.sources * self._window, self.parts * self.unrolled) * self.unrolled

    def _listed(self) -> tuple[Array, Array]:
        """Each term's source, and for each group the element that it reads."""
        step, source = np.divmod(np.arange(self.parts * self.terms), self.sources)
        return source, self._start(np.arange(0, self.up, self.together))[:, None] + step

    def places(self, pitch: int, row_bytes: int) -> Array:
        """For each group and term, in bytes. A cycle has `row_bytes` of every plane."""
        source, element = self._listed()
        cycle, plane = np.divmod(np.minimum(element, self.reach - 1), self.down)
        return ((source * self.down + plane) * pitch + cycle * row_bytes).astype(np.int32)

    def picks(self) -> Array:
        """For each group, term, result and phase: its weight's place in the flat bank."""
        up, down, offset, length = self.rate
        source, element = self._listed()
        phase = np.arange(self.groups * self.together).reshape(-1, 1, 1, self.together)
        tap = phase * down + offset - (element[..., None, None] + self.origin) * up
        start = (source[:, None, None] * self.results + np.arange(self.results)[:, None]) * length
        is_in_window = (tap >= 0) & (tap < self.rate.taps * up) & (phase < self.up)
        return np.where(is_in_window, np.where(tap < length, start + tap, ZERO_TAP), NO_TAP)

    def weights(self, bank: Design, dtype: DType) -> Array:
        return np.append(bank.values.astype(dtype) + 0.0, [FILLER, 0]).astype(dtype)[self.picks()]
