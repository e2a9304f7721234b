"""What the native runners of both back ends share. Each is called as `run(stream, *pointers)`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ferrum_numba.jit import native
from ferrum_numba.jit.control import loop, provided
from ferrum_numba.jit.extension import (
    Frame,
    Stack,
    builtin,
    items_of,
    length_of,
    set_word,
    word,
)
from ferrum_numba.jit.values import Value

Run = Callable[..., None]
Place = tuple[int, int]  # a slot and an offset, or -1 and a number


def pointer_words(frame: Frame, count: Value, wide: Value) -> Value:
    """The address of the low words of `count` pointers, then of the high words of some.

    `wide` is a tuple of 64 and their positions. Missing pointers, as unused scratch is, are zero.
    """
    words = native.stack_memory(8 * (count + length_of(wide)))
    for slot in loop(0, count):
        set_word(words, slot, 0)
        with provided(slot + 1 < frame.count):
            set_word(words, slot, frame.low_bits(word(frame.arguments, slot + 1)))
    for turn in loop(1, length_of(wide)):
        slot = frame.trusted(word(items_of(wide), turn))
        frame.require(slot + 2)
        high = frame.api("PyNumber_Rshift", word(frame.arguments, slot + 1), word(items_of(wide)))
        set_word(words, count + turn - 1, frame.low_bits(frame.own(high)))
        frame.release()
    return words


def run_steps(frame: Frame) -> None:
    steps, most, needed = frame.state(3)
    room = frame.trusted(most) + 1
    frame.make_room(room)
    given = Stack(room)
    frame.require(frame.trusted(needed))
    for turn in loop(0, length_of(steps)):
        step = word(items_of(steps), turn)
        given.shrink(0)
        given.push(word(frame.arguments))
        for at in loop(1, length_of(step), 2):
            slot, offset = word(items_of(step), at), word(items_of(step), at + 1)
            pointer = native.Variable(offset)
            with provided(slot != frame.none):
                pointer.set(word(frame.arguments, frame.trusted(slot) + 1))
                with provided(offset != frame.none):
                    pointer.set(frame.own(frame.api("PyNumber_Add", pointer.get(), offset)))
            given.push(pointer.get())
        frame.call_on(word(items_of(step)), given.address, given.size)
        frame.release()
    frame.give(frame.none)


def in_turn(steps: Sequence[tuple[Run, Sequence[Place]]]) -> Run:
    """A runner that calls others, each on pointers that it finds among its own."""

    def flat(slot: int, offset: int) -> tuple[int | None, int | None]:
        return (None, offset) if slot < 0 else (slot, offset or None)

    table = tuple((run, *(x for each in places for x in flat(*each))) for run, places in steps)
    most = max((len(places) for _, places in steps), default=0)
    last_slot = max((slot for _, places in steps for slot, _ in places), default=-1)
    return builtin(run_steps, table, most, max(last_slot, -1) + 2)
