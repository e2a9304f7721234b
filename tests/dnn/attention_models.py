"""Attention in NumPy, in double precision. Results have the dtype of the inputs."""

import math

import numpy as np


def _wide(*arrays):
    return [np.asarray(x).astype(np.float64) for x in arrays]


def _kept_as(dtype):
    return np.float64 if dtype == np.float64 else np.float32


def _repeated(x, query):
    return np.repeat(x, query.shape[-3] // x.shape[-3], -3) if x.ndim > 2 else x


def _scores(query, key, mask, causal, scale):
    """With which keys each query sees, and the scale."""
    scale = 1 / math.sqrt(max(1, query.shape[-1])) if scale is None else scale
    scores = query @ np.swapaxes(key, -1, -2) * scale
    seen = np.tri(*scores.shape[-2:], dtype=bool) | (not causal)
    if mask is not None and np.asarray(mask).dtype == bool:
        seen = seen & mask
    elif mask is not None:
        scores = scores + _wide(mask)[0]
    return np.where(seen, scores, -np.inf), seen, scale


def _mixed(weights, seen, rows):
    """`weights @ rows`, in which a row that is not seen has no part."""
    if np.isfinite(rows).all():
        return np.where(seen, weights, 0) @ rows
    return np.where(seen[..., None], weights[..., None] * rows[..., None, :, :], 0).sum(-2)


@np.errstate(all="ignore")
def attention(
    query, key, value, attn_mask=None, dropout_p=0.0, is_causal=False, *,
    scale=None, enable_gqa=False, return_logsumexp=False,
):  # fmt: skip
    dtype, (query, key, value) = np.asarray(query).dtype, _wide(query, key, value)
    if enable_gqa:
        key, value = _repeated(key, query), _repeated(value, query)
    scores, seen, _ = _scores(query, key, attn_mask, is_causal, scale)
    peak = scores.max(-1, keepdims=True, initial=-np.inf)
    weights = np.exp(scores - np.where(peak == -np.inf, 0, peak))
    total = weights.sum(-1, keepdims=True)
    out = _mixed(weights / np.where(total == 0, 1, total), seen, value).astype(dtype)
    lse = np.broadcast_to((peak + np.log(total))[..., 0], out.shape[:-1]).astype(_kept_as(dtype))
    return (out, lse) if return_logsumexp else out


@np.errstate(all="ignore")
def attention_backward(
    grad_out, query, key, value, out, logsumexp, attn_mask=None, dropout_p=0.0, is_causal=False, *,
    scale=None, enable_gqa=False,
):  # fmt: skip
    dtype = np.asarray(query).dtype
    grad_out, query, key, value, out, lse = _wide(grad_out, query, key, value, out, logsumexp)
    keys, values = _repeated(key, query), _repeated(value, query)
    scores, seen, scale = _scores(query, keys, attn_mask, is_causal, scale)
    weights = np.where(scores == -np.inf, 0, np.exp(scores - lse[..., None]))
    deltas = (out * grad_out).sum(-1, keepdims=True)
    slopes = weights * (grad_out @ np.swapaxes(values, -1, -2) - deltas) * scale

    def of_keys(factors, rows, like):
        each = _mixed(np.swapaxes(factors, -1, -2), np.swapaxes(seen, -1, -2), rows)
        group = query.shape[-3] // like.shape[-3] if like.ndim > 2 else 1
        return each.reshape(*like.shape[:-2], group, *like.shape[-2:]).sum(-3)

    gradients = _mixed(slopes, seen, keys), of_keys(slopes, query, key)
    return tuple(x.astype(dtype) for x in (*gradients, of_keys(weights, grad_out, value)))


def paged_attention(query, key_cache, value_cache, block_table, lengths, *, scale=None):
    query, key_cache, value_cache, table = map(
        np.asarray, (query, key_cache, value_cache, block_table)
    )
    (pages, size), tokens = key_cache.shape[:2], query.shape[2]
    out = np.full((*query.shape[:3], value_cache.shape[3]), np.nan, query.dtype)
    for i, length in enumerate(lengths):
        blocks = table[i, : max(0, -(-length // size))]
        if 0 <= length <= size * table.shape[1] and ((blocks >= 0) & (blocks < pages)).all():
            rows = np.arange(length)
            key, value = (x[blocks[rows // size], rows % size] for x in (key_cache, value_cache))
            out[i] = attention(
                query[i], key.swapaxes(0, 1), value.swapaxes(0, 1),
                np.tri(tokens, length, length - tokens, dtype=bool), scale=scale, enable_gqa=True,
            )  # fmt: skip
    return out


def update_paged_cache(key, value, key_cache, value_cache, block_table, lengths):
    (batch, _, tokens, _), (pages, size) = key.shape, key_cache.shape[:2]
    for i, token in np.ndindex(batch, tokens):
        page, row = divmod(int(lengths[i]) - tokens + token, size)
        if 0 <= page < block_table.shape[1] and 0 <= block_table[i, page] < pages:
            key_cache[block_table[i, page], row] = key[i, :, token]
            value_cache[block_table[i, page], row] = value[i, :, token]


@np.errstate(all="ignore")
def rotary_embedding(
    x, positions, *, base=10000.0, frequencies=None, rotary_dim=None, interleaved=False
):
    dtype, (x, positions) = np.asarray(x).dtype, _wide(x, positions)
    if frequencies is None:
        width = x.shape[-1] if rotary_dim is None else rotary_dim
        frequencies = base ** (-np.arange(0, width, 2) / width)
    pairs = len(frequencies)
    angles = np.atleast_1d(positions).astype(np.longdouble)[..., None] * np.asarray(frequencies)
    cos, sin = (f(angles[..., None, :, :] if x.ndim > 2 else angles) for f in (np.cos, np.sin))
    first = slice(0, 2 * pairs, 2) if interleaved else slice(0, pairs)
    second = slice(1, 2 * pairs, 2) if interleaved else slice(pairs, 2 * pairs)
    a, b = x[..., first].copy(), x[..., second].copy()
    x[..., first], x[..., second] = a * cos - b * sin, a * sin + b * cos
    return x.astype(dtype)
