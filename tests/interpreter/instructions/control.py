"""Branches, exits, barriers and fences."""

import numpy as np

from tests.interpreter.faults import Trap
from tests.interpreter.instructions.accesses import SCOPES
from tests.interpreter.instructions.warps import warp_barrier
from tests.interpreter.operands import PREDICATE, U32, reader, writer
from tests.interpreter.ordering import WARP
from tests.interpreter.steps import Step


def _branch(form):
    form.ignore("uni")
    return [Step(jump=form.operands[0])]


def _exit(form):
    form.ignore("uni")
    return [Step(lambda batch: batch.retire(batch.mask), ready=lambda batch, lanes: lanes)]


def _trap(form):
    def run(batch):
        raise Trap(f"{batch.name(batch.mask.argmax())} traps")

    return run


def _whole_warps(batch, lanes):
    """An `.aligned` barrier is run by all of a warp's living threads at the same instruction."""
    return (lanes | ~batch.alive).reshape(-1, WARP).all(1).repeat(WARP)


def _cluster_barrier(form):
    form.require(90)
    gathered = _whole_warps if form.take("aligned") else lambda batch, lanes: lanes
    if form.take("wait"):
        form.ignore("acquire")

        def ready(batch, lanes):
            return batch.barriers.past_cluster() & gathered(batch, lanes)

        return [Step(lambda batch: batch.barriers.leave_cluster(batch.mask), ready)]
    form.ignore("arrive", "release")
    release = not form.take("relaxed")
    return [Step(lambda batch: batch.barriers.arrive_at_cluster(batch.mask, release), gathered)]


def _block_barrier(form):
    form.ignore("cta")
    aligned = form.take("aligned") or form.opcode == "bar"
    kind, operands = form.take("sync", "arrive", "red"), form.operands
    if kind == "red":
        tally, write = form.take("popc", "and", "or"), writer(operands[0])
        vote, operands = reader(operands[-1], PREDICATE), operands[1:-1]
    number, threads = (reader(each, U32) for each in [*operands, "0"][:2])

    def clear(batch, lanes):
        free = np.zeros(batch.size, bool)
        for barrier, its_lanes in batch.barriers.each(number(batch), lanes):
            free |= its_lanes & barrier.clear()
        return free

    def can_arrive(batch, lanes):
        free = clear(batch, lanes)
        return _whole_warps(batch, free) if aligned else free

    def arrive(batch):
        for barrier, lanes in batch.barriers.each(number(batch), batch.mask):
            if kind == "red":
                barrier.votes = np.where(lanes, vote(batch), barrier.votes)
            barrier.arrive(lanes, threads=batch.spread(threads(batch))[lanes])

    def leave(batch):
        for barrier, lanes in batch.barriers.each(number(batch), batch.mask):
            barrier.leave(lanes)
            if kind == "red":
                ayes = barrier.ayes.astype(U32)
                write(batch, {"popc": ayes, "and": ayes == barrier.voters, "or": ayes > 0}[tally])

    return [Step(arrive, can_arrive), *([] if kind == "arrive" else [Step(leave, clear)])]


def _barrier(form):
    if form.take("warp"):
        form.ignore("sync")
        return warp_barrier(form)
    return _cluster_barrier(form) if form.take("cluster") else _block_barrier(form)


def _proxy_fence(batch):
    if history := batch.shared_memory.async_history:
        history.fence(batch.mask)


def _publish(batch):
    warps = np.unique(batch.of_active(batch.lanes) // WARP)
    batch.ordering.published[warps] = batch.ordering.release(warps)


def _fence(form):
    """Memory is sequentially consistent here, and only barriers order shared accesses."""
    in_block = form.take("cta")
    form.ignore("gl", "sc", "acq_rel", "release", *SCOPES)
    if form.take("mbarrier_init"):
        form.require(90)
        return _publish
    if form.take("proxy") and form.take("async"):
        form.require(90)
        if not form.take("global"):
            form.ignore("shared::cta", "shared::cluster")
            return _proxy_fence
    return _publish if in_block else lambda batch: None


def _follow_earlier_launches(batch):
    batch.ordering.known[batch.of_active(batch.lanes) // WARP, batch.earlier_launches] = 1


def _grid_dependency(form):
    form.require(90)
    form.ignore("launch_dependents")
    return _follow_earlier_launches if form.take("wait") else lambda batch: None


DECODERS = {
    "bra": _branch,
    "ret": _exit,
    "exit": _exit,
    "trap": _trap,
    "bar": _barrier,
    "barrier": _barrier,
    "membar": _fence,
    "fence": _fence,
    "griddepcontrol": _grid_dependency,
    "nanosleep": lambda form: [Step(lambda batch: None, polls=True)],
}
