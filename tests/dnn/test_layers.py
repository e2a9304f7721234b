"""Cross entropy, the activations, the linear layer and the embedding against PyTorch."""

import numpy as np
import pytest
import scipy.special

import ferrum_numba as fn
from tests.comparing import noise, on, on_host
from tests.dnn.test_normalization import DTYPES, drawn, seeds
from tests.dnn.torch_calls import assert_each_close, check, ours, pytorchs


@pytest.mark.parametrize("seed", seeds(3, 150))
def test_cross_entropy_sweep(device, seed):
    random, x = drawn(seed + 4000, 1)
    x, axis = x[..., :6], min(1, x.ndim - 1)
    classes, options = x.shape[axis], {"reduction": str(random.choice(["none", "mean", "sum"]))}
    options["label_smoothing"] = float(random.choice([0, 0.2]))
    if random.integers(2):
        options["weight"] = np.exp(noise((classes,), x.dtype, 1))
    if seed % 3 == 2:
        target = np.abs(noise(x.shape, x.dtype, 2) / np.array(classes, x.dtype))
    else:
        target = np.asarray(random.integers(0, classes, np.delete(x.shape, axis)))
        options["ignore_index"] = ignored = int(random.choice([-100, 0]))
        target[random.random(target.shape) < 0.2] = ignored
    assert check(device, "cross_entropy", x, target, **options).dtype == x.dtype


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
def test_cross_entropy_with_nothing_to_count(device, reduction):
    x = noise((3, 5), "float32")
    x[0] = np.nan
    check(device, "cross_entropy", x, np.full(3, -100), reduction=reduction)
    check(device, "cross_entropy", x[:0], np.full(0, 1), reduction=reduction)


def test_cross_entropy_of_large_and_masked_logits(device):
    x = noise((3, 5), "float32") + np.float32(1e5)
    x[:, 1] = -np.inf
    check(device, "cross_entropy", x, np.array([0, 1, 4]), reduction="none")


@pytest.mark.parametrize("flags", [(None, False), (False, None), (True, True)])
@pytest.mark.filterwarnings("ignore:size_average")
def test_the_old_spelling_of_a_reduction(flags):
    x, target = noise((3, 5), "float32"), np.array([0, 1, 4])
    check(fn.devices()[-1], "cross_entropy", x, target, size_average=flags[0], reduce=flags[1])


def test_a_graph_waits_for_no_index(gpu):
    table, logits = noise((9, 5), "float32"), noise((3, 5), "float32")
    held = on(gpu, table), on(gpu, logits)

    def step(index, target):
        return fn.dnn.embedding(index, held[0]), fn.dnn.cross_entropy(held[1], target, None, *flags)

    flags, first = (None, -100, None, "none"), on(gpu, np.zeros(3, np.int64))
    graph = fn.capture(step, first, first)
    rows, losses = graph(on(gpu, np.array([8, 0, 3])), on(gpu, np.array([2, 2**40, -1])))
    np.testing.assert_array_equal(on_host(rows), table[[8, 0, 3]])
    exact = pytorchs("cross_entropy", logits[0], np.array(2))
    assert_each_close(losses, np.array([exact, np.nan, np.nan]))


@pytest.mark.parametrize(
    "dtype", [DTYPES[0], *(pytest.param(x, marks=pytest.mark.exhaustive) for x in DTYPES[1:])]
)
@pytest.mark.parametrize("name", ["relu", "gelu", "gelu tanh", "silu", "sigmoid"])
def test_activation(device, name, dtype):
    x = np.array([*np.linspace(-20, 20, 801), -1000, 1000, np.nan], noise((), dtype).dtype)
    name, *form = name.split()
    assert check(device, name, x, **({"approximate": "tanh"} if form else {})).dtype == x.dtype


@pytest.mark.parametrize("name", ["gelu", "silu"])
def test_every_float16_is_rounded_all_but_exactly(device, name):
    x = np.arange(2**16, dtype=np.uint16).view(np.float16)
    x = x[np.isfinite(x)]
    wide = x.astype(np.float64)
    exact = wide * (scipy.special.ndtr if name == "gelu" else scipy.special.expit)(wide)
    errors = abs(on_host(ours(device, name, x)) - exact)
    assert (errors <= np.maximum(abs(exact) * 2.0**-11, 2.0**-25) * 1.1).all()


def test_activations_in_place_and_of_integers(device):
    values = np.array([-3, 0, 2], np.int16)
    x = on(device, values.copy())
    assert_each_close(fn.dnn.sigmoid(x), pytorchs("sigmoid", values.astype(float)))
    assert fn.dnn.sigmoid(x).dtype == np.float32
    assert fn.dnn.relu(x, inplace=True) is x
    assert on_host(x).tolist() == [0, 0, 2]


@pytest.mark.parametrize("seed", seeds(2, 40))
def test_linear_sweep(device, seed):
    random, x = drawn(seed + 5000, 1)
    outputs = [(), (1,), (5,), (40,)][random.integers(4)]
    weight = noise((*outputs, x.shape[-1]), x.dtype, 1)
    bias = noise(outputs, x.dtype, 2) if outputs and random.integers(2) else None
    result = ours(device, "linear", x, weight, bias)
    assert result.dtype == x.dtype
    assert_each_close(result, pytorchs("linear", x, weight, bias), floor=x.shape[-1] ** 0.5)


@pytest.mark.parametrize("shape", [(), (0,), (7,), (2, 3)])
def test_embedding(device, shape):
    index = np.asarray(np.random.default_rng(0).integers(0, 9, shape, np.int32))
    table = noise((9, 6), "bfloat16")
    result = on_host(ours(device, "embedding", index, table, padding_idx=2))
    np.testing.assert_array_equal(result.astype(float), pytorchs("embedding", index, table, 2))
