"""The stored formats bit for bit, and the linear layer on each of its paths."""

import random

import numpy as np
import pytest

import ferrum_numba as fn
from ferrum_numba.core.dtypes import dtype_named
from ferrum_numba.dnn import Quantized
from ferrum_numba.dnn.quantization.cuda import planner
from tests.comparing import assert_close, in_double, noise, on, on_host
from tests.dnn import quantized_models as models
from tests.dnn.sweeps import seeds

FORMATS = list(models.ELEMENTS)
PLAIN = [name for name in FORMATS if name not in models.GROUPS]
DTYPES = ("float16", "float32", "bfloat16")
DIRECT = "dequantized in registers"


def each_part(function, quantized):
    return Quantized(quantized.format, *(None if x is None else function(x) for x in quantized[1:]))


def moved(device, quantized):
    return each_part(lambda part: on(device, part), quantized)


def assert_same_bits(ours, model):
    def describe(part):
        return part.dtype, part.shape, on_host(part).tobytes()

    assert each_part(describe, ours) == each_part(describe, model)


def blocks(draw, format):
    choices = [{}, {"axis": 0}, {"group_size": 32}, {"group_size": 64}]
    return {} if format in models.GROUPS else draw.choice(choices)


@pytest.mark.parametrize("seed", seeds(6, 60))
def test_round_trip(seed, device):
    draw, format = random.Random(seed), FORMATS[seed % 6]
    dtype, options = draw.choice([*DTYPES, "float64"]), blocks(draw, format)
    x = noise((*draw.choice([(), (5,), (2, 3)]), 192), dtype, seed)
    x[..., :64] = 0
    options = options if x.ndim > 1 else {}
    ours, model = (
        fn.dnn.quantize(on(device, x), format, **options),
        models.quantize(x, format, **options),
    )
    assert_same_bits(ours, model)
    assert ours.shape == x.shape
    back = on_host(fn.dnn.dequantize(ours, dtype))
    assert back.tobytes() == models.dequantize(model, dtype).tobytes()


@pytest.mark.parametrize("format", PLAIN)
def test_ties_go_to_even_and_the_rest_saturates(format, device):
    x = np.arange(0, 2**16, 16, dtype=np.uint16).view(np.float16).astype(np.float32)
    assert_same_bits(
        fn.dnn.quantize(on(device, x), format, scale=1.0), models.quantize(x, format, scale=1.0)
    )


def test_the_layout_of_four_bits(device):
    row = np.array([0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5, -7] * 4, np.float32) * 8
    ours = each_part(on_host, fn.dnn.quantize(on(device, row), "mxfp4"))
    assert (ours.data[:4].tolist(), ours.scale.tolist()) == ([0x20, 0x42, 0x64, 0xF6], [130])
    ours = fn.dnn.quantize(on(device, np.array([1, -2, -8, 7], np.float32)), "int4", scale=1)
    assert on_host(ours.data).tolist() == [0xE1, 0x78]


@pytest.mark.parametrize("format", ["int8", "float8_e4m3fn", "float8_e5m2"])
def test_pytorch_reads_the_same_values(format):
    torch = pytest.importorskip("torch")
    x = torch.from_numpy(noise((4, 64), "float32"))
    ours = fn.dnn.quantize(x, format, axis=0)
    ratio = x / ours.scale
    assert ours.data.dtype == getattr(torch, format)
    expected = (ratio.round() if format == "int8" else ratio).to(ours.data.dtype).float()
    assert torch.equal(fn.dnn.dequantize(ours), expected * ours.scale)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("format", ["int4", "mxfp4", "nvfp4"])
def test_what_is_not_finite_comes_back_as_nan(format, value, device):
    x = noise((2, 32), "float32")
    x[1, 3] = value
    assert np.isnan(on_host(fn.dnn.dequantize(fn.dnn.quantize(on(device, x), format)))[1, 3])


def check_linear(device, x, weight, bias=None, direct=True):
    arguments = on(device, x), moved(device, weight), None if bias is None else on(device, bias)
    assert (fn.explain(fn.dnn.linear, *arguments).algorithm == DIRECT) == direct
    result = fn.dnn.quantized_linear(*arguments)
    assert result.dtype == x.dtype
    assert_close(result, models.linear(in_double(x), weight, bias))


