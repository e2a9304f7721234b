"""`cp.async`, and the bulk copies of a tensor map's boxes."""

from functools import partial

import numpy as np

from ferrum_numba.backends.cuda.tensor_maps import MAP_BYTES
from tests.interpreter.async_history import CHUNK, swizzled
from tests.interpreter.faults import Misaligned, OutOfBounds, UnknownInstruction
from tests.interpreter.heap import POISON
from tests.interpreter.instructions.accesses import CACHE_HINTS, address_reader, loader, locator
from tests.interpreter.instructions.phases import mbarrier_at
from tests.interpreter.operands import PREDICATE, S32, S64, U8, reader, unsigned
from tests.interpreter.ordering import WARP
from tests.interpreter.spaces import ARGUMENT_WINDOW, RANK_SHIFT
from tests.interpreter.tensor_maps import ROW_BYTES, box_at


def _copy(form):
    target, source, size, *rest = form.operands
    nbytes = int(size)
    if not (form.take("shared", "shared::cta") and form.take("global")):
        raise UnknownInstruction("it is not from global to shared memory")
    if nbytes not in ((16,) if form.take("cg") else (4, 8, 16)):
        raise UnknownInstruction(f"it cannot copy {nbytes} bytes")
    if rest and getattr(rest[0], "size", None) != PREDICATE.itemsize:
        raise UnknownInstruction("a source size is not implemented, only a predicate to ignore it")
    ignored, origin = reader((*rest, "0")[0], PREDICATE), address_reader(source, "global", nbytes)
    load = loader(form, source, "global", nbytes)
    locate, cell = locator(form, target, "shared", nbytes, "store")

    def fetch(batch):
        whole, (lanes, _) = ~batch.of_active(ignored(batch)), origin(batch)
        data, active = np.zeros((len(lanes), nbytes), U8), batch.active
        if whole.any():
            batch.active = batch.from_active(whole)
            data[whole], batch.active = load(batch).view(U8).reshape(-1, nbytes), active
        return lanes, data.view(cell).ravel()

    def run(batch):
        (lanes, data), ((cells, indices, _),) = fetch(batch), locate(batch)
        history, offsets = batch.shared_memory.history, indices * nbytes
        history.begin_write(offsets, nbytes)

        def land(due):
            cells[indices[due]] = data[due]
            history.end_write(batch, offsets[due], lanes[due], nbytes)

        batch.groups["copies"].add(lanes, land)

    return run


def _one_lane(operand, dtype):
    read = reader(operand, dtype)
    return lambda batch, lane: int(batch.spread(read(batch))[lane])


def _shared_address(address):
    base = _one_lane(address.base, S32)
    return lambda batch, lane: base(batch, lane) + address.offset


