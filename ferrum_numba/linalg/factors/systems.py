"""The shapes of a linear system, which NumPy and SciPy agree on."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout
from ferrum_numba.linalg.arguments import as_column, batch_of, planned
from ferrum_numba.linalg.status import status_layout
from ferrum_numba.tensor.composite import Composite
from ferrum_numba.tensor.elementwise.functions import copyto


def unless_empty(steps: Callable[..., None]) -> Callable[..., None]:
    """For steps that end in a result and a status: with nothing to compute, nothing fails."""

    def run(*operands: Any) -> None:
        *_, result, status = operands
        steps(*operands) if result.size else copyto(status, 0)

    return run


def with_status(
    steps: Callable[..., None], result: Layout, batch: tuple[int, ...], wanted: bool
) -> Composite:
    """Allocating a status that nobody reads would be a quarter of a small call."""
    if wanted:
        return planned(unless_empty(steps), result, status_layout(batch))
    return planned(steps, result)


def system(
    steps: Callable[..., None],
    a: Layout,
    b: Layout,
    dtype: DType,
    has_status: bool,
    name: str = "a",
) -> Composite:
    """`b`, the last input, is a vector if it has one axis. The steps get it and x as matrices."""
    core = b.shape[-2:]
    if not core or core[0] != a.shape[-1]:
        n = a.shape[-1]
        raise ValueError(
            f"{name} has shape {a.shape} and b has shape {b.shape}, which are incompatible; "
            f"b must be ({n},) or (..., {n}, k)"
        )
    batch = batch_of(**{name: a.shape[:-2], "b": b.shape[:-2]})

    def on_matrices(*operands: Any) -> None:
        *inputs, rhs, x = operands[: len(operands) - has_status]
        pair = map(as_column, (rhs, x)) if len(core) == 1 else (rhs, x)
        steps(*inputs, *pair, *operands[len(inputs) + 2 :])

    return with_status(on_matrices, Layout.contiguous((*batch, *core), dtype), batch, has_status)