@pytest.mark.parametrize("seed", seeds(6, 120))
def test_few_rows(seed, device):
    draw, format, dtype = random.Random(seed), FORMATS[seed % 6], DTYPES[(seed + seed // 6) % 3]
    m, n, k = draw.choice([1, 3, 8, 13]), draw.choice([5, 16, 37]), draw.choice([64, 576, 4608])
    weight = models.quantize(noise((n, k), "float32", seed), format, **blocks(draw, format))
    bias = draw.choice([None, noise((n,), dtype)])
    check_linear(device, noise((m, k), dtype, 1), weight, bias)


@pytest.mark.parametrize("seed", seeds(6, 120))
def test_many_rows_on_hopper(seed, gpu, monkeypatch):
    """With any of the tiles that the planner may choose."""
    if gpu.limits.architecture != 90:
        pytest.skip("needs sm_90")
    draw, format = random.Random(seed), FORMATS[seed % 6]
    dtype = DTYPES[(seed + seed // 6) % 2 * 2]
    monkeypatch.setattr(planner, "_time", lambda *_: draw.random())
    m, n, k = draw.choice([17, 70, 260]), draw.choice([5, 130, 264]), draw.choice([384, 1152])
    options = draw.choice([{}, {"axis": 0}, *({"group_size": size} for size in (32, 96, 128, 384))])
    options = {} if format in models.GROUPS else options
    weight = models.quantize(noise((n, k), "float32", seed), format, **options)
    check_linear(gpu, noise((m, k), dtype, 1), weight, draw.choice([None, noise((n,), dtype)]))


@pytest.mark.parametrize(
    "dtype", ["float16", pytest.param("bfloat16", marks=pytest.mark.exhaustive)]
)
@pytest.mark.parametrize("format", PLAIN)
def test_every_code_is_read_exactly(format, dtype, device):
    stored = models.quantize(np.ones((1, 2)), format).data.dtype
    codes = np.zeros((256, 16), np.uint8)
    codes[:, 0] = range(256)
    weight = Quantized(format, codes.view(stored), np.array(0.5, np.float32))
    x = np.eye(1, weight.shape[1], dtype=dtype_named(dtype))
    result = on_host(fn.dnn.linear(on(device, x), moved(device, weight)))
    np.testing.assert_array_equal(in_double(result[0]), models.dequantize(weight)[:, 0])


def test_scales_for_squares_of_the_weight_in_half_precision(device):
    scale = np.abs(noise((2, 3), "float32")).astype(np.float16) / 100
    weight = models.quantize(noise((40, 288), "float32"), "float8_e4m3fn", scale=scale)
    check_linear(device, noise((2, 3, 288), "bfloat16"), weight._replace(scale=scale))


@pytest.mark.parametrize(
    ("m", "k", "group"), [(2100, 64, 32), pytest.param(2, 30, 6, marks=pytest.mark.exhaustive)]
)
def test_the_rest_goes_through_the_gemm(m, k, group, device):
    weight = models.quantize(noise((24, k), "float32"), "int4", group_size=group)
    check_linear(device, noise((m, k), "float16"), weight, noise((24,), "float16"), direct=False)


def test_infinities_and_nans_in_a_float32_input_stay_what_they_are(device):
    x = np.ones((4, 64), np.float32)
    x[0, 3], x[1, 40] = np.inf, -np.inf
    x.view(np.uint32)[2, 5] = 0x7F800001  # a NaN whose high half alone is an infinity
    weight = fn.dnn.quantize(on(device, np.ones((16, 64), np.float32)), "int8", axis=0)
    expected = np.repeat([[np.inf], [-np.inf], [np.nan], [64]], 16, axis=1)
    np.testing.assert_allclose(on_host(fn.dnn.linear(on(device, x), weight)), expected, rtol=1e-6)


@pytest.mark.exhaustive
def test_each_architecture(any_gpu):
    weight = models.quantize(noise((24, 256), "float32"), "nvfp4")
    check_linear(
        any_gpu, noise((20, 256), "float16"), weight, direct=any_gpu.limits.architecture >= 80
    )


def test_it_can_be_captured(gpu):
    def layer(x, weight):
        return fn.dnn.linear(x, fn.dnn.quantize(weight, "int8", axis=0))

    x, weights = noise((2, 64), "float32"), noise((2, 16, 64), "float32")
    graph = fn.capture(layer, on(gpu, x), on(gpu, weights[0]))
    expected = models.linear(in_double(x), models.quantize(weights[1], "int8", axis=0))
    assert_close(graph(on(gpu, x), on(gpu, weights[1])), expected)