def _box(form, tensor, shared, stores, offsets=()):
    """A function that gives a lane's box, and the shared address of each of its chunks."""
    form.ignore(f"{len(tensor.corner)}d", "tile", "global", *CACHE_HINTS)
    where, start = _one_lane(tensor.base, S64), _shared_address(shared)
    coordinates = [_one_lane(each, S32) for each in tensor.corner]
    moves = [_one_lane(each, unsigned(2)) for each in offsets]

    def find(batch, lane):
        at, corner = where(batch, lane) - ARGUMENT_WINDOW, [c(batch, lane) for c in coordinates]
        encoded = batch.arguments[at : at + MAP_BYTES].tobytes()
        box = box_at(encoded, corner, stores, [move(batch, lane) for move in moves])
        first = start(batch, lane)
        if first % ROW_BYTES or corner[0] * box.itemsize % CHUNK:
            raise Misaligned(f"{batch.name(lane)} copies a box at {corner} and {first:#x}")
        if stores and min(corner) < 0:
            raise OutOfBounds(f"{batch.name(lane)} stores a box at {corner}")
        if batch.traffic and box.inside.any():
            inside, action = box.addresses[box.inside], "store" if stores else "load"
            batch.traffic.count_global(inside, np.full(len(inside), lane), box.itemsize, action)
        return box, swizzled(first + CHUNK * np.arange(len(box.inside) * ROW_BYTES // CHUNK))

    return find


def _load_box(form):
    target, tensor, barrier, *rest = form.operands
    form.ignore("shared::cluster", "shared::cta", "mbarrier::complete_tx::bytes")
    offsets = rest.pop(0) if form.take("im2col") else ()
    find, counter = _box(form, tensor, target, False, offsets), _shared_address(barrier)
    blocks = _one_lane(rest[0], unsigned(2)) if form.take("multicast::cluster") else None

    def deliver(batch, lane, addresses, barrier_address, data):
        memory, lanes = batch.shared_memory, np.full(len(addresses), lane)
        ((_, (at,), _),) = memory.locate_in_cluster(batch, barrier_address, lanes[:1], 8, "load")
        ((_, offsets, _),) = memory.locate_in_cluster(batch, addresses, lanes, CHUNK, "store")
        counting, chunks = mbarrier_at(batch, int(at)), offsets // CHUNK
        memory.async_history.begin_write(chunks)

        def land():
            memory.data.reshape(-1, CHUNK)[chunks] = data
            memory.async_history.end_write(chunks, counting.column)

        counting.count_copy(lane // WARP, data.nbytes, land)

    def run(batch):
        for lane in batch.of_active(batch.lanes):
            box, addresses = find(batch, lane)
            data = np.zeros(box.inside.shape, unsigned(box.itemsize))
            data[box.inside] = batch.global_memory.gather(
                batch, box.addresses[box.inside], np.array([lane]), box.itemsize
            )
            places, tags = (addresses, np.array([counter(batch, lane)])), [0]
            if blocks:
                places = [each % (1 << RANK_SHIFT) for each in places]
                tags = [r + 1 << RANK_SHIFT for r in range(16) if blocks(batch, lane) >> r & 1]
            for tag in tags:
                chunks = data.view(U8).reshape(-1, CHUNK)
                deliver(batch, lane, *(each + tag for each in places), chunks)

    return run


def _store_box(form):
    tensor, source = form.operands[:2]
    form.ignore("shared::cta")
    find = _box(form, tensor, source, True)

    def begin(batch, lane):
        (box, addresses), memory, own = find(batch, lane), batch.shared_memory, np.array([lane])
        chunks = memory.chunks(batch, addresses, lane)
        wanted = chunks[box.inside.reshape(len(chunks), -1).any(1)]
        lanes, data = np.full(len(wanted), lane), np.full((len(chunks), CHUNK), POISON, U8)
        elements = data.view(unsigned(box.itemsize)).reshape(box.inside.shape)
        if not len(wanted):
            return
        write = batch.global_memory.scatterer(batch, box.addresses[box.inside], own, box.itemsize)
        memory.async_history.begin_read(wanted, lanes)

        def read(_):
            data[:] = memory.data.reshape(-1, CHUNK)[chunks]
            memory.async_history.end_copy_out(wanted, lanes)

        batch.groups["box reads"].add(own, read)
        batch.groups["box writes"].add(own, lambda _: write(elements[box.inside]))

    def run(batch):
        for lane in batch.of_active(batch.lanes):
            begin(batch, lane)

    return run


def _commit(batch, names):
    for name in names:
        batch.groups[name].commit(batch.mask)


def _wait(batch, names, allowed):
    for name in names:
        batch.groups[name].wait(batch.mask, allowed)


def _wait_for_all(batch):
    _commit(batch, ["copies"])
    _wait(batch, ["copies"], 0)


def _cp(form):
    form.ignore("async")
    bulk = form.take("bulk")
    form.require(90 if bulk else 80)
    names = ["box reads", "box writes"] if bulk else ["copies"]
    match form.take("commit_group", "wait_group", "wait_all", "tensor"):
        case "commit_group":
            return partial(_commit, names=names)
        case "wait_group":
            names = names[:1] if form.take("read") else names
            return partial(_wait, names=names, allowed=int(form.operands[0]))
        case "wait_all":
            return _wait_for_all
        case "tensor":
            return _store_box(form) if form.take("bulk_group") else _load_box(form)
    if bulk or "mbarrier" in form.modifiers:
        raise UnknownInstruction("this kind of copy is not supported")
    return _copy(form)


DECODERS = {"cp": _cp}
