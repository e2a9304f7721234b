"""The place in a function being compiled at which staged operations are emitted."""

from __future__ import annotations

import threading
from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

T = TypeVar("T")


class _Position(threading.local):
    builder: Any = None
    known: ChainMap[Hashable, Any]


_position = _Position()


def builder() -> Any:
    """The LLVM builder of the `@unrolled` function that is running."""
    if _position.builder is None:
        raise RuntimeError("staged values can be used only inside an @unrolled function")
    return _position.builder


def on_gpu() -> bool:
    return str(builder().module.triple).startswith("nvptx")


@contextmanager
def emitting_with(llvm_builder: Any) -> Iterator[None]:
    outer = dict(vars(_position))
    _position.builder, _position.known = llvm_builder, ChainMap()
    try:
        yield
    finally:
        vars(_position).clear()
        vars(_position).update(outer)


@contextmanager
def nested_scope() -> Iterator[None]:
    """Values remembered inside a branch or a loop body do not exist after it."""
    outer = _position.known
    _position.known = outer.new_child()
    try:
        yield
    finally:
        _position.known = outer


def remember(key: Hashable, emit: Callable[[], T]) -> T:
    """Emit a computation once and reuse its result wherever that is still in scope."""
    if key not in _position.known:
        _position.known[key] = emit()
    return _position.known[key]
