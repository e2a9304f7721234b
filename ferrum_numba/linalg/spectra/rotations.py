"""The plane rotations of a QR sweep, and how they turn the vectors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.jit.bundles import Carried, choose
from ferrum_numba.jit.control import minimum
from ferrum_numba.jit.trace import on_gpu
from ferrum_numba.jit.values import Value
from ferrum_numba.linalg.numbers import like, square_root
from ferrum_numba.linalg.onchip import Team, Tile


class Rotation(NamedTuple):
    cosine: Value
    sine: Value
    length: Value

    @staticmethod
    def of(aim: tuple[Value, Value], wanted: Value) -> Rotation:
        """The one that takes (x, z) to (length, 0)."""
        x, z = aim
        square = x * x + z * z
        if on_gpu():  # where an exact root and two quotients would be most of a sweep's latency
            inverse = ptx.reciprocal_root(square)
            cosine, sine = x * inverse, z * inverse
            lack = 0.5 * (1 - cosine * cosine - sine * sine)
            found = Rotation(*(rough + rough * lack for rough in (cosine, sine, square * inverse)))
        else:
            length = square_root(square)
            found = Rotation(x / length, z / length, length)
        usable = wanted & (square > float(np.finfo(x.dtype).tiny))
        return choose(usable, found, Rotation(like(x, 1), like(x, 0), x))

    def turned(self, a: Any, b: Any) -> tuple[Any, Any]:
        return a * self.cosine + b * self.sine, b * self.cosine - a * self.sine


class Turning:
    """A sweep's way down a set of vectors."""

    def __init__(self, team: Team, vectors: Tile) -> None:
        self.team, self.vectors = team, vectors

    def step(self, i: Value) -> Callable[[Rotation], None]:
        """What turns rows `i` and `i + 1`."""

        def turn(rotation: Rotation) -> None:
            for j in self.team.share(0, self.vectors.columns):
                upper, lower = (self.vectors.at(row, j) for row in (i, i + 1))
                above, below = rotation.turned(upper.get(), lower.get())
                upper.put(above)
                lower.put(below)

        return turn

    def end(self, i: Value) -> None:
        pass


class TurningInRegisters(Turning):
    """A member keeps its `count` elements of the upper row, and loads ahead of the rotation."""

    def __init__(self, team: Team, vectors: Tile, count: int) -> None:
        columns = [team.rank + more * team.size for more in range(count)]
        self.present = [j < vectors.columns for j in columns]
        self.lines = [vectors.at(0, minimum(j, vectors.columns - 1)) for j in columns]
        self.upper = Carried(tuple(line.get() for line in self.lines))

    def _put(self, i: Value, numbers: Sequence[Any]) -> None:
        for line, number, present in zip(self.lines, numbers, self.present, strict=True):
            line.at(i, 0).put(number, present)

    def step(self, i: Value) -> Callable[[Rotation], None]:
        lower = [line[i + 1, 0] for line in self.lines]

        def turn(rotation: Rotation) -> None:
            above, below = zip(*map(rotation.turned, self.upper.get(), lower), strict=True)
            self._put(i, above)
            self.upper.set(below)

        return turn

    def end(self, i: Value) -> None:
        self._put(i, self.upper.get())
