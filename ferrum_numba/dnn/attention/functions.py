"""The public functions of attention."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from typing import Any

from ferrum_numba.core import registry
from ferrum_numba.core.dispatch import call
from ferrum_numba.core.plans import Operation
from ferrum_numba.dnn.attention import problem


def _operation(check: Callable[..., problem.Attention], *inputs: str) -> Operation:
    operation = Operation("attention", check, inputs)
    planners = {each: f"{__package__}.{each}.planner:plan" for each in ("cpu", "cuda")}
    registry.implement(operation, **planners)
    return operation


_SOURCES, _SAVED = ("query", "key", "value"), ("grad_out", "output", "logsumexp")
_FORWARD = _operation(problem.check_forward, *_SOURCES)
_MASKED_FORWARD = _operation(problem.check_forward, *_SOURCES, "attn_mask")
_BACKWARD = _operation(problem.check_backward, *_SAVED, *_SOURCES)
_MASKED_BACKWARD = _operation(problem.check_backward, *_SAVED, *_SOURCES, "attn_mask")
_PAGED = _operation(
    problem.check_paged, "query", "key_cache", "value_cache", "block_table", "lengths"
)


def _as_scale(scale: Any) -> float | None:
    if scale is not None and not isinstance(scale, numbers.Real):
        raise TypeError(f"scale must be a real number or None, got {scale!r}")
    return None if scale is None else float(scale)


def _options(dropout_p: Any, is_causal: Any, scale: Any, enable_gqa: Any) -> tuple[Any, ...]:
    if dropout_p != 0:
        raise NotImplementedError(f"dropout_p is {dropout_p!r}; only 0 is supported")
    if type(is_causal) is not bool or type(enable_gqa) is not bool:
        raise TypeError(
            f"is_causal and enable_gqa must be True or False, got {is_causal!r} and {enable_gqa!r}"
        )
    return is_causal, _as_scale(scale), enable_gqa


def scaled_dot_product_attention(
    query: Any, key: Any, value: Any, attn_mask: Any = None, dropout_p: float = 0.0,
    is_causal: bool = False, *, scale: float | None = None, enable_gqa: bool = False,
    return_logsumexp: bool = False,
) -> Any:  # fmt: skip
    """`softmax(query @ key.mT * scale + attn_mask) @ value`, without storing the scores.

    The arrays are (..., heads, tokens, width). A boolean `attn_mask` is true where a query sees a
    key, and with `is_causal` query i sees keys 0 to i. A key hidden in either way has no effect,
    even if it holds NaN, and a query that sees no key gives zeros. With `return_logsumexp`, the
    second result is what `scaled_dot_product_attention_backward` needs.
    """
    options = *_options(dropout_p, is_causal, scale, enable_gqa), bool(return_logsumexp)
    if attn_mask is None:
        return call(_FORWARD, options, query, None, key, value)
    return call(_MASKED_FORWARD, options, query, None, key, value, attn_mask)


def scaled_dot_product_attention_backward(
    grad_out: Any, query: Any, key: Any, value: Any, output: Any, logsumexp: Any,
    attn_mask: Any = None, dropout_p: float = 0.0, is_causal: bool = False, *,
    scale: float | None = None, enable_gqa: bool = False,
) -> Any:  # fmt: skip
    """The gradients of `query`, `key` and `value`, with the same bits every time.

    `output` and `logsumexp` are the forward call's results, and its other arguments are repeated.
    """
    options = _options(dropout_p, is_causal, scale, enable_gqa)
    if attn_mask is None:
        return call(_BACKWARD, options, grad_out, None, output, logsumexp, query, key, value)
    arrays = output, logsumexp, query, key, value, attn_mask
    return call(_MASKED_BACKWARD, options, grad_out, None, *arrays)


def paged_attention(
    query: Any, key_cache: Any, value_cache: Any, block_table: Any, lengths: Any, *,
    scale: float | None = None,
) -> Any:  # fmt: skip
    """Causal attention of each sequence's latest tokens over its keys and values in a paged cache.

    `query` is (batch, heads, tokens, width) and the caches are (blocks, block size, key heads,
    width). Token t of sequence b is row `t % block size` of block `block_table[b, t // block
    size]`, and `lengths[b]` counts its tokens, the queries included. A sequence gets NaN if its
    length is negative or beyond the table, or if it needs a block that the cache does not have.
    """
    arrays = key_cache, value_cache, block_table, lengths
    return call(_PAGED, (_as_scale(scale),), query, None, *arrays)
