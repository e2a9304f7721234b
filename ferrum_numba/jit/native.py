"""What staged CPU code needs beyond arithmetic: the stack, calls by address, atomics and hints."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir

from ferrum_numba.jit.trace import builder, nested_scope
from ferrum_numba.jit.values import Value

INT64 = np.dtype(np.int64)
_I8, _I32, _I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)


def pointer_to(pointee: Any, address: Value) -> Any:
    return builder().inttoptr(address.ir, pointee.as_pointer())


def call_intrinsic(name: str, result: Any, *arguments: Any) -> Any:
    module = builder().module
    if name not in module.globals:
        ir.Function(module, ir.FunctionType(result, [a.type for a in arguments]), name)
    return builder().call(module.globals[name], arguments)


def _on_stack(kind: Any) -> Any:
    emit = builder()
    block = emit.block
    emit.position_at_start(emit.function.entry_basic_block)
    slot = emit.alloca(kind)
    emit.position_at_end(block)
    return slot


class Variable:
    """A register that a loop or a branch can assign to."""

    def __init__(self, initial: Value) -> None:
        self._slot, self._dtype = _on_stack(initial.ir.type), initial.dtype
        self.set(initial)

    def get(self) -> Value:
        return Value(builder().load(self._slot), self._dtype)

    def set(self, value: Value) -> None:
        builder().store(value.ir, self._slot)


def branch(condition: Value | bool, likely: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """Run one of two bodies. Both return a Value, which this returns, or both return None."""
    if not isinstance(condition, Value):
        return likely() if condition else otherwise()
    emit, outcomes = builder(), []
    with emit.if_else(condition.ir, likely=True) as arms:
        for arm, body in zip(arms, (likely, otherwise), strict=True):
            with arm, nested_scope():
                outcomes.append((body(), emit.block))
    first = outcomes[0][0]
    if first is None:
        return None
    merged = emit.phi(first.ir.type)
    for value, block in outcomes:
        merged.add_incoming(value.ir, block)
    return Value(merged, first.dtype)


def stack_memory(nbytes: int | Value) -> Value:
    """The address of memory that starts on a cache line and lasts until the kernel returns."""
    if isinstance(nbytes, Value):
        memory = builder().alloca(_I8, nbytes.ir)
    else:
        memory = _on_stack(ir.ArrayType(_I8, nbytes))
    memory.align = 64
    return Value(builder().ptrtoint(memory, _I64), INT64)


def static_word(name: str) -> Value:
    """The address of an int64 that starts as 0 in each process, even in code from Numba's cache."""
    module = builder().module
    if name not in module.globals:
        variable = ir.GlobalVariable(module, _I64, name)
        variable.initializer, variable.linkage = _I64(0), "linkonce_odr"
    return Value(builder().ptrtoint(module.globals[name], _I64), INT64)


def align_stack() -> None:
    """Have spilled vectors lie within cache lines, which halves their cost.

    LLVM aligns a frame only for the sake of a variable, so this makes one and uses it.
    """
    prefetch(stack_memory(1))


def call_address(address: Value, *arguments: Value) -> Value:
    """Call a C function of int64 arguments. The result means nothing if it returns nothing."""
    function = pointer_to(ir.FunctionType(_I64, [_I64] * len(arguments)), address)
    return Value(builder().call(function, [argument.ir for argument in arguments]), INT64)


def leading_zeros(number: Value) -> Value:
    return Value(builder().ctlz(number.ir, ir.IntType(1)(0)), number.dtype)


def copy_bytes(target: Value, source: Value, count: Value) -> None:
    """The C library's `memmove`."""
    ends = (pointer_to(_I8, address) for address in (target, source))
    call_intrinsic("llvm.memmove.p0.p0.i64", ir.VoidType(), *ends, count.ir, ir.IntType(1)(0))


def fill_bytes(target: Value, byte: Value, count: Value) -> None:
    """The C library's `memset`."""
    start, is_volatile = pointer_to(_I8, target), ir.IntType(1)(0)
    call_intrinsic("llvm.memset.p0.i64", ir.VoidType(), start, byte.ir, count.ir, is_volatile)


def fetch_add(address: Value, amount: Value) -> Value:
    """Add to an int64 atomically, and give what it held before."""
    before = builder().atomic_rmw("add", pointer_to(_I64, address), amount.ir, "seq_cst")
    return Value(before, INT64)


def compare_exchange(address: Value, expected: Value, new: Value) -> Value:
    """Replace an int64 atomically if it is as expected, and give what it held before."""
    pair = builder().cmpxchg(pointer_to(_I64, address), expected.ir, new.ir, "seq_cst")
    return Value(builder().extract_value(pair, 0), INT64)


def fence() -> None:
    """Make every store so far visible to other threads."""
    builder().fence("seq_cst")


def prefetch(address: Value) -> None:
    """Ask for a cache line in the second level. Any address will do: a hint never faults."""
    read, second_level, data = _I32(0), _I32(2), _I32(1)
    target = pointer_to(_I8, address)
    call_intrinsic("llvm.prefetch.p0", ir.VoidType(), target, read, second_level, data)
