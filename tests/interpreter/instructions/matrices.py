"""A warp's matrix instructions: `ldmatrix`, `stmatrix` and `mma`."""

import numpy as np

from tests.interpreter.faults import Deadlock, UnknownInstruction
from tests.interpreter.instructions import fragments
from tests.interpreter.instructions.accesses import loader, storer
from tests.interpreter.operands import U32, reader, writer
from tests.interpreter.ordering import WARP
from tests.interpreter.steps import Step

# For each kind of operand: the kind of the sums, and the first architecture with each shape.
_EIGHT_BIT = {"m8n8k16": 75, "m16n8k16": 80, "m16n8k32": 80}
_MULTIPLIES = {
    "f16": ("f32", {"m16n8k8": 75, "m16n8k16": 80}),
    "bf16": ("f32", {"m16n8k8": 80, "m16n8k16": 80}),
    "tf32": ("f32", {"m16n8k4": 80, "m16n8k8": 80}),
    "f64": ("f64", {"m8n8k4": 80, "m16n8k4": 90, "m16n8k8": 90, "m16n8k16": 90}),
    **dict.fromkeys(("s8", "u8"), ("s32", _EIGHT_BIT)),
    **dict.fromkeys(("e4m3", "e5m2"), ("f32", {"m16n8k32": 89})),
}


def aligned(form, run, threads=WARP):
    """A `.sync.aligned` instruction, which every thread of a warp, or of four, must reach."""
    form.ignore("sync", "aligned")

    def teams(batch):
        return batch.lanes - batch.thread % threads

    def ready(batch, lanes):
        team = teams(batch)
        return np.bincount(team, batch.alive & ~lanes, batch.size)[team] == 0

    def checked(batch):
        team = teams(batch)[batch.mask]
        if (short := np.bincount(team)[team] < threads).any():
            raise Deadlock(f"{batch.name(team[short.argmax()])} is not among {threads} that run it")
        run(batch)

    return [Step(checked, ready)]


def _tiles(form, registers):
    """Whether the 8 x 8 tiles are transposed, and how to act as the lanes that address rows."""
    form.ignore("m8n8", f"x{len(registers)}")

    def as_rows(batch, access, *data):
        active, batch.active = batch.active, batch.mask & (batch.lanes % WARP < 8 * len(registers))
        result = access(batch, *data)
        batch.active = active
        return result

    space = "shared" if form.take("shared", "shared::cta") else None
    return space, form.take("trans"), as_rows


def _transposed(rows):
    return np.ascontiguousarray(rows.view(np.uint16).reshape(-1, 8, 8).swapaxes(1, 2))


def _load_matrices(form):
    targets, address = form.operands
    space, transposes, as_rows = _tiles(form, targets)
    load, writes = loader(form, address, space, 16), [writer(each) for each in targets]

    def run(batch):
        rows = as_rows(batch, load)
        words = (_transposed(rows) if transposes else rows).view(U32).reshape(-1, len(writes), WARP)
        for position, write in enumerate(writes):
            write(batch, batch.from_active(words[:, position].ravel()))

    return aligned(form, run)


def _store_matrices(form):
    form.require(90)
    address, sources = form.operands
    space, transposes, as_rows = _tiles(form, sources)
    store, reads = storer(form, address, space, 16), [reader(each, U32) for each in sources]

    def run(batch):
        rows = np.stack([batch.of_active(read(batch)).reshape(-1, WARP) for read in reads], 1)
        as_rows(batch, store, _transposed(rows) if transposes else rows)

    return aligned(form, run)


def _multiply(form):
    total, kind_a, kind_b, _ = form.take_kinds(fragments.KINDS)
    wanted, shapes = _MULTIPLIES[kind_a]
    shape = form.take(*shapes)
    if not (shape and total == wanted and form.take("row") and form.take("col")):
        raise UnknownInstruction("this shape and these types are not supported")
    form.require(shapes[shape])
    rows, write = 8 if shape.startswith("m8") else 16, fragments.sums_writer(form.operands[0])
    a, b, c = map(fragments.registers_reader, form.operands[1:], (kind_a, kind_b, total))

    def run(batch):
        product = fragments.left_operand(a(batch), rows) @ fragments.right_operand(b(batch))
        write(batch, fragments.rounded_sums(product + fragments.sums_of(c(batch), rows), total))

    return aligned(form, run)


DECODERS = {"ldmatrix": _load_matrices, "stmatrix": _store_matrices, "mma": _multiply}
