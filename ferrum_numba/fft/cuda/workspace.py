"""A team's shared memory, through which its threads trade elements."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ferrum_numba.core.dtypes import DType
from ferrum_numba.fft.cuda.banks import Padding, choose_padding
from ferrum_numba.fft.cuda.memories import SharedLine
from ferrum_numba.fft.cuda.slots import Held, Slot, Team
from ferrum_numba.jit.values import Value


@dataclass
class Workspace:
    """`capacity` complex elements for each line. `in_use` says that reads may be outstanding."""

    team: Team
    base: Value
    capacity: int
    precision: DType
    barrier: Callable[[], None]
    in_use: bool = False

    def padding(self, sides: Sequence[Sequence[Slot]], length: int, run: int = 0) -> Padding:
        itemsize = 2 * self.precision.itemsize
        return choose_padding(self.team, sides, length, run or length, self.capacity, itemsize)

    def line(self, slot: Slot, pitch: int, real: bool = False) -> SharedLine:
        return SharedLine(self.base, self.precision, slot.line * pitch, real)

    def begin_writing(self) -> None:
        if self.in_use:
            self.barrier()  # every thread has finished reading what is about to be overwritten
        self.in_use = True

    def regroup(
        self,
        held: Held,
        wanted: Sequence[Slot],
        length: int,
        run: int = 0,
        meanwhile: Callable[[], object] = lambda: None,
    ) -> Held:
        """Move elements to the threads that want them, unless they are there already.

        `run` is a period of the writers' pattern, after which padding may help. `meanwhile`
        starts loads that can be in flight during the wait.
        """
        if all(slot in held for slot in wanted):
            return {slot: held[slot] for slot in wanted}
        padding = self.padding([list(held), wanted], length, run)
        self.begin_writing()
        for slot, value in held.items():
            self.line(slot, padding.pitch).store(padding.position(slot.index), value, slot.valid)
        meanwhile()
        self.barrier()  # every element has been written
        return {
            slot: self.line(slot, padding.pitch).load(padding.position(slot.index), slot.valid)
            for slot in wanted
        }
