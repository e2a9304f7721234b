"""Roots of unity, correct to the last bit or so of a float64."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

Array = np.ndarray[Any, Any]

_QUARTER_TURNS = np.array([1, -1j, -1, 1j])


def unit_roots(powers: Any, order: int, real: Any = np.float64) -> Array:
    """exp(-2 pi i powers / order). The angle is reduced in integers, so its size costs nothing."""
    fourths = 4 * (np.asarray(powers, np.int64) % order)
    quarters = (2 * fourths + order) // (2 * order)
    angle = (fourths - quarters * order) / real(order) * -np.arccos(real(0))
    return (np.cos(angle) + 1j * np.sin(angle)) * _QUARTER_TURNS[quarters % 4]


@functools.lru_cache(maxsize=1 << 14)
def unit_root(power: int, order: int) -> complex:
    return complex(unit_roots(power, order))


class Roots(NamedTuple):
    """The sequence exp(-2 pi i (start + step * k) / order) for k in range(length)."""

    order: int
    length: int
    step: int = 1
    start: int = 0

    def values(self) -> Array:
        return unit_roots(self.start + self.step * np.arange(self.length), self.order)
