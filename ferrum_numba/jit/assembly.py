"""Inline PTX, for the vocabulary in `ferrum_numba.backends.cuda.ptx`, and device assertions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from ferrum_numba.jit.memory import embed
from ferrum_numba.jit.trace import builder
from ferrum_numba.jit.values import Value, llvm_type


def _constraint(dtype: np.dtype[Any]) -> str:
    if dtype.kind == "f":
        return {4: "f", 8: "d"}[dtype.itemsize]
    return {2: "h", 4: "r", 8: "l"}[dtype.itemsize]


def fail_on_device(message: str) -> None:
    """Stop the kernel as CUDA's `assert` does: the message is printed and the next wait raises."""
    text, where = (
        embed(np.frombuffer(s.encode() + b"\0", np.uint8)).ir for s in (message, "ferrum_numba")
    )
    arguments = [text, where, ir.IntType(32)(0), where, ir.IntType(64)(1)]
    module, signature = (
        builder().module,
        ir.FunctionType(ir.VoidType(), [a.type for a in arguments]),
    )
    function = module.globals.get("__assertfail") or ir.Function(module, signature, "__assertfail")
    builder().call(function, arguments)


def inline_ptx(
    template: str,
    outputs: Sequence[np.dtype[Any]],
    *inputs: Value,
    pure: bool = False,
    updated: Sequence[Value] = (),
) -> list[Value]:
    """Emit PTX in which `$0`, `$1`... name the outputs and then the inputs.

    Instructions stay in program order unless `pure`, which lets them be moved, merged or dropped.
    The `updated` registers are read and written in place, as the first outputs.
    """
    outputs = [*(value.dtype for value in updated), *outputs]
    results = [llvm_type(dtype) for dtype in outputs]
    returns = ir.LiteralStructType(results) if len(results) > 1 else (*results, ir.VoidType())[0]
    constraints = ["=" + _constraint(dtype) for dtype in outputs]
    constraints += [_constraint(value.dtype) for value in inputs]
    constraints += map(str, range(len(updated)))
    if not pure:
        constraints.append("~{memory}")
    arguments = [value.ir for value in (*inputs, *updated)]
    signature = ir.FunctionType(returns, [argument.type for argument in arguments])
    call = builder().asm(signature, template, ",".join(constraints), arguments, not pure)
    # Without this, LLVM may copy a barrier or a shuffle into both arms of a branch.
    call.attributes.add("readnone" if pure else "convergent")
    if len(outputs) == 1:
        return [Value(call, outputs[0])]
    return [Value(builder().extract_value(call, i), dtype) for i, dtype in enumerate(outputs)]
