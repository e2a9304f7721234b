"""Registers that a `wgmma` is still writing, which nothing but another `wgmma` may read.

Its sums are computed at once, and each register gets a ticket: how many of its thread's groups must
have finished. Tickets follow moves, which the compiler adds freely and the assembler removes.
"""

import numpy as np

from tests.interpreter.faults import Race
from tests.interpreter.parser import Register, mentioned


def _is_multiply(instruction):
    return instruction.opcode == "wgmma" and "mma_async" in instruction.modifiers


def _is_move(instruction):
    return instruction.opcode == "mov" and all(
        isinstance(operand, Register) for operand in instruction.operands
    )


def _holders(instructions):
    holders = {each for one in instructions if _is_multiply(one) for each in one.operands[0]}
    moves = [each.operands for each in instructions if _is_move(each)]
    while holders and (more := {to for to, source in moves if source in holders} - holders):
        holders |= more
    return holders


def _ticketing(run, reads, writes, ticket_of):
    def checked(batch):
        tickets = batch.tickets
        for register in reads:
            early = batch.mask & (tickets.get(register, 0) > batch.groups["wgmma"].finished)
            if early.any():
                raise Race(f"{batch.name(early.argmax())} reads sums before its wgmma.wait_group")
        run(batch)
        ticket, last = ticket_of(batch), None
        for register in writes:
            if (old := tickets.get(register, 0)) is not last:  # a wgmma's registers share one
                last, new = old, np.where(batch.mask, ticket, old)
            tickets[register] = new

    return checked


def _no_ticket(batch):
    return 0


def _next_ticket(batch):
    return batch.groups["wgmma"].committed + 1


def watch_accumulators(instructions, decoded):
    """Wrap the steps of the instructions that name a register which may hold a `wgmma`'s sums."""
    holders = _holders(instructions)
    for instruction, steps in zip(instructions, decoded, strict=True) if holders else ():
        first, rest = instruction.operands[:1], instruction.operands[1:]
        writes, reads = ([r for r in mentioned(part) if r in holders] for part in (first, rest))
        if not (writes or reads):
            continue
        ticket_of = _next_ticket if _is_multiply(instruction) else _no_ticket
        if _is_move(instruction):
            reads, ticket_of = [], lambda batch, source=rest[0]: batch.tickets.get(source, 0)
        steps[0].run = _ticketing(steps[0].run, reads, writes, ticket_of)
