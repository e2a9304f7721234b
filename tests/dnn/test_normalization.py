"""Softmax and the norms against PyTorch, in each way that a back end can run them."""

import numpy as np
import pytest

import ferrum_numba as fn
from tests.comparing import noise, on, on_host
from tests.dnn.torch_calls import (
    assert_each_close,
    channels_last,
    check,
    in_torch,
    ours,
    placed,
    pytorchs,
)

DTYPES = ("float32", "bfloat16", "float16", "float64")
STEPS = "elementwise"  # ends the description of a plan that reads its input twice


def seeds(quick, total):
    return [
        pytest.param(seed, marks=() if seed < quick else pytest.mark.exhaustive)
        for seed in range(total)
    ]


def drawn(seed, least_axes):
    random = np.random.default_rng(seed)
    sizes = random.choice([1, 2, 3, 4, 6, 8, 16, 33], random.integers(least_axes, 6))
    while sizes.prod() > 20000:
        sizes[sizes.argmax()] //= 2
    x = noise((*map(int, sizes),), DTYPES[seed % 4], seed)
    return random, channels_last(x) if x.ndim > 3 and random.integers(2) else x


def parameters(random, shape, dtype, names=("weight", "bias")):
    dtype = "float32" if dtype.itemsize == 2 and random.integers(2) else dtype
    return {name: noise(shape, dtype, i) for i, name in enumerate(names) if random.integers(4)}


def assert_same_order(result, x):
    strides = zip(x.shape, result.strides, x.strides, strict=True)
    assert result.dtype == x.dtype
    assert all(n == 1 or ours == theirs for n, ours, theirs in strides)


@pytest.mark.parametrize("seed", seeds(4, 120))
def test_softmax_sweep(device, seed):
    random, x = drawn(seed, 0)
    dim = int(random.integers(-max(x.ndim, 1), max(x.ndim, 1)))
    assert_same_order(check(device, random.choice(["softmax", "log_softmax"]), x, dim), x)


@pytest.mark.parametrize("seed", seeds(3, 120))
def test_layer_and_rms_norm_sweep(device, seed):
    random, x = drawn(seed + 1000, 1)
    shape, eps = x.shape[random.integers(x.ndim) :], float(random.choice([1e-5, 0.1]))
    name, names = [("layer_norm", ("weight", "bias")), ("rms_norm", ("weight",))][seed % 3 % 2]
    given = parameters(random, shape, x.dtype, names)
    if random.integers(2):
        return assert_same_order(check(device, name, x, shape, eps=eps, **given), x)
    residual = noise(x.shape, x.dtype, 7)
    normalized, total = ours(device, name, x, shape, eps=eps, residual=residual, **given)
    np.testing.assert_array_equal(on_host(total), x + residual)
    assert_each_close(normalized, pytorchs(name, np.asarray(x + residual), shape, eps=eps, **given))


@pytest.mark.parametrize("seed", seeds(3, 120))
def test_group_norm_sweep(device, seed):
    random, x = drawn(seed + 2000, 2)
    x = x if x[0, 0].size > 1 else np.stack([x, -x, x * x], -1)
    groups = int(random.choice([n for n in range(1, 34) if x.shape[1] % n == 0]))
    given = {"weight": np.ones(x.shape[1], x.dtype)} | parameters(random, x.shape[1:2], x.dtype)
    assert_same_order(check(device, "group_norm", x, groups, **given), x)


@pytest.mark.parametrize("seed", seeds(3, 90))
def test_batch_norm_sweep(device, seed):
    functional = pytest.importorskip("torch.nn.functional")
    random, x = drawn(seed + 3000, 2)
    x = x if x[:, 0].size > 1 else np.concatenate([x, -x, x * x])
    running = [noise(x.shape[1:2], x.dtype, 5), np.exp(noise(x.shape[1:2], x.dtype, 6))]
    running, training = ([None, None] if seed % 3 == 2 else running), seed % 3 > 0
    given = {**parameters(random, x.shape[1:2], x.dtype), "training": training, "momentum": 0.3}
    theirs, held = [*map(in_torch, running)], [placed(device, each) for each in running]
    options = {name: in_torch(each) for name, each in given.items()}
    exact = functional.batch_norm(in_torch(x), *theirs, **options).numpy()
    result = ours(device, "batch_norm", x, *held, **given)
    assert_each_close(result, exact)
    assert_same_order(result, x)
    for updated, wanted in zip(held, theirs, strict=True):
        if updated is not None:
            assert_each_close(updated, wanted.numpy())


