"""The instruction set: for each opcode, a decoder from a `Form` to a function or to `Step`s."""

from tests.interpreter.instructions import (
    accesses,
    control,
    copies,
    floats,
    integers,
    matrices,
    moves,
    phases,
    warpgroups,
    warps,
)
from tests.interpreter.operands import is_float


def _by_type(form):
    on_floats = form.types and is_float(form.types[-1])
    return (floats if on_floats else integers).DECODERS[form.opcode](form)


DECODERS = {
    **integers.DECODERS,
    **floats.DECODERS,
    **dict.fromkeys(integers.DECODERS.keys() & floats.DECODERS.keys(), _by_type),
    **moves.DECODERS,
    **accesses.DECODERS,
    **control.DECODERS,
    **warps.DECODERS,
    **matrices.DECODERS,
    **warpgroups.DECODERS,
    **copies.DECODERS,
    **phases.DECODERS,
}
