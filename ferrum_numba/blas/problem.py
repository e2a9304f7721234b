"""Checking a matrix product."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ferrum_numba.blas.finishing import Finish
from ferrum_numba.core import registry
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Operation
from ferrum_numba.core.promotion import (
    KIND_ORDER,
    computed_as,
    kind_of_dtype,
    promote_types,
    real_dtype,
    weak_kind,
    with_weak,
)
from ferrum_numba.tensor.elementwise.formulas import check_supported

if TYPE_CHECKING:
    from ferrum_numba.jit.tracing.traces import Traces

FLOAT8 = ("float8_e4m3fn", "float8_e5m2")
_INT8, _INT32, _INT64, _FLOAT32 = map(np.dtype, ("int8", "int32", "int64", "float32"))
_INT8_SUMS_IN_INT32 = 2**31 // 128**2


class Settings(NamedTuple):
    """`triangle` is "lower" or "upper": `c` is read and `out` is written only there.

    Without `multiplies`, which is how alpha = 0 arrives, `a` and `b` are not read.
    """

    dtype: DType | None = None
    epilogue: Traces | None = None
    precision: str = "full"
    conjugate: tuple[bool, bool] = (False, False)
    triangle: str = ""
    multiplies: bool = True


@dataclass(frozen=True)
class Gemm:
    """`names` are the inputs'. Products are summed in `accumulator`, whose integers wrap."""

    shape: tuple[int, ...]
    dtype: DType
    names: tuple[str, ...]
    depth: int
    accumulator: DType
    finish: Finish
    precision: str
    conjugate: tuple[bool, bool]
    triangle: str
    batch_axes: tuple[int, ...] = ()


def _shape_of_product(a: Layout, b: Layout) -> tuple[int, ...]:
    for name, x in (("a", a), ("b", b)):
        if not x.ndim:
            raise ValueError(f"{name} has no dimensions; it must be a vector or a matrix")
    depth = b.shape[-2:][0]
    if a.shape[-1] != depth:
        raise ValueError(
            f"a has shape {a.shape} and b has shape {b.shape}; "
            f"the sizes to sum over, {a.shape[-1]} and {depth}, must be equal"
        )
    try:
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ValueError:
        raise ValueError(
            f"a has shape {a.shape} and b has shape {b.shape}; their batch axes must broadcast"
        ) from None
    return *batch, *a.shape[-2:-1], *b.shape[1:][-1:]


def _check_broadcasts(name: str, term: Layout, shape: tuple[int, ...]) -> None:
    sizes = zip(term.shape[::-1], shape[::-1], strict=False)
    if term.ndim > len(shape) or any(n not in (1, wanted) for n, wanted in sizes):
        raise ValueError(f"{name} has shape {term.shape}; it must broadcast to {shape}")


def _natural_dtype(product: DType, terms: dict[str, Layout], has_epilogue: bool) -> DType:
    """NumPy's promotion, except that factors change only the kind of number, not its precision."""
    scaled = "scale_a" in terms or "scale_b" in terms
    dtype = _FLOAT32 if scaled and product == _INT8 else product
    for name, term in terms.items():
        if name in ("c", "bias") and not weak_kind(term):
            dtype = promote_types(dtype, term.dtype)
    for term in terms.values():
        dtype = with_weak(dtype, weak_kind(term) or kind_of_dtype(term.dtype))
    return with_weak(dtype, "f") if has_epilogue else dtype


def _accumulator(product: DType, result: DType, asked: DType | None, depth: int) -> DType:
    if kind_of_dtype(product) in "fc":
        return computed_as(promote_types(product, real_dtype(asked or product)))
    if kind_of_dtype(result) == "i" and result.itemsize <= 4:
        return _INT32
    if product == _INT8 or product.kind == "b":
        return _INT32 if depth < _INT8_SUMS_IN_INT32 else _INT64
    return _INT64 if kind_of_dtype(result) == "i" else real_dtype(computed_as(result))


def _check(names: tuple[str, ...], *arguments: Any) -> Gemm:
    *layouts, settings = arguments
    terms = dict(zip(names, layouts, strict=True))
    a, b = terms.pop("a"), terms.pop("b")
    if settings.precision not in ("full", "tf32"):
        raise ValueError(f"precision must be 'full' or 'tf32', got {settings.precision!r}")
    shape = _shape_of_product(a, b)
    for name, term in terms.items():
        _check_broadcasts(name, term, shape)
    widened = [Layout((), (), _FLOAT32) if x.dtype.name in FLOAT8 else x for x in (a, b)]
    check_supported(("a", "b", *terms), (*widened, *terms.values()))
    product = promote_types(*(x.dtype for x in widened))
    natural = _natural_dtype(product, terms, settings.epilogue is not None)
    dtype = settings.dtype or natural
    check_supported(["dtype"], [Layout((), (), dtype)])
    if KIND_ORDER.index(kind_of_dtype(dtype)) < KIND_ORDER.index(kind_of_dtype(natural)):
        raise TypeError(f"dtype is {dtype}, which cannot hold a result of dtype {natural}")
    depth = a.shape[-1] if settings.multiplies else 0
    accumulator = _accumulator(product, dtype, settings.dtype, depth)
    working = computed_as(dtype)
    if kind_of_dtype(dtype) in "bi":
        working = max(accumulator, _INT64 if dtype.itemsize == 8 else _INT32)
    elif kind_of_dtype(product) in "fc":
        working = promote_types(working, accumulator)
    graph = settings.epilogue and settings.epilogue.graph(working.kind, real_dtype(working))
    if graph and len(graph.results) > 1:
        raise TypeError("epilogue must return one number, not a tuple")
    if graph and graph.result_kind == "c" != working.kind:
        raise TypeError(f"epilogue returns a complex number for a {dtype} result; pass dtype=")
    return Gemm(
        shape, dtype, names, depth, accumulator, Finish(working, graph),
        settings.precision, settings.conjugate, settings.triangle,
    )  # fmt: skip


@functools.cache
def operation_of(names: tuple[str, ...], updates: bool = False) -> Operation:
    """The product of "a" and "b" with other terms. "c" goes first, so that it may be `out`."""
    check = functools.partial(_check, names)
    return Operation("gemm", check, names, in_place=names[0] == "c", scalars=True, updates=updates)


PRODUCT = operation_of(("a", "b"))

registry.implement(
    PRODUCT, cpu="ferrum_numba.blas.cpu.planner:plan", cuda="ferrum_numba.blas.cuda.planner:plan"
)
