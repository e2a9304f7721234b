"""The three calls that attend, as one problem, and their checks."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.promotion import computed_as
from ferrum_numba.dnn.operands import require_shape
from ferrum_numba.tensor.shapes import broadcast_strides
from ferrum_numba.tensor.strided import Shape

FLOATS = ("float32", "float16", "bfloat16", "float64")
OF_KEYS = "key", "value", "grad_key", "grad_value"  # the arrays that have a row for each key
OF_VALUES = "value", "out", "grad_out", "grad_value"  # the arrays that are as wide as a value


@dataclass(frozen=True)
class Attention:
    """`names` are those of the inputs and then the results. `widths` are a key's and a value's.

    Each head of keys serves `group` heads of queries. If the keys lie in pages of `page_size`,
    `keys` is the most that a sequence can have, and the queries are its last.
    """

    names: tuple[str, ...]
    shape: Shape
    dtype: DType
    batch: Shape
    heads: int
    group: int
    queries: int
    keys: int
    widths: tuple[int, int]
    scale: float
    causal: bool
    page_size: int = 0
    other_results: tuple[Layout, ...] = ()
    axis_order: tuple[int, ...] | None = None
    batch_axes: tuple[int, ...] = ()

    @property
    def key_heads(self) -> int:
        return self.heads // self.group

    @property
    def is_backward(self) -> bool:
        return "grad_out" in self.names


def check_floats(**arrays: Layout) -> DType:
    """The one dtype of these arrays."""
    (name, first), *others = arrays.items()
    if first.dtype.name not in FLOATS:
        raise RuntimeError(f"{name} has dtype {first.dtype}; use one of {', '.join(FLOATS)}")
    for other, x in others:
        if x.dtype != first.dtype:
            raise RuntimeError(f"{other} has dtype {x.dtype} but {name} has {first.dtype}")
    return first.dtype


def check_indices(name: str, x: Layout) -> None:
    if x.dtype.name not in ("int32", "int64"):
        raise RuntimeError(f"{name} has dtype {x.dtype}; use int32 or int64")


def check_broadcast(name: str, x: Layout, shape: Shape) -> None:
    try:
        broadcast_strides(x.shape, x.strides, shape)
    except ValueError:
        raise RuntimeError(f"{name} has shape {x.shape}; it must broadcast to {shape}") from None


def heads_first_or_not(x: Layout) -> tuple[int, ...] | None:
    """The `axis_order` of a result like `x`, which may be (..., tokens, heads, width) in memory."""
    if x.ndim < 3 or min(x.shape[-3:-1]) < 2 or not 0 < abs(x.strides[-3]) < abs(x.strides[-2]):
        return None
    *batch, heads, tokens, width = range(x.ndim)
    return *batch, tokens, heads, width


def _scale(scale: float | None, width: int) -> float:
    return 1 / math.sqrt(max(width, 1)) if scale is None else scale


def _leading_shape(query: Layout, key: Layout, value: Layout, grouped: bool) -> tuple[Shape, int]:
    """The batch and the heads of the result, and the heads of keys."""
    try:
        shared = np.broadcast_shapes(key.shape[:-2], value.shape[:-2])
        heads, key_heads = (math.prod(x[-1:]) for x in (query.shape[:-2], shared))
        if grouped and key_heads and heads % key_heads == 0:
            shared = (*shared[:-1], 1)[: len(shared)]
        leading = np.broadcast_shapes(query.shape[:-2], shared)
    except ValueError:
        raise RuntimeError(
            f"query, key and value have shapes {query.shape}, {key.shape} and {value.shape}; the "
            "axes before the last two must broadcast, or with enable_gqa=True the heads of key "
            "and value must divide those of query"
        ) from None
    return leading, key_heads


def _attention(query: Layout, key: Layout, value: Layout, *rest: Any) -> Attention:
    """The `rest` are any mask, and the options."""
    *masks, causal, scale, grouped = rest
    dtype = check_floats(query=query, key=key, value=value)
    for name, x in (("query", query), ("key", key), ("value", value)):
        if x.ndim < 2:
            raise RuntimeError(f"{name} has shape {x.shape}; it must be (..., tokens, width)")
    (queries, width), keys = query.shape[-2:], key.shape[-2]
    require_shape("key", key, (*key.shape[:-1], width))
    require_shape("value", value, (*value.shape[:-2], keys, value.shape[-1]))
    leading, key_heads = _leading_shape(query, key, value, grouped)
    for mask in masks:
        if mask.dtype not in (np.bool_, np.float32, dtype):
            raise RuntimeError(f"attn_mask has dtype {mask.dtype}; use bool, float32 or {dtype}")
        check_broadcast("attn_mask", mask, (*leading, queries, keys))
    heads, shape = math.prod(leading[-1:]), (*leading, queries, value.shape[-1])
    return Attention(
        ("query", "key", "value", *["mask"] * len(masks)), shape, dtype, leading[:-1],
        heads, max(1, heads // max(1, key_heads)), queries, keys, (width, shape[-1]),
        _scale(scale, width), causal,
        axis_order=heads_first_or_not(query) if query.shape[:-1] == shape[:-1] else None,
    )  # fmt: skip


def check_forward(query: Layout, key: Layout, value: Layout, *rest: object) -> Attention:
    problem, keeps_lse = _attention(query, key, value, *rest[:-1]), rest[-1]
    if not keeps_lse:
        return replace(problem, names=(*problem.names, "out"))
    lse = Layout.contiguous(problem.shape[:-1], computed_as(problem.dtype))
    return replace(problem, names=(*problem.names, "out", "lse"), other_results=(lse,))


def check_backward(
    grad_out: Layout, out: Layout, lse: Layout, query: Layout, key: Layout, value: Layout,
    *rest: object,
) -> Attention:  # fmt: skip
    problem = _attention(query, key, value, *rest)
    dtype, shape = check_floats(query=query, grad_out=grad_out, output=out), problem.shape
    require_shape("grad_out", grad_out, shape)
    require_shape("output", out, shape)
    require_shape("logsumexp", lse, shape[:-1])
    check_floats(logsumexp=lse)
    of_keys = (*problem.batch, problem.key_heads)[: len(shape) - 2]
    if query.shape[:-2] != shape[:-2] or not key.shape[:-2] == value.shape[:-2] == of_keys:
        raise NotImplementedError(
            f"query, key and value have shapes {query.shape}, {key.shape} and {value.shape}; "
            "broadcast them to one batch first, and add up the gradients"
        )
    return replace(
        problem, shape=query.shape,
        names=("grad_out", "out", "lse", *problem.names, "grad_query", "grad_key", "grad_value"),
        other_results=tuple(Layout.contiguous(x.shape, dtype) for x in (key, value)),
    )  # fmt: skip


def check_caches(key_cache: Layout, value_cache: Layout) -> None:
    for name, x in (("key_cache", key_cache), ("value_cache", value_cache)):
        if x.ndim != 4 or 0 in x.shape[1:3]:
            raise RuntimeError(
                f"{name} has shape {x.shape}; it must be (blocks, block size, heads, width), "
                "with a block size and heads of at least 1"
            )
    require_shape("value_cache", value_cache, (*key_cache.shape[:3], value_cache.shape[3]))


def check_table(table: Layout, lengths: Layout, batch: int) -> None:
    check_indices("block_table", table)
    if table.ndim != 2 or table.shape[0] != batch:
        raise RuntimeError(f"block_table has shape {table.shape}; it must be ({batch}, blocks)")
    check_indices("lengths", lengths)
    require_shape("lengths", lengths, (batch,))


def check_paged(
    query: Layout, key: Layout, value: Layout, table: Layout, lengths: Layout, scale: float | None
) -> Attention:
    dtype = check_floats(query=query, key_cache=key, value_cache=value)
    check_caches(key, value)
    _, page_size, key_heads, width = key.shape
    if query.ndim != 4 or query.shape[1] % key_heads or query.shape[3] != width:
        raise RuntimeError(
            f"query has shape {query.shape}; it must be (batch, heads, tokens, {width}), "
            f"where heads is a multiple of the cache's {key_heads}"
        )
    batch, heads, queries, _ = query.shape
    check_table(table, lengths, batch)
    return Attention(
        ("query", "key", "value", "table", "lengths", "out"), (*query.shape[:3], value.shape[3]),
        dtype, (batch,), heads, max(1, heads // key_heads), queries, table.shape[1] * page_size,
        (width, value.shape[3]), _scale(scale, width), queries > 1, page_size,
        axis_order=heads_first_or_not(query),
    )  # fmt: skip
