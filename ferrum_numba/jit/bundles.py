"""Bundles: staged values that travel together, as a Value, a Complex or (named) tuples of them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.control import Condition
from ferrum_numba.jit.native import Variable
from ferrum_numba.jit.trace import builder, nested_scope
from ferrum_numba.jit.values import Value, select

Combine = Callable[[Any, Any], Any]


def each(function: Callable[..., Any], bundle: Any, *others: Any) -> Any:
    """`function` of the corresponding values of bundles that have one shape."""
    if isinstance(bundle, Complex):
        return Complex(*each(function, *((z.real, z.imag) for z in (bundle, *others))))
    if not isinstance(bundle, tuple):
        return function(bundle, *others)
    items = [each(function, *row) for row in zip(bundle, *others, strict=True)]
    return getattr(bundle, "_make", tuple)(items)


def leaves(bundle: Any) -> list[Any]:
    found: list[Any] = []
    each(found.append, bundle)
    return found


def shaped_like(bundle: Any, values: Iterable[Any]) -> Any:
    remaining = iter(values)
    return each(lambda _: next(remaining), bundle)


def spread(bundle: Any, lanes: int) -> Any:
    return each(lambda value: value.broadcast(lanes), bundle)


def choose(condition: Condition, if_true: Any, if_false: Any) -> Any:
    if not isinstance(condition, Value):
        return if_true if condition else if_false
    return each(lambda a, b: select(condition, a, b), if_true, if_false)


def to_words(bundle: Any) -> list[Value]:
    """The bits of a bundle of scalars, as uint32s."""
    words = []
    for value in leaves(bundle):
        if value.dtype.itemsize == 8:
            bits = value.view(np.uint64)
            words += [bits.astype(np.uint32), (bits >> 32).astype(np.uint32)]
        else:
            words.append(value.view(np.uint32) if value.dtype.kind == "f" else value.astype("u4"))
    return words


def from_words(like: Any, words: Iterable[Value]) -> Any:
    remaining = iter(words)

    def take(example: Value) -> Value:
        low, dtype = next(remaining), example.dtype
        if dtype.itemsize == 8:
            return (low.astype(np.uint64) | next(remaining).astype(np.uint64) << 32).view(dtype)
        return low.view(dtype) if dtype.kind == "f" else low.astype(dtype)

    return each(take, like)


def pairwise(combine: Combine, items: Sequence[Any]) -> Any:
    """All the items combined in their order, as a balanced tree."""
    half = len(items) // 2
    if not half:
        return items[0]
    return combine(pairwise(combine, items[:half]), pairwise(combine, items[half:]))


class Carried:
    """A bundle that a run-time loop or branch can assign to."""

    def __init__(self, initial: Any) -> None:
        self._variables = each(Variable, initial)

    def get(self) -> Any:
        return each(Variable.get, self._variables)

    def set(self, bundle: Any) -> None:
        each(Variable.set, self._variables, bundle)


@contextmanager
def repeating() -> Iterator[Callable[[Value], None]]:
    """`with repeating() as stop_if:` runs its body until a call of `stop_if` finds true."""
    emit = builder()
    body, after = emit.append_basic_block("repeat"), emit.append_basic_block("repeated")

    def stop_if(condition: Value) -> None:
        rest = emit.append_basic_block("go_on")
        emit.cbranch(condition.ir, after, rest)
        emit.position_at_end(rest)

    emit.branch(body)
    emit.position_at_end(body)
    with nested_scope():
        yield stop_if
    emit.branch(body)
    emit.position_at_end(after)
