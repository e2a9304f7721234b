"""An algorithm, the tiles that hold its matrices, and the team that works on them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from ferrum_numba.blas.sums import add, multiply_add
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.promotion import real_dtype
from ferrum_numba.jit.bundles import Carried, Combine, choose, pairwise
from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.control import Condition, loop, when, where
from ferrum_numba.jit.values import Value, constant
from ferrum_numba.linalg.numbers import like, size_bits

Span = tuple[Any, Any]  # a start and a stop, staged or not

AT_ONCE = 4  # elements whose loads are issued before the first is needed


class Algorithm:
    """A frozen record whose repr names everything that its kernel is specialised on.

    One that is `tall` takes tiles of any height. It reaches the rows of its first tile through
    `Team.rows` and `Team.fold`, or else one element at a time, and transposes nothing. That tile
    may then lie across a cluster's blocks, and the CPU may lay its lanes along its rows.

    One that `unrolls` also works if sizes and turns are Python's integers, and indexes by those.
    """

    tall: ClassVar[bool] = False
    unrolls: ClassVar[bool] = False

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def plain(self) -> Algorithm:
        """The same for a team of one."""
        return self

    def run(self, team: Any, /, *tiles_and_numbers: Any) -> None:
        raise NotImplementedError


class Row(NamedTuple):
    """A member's own row of a tall tile. On the CPU it is a vector of them, some `present`."""

    number: Value
    place: Value
    present: Condition = True


class Candidate(NamedTuple):
    """For a pivot. `size` is its `size_bits`, or negative if there is none."""

    size: Value
    row: Value

    def better(self, other: Candidate) -> Candidate:
        wins = (other.size > self.size) | (other.size == self.size) & (other.row < self.row)
        return choose(wins, other, self)


@dataclass(frozen=True, eq=False)
class Tile:
    """`tile[i, j]` is a Value or a Complex. Steps are in bytes."""

    address: Value
    down: Any
    across: Any
    rows: Any
    columns: Any
    dtype: DType
    offset: int = 0

    def at(self, i: Any, j: Any) -> Tile:
        """The tile whose first element is this one."""
        address, offset = self.address, self.offset
        for index, step in ((i, self.down), (j, self.across)):
            if isinstance(index, int) and (index == 0 or isinstance(step, int)):
                offset += index and index * step
            else:
                address = address + index * step
        return replace(self, address=address, offset=offset)

    @property
    def transposed(self) -> Self:
        """Not for a tall algorithm."""
        return replace(
            self, down=self.across, across=self.down, rows=self.columns, columns=self.rows
        )

    def get(self, where: Condition = True) -> Any:
        """The first element. Only a GPU takes a condition, without which this is zero."""
        raise NotImplementedError

    def put(self, number: Any, where: Condition = True) -> None:
        raise NotImplementedError

    def __getitem__(self, place: tuple[Any, Any]) -> Any:
        return self.at(*place).get()

    def __setitem__(self, place: tuple[Any, Any], number: Any) -> None:
        self.at(*place).put(number)


