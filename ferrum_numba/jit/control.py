"""Choices, branches and loops over staged values.

A condition is a staged bool or, where it is known while compiling, a Python bool, which costs
nothing at run time.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from llvmlite import ir

from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.indices import staged
from ferrum_numba.jit.trace import builder, nested_scope
from ferrum_numba.jit.values import Value, constant, llvm_type, select, unify

Condition = bool | Value


def both(a: Condition, b: Condition) -> Condition:
    if not isinstance(a, Value):
        return b if a else False
    return a & b if isinstance(b, Value) else both(b, a)


def either(a: Condition, b: Condition) -> Condition:
    if not isinstance(a, Value):
        return True if a else b
    return a | b if isinstance(b, Value) else either(b, a)


def where(condition: Condition, if_true: Any, if_false: Any) -> Any:
    """Choose between two reals, Complex values or indices without branching."""
    if not isinstance(condition, Value):
        return if_true if condition else if_false
    if isinstance(if_true, Complex) or isinstance(if_false, Complex):
        return Complex(
            where(condition, if_true.real, if_false.real),
            where(condition, if_true.imag, if_false.imag),
        )
    a, b = staged(if_true), staged(if_false)
    if isinstance(a, Value) or isinstance(b, Value):
        return select(condition, a, b)
    if a == b:
        return a
    if isinstance(a, float) or isinstance(b, float):
        raise TypeError("where() cannot tell the precision of two Python floats; stage one")
    return select(condition, constant(a, np.int32), b)


def clamped(x: Value, low: Any, high: Any) -> Value:
    x = select(x > low, x, low)
    return select(x < high, x, high)


def minimum(a: Any, b: Any) -> Any:
    return where(a < b, a, b)


@contextmanager
def provided(condition: Value) -> Iterator[None]:
    """The body of the `with` runs only if the staged scalar holds."""
    with builder().if_then(condition.ir), nested_scope():
        yield


def when(condition: Condition, body: Callable[[], None]) -> None:
    """Run `body` at run time only if the scalar `condition` holds."""
    if isinstance(condition, Value):
        with provided(condition):
            body()
    elif condition:
        body()


def _no_unrolling(module: Any) -> Any:
    setting = module.add_metadata(["llvm.loop.unroll.disable"])
    identity = ir.MDValue(module, [], name=str(len(module.metadata)))
    identity.operands = identity, setting  # LLVM tells loops apart by this reference to itself
    return identity


def loop(start: Any, stop: Any, step: Any = 1, rolled: bool = False) -> Iterator[Value]:
    """`for i in loop(a, b)` is a run-time loop whose body is traced once; `step` is positive.

    The compilers may not unroll one that is `rolled`.
    """
    start, stop, step = staged(start), staged(stop), staged(step)
    if not isinstance(start, Value) and not isinstance(stop, Value):
        start = constant(start, np.int64)
    first, last = unify(start, stop)
    emit = builder()
    before = emit.block
    test, body, after = (emit.append_basic_block(name) for name in ("test", "body", "after"))
    emit.branch(test)
    emit.position_at_end(test)
    counter = Value(emit.phi(llvm_type(first.dtype)), first.dtype)
    counter.ir.add_incoming(first.ir, before)
    emit.cbranch((counter < last).ir, body, after)
    emit.position_at_end(body)
    with nested_scope():
        yield counter
    counter.ir.add_incoming((counter + step).ir, emit.block)
    back = emit.branch(test)
    if rolled:
        back.set_metadata("llvm.loop", _no_unrolling(emit.module))
    emit.position_at_end(after)


def while_loop(condition: Callable[[], Value]) -> Iterator[None]:
    """`for _ in while_loop(test)` repeats its body, which is traced once, while `test()` holds."""
    emit = builder()
    test, body, after = (emit.append_basic_block(name) for name in ("test", "body", "after"))
    emit.branch(test)
    emit.position_at_end(test)
    with nested_scope():
        emit.cbranch(condition().ir, body, after)
        emit.position_at_end(body)
        yield
    emit.branch(test)
    emit.position_at_end(after)
