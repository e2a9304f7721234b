"""Decoding: the paged cache, attention over it, and rotary embeddings."""

import numpy as np
import pytest

import ferrum_numba as fn
from tests.comparing import assert_close, in_double, noise, on, on_host
from tests.dnn import attention_models as models
from tests.dnn.test_attention import assert_like

slow = pytest.mark.exhaustive


def filled_cache(dtype, lengths, size, widths, heads=2):
    """The two caches and the table. What no sequence has written is NaN, and unused entries bad."""
    pages = -(-max(lengths) // size)
    table = np.random.default_rng(0).permutation(pages * len(lengths)).reshape(-1, pages)
    caches = [noise((table.size, size, heads, x), dtype, seed) for seed, x in enumerate(widths)]
    for blocks, length in zip(table, lengths, strict=True):
        unused = np.arange(length, pages * size)
        for cache in caches:
            cache[blocks[unused // size], unused % size] = np.nan
        blocks[-(-length // size) :] = -7
    return *caches, table.astype(np.int32)


def check_paged(device, query, *arrays):
    result = fn.dnn.paged_attention(*(on(device, x) for x in (query, *arrays)))
    exact = models.paged_attention(*map(in_double, (query, *arrays[:2])), *arrays[2:])
    assert_like(result, exact, arrays[-1].max().clip(0, 1000))
    return exact


@pytest.mark.parametrize(
    ("dtype", "tokens", "size", "widths"),
    [
        ("bfloat16", 1, 16, (64, 64)),
        pytest.param("bfloat16", 1, 256, (128, 128), marks=slow),
        pytest.param("float16", 40, 5, (40, 24), marks=slow),
        pytest.param("float32", 1, 1, (64, 64), marks=slow),
        pytest.param("float32", 3, 16, (9, 130), marks=slow),
        pytest.param("float64", 2, 7, (8, 8), marks=slow),
    ],
)
def test_sequences_of_different_lengths(device, dtype, tokens, size, widths):
    lengths = np.array([300, 0, 1, 33], np.int32)
    query = noise((4, 6, tokens, widths[0]), dtype)
    exact = check_paged(device, query, *filled_cache(dtype, lengths, size, widths), lengths)
    assert np.isfinite(exact).all()


@pytest.mark.parametrize(
    ("dtype", "widths"), [("bfloat16", (64, 64)), pytest.param("float16", (16, 200), marks=slow)]
)
def test_a_long_sequence_in_many_parts(gpu, dtype, widths):
    lengths = np.array([2300], np.int32)
    cache = filled_cache(dtype, lengths, 16, widths, heads=1)
    check_paged(gpu, noise((1, 3, 1, widths[0]), dtype), *cache, lengths)


def test_a_bad_block_or_length_spoils_only_its_sequence(device):
    lengths = np.array([200] * 6, np.int32)
    *caches, table = filled_cache("bfloat16", lengths, 16, (64, 64))
    table[0, 12], table[1, 0], table[2, 5] = table.size, -1, 2**31 - 1
    lengths[3:5] = -1, 209
    exact = check_paged(device, noise((6, 6, 1, 64), "bfloat16"), *caches, table, lengths)
    assert np.isnan(exact[:5]).all()
    assert np.isfinite(exact[5]).all()


@pytest.mark.parametrize("widths", [(64, 64), (5, 12)])
def test_tokens_with_no_place_are_not_stored(device, widths):
    lengths = np.array([9, 2, 13, -(2**31), 6, 6], np.int32)
    table = np.arange(18, dtype=np.int64).reshape(6, 3)
    table[4, 1], table[5, 0] = 2**32 + 13, -1
    new = [noise((6, 2, 4, x), "bfloat16", x) for x in widths]
    caches = [noise((18, 4, 2, x), "bfloat16") for x in widths]
    given = [on(device, x.copy()) for x in (*new, *caches, table, lengths)]
    fn.dnn.update_paged_cache(*given)
    models.update_paged_cache(*new, *caches, table, lengths)
    for result, cache in zip(given[2:4], caches, strict=True):
        assert on_host(result).tobytes() == cache.tobytes()


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize(
    ("dtype", "width", "rotary_dim"),
    [
        ("float32", 64, 40),
        pytest.param("bfloat16", 128, None, marks=slow),
        pytest.param("float16", 40, 16, marks=slow),
        pytest.param("float64", 37, 34, marks=slow),
    ],
)
def test_rotation_is_accurate_at_any_position(device, dtype, width, rotary_dim, interleaved):
    x, positions = noise((2, 5, 19, width), dtype), noise((2, 19), "int32")
    positions *= 1 if dtype == "float64" else 10**6
    options = {"rotary_dim": rotary_dim, "interleaved": interleaved}
    result = fn.dnn.rotary_embedding(on(device, x), on(device, positions), **options)
    assert_close(result, models.rotary_embedding(in_double(x), positions, **options))


def test_a_captured_step_decodes_token_after_token(gpu):
    """It gives what causal attention does over the whole rotated sequence."""
    tokens, sources = 5, [(1, heads, 5, 16) for heads in (4, 2, 2)]
    query, key, value = (noise(shape, "float32", seed) for seed, shape in enumerate(sources))
    caches = [on(gpu, np.full((3, 2, 2, 16), np.nan, np.float32)) for _ in range(2)]
    table = on(gpu, np.array([[2, 0, 1]], np.int32))

    def step(query, key, value, lengths):
        query, key = (fn.dnn.rotary_embedding(x, lengths[:, None] - 1) for x in (query, key))
        fn.dnn.update_paged_cache(key, value, *caches, table, lengths)
        return fn.dnn.paged_attention(query, *caches, table, lengths)

    def inputs(t):
        arrays = [x[:, :, t : t + 1].copy() for x in (query, key, value)]
        return [on(gpu, x) for x in (*arrays, np.array([t + 1], np.int32))]

    captured = fn.capture(step, *inputs(0))
    results = [on_host(captured(*inputs(t))).copy() for t in range(tokens)]
    rotated = (models.rotary_embedding(in_double(x), np.arange(tokens)) for x in (query, key))
    exact = models.attention(*rotated, value, is_causal=True, enable_gqa=True)
    assert_close(np.concatenate(results, 2), exact)
