"""The CPU's kernels. They work on blocks, in the first cache, that have a row for each sample.

A lane of a block is a line of the signal or a run of one line. Its row holds `width` real parts,
and then as many imaginary ones. States are blocks too, with a row for each delay.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from ferrum_numba.backends.cpu.kernels import vector_bytes
from ferrum_numba.backends.cpu.program import Kernel
from ferrum_numba.blas.sums import zero
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.promotion import real_dtype
from ferrum_numba.jit import simd
from ferrum_numba.jit.bundles import Carried, choose, each, leaves, shaped_like, spread
from ferrum_numba.jit.control import loop, minimum, when, where
from ferrum_numba.jit.memory import decode_element, load, store
from ferrum_numba.jit.native import prefetch
from ferrum_numba.jit.values import Value, vector
from ferrum_numba.signal.recursive.cascade import Form, State, plus_product
from ferrum_numba.tensor.elementwise.numbers import cast

_BUSY_STATES = 4  # with no more, one vector's chain of multiplications leaves the CPU idle


def register_lanes(dtype: DType) -> int:
    return vector_bytes() // real_dtype(dtype).itemsize


def lanes_of(form: Form) -> int:
    few = form.states <= _BUSY_STATES and form.dtype.kind != "c"
    return register_lanes(form.dtype) * (2 if few else 1)


class _Block(NamedTuple):
    address: Value
    width: Any
    dtype: DType

    def _parts(self, row: Any, lane: Any) -> list[Value]:
        size = real_dtype(self.dtype).itemsize
        first = self.address + row * self.width * self.dtype.itemsize + lane * size
        return [first + self.width * offset for offset in range(0, self.dtype.itemsize, size)]

    def get(self, row: Any, lane: Any, lanes: int) -> Any:
        parts = [load(at, real_dtype(self.dtype), lanes) for at in self._parts(row, lane)]
        return decode_element(parts, self.dtype)

    def put(self, row: Any, lane: Any, number: Any) -> None:
        for at, part in zip(self._parts(row, lane), leaves(number), strict=True):
            store(at, part)

    def state(self, form: Form, lane: Any, lanes: int) -> State:
        return tuple(self.get(row, lane, lanes) for row in range(form.states))

    def set_state(self, lane: Any, state: State) -> None:
        for row, number in enumerate(state):
            self.put(row, lane, number)


def _table(address: Value, form: Form, count: int) -> list[Any]:
    size = form.factor.itemsize
    return [simd.load_elements(address + i * size, form.factor) for i in range(count)]


def _transposed(numbers: list[Any]) -> list[Any]:
    columns = [simd.transposed(parts) for parts in zip(*map(leaves, numbers), strict=True)]
    return [shaped_like(numbers[0], parts) for parts in zip(*columns, strict=True)]


class _MoveArguments(NamedTuple):
    """`step` goes to an array's next row, and `stride` to its next lane."""

    array: Any
    step: Any
    stride: Any
    block: Any
    width: Any
    rows_left: Any
    most_rows: Any
    lanes_left: Any


@dataclass(frozen=True)
class Move(Kernel):
    """Fills a block from an array or, if it `scatters`, empties it into one.

    `dense` says whether the array's "rows" or "lanes" are consecutive. Lanes that do not exist
    stand for the last that does, which is written after them.
    """

    stored: DType
    dtype: DType
    dense: str
    scatters: bool
    Arguments = _MoveArguments

    def emit(self, given: _MoveArguments) -> None:
        when(given.lanes_left > 0, lambda: self._move(given))

    def _move(self, given: _MoveArguments) -> None:
        lanes, block = register_lanes(self.dtype), _Block(given.block, given.width, self.dtype)
        rows, count = (
            minimum(given.rows_left, given.most_rows),
            minimum(given.lanes_left, given.width),
        )
        whole = count & -lanes if self.dense == "lanes" else 0
        if self.dense == "lanes":
            for row in loop(0, rows):
                for lane in loop(0, whole, lanes, rolled=True):
                    at = given.array + row * given.step + lane * self.stored.itemsize
                    if self.scatters:
                        simd.store_elements(at, self.stored, block.get(row, lane, lanes))
                    else:
                        block.put(row, lane, self._read(at, lanes))
        # Stale lanes would go through the filter again and again, until they were subnormal.
        end = count if self.scatters else minimum(count + 2 * lanes - 1 & -2 * lanes, given.width)
        for lane in loop(whole, end, lanes):
            lines = [
                given.array + minimum(lane + i, count - 1) * given.stride for i in range(lanes)
            ]
            squared = rows & -lanes if self.dense == "rows" else 0
            if self.dense == "rows":
                for row in loop(0, squared, lanes, rolled=True):
                    self._square(block, row, lane, lines, given.step)
            for row in loop(squared, rows, rolled=True):
                self._one_by_one(block, row, lane, [line + row * given.step for line in lines])

    def _read(self, address: Value, lanes: int) -> Any:
        return cast(simd.load_elements(address, self.stored, lanes), self.dtype)

    def _square(
        self, block: _Block, row: Value, lane: Value, lines: list[Value], step: Value
    ) -> None:
        lanes, backward = len(lines), step < 0
        lowest, direction = row + where(backward, lanes - 1, 0), where(backward, -1, 1)
        addresses = [line + lowest * step for line in lines]
        rows = [lowest + direction * i for i in range(lanes)]
        if self.scatters:
            runs = _transposed([block.get(at, lane, lanes) for at in rows])
            for address, run in zip(addresses[::-1], runs[::-1], strict=True):
                simd.store_elements(address, self.stored, run)
        else:
            columns = _transposed([self._read(address, lanes) for address in addresses])
            for at, column in zip(rows, columns, strict=True):
                block.put(at, lane, column)

    def _one_by_one(self, block: _Block, row: Value, lane: Value, addresses: list[Value]) -> None:
        if self.scatters:
            for i in reversed(range(len(addresses))):
                simd.store_elements(addresses[i], self.stored, block.get(row, lane + i, 1))
        else:
            numbers = [self._read(address, 1) for address in addresses]
            block.put(row, lane, each(lambda *parts: vector(parts), *numbers))


