"""Checking a matrix product."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ferrum_numba.blas.finishing import Finish
from ferrum_numba.blas.pairing import SUMMED, Pairing, as_matmul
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
from ferrum_numba.core.scalars import Scalar
from ferrum_numba.tensor.elementwise.formulas import check_dtype, check_fits

if TYPE_CHECKING:
    from ferrum_numba.jit.tracing.traces import Traces

FLOAT8 = ("float8_e4m3fn", "float8_e5m2")
_INT32, _INT64, _FLOAT32 = map(np.dtype, ("int32", "int64", "float32"))
_LARGEST_BYTE = {"bool": 1, "int8": 128, "uint8": 255}


class Settings(NamedTuple):
    """`triangle` is "lower" or "upper": `c` is read and `out` is written only there.

    Without `multiplies`, which is how alpha = 0 arrives, `a` and `b` are not read. `pairing` is
    a rule of that module, and its arguments after the operands' numbers of axes.
    """

    dtype: DType | None = None
    epilogue: Traces | None = None
    precision: str = "full"
    conjugate: tuple[bool, bool] = (False, False)
    triangle: str = ""
    multiplies: bool = True
    pairing: tuple[Any, ...] = (as_matmul,)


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
    pairing: Pairing
    batch_axes: tuple[int, ...] = ()


def _sizes(a: Layout, b: Layout, pairing: Pairing) -> tuple[tuple[int, ...], int]:
    """The result's shape, and how many products each of its elements sums."""
    left, right = (dict(zip(*x, strict=True)) for x in ((pairing.a, a.shape), (pairing.b, b.shape)))
    said = f"a has shape {a.shape} and b has shape {b.shape}"
    if (depth := left.pop(SUMMED, 1)) != (other := right.pop(SUMMED, 1)):
        raise ValueError(f"{said}; the sizes to sum over, {depth} and {other}, must be equal")
    pairs = [(left.get(place, 1), right.get(place, 1)) for place in sorted(left | right)]
    if any(len({*pair} - {1}) > 1 for pair in pairs):
        raise ValueError(f"{said}; their batch axes must broadcast")
    return tuple(y if x == 1 else x for x, y in pairs), depth


def _check_broadcasts(name: str, term: Layout, shape: tuple[int, ...]) -> None:
    sizes = zip(term.shape[::-1], shape[::-1], strict=False)
    if term.ndim > len(shape) or any(n not in (1, wanted) for n, wanted in sizes):
        raise ValueError(f"{name} has shape {term.shape}; it must broadcast to {shape}")


def _widened(dtype: DType) -> DType:
    return _FLOAT32 if dtype.name in FLOAT8 else dtype


@functools.cache
def product_dtype(*operands: DType) -> DType:
    return promote_types(*map(_widened, operands))


def _largest_product(a: Layout, b: Layout) -> int:
    """Of two integers of one byte, and otherwise zero."""
    return _LARGEST_BYTE.get(a.dtype.name, 0) * _LARGEST_BYTE.get(b.dtype.name, 0)


def _natural_dtype(a: Layout, b: Layout, terms: dict[str, Layout], has_epilogue: bool) -> DType:
    """NumPy's promotion, except that factors change only the kind of number, not its precision."""
    scaled = "scale_a" in terms or "scale_b" in terms
    dtype = _FLOAT32 if scaled and _largest_product(a, b) else product_dtype(a.dtype, b.dtype)
    for name, term in terms.items():
        if name in ("c", "bias") and not weak_kind(term):
            dtype = promote_types(dtype, term.dtype)
    for term in terms.values():
        dtype = with_weak(dtype, weak_kind(term) or kind_of_dtype(term.dtype))
    return with_weak(dtype, "f") if has_epilogue else dtype


def _accumulator(a: Layout, b: Layout, result: DType, asked: DType | None, depth: int) -> DType:
    product = product_dtype(a.dtype, b.dtype)
    if kind_of_dtype(product) in "fc":
        return computed_as(promote_types(product, real_dtype(asked or product)))
    if kind_of_dtype(result) == "i" and result.itemsize <= 4:
        return _INT32
    if largest := _largest_product(a, b):
        return _INT32 if largest * depth < 2**31 else _INT64
    return _INT64 if kind_of_dtype(result) == "i" else real_dtype(computed_as(result))


def check_product(operands: dict[str, Layout], settings: Settings) -> Gemm:
    terms = dict(operands)
    a, b = terms.pop("a"), terms.pop("b")
    if settings.precision not in ("full", "tf32"):
        raise ValueError(f"precision must be 'full' or 'tf32', got {settings.precision!r}")
    rule, *arguments = settings.pairing
    pairing = rule(a.ndim, b.ndim, *arguments)
    shape, depth = _sizes(a, b, pairing)
    for name, x in operands.items():
        check_dtype(name, x.dtype if name in terms else _widened(x.dtype))
    natural = _natural_dtype(a, b, terms, settings.epilogue is not None)
    dtype = settings.dtype or natural
    check_dtype("the result", dtype)
    if KIND_ORDER.index(kind_of_dtype(dtype)) < KIND_ORDER.index(kind_of_dtype(natural)):
        raise TypeError(f"dtype is {dtype}, which cannot hold a result of dtype {natural}")
    for name, term in terms.items():
        _check_broadcasts(name, term, shape)
        check_fits(name, term, dtype)
    depth = depth if settings.multiplies else 0
    accumulator = _accumulator(a, b, dtype, settings.dtype, depth)
    working = computed_as(dtype)
    if kind_of_dtype(dtype) in "bi":
        working = max(accumulator, _INT64 if dtype.itemsize == 8 else _INT32)
    elif accumulator.kind in "fc":
        working = promote_types(working, accumulator)
    traces = settings.epilogue
    graph = None if traces is None else traces.graph(working.kind, real_dtype(working))
    if graph and len(graph.results) > 1:
        raise TypeError("epilogue must return one number, not a tuple")
    if graph and graph.result_kind == "c" != working.kind:
        raise TypeError(f"epilogue returns a complex number for a {dtype} result; pass dtype=")
    unknown = (x for x in ("alpha", "beta") if x in terms and not isinstance(terms[x], Scalar))
    return Gemm(
        shape, dtype, tuple(operands), depth, accumulator, Finish(working, graph, tuple(unknown)),
        settings.precision, settings.conjugate, settings.triangle, pairing,
    )  # fmt: skip


@functools.cache
def operation_of(names: tuple[str, ...], updates: bool = False) -> Operation:
    """The product of "a" and "b" with other terms. "c" goes first, so that it may be `out`."""

    def check(*arguments: Any) -> Gemm:
        return check_product(dict(zip(names, arguments[:-1], strict=True)), arguments[-1])

    in_place, scalars = names[0] == "c", len(names) > 2
    return Operation("gemm", check, names, in_place=in_place, scalars=scalars, updates=updates)


@functools.lru_cache(maxsize=256)
def product_with(settings: Settings) -> Operation:
    """Of "a" and "b" alone. It takes no options, which each call would hash and compare."""
    return Operation("gemm", lambda a, b: check_product({"a": a, "b": b}, settings), ("a", "b"))


PLAIN_PRODUCT = product_with(Settings())

registry.implement(
    PLAIN_PRODUCT,
    cpu="ferrum_numba.blas.cpu.planner:plan",
    cuda="ferrum_numba.blas.cuda.planner:plan",
)
