"""From SciPy's arguments to a call. Options become exact types here, since they key the cache."""

from __future__ import annotations

from collections.abc import Iterable
from numbers import Number
from operator import index
from typing import Any

from ferrum_numba.core.dispatch import call
from ferrum_numba.fft.problem import TRANSFORM
from ferrum_numba.fft.workers import default_workers

Integers = int | Iterable[int] | None


def integers(values: Any, name: str) -> tuple[int, ...] | None:
    if values is None:
        return None
    is_one = type(values) is not tuple and isinstance(values, Number)  # which is slow to deny
    try:
        return (index(values),) if is_one else tuple(map(index, values))
    except TypeError:
        raise ValueError(
            f"{name} must be a scalar or iterable of integers, got {values!r}"
        ) from None


def _refuse_plan(plan: Any) -> None:
    raise NotImplementedError(
        f"plan must be None, got {plan!r}; a precomputed plan from fn.fft.plan is called by itself"
    )


def along_axis(
    family: str, inverse: bool, x: Any, n: Any, axis: Any, norm: Any, workers: Any, plan: Any,
    out: Any, *rest: Any,
) -> Any:  # fmt: skip
    if plan is not None:
        _refuse_plan(plan)
    sizes = None if n is None else (index(n),)
    workers = default_workers.get() if workers is None else index(workers)
    options = family, inverse, sizes, (index(axis),), norm, workers
    return call(TRANSFORM, options + rest, x, out)


def over_axes(
    family: str, inverse: bool, x: Any, s: Any, axes: Any, norm: Any, workers: Any, plan: Any,
    out: Any, *rest: Any,
) -> Any:  # fmt: skip
    if plan is not None:
        _refuse_plan(plan)
    given = integers(s, "shape")
    sizes = None if given is None else tuple(None if size == -1 else size for size in given)
    workers = default_workers.get() if workers is None else index(workers)
    options = (family, inverse, sizes, integers(axes, "axes"), norm, workers, *rest)
    return call(TRANSFORM, options, x, out)
