"""Asking what a call would do."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ferrum_numba.core import dispatch
from ferrum_numba.core.dispatch import Options
from ferrum_numba.core.plans import Operation, Plan


@dataclass(frozen=True)
class Explanation:
    """`launches` counts kernels; `scratch_bytes` is the most held at once besides the result."""

    backend: str
    algorithm: str
    launches: int
    scratch_bytes: int
    plans: tuple[Plan, ...] = field(repr=False)


_explaining: ContextVar[bool] = ContextVar("explaining", default=False)


def is_explaining() -> bool:
    """Whether results are left uncomputed, so that there is nothing in them to check."""
    return _explaining.get()


def refuse_while_explaining(what: str) -> None:
    """For a function that is about to read a result, which nothing has computed."""
    if is_explaining():
        raise ValueError(f"{what} depends on the data, and explain runs no kernel to find it")


def explain(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Explanation:
    """Describe the plan for `function(*args, **kwargs)` without compiling or running it.

    >>> explain(fn.fft.fft, np.zeros(1024, np.complex64)).backend
    'cpu'
    """
    chosen: list[tuple[str, Plan]] = []

    def record(operation: Operation, options: Options, arrays: Sequence[Any], out: Any) -> Any:
        inputs = dispatch.describe_inputs(operation, arrays)
        task = dispatch.make_task(operation, options, inputs, dispatch.describe_outputs(out))
        chosen.append(dispatch.planning.get()(operation, task))
        if out is not None:
            return out
        data = inputs[dispatch.data_position(inputs)]
        made = [data.kind.allocator(result, task.device)(data.array)[0] for result in task.results]
        return tuple(made) if task.other_results else made[0]

    token, flag = dispatch.interceptor.set(record), _explaining.set(True)
    try:
        with np.errstate(all="ignore"):  # the results that it is given are not initialised
            function(*args, **kwargs)
    finally:
        dispatch.interceptor.reset(token)
        _explaining.reset(flag)
    if not chosen:
        raise ValueError(f"{function!r} called no ferrum_numba operation, so there is no plan")
    backends, plans = zip(*chosen, strict=True)
    return Explanation(
        backend=", ".join(dict.fromkeys(backends)),
        algorithm="; ".join(plan.algorithm for plan in plans),
        launches=sum(len(plan.launches) for plan in plans),
        scratch_bytes=max(plan.scratch_bytes for plan in plans),
        plans=plans,
    )
