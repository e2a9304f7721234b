"""The one native loop that runs every program, and the format of the words that it reads.

A stage is a `Header`, the counts of its counters, and instructions:

    code address, constant count, term count, constants..., (argument, variable, factor)...
    REPEAT, count, bytes to go back, variable
    END

A call's arguments are its constants plus `factor * variable` for each term. The variables are
`SCRATCH`, `WORK`, one for each depth of loop from `FIRST_TURN` on, and the stage's counters from
`FIRST_COUNTER` on. Variable `~i`, which is negative, is the runner's address number `i`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.runners import pointer_words
from ferrum_numba.jit import extension, native
from ferrum_numba.jit.control import loop, provided
from ferrum_numba.jit.memory import load, store
from ferrum_numba.jit.values import Value, select

END, REPEAT = 0, 1
DEEPEST_LOOP = 4
SCRATCH, WORK, FIRST_TURN = range(3)
FIRST_COUNTER = FIRST_TURN + DEEPEST_LOOP
CACHE_LINE = 64
WORDS_COPIED_AT_ONCE = 4
STACK_WORK_BYTES = 20 << 10  # spares small transforms an allocation; any thread's stack has room

# The words of a thread's seat in a stage. Seats lie in a row, a cache line apart.
TAKEN, CLAIMED, NUMBER, SEAT_COUNT = range(4)

MOST_ARGUMENTS = 264
_MOST_VARIABLES = FIRST_COUNTER + 68  # NumPy allows 64 axes


class Header(NamedTuple):
    """`work_offset` is where the threads' buffers start in scratch, or -1 for the stack."""

    stage_bytes: Any
    is_last: Any
    items: Any
    items_per_claim: Any
    scratch_slot: Any
    work_offset: Any
    work_bytes: Any
    counters: Any


HEADER_BYTES = 8 * len(Header._fields)


@dataclass(frozen=True)
class Executor:
    """`run(stage, seat, slots)`, where `slots` is the address of the runner's addresses.

    With `seat` zero, the caller runs this stage and all that follow. Otherwise each seat has a
    stretch of this stage's items. A thread claims from its own, which its core's caches may still
    hold from the last stage or call, and then from the others in turn.
    """

    def build(self) -> Callable[..., None]:
        from ferrum_numba.backends.cpu.words import fence, fetch_add, set_word, word
        from ferrum_numba.jit.host import unrolled

        @unrolled
        def header_at(address: Value) -> Header:
            return Header(*(load(address + at, np.int64) for at in range(0, HEADER_BYTES, 8)))

        @unrolled
        def frame() -> tuple[Value, ...]:
            sizes = 8 * _MOST_VARIABLES, 8 * MOST_ARGUMENTS, STACK_WORK_BYTES
            return tuple(map(native.stack_memory, sizes))

        @unrolled
        def call(at: Value, slots: Value, variables: Value, arguments: Value) -> Value:
            return _call(at, slots, variables, arguments)

        def run(stage: int, seat: int, slots: int) -> None:
            variables, arguments, stack = frame()
            for turn in range(FIRST_TURN, FIRST_COUNTER):
                set_word(variables, turn, 0)
            thread, seats = (word(seat, NUMBER), word(seat, SEAT_COUNT)) if seat else (0, 0)
            while True:
                header = header_at(stage)
                scratch = (word(slots, header.scratch_slot) + CACHE_LINE - 1) & -CACHE_LINE
                set_word(variables, SCRATCH, scratch)
                work = scratch + header.work_offset + thread * header.work_bytes
                set_word(variables, WORK, stack if header.work_offset < 0 else work)
                counts = stage + HEADER_BYTES
                item, end, visited = 0, 0 if seat else header.items, 0
                while True:
                    while item >= end and visited < seats:
                        owner = (thread + visited) % seats
                        claimed = seat + (owner - thread) * CACHE_LINE + 8 * CLAIMED
                        first, last = header.items * owner, header.items * (owner + 1)
                        item = first // seats + fetch_add(claimed, header.items_per_claim)
                        end = min(item + header.items_per_claim, last // seats)
                        visited += end == last // seats
                    if item >= end:
                        break
                    rest, counter = item, 0
                    while counter < header.counters - 1:
                        set_word(variables, FIRST_COUNTER + counter, rest % word(counts, counter))
                        rest //= word(counts, counter)
                        counter += 1
                    set_word(variables, FIRST_COUNTER + counter, rest)
                    at = counts + 8 * header.counters
                    while word(at, 0) != END:
                        if word(at, 0) != REPEAT:
                            at = call(at, slots, variables, arguments)
                        elif word(variables, word(at, 3)) + 1 < word(at, 1):
                            set_word(variables, word(at, 3), word(variables, word(at, 3)) + 1)
                            at -= word(at, 2)
                        else:
                            set_word(variables, word(at, 3), 0)
                            at += 32
                    item += 1
                if seat or header.is_last:
                    fence()
                    return
                stage += header.stage_bytes

        return run


def _call(at: Value, slots: Value, variables: Value, arguments: Value) -> Value:
    """Run the call instruction at `at`, and give the address of the next instruction."""
    code, constant_count, term_count = (load(at + 8 * i, np.int64) for i in range(3))
    constants = at + 24
    terms = constants + 8 * constant_count
    for offset in loop(0, 8 * constant_count, 8 * WORDS_COPIED_AT_ONCE):
        store(arguments + offset, load(constants + offset, np.int64, WORDS_COPIED_AT_ONCE))
    for term in loop(terms, terms + 24 * term_count, 24):
        position, variable, factor = (load(term + 8 * i, np.int64) for i in range(3))
        argument = arguments + 8 * position
        source = select(variable < 0, slots + 8 * ~variable, variables + 8 * variable)
        moved = factor * load(source, np.int64)
        store(argument, load(argument, np.int64) + moved)
    native.call_address(code, arguments)
    return terms + 24 * term_count


def run_program(frame: extension.Frame) -> None:
    """A program's runner. With `share`, it leaves the stages to `share(slots)`."""
    setting, wide, share = frame.state(3)
    entry, stages, count = (extension.word(extension.bytes_of(setting), i) for i in range(3))
    frame.make_room(2)
    slots = pointer_words(frame, count + 1, wide)
    with provided(share != frame.none):
        frame.give(frame.call(share, frame.integer(slots)))
    with frame.without_gil():
        native.call_address(entry, stages, extension.staged(0), slots)
    frame.give(frame.none)
