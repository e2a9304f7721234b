"""Mixture of experts in NumPy, computed in float64."""

import numpy as np
import scipy.special


def route(logits, k, renormalize=True):
    experts = np.argsort(-logits.astype(np.float64), -1, kind="stable")[..., :k].copy()
    weights = np.take_along_axis(scipy.special.softmax(logits.astype(np.float64), -1), experts, -1)
    weights = weights / weights.sum(-1, keepdims=True) if renormalize else weights
    return weights.astype(np.float64 if logits.dtype == np.float64 else np.float32), experts


def permute(x, experts, num_experts):
    order = np.argsort(experts.ravel(), kind="stable")
    offsets = np.searchsorted(experts.ravel()[order], np.arange(num_experts + 1))
    rows = x.reshape(np.prod(x.shape[:-1], dtype=int), x.shape[-1])[order // experts.shape[-1]]
    return rows, offsets, np.argsort(order).reshape(experts.shape)


def unpermute(rows, positions, weights):
    terms = rows.astype(np.float64)[positions] * weights.astype(np.float64)[..., None]
    return terms.sum(-2).astype(rows.dtype)


def layer(x, weights, experts, gate, up, down):
    result, wide = np.zeros(x.shape), x.astype(np.float64)
    for expert, (g, u, d) in enumerate(zip(gate, up, down, strict=True)):
        a, b = wide @ g.T.astype(np.float64), wide @ u.T.astype(np.float64)
        share = (weights.astype(np.float64) * (experts == expert)).sum(-1, keepdims=True)
        result += share * ((a * scipy.special.expit(a) * b) @ d.T.astype(np.float64))
    return result.astype(x.dtype)
