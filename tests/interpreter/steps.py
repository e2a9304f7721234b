"""What a decoder makes of an instruction."""

from collections.abc import Callable
from dataclasses import dataclass

from tests.interpreter.parser import Label, Register


@dataclass(slots=True)
class Step:
    """`ready(batch, lanes)` says which lanes can run the step now; the others yield and wait."""

    run: Callable | None = None
    ready: Callable | None = None
    jump: Label | None = None
    polls: bool = False  # it may read what another thread is about to write
    text: str = ""
    guard: Callable | None = None
    last_uses: tuple[Register, ...] = ()