@pytest.mark.parametrize(
    ("name", "shape", "argument", "dtype", "algorithm"),
    [
        ("softmax", (37, 128), -1, "bfloat16", "a warp"),
        ("log_softmax", (3, 1001), -1, "float16", "a block"),
        ("softmax", (2, 40000), -1, "bfloat16", "a cluster"),
        ("softmax", (2, 100, 40), 1, "float32", "a block"),
        ("softmax", (1, 270001), -1, "float32", STEPS),
        ("layer_norm", (3, 4096), (4096,), "bfloat16", "a block"),
        ("layer_norm", (2, 20000), (20000,), "float32", "a cluster"),
        ("group_norm", (2, 64, 30, 30), 16, "float16", "a cluster"),
        ("group_norm", (2, 96, 9, 9), 6, "float16", "a block"),
        ("group_norm", (2, 40, 30, 30), 4, "float16", STEPS),
    ],
)
def test_each_place_for_a_set(device, name, shape, argument, dtype, algorithm):
    x = noise(shape, dtype)
    x = channels_last(x) if x.ndim == 4 else x
    given = [] if "softmax" in name else [noise(shape[1:2], dtype, seed) for seed in (1, 2)]
    check(device, name, x, argument, *given)
    if device.type == "cuda" and (device.limits.max_cluster > 1 or "cluster" not in algorithm):
        plan = fn.explain(getattr(fn.dnn, name), placed(device, x), argument)
        assert plan.algorithm.endswith(algorithm)


def test_a_large_result_that_bypasses_the_cache():
    check(fn.devices()[-1], "softmax", noise((2**13, 256), "float32"), -1)


@pytest.mark.parametrize("n", [5, 100, 5000])
def test_rows_that_start_far_from_their_mean(n):
    x = noise((70, n), "float32")
    x[::3, :16] += 300
    x[1::3, : n // 2] -= 50
    weight, bias = noise((2, n), "float32")
    check(fn.devices()[-1], "layer_norm", x, (n,), weight, bias)


@pytest.mark.parametrize(("name", "argument"), [("softmax", -1), ("layer_norm", (100,))])
def test_a_row_has_the_same_bits_in_any_batch(name, argument):
    x, function = noise((700, 100), "float32"), getattr(fn.dnn, name)
    alone = [function(row, argument) for row in x]
    np.testing.assert_array_equal(function(x, argument), alone)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((3, 40, 13, 23), "float32"), ((2, 24, 5, 5), "bfloat16"), ((2, 64, 128, 129), "float32")],
)
def test_images_whose_factors_belong_to_channels(shape, dtype):
    cpu, channels = fn.devices()[-1], shape[1]
    x = (noise(shape, "float32") + 3 * noise((channels, 1, 1), "float32", 1)).astype(dtype)
    mean, weight, bias = noise((channels, 3), dtype, 2).T
    check(cpu, "group_norm", channels_last(x), 4, weight, bias)
    for images in (x, channels_last(x)):
        check(cpu, "batch_norm", images, mean, 4 + weight * weight, weight, bias)
    assert fn.explain(fn.dnn.group_norm, channels_last(x), 4).algorithm == "by channels"


def test_a_large_mean_of_channels_last_groups_does_not_cancel():
    x = (100 + 0.01 * noise((2, 32, 20, 20), "float64")).astype(np.float32)
    wide = x.astype(np.float64).reshape(2, 4, -1)
    exact = (wide - wide.mean(2, keepdims=True)) / np.sqrt(wide.var(2, keepdims=True) + 1e-12)
    assert_each_close(fn.dnn.group_norm(channels_last(x), 4, eps=1e-12), exact.reshape(x.shape))


def test_a_long_row_on_each_architecture(any_gpu):
    x, residual = (noise((2, 20000), "float16", seed) for seed in range(2))
    normalized, _ = ours(any_gpu, "rms_norm", x, (20000,), eps=1e-6, residual=residual)
    assert_each_close(normalized, pytorchs("rms_norm", x + residual, (20000,), eps=1e-6))


