"""The `mbarrier` instructions, and the stores that they count."""

import numpy as np

from tests.interpreter.faults import UnknownInstruction, UnwrittenRead
from tests.interpreter.instructions.accesses import DECODERS as ACCESSES
from tests.interpreter.instructions.accesses import SCOPES, locator
from tests.interpreter.mbarriers import Mbarrier
from tests.interpreter.operands import S32, reader, writer
from tests.interpreter.ordering import WARP
from tests.interpreter.steps import Step

MBARRIER_BYTES = 8


def _places(form, address, action, space="shared"):
    """A function that yields the offset of each mbarrier that is named, with the lanes that do."""
    space = "cluster" if form.take("shared::cluster") else space
    if space == "shared" and not form.take("shared", "shared::cta"):
        raise UnknownInstruction("a generic address is not supported")
    locate, _ = locator(form, address, space, MBARRIER_BYTES, action)

    def places(batch):
        lanes = batch.of_active(batch.lanes)
        for _, indices, _ in locate(batch):
            for index in np.unique(indices):
                yield MBARRIER_BYTES * int(index), lanes[indices == index]

    return places


def mbarrier_at(batch, offset):
    if offset not in batch.mbarriers:
        raise UnwrittenRead("it names an mbarrier that nothing has initialised")
    return batch.mbarriers[offset]


def _init(form):
    places, arrivals = _places(form, form.operands[0], "store"), reader(form.operands[1], S32)

    def run(batch):
        for offset, lanes in places(batch):
            count = int(batch.spread(arrivals(batch))[lanes[0]])
            place = divmod(offset, batch.shared_memory.pitch)
            batch.mbarriers[offset] = Mbarrier(batch, *place, count)

    return run


def _arrive(form):
    state, address, *rest = form.operands
    if state != "_":
        raise UnknownInstruction("its result is not supported")
    counts, expects = ("1", *rest) if form.take("expect_tx") else (*(rest or "1"), "0")
    places, amounts = _places(form, address, "load"), [reader(n, S32) for n in (counts, expects)]

    def run(batch):
        for offset, lanes in places(batch):
            count, nbytes = (int(batch.spread(each(batch))[lanes].sum()) for each in amounts)
            mbarrier_at(batch, offset).arrive(np.unique(lanes // WARP), count, nbytes)

    return run


def _wait(form):
    """The wait has no time limit, so it always gives true."""
    if not form.take("parity"):
        raise UnknownInstruction("only a wait for a parity is supported")
    target, address, parity = form.operands[:3]
    places, write = _places(form, address, "load"), writer(target)
    base, parities = reader(address.base, S32), reader(parity, S32)

    def ready(batch, lanes):
        offsets = batch.block * batch.shared_memory.pitch + base(batch) + address.offset
        waits, passed = 2 * offsets + (parities(batch) & 1), np.zeros(batch.size, bool)
        for wait in np.unique(waits[lanes]).tolist():
            barrier = batch.mbarriers.get(wait // 2)
            if barrier is None or barrier.has_passed(wait % 2):
                passed |= waits == wait
        return passed

    def run(batch):
        for offset, lanes in places(batch):
            batch.ordering.acquire(np.unique(lanes // WARP), mbarrier_at(batch, offset).completed)
        write(batch, np.ones(1, bool))

    return [Step(run, ready)]


def _mbarrier(form):
    form.require(90)
    form.ignore(*SCOPES)
    decoders = {"init": _init, "arrive": _arrive, "try_wait": _wait}
    if not (kind := form.take(*decoders)):
        raise UnknownInstruction(f".{form.modifiers[0]} is not supported")
    return decoders[kind](form)


def _store(form):
    """`st.async` is a store at once, which others are ordered after only by its mbarrier."""
    if not form.take("async"):
        return ACCESSES["st"](form)
    form.ignore("mbarrier::complete_tx::bytes")
    nbytes, store = form.types[0].itemsize * len(form.operands[1]), ACCESSES["st"](form)
    places = _places(form, form.operands[2], "load", "cluster")

    def run(batch):
        store(batch)
        for offset, lanes in places(batch):
            for lane in lanes:
                mbarrier_at(batch, offset).count_copy(lane // WARP, nbytes, lambda: None)

    return run


DECODERS = {"mbarrier": _mbarrier, "st": _store}
