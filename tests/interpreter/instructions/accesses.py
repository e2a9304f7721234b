"""Loads, stores, atomics and address conversions."""

import numpy as np

from tests.interpreter.faults import Misaligned, Race, UnknownInstruction
from tests.interpreter.operands import S64, U32, Form, is_float, reader, unsigned, writer
from tests.interpreter.parser import Register, Variable
from tests.interpreter.spaces import (
    ARGUMENT_WINDOW,
    LOCAL_WINDOW,
    RANK_SHIFT,
    SHARED_WINDOW,
    WINDOW_BYTES,
)
from tests.interpreter.steps import Step

_SPACES = {
    **dict.fromkeys(("global", "const"), "global"),
    **dict.fromkeys(("shared", "shared::cta"), "shared"),
    **dict.fromkeys(("local", "param"), "local"),
    "shared::cluster": "cluster",
}
_WINDOWS = {"shared": SHARED_WINDOW, "cluster": SHARED_WINDOW, "local": LOCAL_WINDOW, "global": 0}
_EVICTIONS = ("evict_normal", "evict_unchanged", "evict_first", "evict_last", "no_allocate")
CACHE_HINTS = (
    *("nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt", "weak"),
    *("L2::64B", "L2::128B", "L2::256B", "L2::cache_hint"),
    *(f"{level}::{eviction}" for level in ("L1", "L2") for eviction in _EVICTIONS),
)
_SEMANTICS = ("volatile", "relaxed", "acquire", "release", "acq_rel")
SCOPES = ("cta", "cluster", "gpu", "sys")
_UPDATES = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "exch": lambda old, new: new,
    "cas": lambda old, expected, new: np.where(old == expected, new, old),
    "inc": lambda old, limit: np.where(old >= limit, 0, old + 1),
    "dec": lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1),
}


def _shape(form):
    """The state space (None if generic), the element type and how many elements."""
    count = int((form.take("v2", "v4") or "v1")[1:])
    if not form.types:
        raise UnknownInstruction("its type is not supported")
    return _SPACES.get(form.take(*_SPACES)), form.types[0], count


def _accesses(instructions):
    """The state space and size of each access that may be narrower than 16 bytes."""
    for each in instructions:
        if each.opcode in ("ld", "st", "atom", "red"):
            space, dtype, count = _shape(Form(each))
            yield space, dtype.itemsize * count
        elif each.opcode == "cp" and "ca" in each.modifiers:
            yield None, int(each.operands[2])
        elif each.opcode == "mbarrier":
            yield "shared", 8


def narrowest_access(instructions, *spaces):
    """The size of the smallest access that may be to one of these spaces."""
    sizes = (size for space, size in _accesses(instructions) if space in (*spaces, None))
    return min(sizes, default=16)


def _locate_generic(batch, addresses, lanes, nbytes, action):
    within = {
        space: (addresses >= _WINDOWS[space]) & (addresses < _WINDOWS[space] + WINDOW_BYTES)
        for space in ("cluster", "local")
    }
    within["global"] = ~within["cluster"] & ~within["local"]
    for space, inside in within.items():
        if len(positions := np.flatnonzero(inside)):
            relative = addresses[positions] - _WINDOWS[space]
            for *place, chosen in _locate(batch, space, relative, lanes[positions], nbytes, action):
                yield *place, positions[chosen]


def _locate(batch, space, addresses, lanes, nbytes, action):
    if space is None:
        return _locate_generic(batch, addresses, lanes, nbytes, action)
    if batch.traffic and space != "local":
        count = batch.traffic.count_global if space == "global" else batch.traffic.count_shared
        count(addresses, lanes, nbytes, action)
    if space == "cluster":
        return batch.shared_memory.locate_in_cluster(batch, addresses, lanes, nbytes, action)
    return getattr(batch, f"{space}_memory").locate(batch, addresses, lanes, nbytes, action)


def address_reader(address, space, nbytes):
    """A function that gives the active lanes and their addresses, which it checks are aligned."""
    base, offset = address
    narrow = isinstance(base, Register) and base.size == 4
    read = reader(base, U32 if narrow else S64)

    def addresses_of(batch):
        lanes = batch.of_active(batch.lanes)
        addresses = batch.of_active(read(batch)).astype(S64) + offset
        if narrow or space in ("shared", "cluster"):
            addresses = addresses.astype(np.int32).astype(S64)  # these addresses wrap at 32 bits
        if np.bitwise_or.reduce(addresses) % nbytes:
            at = (addresses % nbytes).argmax()
            raise Misaligned(f"{batch.name(lanes[at])} needs {nbytes} bytes at {addresses[at]:#x}")
        return lanes, addresses

    return addresses_of


def locator(form, address, space, nbytes, action):
    """A function that checks the active lanes' access and yields (cells, indices, which lanes)."""
    form.ignore(*CACHE_HINTS, *_SEMANTICS, *SCOPES)
    if space == "cluster":
        form.require(90)
    addresses_of = address_reader(address, space, nbytes)
    cell = unsigned(nbytes) if nbytes <= 8 else np.dtype(f"V{nbytes}")
    shift = nbytes.bit_length() - 1

    def locate(batch):
        lanes, addresses = addresses_of(batch)
        for data, offsets, chosen in _locate(batch, space, addresses, lanes, nbytes, action):
            yield data.view(cell), offsets >> shift, chosen

    return locate, cell


