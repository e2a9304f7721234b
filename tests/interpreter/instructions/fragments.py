"""Matrices as warps hold them in registers, and the tensor cores' arithmetic.

Lane 4 g + t holds parts of row g (and g + 8) of A and of the sums, and of column g of B.
"""

import ml_dtypes
import numpy as np

from tests.interpreter.operands import F32, F64, S32, TYPES, U32, reader, unsigned, writer

KINDS = {
    **{name: TYPES[name] for name in ("f16", "bf16", "f32", "f64", "s8", "u8", "s32")},
    "tf32": F32,
    "e4m3": np.dtype(ml_dtypes.float8_e4m3fn),
    "e5m2": np.dtype(ml_dtypes.float8_e5m2),
}


def numbers(bits, kind):
    """Packed operands as float64, which holds their products exactly, or nearly."""
    return (bits.view(U32) & 0xFFFFE000 if kind == "tf32" else bits).view(KINDS[kind]).astype(F64)


def registers_reader(operands, kind):
    """A function of a batch: the registers' numbers, by register, warp, g, t and place."""
    reads = [reader(each, unsigned(max(KINDS[kind].itemsize, 4))) for each in operands]

    def read(batch):
        held = np.stack([batch.of_active(one(batch)) for one in reads])
        return numbers(held, kind).reshape(len(reads), held.shape[1] // 32, 8, 4, -1)

    return read


def left_operand(held, rows):
    _, warps, *lanes = held.shape
    parts = held.reshape(-1, rows // 8, warps, *lanes)
    return parts.transpose(2, 1, 3, 0, 4, 5).reshape(warps, rows, -1)


def right_operand(held):
    return held.transpose(1, 0, 3, 4, 2).reshape(held.shape[1], -1, 8)


def sums_of(held, rows):
    warps = held.shape[1]
    parts = held.reshape(-1, rows // 8, 2, warps, 8, 4)
    return parts.transpose(3, 1, 4, 0, 5, 2).reshape(warps, rows, -1)


def sums_writer(registers):
    writes = [writer(each) for each in registers]

    def write(batch, sums):
        warps, rows, _ = sums.shape
        parts = sums.reshape(warps, rows // 8, 8, -1, 4, 2).transpose(3, 1, 5, 0, 2, 4)
        for one, part in zip(writes, parts.reshape(len(writes), -1), strict=True):
            one(batch, batch.from_active(part))

    return write


def rounded_sums(exact, kind):
    """Tensor cores truncate a float32 sum toward zero, and wrap an integer one."""
    if KINDS[kind] == S32:
        return exact.astype(np.int64).astype(S32)
    nearest = exact.astype(KINDS[kind])
    if kind == "f64":
        return nearest
    return (nearest.view(S32) - ((np.abs(nearest) > np.abs(exact)) & np.isfinite(nearest))).view(
        F32
    )