class Team:
    """The `size` members that share a matrix. As it stands here, there is only one.

    Every value that comes from a tile has `lanes` lanes, each for a matrix of its own. Those
    matrices, and the teams of one warp, run in step, so no branch that depends on a matrix may hold
    a call that the members make together.
    """

    size, lanes = 1, 1
    rank: Any = 0
    index_dtype: DType = np.dtype(np.int64)

    def index(self, number: Any) -> Value:
        if isinstance(number, Value):
            return number.astype(self.index_dtype)
        return constant(number, self.index_dtype)

    def constant(self, number: float, dtype: Any) -> Any:
        dtype = np.dtype(dtype)
        if dtype.kind != "c":
            return constant(number, dtype, self.lanes)
        return Complex(*(constant(part, real_dtype(dtype), self.lanes) for part in (number, 0)))

    def steps(self, start: Any, stop: Any, step: int = 1) -> Iterator[Value]:
        """A run-time loop of which every member takes every turn."""
        return loop(self.index(start), self.index(stop), step, rolled=True)

    def share(self, start: Any, stop: Any) -> Iterator[Value]:
        """A run-time loop whose turn `i` is taken by member `i % size`."""
        if self.size > 1:
            start = start + (self.rank - start & self.size - 1)
        return self.steps(start, stop, self.size)

    def rows(self, start: Any, stop: Any) -> Iterator[Any]:
        """`share` for the rows of a tile that may be tall. Only `number` computes with a turn."""
        return self.share(start, stop)

    def number(self, row: Any) -> Value:
        return row.number if isinstance(row, Row) else row.broadcast(self.lanes)

    def once(self, body: Callable[[], None]) -> None:
        when(self.rank == 0, body)

    def report(self, tile: Tile, number: Any) -> None:
        """One member puts in the tile's first element what they all have."""
        self.once(lambda: tile.at(0, 0).put(number))

    def sync(self) -> None:
        """What the members have written so far, all of them can read."""

    def reduce(self, bundle: Any, combine: Combine) -> Any:
        """The members' total, in each of them. A loop must `sync` before it comes back here."""
        return bundle

    def broadcast(self, bundle: Any, member: Any) -> Any:
        """For a team no larger than a warp."""
        return bundle

    def any(self, condition: Value, agreed: bool = False) -> Value:
        """A scalar: whether it holds anywhere among all that run in step.

        It also syncs, unless the members of a team are known to have `agreed`.
        """
        raise NotImplementedError

    def fold(
        self, start: Any, stop: Any, term: Callable[[Any], Any], combine: Combine, identity: Any
    ) -> Any:
        """`term(i)` of these `rows` combined, in any order, as by `reduce`. It also syncs."""
        return self.reduce(self._own_total((start, stop), term, combine, identity), combine)

    def _own_total(
        self, span: Span, term: Callable[[Any], Any], combine: Combine, identity: Any
    ) -> Any:
        total = Carried(identity)
        for i in self.rows(*span):
            total.set(combine(total.get(), term(i)))
        return total.get()

    def sum(self, span: Span, term: Callable[[Any], Any], zero: Any, combine: Combine = add) -> Any:
        """A `fold` that rounds."""
        own = partial(self._own_total, term=term, combine=combine, identity=zero)
        return self.reduce(self.in_stretches(span, own, zero, combine), combine)

    def in_stretches(
        self, span: Span, part: Callable[[Span], Any], zero: Any, combine: Combine = add
    ) -> Any:
        """`part(span)`, added up from pieces by a team whose sums would otherwise be too long."""
        return part(span)

    def swap_rows(self, a: Tile, k: Value, p: Value, copy: Tile | None = None) -> None:
        """`p` may differ among matrices. The new row `k` also goes to `copy`.

        The team must `sync` before and after.
        """
        for j in self.share(0, a.columns):
            here, there = a.at(k, j), a.at(p, j)
            old, new = here.get(), there.get()
            there.put(old)
            here.put(new)
            if copy is not None:
                copy[0, j] = new

    def pivot(
        self, a: Tile, k: Value, work: Tile, swapped: Callable[[Value], None]
    ) -> tuple[Candidate, Tile]:
        """Exchange row `k` with the first at or below it that is largest in column `k`.

        It gives that row's copy in `work`. `swapped(p)` runs between the syncs before and after.
        """
        best = self.fold(k, a.rows, *self._candidates(a, k))
        self.swap_rows(a, k, best.row, work)
        swapped(best.row)
        self.sync()
        return best, work

    def _candidates(self, a: Tile, k: Value) -> tuple[Callable[[Any], Candidate], Combine, Any]:
        none = Candidate(-size_bits(self.constant(1, a.dtype)), self.number(k))
        return lambda i: Candidate(size_bits(a[i, k]), self.number(i)), Candidate.better, none

    def column_sums(
        self, sums: Tile, rows: Span, columns: Span, term: Callable[[Any, Value], Any]
    ) -> None:
        """`sums[0, j]` becomes the sum of `term(i, j)`. The team syncs before and after."""
        zero = self.constant(0, sums.dtype)

        def of_column(j: Value, span: Span) -> Any:
            totals = [Carried(zero) for _ in range(AT_ONCE)]
            for first, count in self.bunches(*span):
                for extra, total in zip(range(count), totals, strict=False):
                    total.set(total.get() + term(first + extra, j))
            return pairwise(add, [total.get() for total in totals])

        self.sync()
        for j in self.share(*columns):
            sums[0, j] = self.in_stretches(rows, partial(of_column, j), zero)
        self.sync()

    def bunches(self, start: Any, stop: Any) -> Iterator[tuple[Value, int]]:
        """`steps` as a first index and a count: AT_ONCE in one loop, and the rest in another."""
        start, stop = self.index(start), self.index(stop)
        end = start + (where(stop > start, stop - start, 0) & -AT_ONCE)
        for first in self.steps(start, end, AT_ONCE):
            yield first, AT_ONCE
        for first in self.steps(end, stop):
            yield first, 1

    def subtract_multiple(self, row: Tile, factor: Any, other: Tile, columns: Span) -> None:
        """One member's `row[0, j] -= factor * other[0, j]`."""
        less = partial(multiply_add, -factor)
        for first, count in self.bunches(*columns):
            own, theirs = row.at(0, first), other.at(0, first)
            for j, x in enumerate([less(theirs[0, j], own[0, j]) for j in range(count)]):
                own[0, j] = x

    def less_products(self, start: Any, span: Span, factors: Callable[[Value], Any]) -> Any:
        """One member's `start` less the product of each pair `factors(j)`."""
        totals = [Carried(start), Carried(like(start, 0))]
        for first, count in self.bunches(*span):
            for more in range(count):
                (x, y), total = factors(first + more), totals[more % 2]
                total.set(multiply_add(-x, y, total.get()))
        return totals[0].get() + totals[1].get()
