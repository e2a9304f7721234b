"""Attention, its gradients, the paged cache and rotary embeddings. Each has its own tests too."""

import numpy as np
from hypothesis import strategies as st

from tests.dnn import attention_models as models
from tests.operations.records import Array, Mistake, Operation, Sample, indices

DTYPES = ("float32", "bfloat16", "float16", "float64")

_TOKENS = st.sampled_from([1, 5, 20, 70])
_WIDTHS = st.sampled_from([3, 8, 16])
_BATCHES = st.sampled_from([(), (2,), (2, 3)])
Q, K, V, OUT = (3, 4, 7, 16), (3, 4, 9, 16), (3, 4, 9, 8), (3, 4, 7, 8)
CACHE, VALUES, NEW = (11, 6, 2, 16), (11, 6, 2, 8), (3, 2, 1, 16)


def _refused(message, *arguments, exception=RuntimeError, dtype=None, **options):
    return Mistake(Sample(*arguments, **options), exception, message, dtype, only_ours=True)


def _record(name, reference, samples, mistakes, draws, **traits):
    traits = {"routine": False, "terms": lambda *_, **__: 100, **traits}
    return Operation(f"dnn.{name}", reference, DTYPES, samples, mistakes, draws, **traits)


def _lse(shape):
    """About that of scores that are noise."""
    return Array(shape[:-1], "float32", domain=lambda values: 3 + values / 4)


@st.composite
def _attention_draws(draw, backward=False):
    batch, queries, keys = draw(_BATCHES), draw(_TOKENS), draw(_TOKENS)
    width, value_width, key_heads = draw(_WIDTHS), draw(_WIDTHS), draw(st.sampled_from([1, 2, 4]))
    shapes = (4, queries, width), (key_heads, keys, width), (key_heads, keys, value_width)
    arrays, out = [(*batch, *shape) for shape in shapes], (*batch, 4, queries, value_width)
    if backward:
        arrays = [out, *arrays, out, _lse(out)]
    masks = [[], [Array((queries, keys), "bool")], [Array((4, 1, keys))]]
    options = {"is_causal": draw(st.booleans()), "enable_gqa": True}
    return Sample(*arrays, *draw(st.sampled_from(masks)), **options)


def _table(batch=3):
    """No block is named twice."""
    order = np.random.default_rng(0).permutation(11)
    return Array((batch, 2), "int32", lambda x: order[: x.size].reshape(x.shape), broadcasts=False)


LENGTHS = indices((3,), 13, 9, "int32")
_CACHES = Array(CACHE, written=True), Array(VALUES, written=True)
_PAGED = CACHE, VALUES, _table(), LENGTHS
_POSITIONS = indices((3, 7), 90)


@st.composite
def _paged_draws(draw, writes=False):
    batch, tokens = draw(st.integers(1, 3)), draw(st.sampled_from([1, 3, 20]))
    size, widths = draw(st.sampled_from([1, 5, 16])), [draw(_WIDTHS), draw(_WIDTHS)]
    caches = [Array((11, size, 2, width), written=writes) for width in widths]
    first = [(batch, 2, tokens, x) for x in widths] if writes else [(batch, 6, tokens, widths[0])]
    return Sample(*first, *caches, _table(batch), indices((batch,), 2 * size + 1))


