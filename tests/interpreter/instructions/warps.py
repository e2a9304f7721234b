"""Instructions that a warp's threads run together."""

import numpy as np

from tests.interpreter.faults import Deadlock
from tests.interpreter.operands import PREDICATE, S32, U32, reader, writer
from tests.interpreter.ordering import WARP
from tests.interpreter.steps import Step


def _ballot(lanes):
    """For each lane, the bits of its warp."""
    return np.packbits(lanes, bitorder="little").view(U32).repeat(WARP)


def collective(form, run):
    """Lanes wait here for the living members of their mask, the instruction's last operand."""
    members = reader(form.operands[-1], U32)

    def ready(batch, lanes):
        return members(batch) & _ballot(batch.alive & ~lanes) == 0

    def checked(batch):
        mask = members(batch)
        if (absent := batch.mask & (mask >> batch.lanes % WARP & 1 == 0)).any():
            raise Deadlock(f"{batch.name(absent.argmax())} is not in its own member mask")
        run(batch, mask & _ballot(batch.mask))

    return [Step(checked, ready)]


def warp_barrier(form):
    def run(batch, members):
        warps = np.flatnonzero(batch.mask.reshape(-1, WARP).any(1))
        batch.ordering.acquire(warps, batch.ordering.release(warps))

    return collective(form, run)


def _shuffle(form):
    form.ignore("sync")
    mode = form.take("up", "down", "bfly", "idx")
    targets = form.operands[0] if isinstance(form.operands[0], list) else [form.operands[0], "_"]
    write, write_valid = map(writer, targets)
    value, step, bounds = (reader(each, S32) for each in form.operands[1:4])

    def run(batch, members):
        lane, b, c = batch.lanes % WARP, step(batch) & 31, bounds(batch)
        segment = c >> 8 & 31
        first = lane & segment
        limit = first | c & 31 & ~segment
        sources = {"up": lane - b, "down": lane + b, "bfly": lane ^ b, "idx": first | b & ~segment}
        valid = sources[mode] >= limit if mode == "up" else sources[mode] <= limit
        source = np.where(valid, sources[mode], lane)
        shuffled = batch.spread(value(batch))[batch.lanes - lane + source]
        # What comes from a lane that takes no part is undefined, so it is poison (a NaN).
        write(batch, np.where(members >> source & 1, shuffled, S32.type(-1)))
        write_valid(batch, valid)

    return collective(form, run)


def _vote(form):
    form.ignore("sync")
    mode = form.take("all", "any", "uni", "ballot")
    write, predicate = writer(form.operands[0]), reader(form.operands[1], PREDICATE)

    def run(batch, members):
        ayes = _ballot(batch.spread(predicate(batch))) & members
        every, some = ayes == members, ayes != 0
        write(batch, {"all": every, "any": some, "uni": every | ~some, "ballot": ayes}[mode])

    return collective(form, run)


def _across_warp(batch, value):
    """For each lane, a row of its warp's values."""
    return batch.spread(value).reshape(-1, WARP).repeat(WARP, 0)


def _match(form):
    form.ignore("sync", "any")
    write, read = writer(form.operands[0]), reader(form.operands[1], form.types[0])

    def run(batch, members):
        same = _across_warp(batch, read(batch)) == read(batch)[:, None]
        write(batch, np.packbits(same, bitorder="little").view(U32) & members)

    return collective(form, run)


def _redux(form):
    form.require(80)
    form.ignore("sync")
    pick, limits = form.take("min", "max"), np.iinfo(form.types[0])
    write, read = writer(form.operands[0]), reader(form.operands[1], form.types[0])

    def run(batch, members):
        present = members[:, None] >> np.arange(WARP) & 1 == 1
        neutral = limits.max if pick == "min" else limits.min
        write(
            batch,
            getattr(_across_warp(batch, read(batch)), pick)(1, where=present, initial=neutral),
        )

    return collective(form, run)


def _active_mask(form):
    write = writer(form.operands[0])
    return lambda batch: write(batch, _ballot(batch.mask))


DECODERS = {
    "shfl": _shuffle,
    "vote": _vote,
    "match": _match,
    "redux": _redux,
    "activemask": _active_mask,
}
