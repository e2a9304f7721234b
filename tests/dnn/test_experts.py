"""Routing, sorting and the layer, against NumPy and PyTorch."""

import random

import numpy as np
import pytest

import ferrum_numba as fn
from ferrum_numba.blas.cuda.hopper import HopperTile
from ferrum_numba.dnn.experts import cuda_products
from tests.comparing import assert_close, in_double, noise, on, on_host
from tests.dnn import expert_models as models
from tests.dnn.sweeps import seeds

DTYPES = ("bfloat16", "float32", "float16", "float64")
SEEDS = seeds(2, 24)


def run(device, function, *arguments):
    results = function(*(on(device, x) if isinstance(x, np.ndarray) else x for x in arguments))
    return tuple(map(on_host, results)) if isinstance(results, tuple) else on_host(results)


@pytest.mark.parametrize("seed", SEEDS)
def test_routing_is_the_top_of_pytorchs_softmax(seed, device):
    torch, draw = pytest.importorskip("torch"), random.Random(seed)
    logits = noise((draw.choice([1, 9]), draw.choice([8, 60, 256])), DTYPES[seed % 4], seed)
    k, renormalize = draw.choice([1, 2, 8]), bool(seed % 2)
    weights, experts = run(device, fn.dnn.moe_route, logits, k, renormalize)
    top = torch.from_numpy(in_double(logits)).softmax(-1).topk(k).values
    assert_close(weights, (top / top.sum(-1, keepdim=True) if renormalize else top).numpy())
    np.testing.assert_array_equal(experts, models.route(logits, k)[1])


def test_routing_always_names_different_experts(device):
    logits = np.array([[-np.inf, 1, -np.inf], [0, np.nan, 2], [3, 3, 3]], np.float32)
    weights, experts = run(device, fn.dnn.moe_route, logits, 2)
    np.testing.assert_array_equal(weights, [[1, 0], [np.nan, np.nan], [0.5, 0.5]])
    assert experts.tolist() == [[1, 0], [1, 2], [0, 1]]


@pytest.mark.parametrize("seed", SEEDS)
def test_sorting_is_stable_and_can_be_undone(seed, device):
    draw, tokens = random.Random(seed), (5, 700)[seed % 2]
    count, k = draw.choice([1, 7, 300 if seed > 1 else 9]), draw.choice([2, 3])
    x = noise((tokens, draw.choice([3, 8, 36])), DTYPES[seed % 4])
    experts = np.random.default_rng(seed).integers(count, size=(tokens, k), dtype=draw.choice("il"))
    rows, _, positions = results = run(device, fn.dnn.moe_permute, x, experts, count)
    for ours, model in zip(results, models.permute(x, experts, count), strict=True):
        np.testing.assert_array_equal(ours, model, strict=True)
    weights = noise(experts.shape, "float32")
    back = run(device, fn.dnn.moe_unpermute, rows, positions, weights)
    assert_close(back, in_double(x) * in_double(weights).sum(-1, keepdims=True))


def layer_arguments(tokens, count, k, hidden, inner, dtype, seed=0):
    gate_up = (noise((count, 2 * inner, hidden), "float32", 1) / hidden**0.5).astype(
        noise((), dtype).dtype
    )
    routing = models.route(noise((tokens, count), "float32", seed), k)
    down = noise((count, hidden, inner), dtype, 2)
    return noise((tokens, hidden), dtype, seed), *routing, *np.split(gate_up, 2, 1), down


def check_layer(device, x, *others):
    result = run(device, fn.dnn.moe, x, *others)
    assert result.dtype == x.dtype
    assert_close(result, models.layer(in_double(x), *others), terms=x.shape[-1])


@pytest.mark.parametrize("seed", SEEDS)
def test_layer(seed, device):
    draw = random.Random(seed)
    sizes = draw.choice([1, 7, 90]), draw.choice([2, 5, 16]), draw.choice([1, 2])
    widths = draw.choice([(64, 48), (40, 136), (7, 5), (1, 1)][: 2 if seed < 2 else 4])
    check_layer(device, *layer_arguments(*sizes, *widths, DTYPES[seed % 4], seed))


@pytest.mark.exhaustive
def test_each_architecture(any_gpu):
    check_layer(any_gpu, *layer_arguments(40, 4, 2, 64, 48, "float16"))


_HOPPER_CASES = [
    (HopperTile(64, 128), "", 2),
    (HopperTile(64, 64), "", 2),
    (HopperTile(128, 256), "", 2),
    (HopperTile(128, 128, 2, 1), "", 2),
    (HopperTile(64, 128, 2, 2), "gate up", 2),
    (HopperTile(64, 128), "up", 3),
    (HopperTile(64, 32), "", 3),
    (HopperTile(64, 192), "", 2),
    (HopperTile(64, 64, 4, 1), "", 2),
]


@pytest.mark.parametrize("case", seeds(1, len(_HOPPER_CASES)))
def test_wgmma_with_uneven_experts(case, gpu, monkeypatch):
    if not gpu.limits.capability == gpu.limits.architecture == 90:
        pytest.skip("needs Hopper")
    (tile, transposed, products), every = _HOPPER_CASES[case], cuda_products.methods
    monkeypatch.setattr(
        cuda_products, "methods", lambda *a: (x for x in every(*a) if x.tile == tile)
    )
    x, weights, experts, *matrices = layer_arguments(70, 4, 2, 136, 200, "bfloat16")
    experts[:, 0], experts[:, 1] = 3, experts[:, 1] % 2
    arrays = [on(gpu, each) for each in (x, weights, experts)] + [
        on(gpu, each.swapaxes(1, 2).copy()).mT if name in transposed else on(gpu, each)
        for name, each in zip(("gate", "up", "down"), matrices, strict=True)
    ]
    fn.plan_cache.clear()
    (plan,) = fn.explain(fn.dnn.moe, *arrays).plans
    assert [each.kernel.product.tile for each in plan.launches[2:-1]] == [tile] * products
    assert_close(fn.dnn.moe(*arrays), models.layer(in_double(x), weights, experts, *matrices))
    fn.plan_cache.clear()


def test_an_expert_that_does_not_exist_spoils_only_its_token(device):
    x, weights, experts, *matrices = layer_arguments(6, 4, 2, 64, 48, "bfloat16")
    clean = run(device, fn.dnn.moe, x, weights, experts, *matrices)
    experts[1, 0], experts[3, 1], experts[5, 0] = -1, 4, 2**32
    result = run(device, fn.dnn.moe, x, weights, experts, *matrices)
    assert np.isnan(result[1::2]).all()
    assert_close(result[::2], in_double(clean[::2]))
    rows, offsets, positions = run(device, fn.dnn.moe_permute, x, experts, 4)
    assert (offsets[-1], (positions < 0).sum(), rows[9:].tobytes()) == (9, 3, x[1::2].tobytes())


def test_a_captured_layer_follows_new_routing(gpu):
    x, _, _, *matrices = layer_arguments(6, 4, 2, 64, 48, "bfloat16")
    resident, logits = [on(gpu, each) for each in matrices], noise((2, 6, 4), "float32")
    graph = fn.capture(
        lambda x, logits: fn.dnn.moe(x, *fn.dnn.moe_route(logits, 2), *resident),
        on(gpu, x),
        on(gpu, logits[0]),
    )
    expected = models.layer(in_double(x), *models.route(logits[1], 2), *matrices)
    assert_close(run(gpu, graph, x, logits[1]), expected)
