"""The kernel that reduces a panel of a large matrix to tridiagonal or bidiagonal form.

Within a panel the matrix is `A - L R^H`, where each reflector adds a line to `L` and one to `R`
(Dongarra, Hammarling and Sorensen, 1989). A reflector takes two phases. The first multiplies by the
tail of the column as it is, since scaling it can wait, and so its norm is just one more product.
The second makes the reflector, corrects the product, and leaves the next column.

Reflector `i` has its one at `i`. So the first of a tridiagonal form, and the first from the right
of a bidiagonal one, are the identity: they only fetch the first column.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda.launch import Resources
from ferrum_numba.backends.cuda.limits import WARP
from ferrum_numba.blas.sums import add, multiply_add, zero
from ferrum_numba.jit.bundles import Carried, choose
from ferrum_numba.jit.control import loop, when, where
from ferrum_numba.jit.native import branch
from ferrum_numba.jit.values import Value, constant
from ferrum_numba.linalg.numbers import conjugate, like, real_part, squared_modulus
from ferrum_numba.linalg.spectra.arithmetic import Reflector, only_if
from ferrum_numba.linalg.spectra.waves.staged import Array, Wave, clamped
from ferrum_numba.linalg.spectra.waves.steps import FEWEST_LANES, Body

LEFT, RIGHT = 0, 1
CREW_WARPS, CREWS_PER_SM = 6, 2  # which leaves a thread the 168 registers that it needs
_ROWS = FEWEST_LANES  # that a CPU multiplies together; their diagonal lies within one vector
_BYTES_IN_FLIGHT = 64  # for each lane and each operand of a product, on the GPU


class _Reflection:
    """One reflector's work. Its own side has the column, and the other side has the product."""

    def __init__(
        self, wave: Wave, given: Any, item: Value, step: Value, side: int | None, *crew: Value
    ) -> None:
        """`side` is None for a Hermitian matrix, whose two sets of vectors take turns."""
        self.wave, self.given, self.item, self.side = wave, given, item, side
        self.worker, self.workers = crew
        self.pivot = given.first + step
        self.start = self.pivot & -wave.width
        self.lines = 2 * step + (side == LEFT)
        own = side or LEFT
        self.length, self.other_length = (given.rows, given.columns)[:: 1 - 2 * own]
        self.panel, self.other_panel = (given.panels[item][s] for s in (own, 1 - own))
        turn: Any = self.pivot & 1 if side is None else side
        self.column, self.next_column = (given.columns_found[item][s] for s in (turn, 1 - turn))
        self.tail, self.next_tail = (given.tails[item][s] for s in (turn, 1 - turn))
        self.matrix, self.sums = given.matrix[item], given.sums[item]
        self.products = given.products[item][own]
        self.in_shares = not wave.on_gpu and side != RIGHT
        self.zero = wave.spread(zero(self.matrix.dtype))
        self.together = _BYTES_IN_FLIGHT // self.matrix.dtype.itemsize if wave.on_gpu else 4

    def _with_tail(self, run_at: Any) -> Any:
        """The sum of the tail's products with the runs that `run_at(start)` gives."""
        width = self.wave.width

        def term(chunk: Value) -> Any:
            at = self.start + chunk * width
            return run_at(at) * self.tail.run(at)

        chunks = (self.length - self.start + width - 1) >> width.bit_length() - 1
        return self.wave.total(self.wave.sum(chunks, term, self.zero, self.together))

    def multiply(self) -> None:
        for line in loop(self.workers - 1 - self.worker, self.lines + 1, self.workers):
            address = where(line < self.lines, self.panel.address_of(line), self.tail.address)
            run = replace(self.tail, address=address).run
            self.sums[line] = self._with_tail(lambda at, run=run: conjugate(run(at)))
        if not self.wave.on_gpu:
            return self._sweep()
        adjoint = self.given.adjoint[self.item] if self.side == LEFT else self.matrix
        for row in loop(self.pivot + self.worker, self.other_length, self.workers):
            self.products[0][row] = self._with_tail(adjoint[row].run)

    def _sweep(self) -> None:
        """A CPU keeps no adjoint, and only the upper triangle of a Hermitian matrix.

        Where it needs the adjoint, each worker adds multiples of its rows to a share of its own.
        """
        wave, columns = self.wave, self.given.columns
        share = self.products[self.worker if self.in_shares else 0]
        for at in wave.chunks(self.start, columns if self.in_shares else self.start):
            share.put(at, self.zero)
        first = (self.pivot & -_ROWS) + _ROWS * self.worker
        for top in loop(first, self.given.rows, _ROWS * self.workers):
            self._sweep_rows(top, share)

    def _sweep_rows(self, top: Value, share: Array) -> None:
        wave, rows = self.wave, [self.matrix[top + i] for i in range(_ROWS)]
        factors = [wave.spread(self.tail[top + i]) for i in range(_ROWS * self.in_shares)]
        dots = Carried((self.zero,) * _ROWS * (self.side != LEFT))

        def take(at: Value, across: list[Any], down: list[Any]) -> None:
            x = self.tail.run(at)
            dots.set(tuple(multiply_add(a, x, s) for a, s in zip(across, dots.get(), strict=False)))
            if factors:
                total = share.run(at)
                for a, factor in zip(down, factors, strict=True):
                    total = multiply_add(conjugate(a), factor, total)
                share.put(at, total)

        start = self.start
        if self.side is None:
            corner = top & -wave.width
            runs = [(corner + wave.lane - top - i, row.run(corner)) for i, row in enumerate(rows)]
            take(corner, *([only_if(past >= least, a) for past, a in runs] for least in (0, 1)))
            start = corner + wave.width
        for at in loop(start, self.given.columns, wave.width, rolled=True):
            take(at, *[[row.run(at) for row in rows]] * 2)
        for i, dot in enumerate(wave.total(dots.get())):
            share[top + i] = share[top + i] + dot if self.in_shares else dot

    def _product(self, read: Any) -> Any:
        total = Carried(read(self.products[0]))
        if self.in_shares:
            for share in loop(1, self.workers, rolled=True):
                total.set(total.get() + read(self.products[share]))
        return total.get()

    def _hermitian_terms(self, reflector: Reflector) -> tuple[Value, Any]:
        """The multiple of `v` that `tau A v` loses to become `w`, and `w` at the pivot."""
        wave, pivot = self.wave, self.pivot
        losses = Carried((self.zero,) * 3)
        for at in wave.chunks(0, self.lines):
            line = clamped(at + wave.lane, 0, self.lines - 1)
            ours, theirs = (each.transposed[pivot][line] for each in (self.panel, self.other_panel))
            total = self.sums[line]
            terms = theirs * conjugate(ours), theirs * total, conjugate(self.sums[line ^ 1]) * total
            losses.set(add(losses.get(), only_if(at + wave.lane < self.lines, terms)))
        lost = wave.total(losses.get())
        corner = real_part(self.matrix[pivot][pivot] - lost[0])
        edge = (self._product(lambda share: share[pivot]) - lost[1]) * reflector.scale
        stale = self._with_tail(lambda at: conjugate(self._product(lambda s: s.run(at))))
        form = (
            corner
            + 2 * real_part(edge)
            + real_part(stale - lost[2]) * squared_modulus(reflector.scale)
        )
        multiple = 0.5 * squared_modulus(reflector.tau) * form
        at_pivot = reflector.tau * (edge + like(edge, corner)) - like(edge, multiple)
        diagonal = corner - 2 * real_part(at_pivot)
        when(self.worker == 0, lambda: self.given.diagonal[self.item].__setitem__(pivot, diagonal))
        return multiple, at_pivot

    def _line_and_product(self, at: Value) -> tuple[Any, Any]:
        """Of the matrix as it now is: the line through the pivot, and the product with the tail."""
        pivot = self.pivot

        def lost(line: Value) -> tuple[Any, Any]:
            run = self.other_panel[line].run(at)
            return run * conjugate(self.panel[line][pivot]), run * self.sums[line]

        if self.side == RIGHT:
            stale = self.matrix.transposed[pivot].run(at)
        else:
            stale = conjugate(self.matrix[pivot].run(at))
        product = self._product(lambda share: share.run(at))
        losses = self.wave.sum(self.lines, lost, (self.zero,) * 2, max(4, self.together // 2))
        return stale - losses[0], product - losses[1]

    def correct(self) -> None:
        wave, given, item, pivot, lines = self.wave, self.given, self.item, self.pivot, self.lines
        reflector = Reflector.of(self.column[pivot], real_part(self.sums[lines]))
        # From the right they are conjugated, since it is the adjoint of their product that is kept.
        kept = conjugate if self.side == RIGHT else lambda number: number
        reflectors = (given.from_right if self.side == RIGHT else given.from_left)[item][pivot]

        def record() -> None:
            (given.diagonal if self.side == LEFT else given.beside)[item][pivot] = reflector.beta
            given.taus[item][self.side or LEFT][pivot] = kept(reflector.tau)

        def vector(at: Value) -> Any:
            scaled = self.tail.run(at) * reflector.scale
            v = choose(at + wave.lane == pivot, like(scaled, 1.0), scaled)
            self.panel[lines].put(at, v)
            reflectors.put(at, kept(v))
            return v

        when(self.worker == 0, record)
        if self.side is None:
            multiple, at_pivot = self._hermitian_terms(reflector)
        else:
            for at in wave.chunks(
                self.start, self.length, self.workers - 1 - self.worker, self.workers
            ):
                vector(at)
        for at in wave.chunks(self.start, self.other_length, self.worker, self.workers):
            past = at + wave.lane - pivot
            line, product = self._line_and_product(at)
            w = only_if(
                past >= int(self.side == LEFT), (line + product * reflector.scale) * reflector.tau
            )
            if self.side is None:
                v = vector(at)
                w = w - v * multiple
                line = line - v * conjugate(at_pivot)
                self.panel[lines + 1].put(at, w)
                self.other_panel[lines + 1].put(at, v)
            self.other_panel[lines].put(at, w)
            self.next_column.put(at, line - w)
            self.next_tail.put(at, only_if(past > int(self.side != RIGHT), line - w))

    def take(self, is_second: Value) -> None:
        has_work = (self.start + self.worker * self.wave.width < self.length) | (
            self.side is not None
        )
        branch(is_second, lambda: when(has_work, self.correct), self.multiply)


@dataclass(frozen=True)
class Panel(Body):
    """`steps` rows and columns from `first` on. Every vector is padded with zeros to whole runs."""

    hermitian: bool
    algorithm = "blocked Householder reduction"

    @property
    def block(self) -> Resources:
        return Resources(CREW_WARPS * WARP, blocks_per_sm=CREWS_PER_SM)

    def run(self, wave: Wave, given: Any, *place: Value) -> None:
        def phase(number: Value, *crew: Value) -> None:
            # A zero that no compiler sees, lest every array's address stay in a register.
            item = place[0] + (number >> 30)

            def reflect(side: int | None, step: Value) -> None:
                _Reflection(wave, given, item, step, side, *crew).take(number & 1 != 0)

            if self.hermitian:
                return reflect(None, number >> 1)
            branch(number & 2 == 0, *(partial(reflect, s, number >> 2) for s in (RIGHT, LEFT)))

        each_step = constant(2 if self.hermitian else 4, np.int32)
        rows, columns = ((x - given.first).astype(np.int64) for x in (given.rows, given.columns))
        nbytes = rows * columns * given.matrix.dtype.itemsize
        wave.phases(given.counters[place[0]], each_step * given.steps, given.crew, nbytes, phase)