def loader(form, address, space, nbytes):
    """A function that gives the active lanes' bytes."""
    locate, cell = locator(form, address, space, nbytes, "load")

    def load(batch):
        loaded = np.empty(batch.size if batch.active is None else batch.active.sum(), cell)
        for cells, indices, chosen in locate(batch):
            loaded[chosen] = cells.take(indices)
        return loaded

    return load


def storer(form, address, space, nbytes):
    """A function that stores the active lanes' bytes."""
    locate, cell = locator(form, address, space, nbytes, "store")

    def store(batch, data):
        stored = data.view(cell).ravel()
        batch.stores += space != "local"
        for cells, indices, chosen in locate(batch):
            cells[indices] = stored[chosen]
            if cells.take(indices).tobytes() != stored[chosen].tobytes():
                raise Race("two threads write different values to the same place at once")

    return store


def _listed(operand):
    return operand if isinstance(operand, list) else [operand]


def _load(form):
    space, dtype, count = _shape(form)
    targets, address = form.operands[:2]
    writes, nbytes = [writer(each) for each in _listed(targets)], dtype.itemsize * count
    polls = bool(form.take(*_SEMANTICS, "cv"))
    if isinstance(address.base, Variable) and address.base.space == "argument":
        start = address.base.address + address.offset

        def fetch(batch):
            return batch.arguments[start : start + nbytes].view(dtype)[None]
    else:
        load = loader(form, address, space, nbytes)

        def fetch(batch):
            return batch.from_active(load(batch)).view(dtype).reshape(-1, count)

    def run(batch):
        for write, column in zip(writes, fetch(batch).T, strict=True):
            write(batch, np.ascontiguousarray(column))

    return [Step(run, polls=polls)]


def _store(form):
    space, dtype, count = _shape(form)
    address, sources = form.operands[:2]
    reads = [reader(each, unsigned(dtype.itemsize)) for each in _listed(sources)]
    store = storer(form, address, space, dtype.itemsize * count)
    return lambda batch: store(batch, np.stack([batch.of_active(read(batch)) for read in reads], 1))


def _turns(indices):
    """Positions in `indices`, in groups within which no index repeats."""
    order = np.argsort(indices, kind="stable")
    turn = np.arange(len(order)) - np.searchsorted(indices[order], indices[order])
    return np.split(order[np.argsort(turn, kind="stable")], np.bincount(turn).cumsum()[:-1])


def _atomic(form):
    space, dtype, count = _shape(form)
    update = _UPDATES.get(form.take(*_UPDATES))
    target, address, *sources = form.operands if form.opcode == "atom" else ["_", *form.operands]
    if is_float(dtype):
        form.ignore("noftz")
    locate, _ = locator(form, address, space, dtype.itemsize * count, "atomic")
    if count > 1:
        form.require(90)
        return _vector_sum(locate, dtype, [reader(each, dtype) for each in sources[0]])
    write, reads = writer(target), [reader(each, dtype) for each in sources]

    def run(batch):
        values = [batch.of_active(read(batch)) for read in reads]
        old = np.empty_like(values[0])
        for cells, indices, chosen in locate(batch):
            cells, positions = cells.view(dtype), np.arange(len(old))[chosen]
            for turn in _turns(indices):
                at, lanes = indices[turn], positions[turn]
                old[lanes] = cells[at]
                cells[at] = update(old[lanes], *[value[lanes] for value in values])
                batch.stores += cells[at].tobytes() != old[lanes].tobytes()
        write(batch, batch.from_active(old))

    return [Step(run, polls=True)]


def _vector_sum(locate, dtype, reads):
    def run(batch):
        terms = np.stack([batch.of_active(read(batch)) for read in reads], 1)
        batch.stores += 1
        for cells, indices, chosen in locate(batch):
            np.add.at(cells.view(dtype).reshape(-1, len(reads)), indices, terms[chosen])

    return run


def _cvta(form):
    space = form.take(*_SPACES)
    window = ARGUMENT_WINDOW if space == "param" else _WINDOWS[_SPACES.get(space, "global")]
    return form.compute((lambda a: a - window) if form.take("to") else (lambda a: a + window))


def _isspacep(form):
    window = _WINDOWS[form.take("shared", "local")]
    return form.compute(lambda a: (a >= window) & (a < window + WINDOW_BYTES), np.dtype(np.uint64))


def _mapa(form):
    form.require(90)
    form.ignore("shared::cluster")

    def in_block(address, rank):
        tag = (np.minimum(rank, 126) + 1).astype(address.dtype) << RANK_SHIFT
        return address & ~address.dtype.type(0xFF << RANK_SHIFT) | tag

    return form.compute(in_block, form.types[0], U32)


def _prefetch(form):
    """A prefetch never faults, wherever it points."""
    if form.take("tensormap"):
        form.require(90)
    form.ignore("global", "L1", "L2", *CACHE_HINTS)
    return lambda batch: None


DECODERS = {
    "ld": _load,
    "st": _store,
    "atom": _atomic,
    "red": _atomic,
    "cvta": _cvta,
    "isspacep": _isspacep,
    "mapa": _mapa,
    "prefetch": _prefetch,
}
