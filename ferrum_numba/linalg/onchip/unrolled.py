"""Running an algorithm with its sizes compiled in, so that a tiny matrix is all in registers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ferrum_numba.core.device import Device
from ferrum_numba.core.promotion import real_dtype
from ferrum_numba.jit.bundles import Carried, choose, each
from ferrum_numba.jit.control import Condition
from ferrum_numba.jit.values import Value
from ferrum_numba.linalg.onchip.room import Extent
from ferrum_numba.linalg.onchip.team import Algorithm, Team, Tile

_REGISTERS = 64  # for the first tile, beyond which compiling is slow and a GPU's threads too few
_WORTH_COMPILING = 128  # matrices


def suits(device: Device, extents: Sequence[Extent], items: int) -> bool:
    def registers(rows: int, columns: int, dtype: Any) -> int:
        register = real_dtype(dtype).itemsize if device.type == "cpu" else 4
        return rows * columns * dtype.itemsize // register

    first, *others = (registers(*extent) for extent in extents)
    return items >= _WORTH_COMPILING and first <= _REGISTERS and sum(others) <= 3 * _REGISTERS // 2


@dataclass(frozen=True, eq=False)
class _Registers(Tile):
    """Its steps and its offset count `cells`."""

    cells: Sequence[Carried] = ()

    def get(self, where: Condition = True) -> Any:
        return self.cells[self.offset].get()

    def put(self, number: Any, where: Condition = True) -> None:
        like = self.get()
        self.cells[self.offset].set(each(lambda x, y: x.astype(y.dtype), number, like))


class _Alone(Team):
    """One member, whose loops are Python's."""

    def __init__(self, team: Team) -> None:
        self._team, self.lanes, self.index_dtype = team, team.lanes, team.index_dtype

    def steps(self, start: Any, stop: Any, step: int = 1) -> Iterator[Any]:
        return iter(range(start, stop, step))

    def bunches(self, start: Any, stop: Any) -> Iterator[tuple[Any, int]]:
        return ((first, 1) for first in range(start, stop))

    def number(self, row: Any) -> Value:
        return self._team.number(self.index(row))

    def any(self, condition: Value, agreed: bool = False) -> Value:
        return self._team.any(condition, agreed)

    def swap_rows(self, a: Tile, k: Any, p: Value, copy: Tile | None = None) -> None:
        """`p` is at least `k`."""
        for j in range(a.columns):
            old = a[k, j]
            for i in range(k + 1, a.rows):
                a[k, j], a[i, j] = choose(p == i, (a[i, j], old), (a[k, j], a[i, j]))
            if copy is not None:
                copy[0, j] = a[k, j]


@dataclass(frozen=True)
class Unrolled(Algorithm):
    """`sources` and `targets` are the tiles that it is given, and that it must give."""

    algorithm: Algorithm
    extents: tuple[Extent, ...]
    sources: tuple[int, ...]
    targets: tuple[int, ...]

    @property
    def name(self) -> str:
        return f"{self.algorithm.name} unrolled"

    def run(self, team: Team, *given: Any) -> None:
        held, places = [], []
        for position, (tile, (rows, columns, dtype)) in enumerate(
            zip(given, self.extents, strict=False)
        ):
            places.append([(i, j) for i in range(rows) for j in range(columns)])
            is_given, zero = position in self.sources, team.constant(0, dtype)
            cells = [Carried(tile[place] if is_given else zero) for place in places[-1]]
            held.append(_Registers(tile.address, columns, 1, rows, columns, dtype, 0, cells))
        self.algorithm.run(_Alone(team), *held, *given[len(held) :])
        for position in self.targets:
            for place in places[position]:
                given[position][place] = held[position][place]
