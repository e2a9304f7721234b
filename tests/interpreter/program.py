"""A kernel decoded once: its variables placed and its instructions turned into steps."""

from itertools import accumulate

import numpy as np

from tests.interpreter.accumulators import watch_accumulators
from tests.interpreter.faults import UnknownInstruction
from tests.interpreter.instructions import DECODERS
from tests.interpreter.instructions.accesses import narrowest_access
from tests.interpreter.operands import PREDICATE, TYPES, Form, literal, reader
from tests.interpreter.parser import Register, mentioned
from tests.interpreter.steps import Step

_FIRST_SHARED_ADDRESS = 1024
_SHARED_GAP = 128  # so that running off one array does not land in the next


def _place(variables, start=0, gap=0):
    for variable in variables:
        variable.address = start + -start % variable.alignment
        start = variable.address + variable.size + gap
    return start


def _decode(instruction, kernel):
    form = Form(instruction, kernel)
    try:
        if form.opcode not in DECODERS:
            raise UnknownInstruction(f"{form.opcode} is not supported")
        decoded = DECODERS[form.opcode](form)
        if form.modifiers:
            raise UnknownInstruction(f".{form.modifiers[0]} is not supported")
    except UnknownInstruction as error:
        raise UnknownInstruction(f"`{instruction.text}`: {error}") from None
    steps = decoded if isinstance(decoded, list) else [Step(decoded)]
    for step in steps:
        step.text = instruction.text
        step.guard = instruction.guard and reader(instruction.guard, PREDICATE)
    return steps


def _last_uses(instructions):
    """For each instruction, the registers that no path from beyond it can read."""
    last, loop_end = {}, np.arange(len(instructions))
    for position, instruction in enumerate(instructions):
        for operand in mentioned([instruction.guard, *instruction.operands]):
            if isinstance(operand, Register):
                last[operand] = position
            elif operand.position <= position:
                loop_end[np.searchsorted(loop_end, operand.position) : position] = position
    dying = [[] for _ in instructions]
    for register, position in last.items():
        dying[loop_end[position]].append(register)
    return dying


class Program:
    def __init__(self, kernel, allocate):
        def variables(*spaces):
            return [variable for variable in kernel.variables if variable.space in spaces]

        self.max_threads = kernel.max_threads
        self.parameters, self.argument_bytes = kernel.parameters, _place(kernel.parameters)
        self.local_bytes = _place(variables("local", "param"))
        static = [variable for variable in variables("shared") if variable.size]
        end = _place(static, _FIRST_SHARED_ADDRESS, _SHARED_GAP)
        self.static_shared = [(variable.address, variable.size) for variable in static]
        self.dynamic_shared = end + -end % 128
        for variable in variables("shared"):
            variable.address = variable.address if variable.size else self.dynamic_shared
        self.tables = [self._upload(each, allocate) for each in variables("global", "const")]

        decoded = [_decode(instruction, kernel) for instruction in kernel.instructions]
        watch_accumulators(kernel.instructions, decoded)
        for steps, registers in zip(decoded, _last_uses(kernel.instructions), strict=True):
            steps[-1].last_uses = tuple(registers)
        self.steps = [step for steps in decoded for step in steps]
        self.first_step = [0, *accumulate(map(len, decoded))]
        self.is_asynchronous = any(
            each.opcode in ("mbarrier", "wgmma") or "bulk" in each.modifiers
            for each in kernel.instructions
        )
        self.shared_cell_bytes = narrowest_access(kernel.instructions, "shared", "cluster")
        self.global_cell_bytes = narrowest_access(kernel.instructions, "global")
        if any(step.polls for step in self.steps):  # its threads may be ordered by their own flags
            self.global_cell_bytes = None

    @staticmethod
    def _upload(variable, allocate):
        allocation, dtype = allocate(variable.size), TYPES[variable.element]
        variable.address, allocation.is_table = allocation.start, bool(variable.initial)
        if dtype.itemsize == 1:
            values = [np.array([int(text, 0) & 0xFF for text in variable.initial], np.uint8)]
        else:
            values = [literal(text, dtype) for text in variable.initial]
        content = b"".join(value.tobytes() for value in values).ljust(variable.size, b"\0")
        allocation.data[: variable.size] = np.frombuffer(content, np.uint8)
        return allocation.start
