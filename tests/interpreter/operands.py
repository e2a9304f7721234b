"""Decoding an instruction's modifiers and operands into functions of a batch.

A register holds an array with an element for each lane, or just one if all lanes agree. Arrays in
registers are never changed in place.
"""

import ml_dtypes
import numpy as np

from tests.interpreter.faults import UnknownInstruction
from tests.interpreter.parser import Negated, Register, Variable

PREDICATE = np.dtype(bool)
U8, U32, U64, S32, S64, F32, F64 = map(np.dtype, ("u1", "u4", "u8", "i4", "i8", "f4", "f8"))
FLOATS = {"f16": np.dtype("f2"), "bf16": np.dtype(ml_dtypes.bfloat16), "f32": F32, "f64": F64}
TYPES = {
    f"{letter}{8 * size}": np.dtype(f"{kind}{size}")
    for letter, kind in ("bu", "uu", "si")
    for size in (1, 2, 4, 8)
} | {"pred": PREDICATE, **FLOATS}
_UNSIGNED = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}


def unsigned(size):
    return _UNSIGNED[size]


def is_float(dtype):
    return dtype.kind not in "iub"


def literal(text, dtype):
    if text[:2].lower() in ("0f", "0d"):
        size = 4 if text[1] in "fF" else 8
        bits = np.array([int(text[2:], 16)], unsigned(size))
        return bits.view(dtype) if size == dtype.itemsize else bits.view(f"f{size}").astype(dtype)
    try:
        if is_float(dtype):
            return np.array([float(text)], dtype)
        return np.array([int(text.rstrip("U"), 0) % 2**64], U64).astype(dtype)
    except ValueError:
        raise UnknownInstruction(f"the operand {text} is not supported") from None


def reader(operand, dtype):
    if isinstance(operand, Register):
        if operand.size == dtype.itemsize:
            return lambda batch: batch.registers[operand].view(dtype)
        wide, narrow = unsigned(operand.size), unsigned(dtype.itemsize)
        return lambda batch: batch.registers[operand].view(wide).astype(narrow).view(dtype)
    if isinstance(operand, Negated):
        return lambda batch: ~batch.registers[operand.predicate].view(PREDICATE)
    if isinstance(operand, Variable):
        operand = str(operand.address)
    if operand.startswith("%"):
        return lambda batch: batch.special_register(operand[1:]).astype(dtype)
    value = literal(operand, dtype)
    return lambda batch: value


def writer(register):
    """Integers narrower than the register are extended according to their sign."""
    if register == "_":
        return lambda batch, value: None
    size, bits = register.size, unsigned(register.size)

    def write(batch, value):
        if value.itemsize != size:
            value = value.view(unsigned(value.itemsize)) if is_float(value.dtype) else value
            value = value.astype(bits)
        if batch.active is not None and register in batch.registers:
            value = np.where(batch.active, value.view(bits), batch.registers[register].view(bits))
        batch.registers[register] = value

    return write


class Form:
    """An instruction being decoded. A modifier that no decoder takes makes it unknown."""

    def __init__(self, instruction, kernel=None):
        self.opcode, self.operands = instruction.opcode, instruction.operands
        self.kernel, self._written = kernel, instruction.modifiers
        self.types = [TYPES[name] for name in instruction.modifiers if name in TYPES]
        self.modifiers = [name for name in instruction.modifiers if name not in TYPES]

    def take(self, *choices):
        """The first of the instruction's modifiers that is among `choices`, or None."""
        for modifier in self.modifiers:
            if modifier in choices:
                self.modifiers.remove(modifier)
                return modifier
        return None

    def ignore(self, *choices):
        self.modifiers = [modifier for modifier in self.modifiers if modifier not in choices]

    def take_kinds(self, kinds):
        """The names of its types, in order, where some are not those of a register."""
        self.ignore(*kinds)
        return [name for name in self._written if name in kinds]

    def require(self, architecture):
        if self.kernel.target < architecture:
            raise UnknownInstruction(f"it needs sm_{architecture}, not sm_{self.kernel.target}")

    def require_hopper(self):
        if (self.kernel.target, self.kernel.specific) != (90, True):
            raise UnknownInstruction(f"it needs sm_90a, not sm_{self.kernel.target}")

    def compute(self, function, *dtypes):
        """`d = function(a, b, ...)`; sources have the instruction's type unless `dtypes` say."""
        target, *sources = self.operands
        dtypes = dtypes or [self.types[-1]] * len(sources)
        write = writer(target)
        reads = [reader(source, dtype) for source, dtype in zip(sources, dtypes, strict=True)]
        return lambda batch: write(batch, function(*[read(batch) for read in reads]))