@pytest.mark.parametrize("n", [32768, 270001])
def test_a_large_mean_does_not_cancel(device, n):
    x = (100 + 0.01 * noise((1, n), "float64")).astype(np.float32)
    wide = x.astype(np.float64)
    result = fn.dnn.layer_norm(on(device, x), (n,), eps=1e-12)
    assert_each_close(result, (wide - wide.mean()) / np.sqrt(wide.var() + 1e-12))


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "layer_norm", "rms_norm"])
@pytest.mark.parametrize("n", [100, pytest.param(270001, marks=pytest.mark.exhaustive)])
def test_extreme_values(device, name, n):
    x = noise((8, n), "float32")
    x[0], x[1, 1:], x[2, : n // 2], x[3, 5], x[4, 5] = -np.inf, -np.inf, -np.inf, np.inf, np.nan
    x[5], x[6, 0] = 3.0, 1e4
    if "softmax" in name:
        x[7] = np.finfo(np.float32).min
        check(device, name, x, -1)
    else:
        check(device, name, x, (n,), eps=1e-5)


@pytest.mark.gpu
def test_more_than_two_to_the_32_elements(gpu, whole_card):
    rows = noise((2, 4096), "bfloat16")
    x = fn.zeros((2**20 + 1, 4096), dtype=rows.dtype, device=gpu)
    x[-2:] = rows
    assert_each_close(fn.dnn.softmax(x, -1)[-2:], pytorchs("softmax", rows, -1), floor=0)


def test_chunks_that_a_mask_hides_whole():
    x = noise((600, 20), "float32")
    x[:500], x[:, 3] = -np.inf, -np.inf
    check(fn.devices()[-1], "softmax", x, 0)


@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize(
    ("source", "dtype"), [("float16", "float32"), ("float32", "float16"), ("int8", "float64")]
)
def test_softmax_converts_its_input_first(device, source, dtype, dim):
    x = noise((5, 24), source) // 8 if source == "int8" else 5 * noise((5, 24), source)
    result = ours(device, "softmax", x, dim, dtype=dtype)
    assert result.dtype == dtype
    assert_each_close(result, pytorchs("softmax", x.astype(dtype), dim), floor=0)


@pytest.mark.parametrize(
    ("shape", "dtype", "layout"),
    [
        ((5, 6, 2, 4), "float32", np.asarray),
        ((3, 12, 5, 3), "float16", channels_last),
        pytest.param((4, 3, 90, 90), "float32", np.asarray, marks=pytest.mark.exhaustive),
        pytest.param((70, 10), "float64", np.asarray, marks=pytest.mark.exhaustive),
        pytest.param((3, 8, 300, 300), "float32", channels_last, marks=pytest.mark.exhaustive),
    ],
)
def test_running_statistics_move_once_by_each_momentum(device, shape, dtype, layout):
    x, axes = layout(3 + noise(shape, dtype)), (0, *range(2, len(shape)))
    running = on(device, np.ones((shape[1], 2), np.float32))
    exact, wide = np.ones((2, shape[1])), x.astype(np.float64)
    for momentum in (0.5, 0.125):
        result = ours(device, "batch_norm", x, *running.T, training=True, momentum=momentum)
        exact += momentum * ([wide.mean(axes), wide.var(axes, ddof=1)] - exact)
    assert_each_close(running.T, exact)
    assert_each_close(result, pytorchs("batch_norm", x, None, None, training=True))
    assert on_host(result).strides == x.strides or device.type != "cpu"


def test_a_refused_batch_leaves_the_running_statistics_alone(device):
    mean, variance = on(device, np.zeros(3)), on(device, np.ones(3))
    with pytest.raises(RuntimeError, match="bias has shape"):
        ours(device, "batch_norm", noise((4, 3), "f8"), mean, variance, None, np.ones(2), True)
    ours(device, "batch_norm", np.empty((0, 3)), mean, variance, training=True)
    assert (on_host(mean).tolist(), on_host(variance).tolist()) == ([0] * 3, [1] * 3)