class _FilterArguments(NamedTuple):
    block: Any
    states: Any
    width: Any
    table: Any
    rows_left: Any
    most_rows: Any
    lanes_left: Any
    next_source: Any = 0
    source_step: Any = 0
    source_stride: Any = 0
    target: Any = 0
    target_step: Any = 0
    target_stride: Any = 0


def _fetch_ahead(given: _FilterArguments, row: Value, lane: Value, lanes: int) -> None:
    """Over the rows, these hints cover the block of each array, whichever way it is dense."""
    for first, step, stride in given[-6:-3], given[-3:]:
        turn = row & where(step * step < stride * stride, lanes - 1, 0)
        prefetch(first + (row - turn) * step + (lane + turn) * stride)


@dataclass(frozen=True)
class Filter(Kernel):
    """Filters each lane of a block in place, from its state. `table` has the coefficients.

    Memory would idle meanwhile, so it fetches the block's target and the next block's source.
    """

    form: Form
    Arguments = _FilterArguments

    def emit(self, given: _FilterArguments) -> None:
        form, lanes = self.form, lanes_of(self.form)
        block, states = (_Block(at, given.width, form.dtype) for at in given[:2])
        coefficients = _table(given.table, form, form.coefficients)
        for lane in loop(0, minimum(given.lanes_left, given.width), lanes):
            state = Carried(states.state(form, lane, lanes))
            for row in loop(0, minimum(given.rows_left, given.most_rows), rolled=True):
                after, y = form.step(coefficients, state.get(), block.get(row, lane, lanes))
                state.set(after)
                _fetch_ahead(given, row, lane, lanes)
                block.put(row, lane, y)
            states.set_state(lane, state.get())


@dataclass(frozen=True)
class Settle(Kernel):
    """Sets the states to the steady ones in `table`, times the block's first row."""

    form: Form
    Arguments = _FilterArguments

    def emit(self, given: _FilterArguments) -> None:
        form, lanes = self.form, lanes_of(self.form)
        block, states = (_Block(at, given.width, form.dtype) for at in given[:2])
        steady = _table(given.table, form, form.states)
        for lane in loop(0, minimum(given.lanes_left, given.width), lanes):
            states.set_state(lane, tuple(block.get(0, lane, lanes) * entry for entry in steady))


class _LeapArguments(NamedTuple):
    """`carried` is one state in the basis of the leaps. `basis` changes into it or out of it."""

    states: Any
    carried: Any
    basis: Any
    power: Any
    residue: Any
    source: Any
    weights: Any
    rows: Any
    count: Any


@dataclass(frozen=True)
class _Leaping(Kernel):
    form: Form
    Arguments = _LeapArguments

    def rebased(self, given: _LeapArguments, state: State) -> State:
        mixing = self.form.mixing
        return plus_product(state, mixing, _table(given.basis, self.form, len(mixing)), state)

    def leap(self, given: _LeapArguments, count: Value, total: Callable[..., State]) -> None:
        """Advance the carried state over so many totals.

        With its residue, the rounding of the power does not drift an undamped filter's phase.
        """
        form, carried = self.form, _Block(given.carried, 1, self.form.dtype)
        for index in loop(0, count, rolled=True):
            before = carried.state(form, 0, 1)
            after = total(index, before)
            for table in (given.residue, given.power):
                entries = _table(table, form, len(form.coupling))
                after = plus_product(after, form.coupling, entries, before)
            carried.set_state(0, after)


@dataclass(frozen=True)
class Enter(_Leaping):
    """Starts from the first lane's state if `rows` is positive, and else from rest.

    It then leaps over the `count` totals at `source`, which are `weights` bytes apart.
    """

    def emit(self, given: _LeapArguments) -> None:
        form = self.form
        first = _Block(given.states, lanes_of(form), form.dtype).state(form, 0, 1)
        state = choose(
            given.rows > 0, self.rebased(given, first), (zero(form.dtype),) * form.states
        )
        _Block(given.carried, 1, form.dtype).set_state(0, state)

        def total(index: Value, _: State) -> State:
            return _Block(given.source + index * given.weights, 1, form.dtype).state(form, 0, 1)

        self.leap(given, given.count, total)


@dataclass(frozen=True)
class Carry(_Leaping):
    """Leaps over the first `count` runs in the block at `source`, giving each its first state."""

    def emit(self, given: _LeapArguments) -> None:
        when(given.count > 0, lambda: self._carry(given))

    def _carry(self, given: _LeapArguments) -> None:
        form, lanes = self.form, lanes_of(self.form)
        block, states = (_Block(at, lanes, form.dtype) for at in (given.source, given.states))
        totals = Carried((spread(zero(form.dtype), lanes),) * form.states)
        for row in loop(0, given.rows, rolled=True):
            weights = _table(given.weights + row * form.table_bytes(form.states), form, form.states)
            x = block.get(row, 0, lanes)
            totals.set(tuple(t + x * w for t, w in zip(totals.get(), weights, strict=True)))
        states.set_state(0, totals.get())

        def exchanged(lane: Value, before: State) -> State:
            total = states.state(form, lane, 1)
            states.set_state(lane, before)
            return total

        self.leap(given, minimum(given.count, lanes), exchanged)
        states.set_state(0, self.rebased(given, states.state(form, 0, lanes)))
