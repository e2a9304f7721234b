"""The GPU kernels that the products of one plan share, so that its first call compiles few."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextvars import ContextVar
from typing import Any

planned_kernels: ContextVar[set[Hashable] | None] = ContextVar("planned_kernels", default=None)


def sharing_kernels(steps: Callable[..., None], *operands: Any) -> None:
    """In these, a product takes an earlier one's kernel if that is nearly as quick as its best.

    What other plans have compiled does not count, so earlier calls change no bit.
    """
    token = planned_kernels.set(set())
    try:
        steps(*operands)
    finally:
        planned_kernels.reset(token)
