"""What four warps do together on sm_90a: `wgmma` and `setmaxnreg`."""

import functools

import numpy as np

from ferrum_numba.backends.cuda.limits import REGISTERS_PER_SM
from tests.interpreter.async_history import CHUNK, swizzled
from tests.interpreter.faults import Misaligned, Race, UnknownInstruction
from tests.interpreter.instructions import fragments
from tests.interpreter.instructions.matrices import aligned
from tests.interpreter.operands import PREDICATE, U64, reader
from tests.interpreter.ordering import WARP, WARPGROUP

_ROWS, _DEPTH_BYTES, _WARPS = 64, 32, WARPGROUP // WARP
_SWIZZLE_128 = 1


@functools.lru_cache(maxsize=1024)
def _chunk_addresses(descriptor, rows, transposed):
    """Where an operand's chunks are: two for each row, or one for 8 rows at each of 16 depths."""
    start, leading, stride = (16 * (descriptor >> shift & 0x3FFF) for shift in (0, 16, 32))
    if descriptor >> 62 != _SWIZZLE_128 or descriptor >> 49 & 7:
        raise UnknownInstruction("only the 128-byte swizzle, with no base offset, is supported")
    if start % 1024 + (2 * min(rows, 64) if transposed else _DEPTH_BYTES) > 128:
        raise Misaligned(f"a swizzled tile starts at {start:#x}, off the first of eight rows")
    if transposed:
        outer, inner = np.arange(16)[:, None], np.arange(rows // 8)
        return swizzled(
            start + outer // 8 * stride + outer % 8 * 128 + inner // 8 * leading + inner % 8 * CHUNK
        )
    outer = np.arange(rows)[:, None]
    return swizzled(start + outer // 8 * stride + outer % 8 * 128 + np.array([0, CHUNK]))


def _shared_operand(operand, rows, kind, transposed, by_warp):
    """A function that starts a warpgroup's read of an operand, and gives its rows.

    Each warp reads its own quarter of the rows if `by_warp`, and otherwise all of them.
    """
    read = reader(operand, U64)

    def begin(batch, first):
        descriptors = batch.spread(read(batch))[first : first + WARPGROUP]
        if (descriptors != descriptors[0]).any():
            raise Race(f"the warpgroup of {batch.name(first)} disagrees on a descriptor")
        addresses, memory = (
            _chunk_addresses(int(descriptors[0]), rows, transposed),
            batch.shared_memory,
        )
        chunks = memory.chunks(batch, addresses.ravel(), first)
        if by_warp:
            quarters = np.moveaxis(chunks.reshape(addresses.shape), int(transposed), 0)
            read_by_warps = quarters.reshape(_WARPS, -1)
        else:
            read_by_warps = np.tile(chunks, (_WARPS, 1))
        lanes = (first + WARP * np.arange(_WARPS)).repeat(read_by_warps.shape[1])
        memory.async_history.begin_read(read_by_warps.ravel(), lanes)
        batch.groups["wgmma"].add(
            np.array([first]), lambda _: memory.async_history.end_multiply(chunks, first)
        )
        bits = memory.data.reshape(-1, CHUNK)[chunks].reshape(len(addresses), -1)
        return fragments.numbers(bits, kind).T if transposed else fragments.numbers(bits, kind)

    return begin


def _multiply(form):
    total, kind_a, kind_b = form.take_kinds(fragments.KINDS)
    sums, a, b, keep, *options = form.operands
    columns, size = 2 * len(sums), fragments.KINDS[kind_a].itemsize
    if total == "f16" or not form.take(f"m{_ROWS}n{columns}k{_DEPTH_BYTES // size}"):
        raise UnknownInstruction("this shape and these types are not supported")
    in_registers = isinstance(a, list)
    sign = int(options[0]) * int(options[1]) if options else 1
    *_, transposes_a, transposes_b = [False, False, *(int(flag) == 1 for flag in options[2:])]
    held_a = fragments.registers_reader(a, kind_a) if in_registers else None
    shared_a = None if in_registers else _shared_operand(a, _ROWS, kind_a, transposes_a, True)
    shared_b = _shared_operand(b, columns, kind_b, transposes_b, False)
    keeps, old = reader(keep, PREDICATE), fragments.registers_reader(sums, total)
    write = fragments.sums_writer(sums)

    def run(batch):
        firsts = batch.of_active(batch.lanes)[::WARPGROUP]
        if (unfenced := batch.mask & ~batch.wgmma_fenced).any():
            raise Race(f"{batch.name(unfenced.argmax())} has not run wgmma.fence")
        if in_registers:
            left = fragments.left_operand(held_a(batch), 16).reshape(len(firsts), _ROWS, -1)
        else:
            left = np.stack([shared_a(batch, first) for first in firsts])
        right = np.stack([shared_b(batch, first).T for first in firsts])
        kept = batch.of_active(keeps(batch))[::WARP, None, None]
        exact = sign * (left @ right).reshape(-1, 16, columns)
        exact += np.where(kept, fragments.sums_of(old(batch), 16), 0)
        write(batch, fragments.rounded_sums(exact, total))

    return run


def _wgmma(form):
    form.require_hopper()
    match form.take("fence", "commit_group", "wait_group", "mma_async"):
        case "fence":
            return aligned(
                form, lambda batch: np.put(batch.wgmma_fenced, batch.lanes[batch.mask], 1)
            )
        case "commit_group":
            return aligned(form, lambda batch: batch.groups["wgmma"].commit(batch.mask))
        case "wait_group":
            allowed = int(form.operands[0])
            return aligned(
                form, lambda batch: batch.groups["wgmma"].wait(batch.mask, allowed), WARPGROUP
            )
    return aligned(form, _multiply(form), WARPGROUP)


def _set_registers(form):
    """A block starts with all that its launch bounds allow. To take more, others must give up."""
    form.require_hopper()
    count, grows = int(form.operands[0]), form.take("inc", "dec") == "inc"
    threads = form.kernel.max_threads
    initial = min(REGISTERS_PER_SM // (threads * form.kernel.blocks_per_sm) // 8 * 8, 255)
    if count % 8 or not (initial <= count <= 256 if grows else 24 <= count <= initial):
        raise UnknownInstruction(f"a thread that starts with {initial} cannot go to {count}")

    def run(batch):
        batch.extra_registers[batch.mask] = count - initial

    (step,) = aligned(form, run, WARPGROUP)
    gathered = step.ready

    def ready(batch, lanes):
        going = (lanes & gathered(batch, lanes)).reshape(batch.blocks, -1, WARPGROUP)
        extra = batch.extra_registers.reshape(going.shape)
        wanted = ((count - initial - extra) * going).sum(2).cumsum(1)
        return (extra.sum((1, 2))[:, None] + wanted <= 0).repeat(WARPGROUP) & going.ravel()

    step.ready = ready
    return [step]


DECODERS = {"wgmma": _wgmma, "setmaxnreg": _set_registers}
