"""Running a grid.

The lanes that are at one step run it together, and the earliest step that can run goes first, so
that lanes that have diverged meet again. Lanes that must wait stay parked while others run.
"""

import numpy as np

from tests.interpreter.batch import Batch
from tests.interpreter.faults import Deadlock, Fault
from tests.interpreter.ordering import WARP

_BATCH_LANES = 8192  # enough to hide NumPy's cost per call, few enough to stay in cache
_BATCH_SHARED_BYTES = 4 << 20
_MAX_IDLE_POLLS = 2000


def _park(places, position, lanes):
    if lanes.any():
        places[position] = places[position] | lanes if position in places else lanes


class _Scheduler:
    def __init__(self, program, batch):
        self.program, self.batch = program, batch
        self.parked = {0: batch.alive}
        self.polling = {}  # lanes in a loop that may be waiting for others, which get a turn first
        self.idle_polls = self.stores_seen = 0

    def run(self):
        while self.parked or self.polling:
            if not any(self._resume(position) for position in sorted(self.parked)):
                self._wake_pollers()
        self.batch.finish()

    def _wake_pollers(self):
        self.idle_polls = self.idle_polls + 1 if self.stores_seen == self.batch.stores else 0
        self.stores_seen = self.batch.stores
        stuck = not self.polling or self.idle_polls > _MAX_IDLE_POLLS
        while self.polling:
            _park(self.parked, *self.polling.popitem())
        if stuck:
            waits = [
                f"{self.batch.name(lanes.argmax())} at `{self.program.steps[position].text}`"
                for position, lanes in self.parked.items()
            ]
            waits += [str(each) for each in self.batch.mbarriers.values() if each.awaited]
            raise Deadlock(f"no thread can go on: {'; '.join(waits)}")

    def _resume(self, position):
        lanes, step = self.parked[position], self.program.steps[position]
        going = lanes
        if step.ready:
            subject = lanes & step.guard(self.batch) if step.guard else lanes
            going = lanes & (~subject | step.ready(self.batch, subject))
            if not going.any():
                return False
        del self.parked[position]
        _park(self.parked, position, lanes & ~going)
        self._advance(position, going)
        return True

    def _advance(self, position, lanes):
        """Run to the next branch, wait or meeting point."""
        batch, steps, parked = self.batch, self.program.steps, self.parked
        unguarded = None if lanes.all() else lanes
        hindmost = min([*parked, *self.polling, len(steps)])
        while True:
            step = steps[position]
            batch.active = lanes & step.guard(batch) if step.guard else unguarded
            if step.jump:
                return self._branch(position, step, lanes)
            if batch.active is None or batch.active.any():
                try:
                    step.run(batch)
                except Fault as fault:
                    raise type(fault)(f"`{step.text}`: {fault}") from None
            if position < hindmost:
                for register in step.last_uses:
                    batch.registers.pop(register, None)
            position += 1
            if step.ready or position in parked or position == len(steps) or steps[position].ready:
                return _park(parked, position, lanes & batch.alive)

    def _branch(self, position, step, lanes):
        taken, target = self.batch.mask, self.program.first_step[step.jump.position]
        polls = any(each.polls for each in self.program.steps[target:position])
        _park(self.polling if polls else self.parked, target, taken)
        _park(self.parked, position + 1, lanes & ~taken)


def run_grid(program, grid, arguments, global_memory, traffic):
    by_lanes = _BATCH_LANES // (grid.warps * WARP)
    by_memory = _BATCH_SHARED_BYTES // (program.dynamic_shared + grid.shared_bytes)
    together = max(min(by_lanes, by_memory) // grid.cluster, 1) * grid.cluster
    together = grid.blocks if grid.together else together

    def launch(again=False):
        for first in range(0, grid.blocks, together):
            blocks = range(first, min(first + together, grid.blocks))
            batch = Batch(
                program, grid, blocks, arguments, global_memory, None if again else traffic
            )
            _Scheduler(program, batch).run()
            vars(batch).clear()  # its parts point back at it, and are large

    with np.errstate(all="ignore"):
        global_memory.run(launch)