@st.composite
def _rotary_draws(draw):
    batch, tokens, width = draw(_BATCHES), draw(_TOKENS), draw(st.sampled_from([6, 16, 35]))
    positions = indices((*batch[draw(st.integers(0, 2)) :], tokens), 20, -20)
    options = {"rotary_dim": draw(st.sampled_from([2, width // 2 * 2])), "base": 500.0}
    return Sample((*batch, 3, tokens, width), positions, interleaved=draw(st.booleans()), **options)


RECORDS = [
    _record(
        "scaled_dot_product_attention",
        models.attention,
        [
            Sample(Q, K, V),
            Sample(Q, K, V, Array((7, 9), "bool"), scale=0.5),
            Sample(Q, (3, 2, 9, 16), (3, 2, 9, 8), (3, 1, 1, 9), enable_gqa=True),
            Sample((7, 16), (9, 16), (9, 8), is_causal=True, return_logsumexp=True),
            Sample((2, 1, 1, 7, 16), K, (9, 8)),
            Sample(Q, (3, 4, 0, 16), (3, 4, 0, 8)),
        ],
        [
            _refused("query has shape", (16,), K, V),
            _refused(r"key has shape .* \(3, 4, 9, 16\)", Q, V, V),
            _refused("value has shape", Q, K, OUT),
            _refused("enable_gqa=True", Q, (3, 2, 9, 16), (3, 2, 9, 8)),
            _refused("must divide", Q, (3, 3, 9, 16), (3, 3, 9, 8), enable_gqa=True),
            _refused("value has dtype float64 but query", Q, K, Array(V, "float64")),
            _refused("query has dtype int32", Q, K, V, dtype="int32"),
            _refused("attn_mask has dtype int32", Q, K, V, Array((7, 9), "int32")),
            _refused("attn_mask has shape", Q, K, V, (9, 7)),
            _refused("only 0", Q, K, V, dropout_p=0.1, exception=NotImplementedError),
            _refused("is_causal", Q, K, V, is_causal="yes", exception=TypeError),
            _refused("scale must be", Q, K, V, scale="1", exception=TypeError),
        ],
        _attention_draws(),
    ),
    _record(
        "scaled_dot_product_attention_backward",
        models.attention_backward,
        [
            Sample(OUT, Q, K, V, OUT, _lse(OUT)),
            Sample(OUT, Q, (3, 1, 9, 16), (3, 1, 9, 8), OUT, _lse(OUT), (7, 9), is_causal=True),
            Sample((0, 8), (0, 16), (9, 16), (9, 8), (0, 8), _lse((0, 8))),
            Sample((7, 8), (7, 16), (0, 16), (0, 8), (7, 8), _lse((7, 8))),
        ],
        [
            _refused("grad_out has shape", Q, Q, K, V, OUT, OUT[:-1]),
            _refused("logsumexp has shape", OUT, Q, K, V, OUT, OUT),
            _refused("logsumexp has dtype", OUT, Q, K, V, OUT, Array(OUT[:-1], "int32")),
            _refused("one batch", OUT, Q, K[1:], V, OUT, _lse(OUT), exception=NotImplementedError),
        ],
        _attention_draws(backward=True),
    ),
    _record(
        "paged_attention",
        models.paged_attention,
        [Sample((3, 4, 1, 16), *_PAGED), Sample((3, 2, 5, 16), *_PAGED, scale=0.1)],
        [
            _refused("a multiple of the cache's 2", (3, 3, 1, 16), *_PAGED),
            _refused("key_cache has shape", NEW, CACHE[1:], *_PAGED[1:]),
            _refused("value_cache has shape", NEW, CACHE, (10, 6, 2, 8), *_PAGED[2:]),
            _refused("block_table has shape", NEW, CACHE, VALUES, _table(2), LENGTHS),
            _refused("lengths has dtype", NEW, *_PAGED[:3], (3,)),
        ],
        _paged_draws(),
    ),
    _record(
        "update_paged_cache",
        models.update_paged_cache,
        [Sample((3, 2, 10, 16), (3, 2, 10, 8), *_CACHES, _table(), LENGTHS)],
        [
            _refused("value has shape", NEW, NEW, *_PAGED),
            _refused("key_cache has dtype", NEW, NEW, Array(CACHE, "float64"), *_PAGED[1:]),
        ],
        _paged_draws(writes=True),
        exact=True,
    ),
    _record(
        "rotary_embedding",
        models.rotary_embedding,
        [
            Sample(Q, _POSITIONS),
            Sample(Q, indices((7,), 90, dtype="int32"), interleaved=True, rotary_dim=6),
            Sample((7, 9), indices((), 90), frequencies=[1.0, -0.25, 7.5]),
        ],
        [
            _refused("positions has shape", Q, indices((4, 7), 9)),
            _refused("positions has dtype", Q, (7,)),
            _refused("must be even", (7, 9), indices((7,), 9), exception=ValueError),
            _refused("no more than a row", Q, _POSITIONS, rotary_dim=18, exception=ValueError),
            _refused("base is", Q, _POSITIONS, base=0, exception=ValueError),
            _refused("finite", Q, _POSITIONS, frequencies=[np.nan], exception=ValueError),
        ],
        _rotary_draws(),
    ),
]
