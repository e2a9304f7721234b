"""Many matrix products of differing shapes, as one call."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import DTypeLike

from ferrum_numba.blas.general import Epilogue, is_zero, operands_of, settings_of
from ferrum_numba.blas.problem import Gemm, check_product
from ferrum_numba.blas.product import Product
from ferrum_numba.core import registry
from ferrum_numba.core.dispatch import call
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Operation, Plan, Task

_SHARED = ("alpha", "beta")


@dataclass(frozen=True)
class Group:
    """`slots` has, for each product, the positions of its inputs."""

    shape: tuple[int, ...]
    dtype: DType
    other_results: tuple[Layout, ...]
    products: tuple[Gemm, ...]
    slots: tuple[tuple[int, ...], ...]
    batch_axes: tuple[int, ...] = ()


@functools.lru_cache(maxsize=256)
def _operation(listed: tuple[str, ...], shared: tuple[str, ...], count: int) -> Operation:
    """Its inputs are each list in turn, and then the factors that the products share."""
    names = *(f"{name}[{i}]" for name in listed for i in range(count)), *shared
    end = len(listed) * count
    slots = tuple((*range(i, end, count), *range(end, len(names))) for i in range(count))

    def check(*arguments: Any) -> Group:
        products = []
        for i, own in enumerate(slots):
            operands = {name: arguments[at] for name, at in zip(listed + shared, own, strict=True)}
            try:
                products.append(check_product(operands, arguments[-1]))
            except (TypeError, ValueError) as error:
                error.args = (f"product {i}: {error}",)
                raise
        first, *others = (Layout.contiguous(each.shape, each.dtype) for each in products)
        return Group(first.shape, first.dtype, tuple(others), tuple(products), slots)

    return Operation("grouped_gemm", check, names, scalars=True)


def _products(task: Task[Group]) -> list[Product]:
    layouts, group = (*task.inputs, *task.results), task.problem
    slots = ((*own, result) for result, own in enumerate(group.slots, len(task.inputs)))
    return [
        Product.in_slots(problem, [layouts[slot] for slot in own], own, len(layouts))
        for problem, own in zip(group.products, slots, strict=True)
        if 0 not in problem.shape
    ]


def _plan_on_cpu(task: Task[Group]) -> Plan:
    from ferrum_numba.backends.cpu.linking import cpu_plan
    from ferrum_numba.blas.cpu.planner import schedule

    products = _products(task)
    return cpu_plan("grouped", [schedule(each)[1] for each in products], products[0].scratch_slot)


def _plan_on_gpu(task: Task[Group]) -> Plan:
    from ferrum_numba.blas.cuda.groups import plan_group

    return plan_group(_products(task), task.device)


registry.implement(_operation(("a", "b"), (), 1), cpu=_plan_on_cpu, cuda=_plan_on_gpu)


def _check_list(name: str, arrays: Any, like: Any) -> None:
    if not isinstance(arrays, list | tuple):
        raise TypeError(f"{name} must be a list of arrays, got {type(arrays).__name__}")
    if len(arrays) != len(like):
        raise ValueError(f"{name} has {len(arrays)} arrays; it must have {len(like)}, as a has")


def grouped_gemm(
    a: Sequence[Any],
    b: Sequence[Any],
    c: Sequence[Any] | None = None,
    *,
    alpha: Any = 1,
    beta: Any = 0,
    bias: Sequence[Any] | None = None,
    epilogue: Epilogue = None,
    precision: str = "full",
    scale_a: Sequence[Any] | None = None,
    scale_b: Sequence[Any] | None = None,
    dtype: DTypeLike | None = None,
    out: Sequence[Any] | None = None,
) -> list[Any]:
    """A list with `gemm` of each position in the lists, whose shapes and dtypes may differ.

    `c`, `bias`, the scales and `out` are lists too; the other arguments hold for every product.
    All the inputs are read as they were before the call.

    >>> [x.shape for x in grouped_gemm([np.ones((2, 3)), np.ones((5, 3))], [np.ones((3, 4))] * 2)]
    [(2, 4), (5, 4)]
    """
    settings = settings_of(epilogue, precision, dtype)
    if is_zero(alpha):
        settings = settings._replace(multiplies=False)
    lists = {"a": a} | operands_of(
        a, b, c, alpha, beta, bias=bias, scale_a=scale_a, scale_b=scale_b
    )
    shared = {name: lists.pop(name) for name in _SHARED if name in lists}
    for name, arrays in (lists if out is None else lists | {"out": out}).items():
        _check_list(name, arrays, a)
    if not a:
        return []
    first, *others = itertools.chain(*lists.values(), shared.values())
    operation = _operation(tuple(lists), tuple(shared), len(a))
    results = call(operation, (settings,), first, out and tuple(out), *others)
    return list(results) if len(a) > 1 or type(results) is tuple else [results]
