"""Convolutions against PyTorch's."""

import numpy as np
import pytest

import ferrum_numba as fn
from tests.comparing import assert_close, noise, on, on_host
from tests.dnn.convolving import convolved
from tests.dnn.torch_calls import channels_last, ours, pytorchs


def drawn(seed):
    """A function's name, its arrays and its options, which PyTorch may refuse."""
    random = np.random.default_rng(seed)

    def pick(*choices):
        return choices[random.integers(len(choices))]

    def for_each_axis(*choices):
        return pick(tuple(pick(*choices) for _ in range(rank)), pick(*choices))

    rank, transposed, groups = pick(1, 2, 2, 3), pick(False, False, True), pick(1, 1, 1, 2, 3, 18)
    channels, filters = (pick(1, 2) if groups > 3 else pick(1, 3, 8, 20) for _ in range(2))
    options = {"stride": for_each_axis(1, 1, 2, 3), "padding": for_each_axis(0, 1, 2)}
    options |= {"dilation": for_each_axis(1, 1, 2), "groups": groups}
    if transposed:
        options["output_padding"] = for_each_axis(0, 0, 1)
    elif pick(False, False, True):
        options |= {"padding": pick("same", "same", "valid"), "stride": pick(1, 1, 1, 2)}
    dtype = pick("float32", "float32", "float16", "bfloat16", "float64")
    sizes = [pick(1, 5, 8, 11 if rank > 1 else 70) for _ in range(rank)]
    x = noise((pick(1, 2, 3), groups * channels, *sizes), dtype, 1)
    first = (groups * channels, filters) if transposed else (groups * filters, channels)
    weight = noise((*first, *(pick(1, 2, 3, 4) for _ in sizes)), dtype, 2)
    arrays = [pick(x, channels_last(x), x[0]), pick(weight, channels_last(weight))]
    arrays += pick([], [noise(groups * filters, dtype, 3)])
    return f"conv{'_transpose' * transposed}{rank}d", arrays, options


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    "seed", [pytest.param(i, marks=[pytest.mark.exhaustive] * (i >= 8)) for i in range(200)]
)
def test_matches_pytorch(device, seed):
    name, arrays, options = drawn(seed)
    try:
        exact = pytorchs(name, *arrays, **options)
    except RuntimeError:
        with pytest.raises(RuntimeError):
            ours(device, name, *arrays, **options)
    else:
        result = ours(device, name, *arrays, **options)
        assert result.dtype == arrays[0].dtype
        assert_close(result, exact, terms=arrays[1][0].size)


@pytest.mark.parametrize(
    ("dtype", "arrange", "groups", "activation"),
    [
        ("float32", np.array, 1, "relu"),
        ("float16", channels_last, 1, "silu"),
        ("float32", channels_last, 16, "gelu"),
    ],
)
def test_fused_layer_matches_pytorch(device, dtype, arrange, groups, activation):
    x, residual = arrange(noise((2, 16, 7, 6), dtype, 1)), noise((2, 16, 4, 3), dtype, 2)
    weight, (bias, mean, spread, gain, offset) = (
        noise((16, 16 // groups, 3, 3), dtype),
        noise((5, 16), dtype, 3),
    )
    statistics, options = (
        (mean, abs(spread), gain, offset),
        {"stride": 2, "padding": 1, "groups": groups},
    )
    normalized = pytorchs(
        "batch_norm", pytorchs("conv2d", x, weight, bias, **options), *statistics, eps=0.1
    )
    options |= {"bias": bias, "eps": 0.1, "residual": residual, "activation": activation}
    result = ours(device, "conv_bn_act", x, weight, *statistics, **options)
    assert_close(result, pytorchs(activation, normalized + residual), terms=144)
    assert np.argsort(result.strides).tolist() == np.argsort(x.strides).tolist()


def test_half_precision_statistics_are_folded_in_float32(device):
    x, weight, variance = (np.full(shape, 1, "float16") for shape in ((1, 1, 2), (1, 1, 1), 1))
    arrays = x * 1001, weight, variance * 1000, variance * 9
    result = fn.dnn.conv_bn_act(*(on(device, each) for each in arrays), activation=lambda y: 3 * y)
    np.testing.assert_allclose(on_host(result), [[[1, 1]]], atol=1e-3)


def test_whole_numbers_above_2048_are_exact(device):
    random = np.random.default_rng(0)
    x, weight = random.integers(2049, 4096, (2, 8, 6, 5)), random.integers(-9, 9, (12, 8, 3, 2))
    result = ours(device, "conv2d", np.float32(x), np.float32(weight), padding=1)
    np.testing.assert_array_equal(on_host(result), convolved(x, weight, padding=1))


def test_a_captured_layer_reads_its_weights_again(gpu):
    x, weight = on(gpu, noise((2, 8, 6, 5), "float32")), on(gpu, noise((12, 8, 3, 2), "float32"))
    ones = on(gpu, np.ones(12, np.float32))

    def layer(image):
        return fn.dnn.conv_bn_act(image, weight, ones, ones, padding=1, activation="relu")

    captured = fn.capture(layer, x)
    captured(x)
    weight *= -2
    np.testing.assert_array_equal(on_host(captured(x)), on_host(layer(x)))
