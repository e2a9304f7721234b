"""Pooling and interpolation against PyTorch, over seeded sweeps of their arguments."""

import random

import numpy as np
import pytest

import ferrum_numba as fn
from tests.comparing import assert_close, in_double, noise, on, on_host
from tests.dnn.sweeps import seeds

torch = pytest.importorskip("torch")
F = torch.nn.functional

DTYPES = ("float32", "float16", "bfloat16", "float64")
SEEDS = seeds(3, 100)


def placed(device, x, channels_last):
    if not channels_last:
        return on(device, x)
    return fn.moveaxis(on(device, np.ascontiguousarray(np.moveaxis(x, 1, -1))), -1, 1)


def compare(device, name, x, channels_last, *arguments, **options):
    """Both raise the same type, or give the same results."""
    ours, theirs = getattr(fn.dnn, name), getattr(F, name)
    picks = options.get("mode", "").startswith("nearest")  # which depend on PyTorch's precision
    given = torch.from_numpy(x.astype(np.float32) if picks else in_double(x))
    try:
        expected = theirs(given, *arguments, **options)
    except (RuntimeError, ValueError) as refusal:
        with pytest.raises(type(refusal)):
            ours(placed(device, x, channels_last), *arguments, **options)
        return
    result = ours(placed(device, x, channels_last), *arguments, **options)
    if options.get("return_indices"):
        (result, indices), (expected, places) = result, expected
        assert on_host(indices).dtype == np.int64
        np.testing.assert_array_equal(on_host(indices), places.numpy())
    assert result.dtype == x.dtype
    if picks:
        np.testing.assert_array_equal(on_host(result).astype(np.float32), expected.numpy())
    elif "max" in name:
        np.testing.assert_array_equal(in_double(on_host(result)), expected.numpy())
    else:
        assert_close(result, expected.numpy(), scale=1.0)


def drawn(seed):
    draw = random.Random(seed)
    rank = 1 + seed % 3
    sizes = [*(draw.randint(4, 7) for _ in range(rank - 1)), draw.choice([5, 9, 16, 37])]
    shape = draw.randint(1, 2), draw.choice([1, 3, 6, 8, 24]), *sizes
    return draw, rank, noise(shape, draw.choice(DTYPES), seed), bool(seed % 2)


def window(draw, rank):
    kernel = [draw.choice([1, 2, 3, 3, 4]) for _ in range(rank)]
    stride = draw.choice([None, 1, 2, [draw.randint(1, 5) for _ in kernel]])
    return kernel, stride, [draw.randint(0, taps // 2) for taps in kernel]


def with_ties_and_nan(x, seed):
    chance = np.random.default_rng(seed).random(x.shape)
    special = np.where(chance < 0.05, np.nan, -np.inf)
    return np.where(chance < 0.2, special, np.round(in_double(x))).astype(x.dtype)


@pytest.mark.parametrize("seed", SEEDS)
def test_max_pool(seed, device):
    draw, rank, x, last = drawn(seed)
    options = {"ceil_mode": draw.random() < 0.5, "return_indices": draw.random() < 0.5}
    arguments = *window(draw, rank), draw.choice([1, 1, 2])
    compare(device, f"max_pool{rank}d", with_ties_and_nan(x, seed), last, *arguments, **options)


@pytest.mark.parametrize("seed", SEEDS)
def test_avg_pool(seed, device):
    draw, rank, x, last = drawn(seed)
    options = {"ceil_mode": draw.random() < 0.5, "count_include_pad": draw.random() < 0.5}
    if rank > 1:
        options["divisor_override"] = draw.choice([None, None, 5])
    compare(device, f"avg_pool{rank}d", x, last, *window(draw, rank), **options)


@pytest.mark.parametrize("seed", SEEDS)
def test_adaptive_pool(seed, device):
    draw, rank, x, last = drawn(seed)
    sizes = [draw.choice([1, 2, 3, 11, 20, *[None] * (rank > 1)]) for _ in range(rank)]
    if draw.random() < 0.5:
        compare(device, f"adaptive_avg_pool{rank}d", x, last, sizes)
    else:
        x, indices = with_ties_and_nan(x, seed), draw.random() < 0.5
        compare(device, f"adaptive_max_pool{rank}d", x, last, sizes, return_indices=indices)


MODES = [
    (1, "linear"), (2, "bilinear"), (3, "nearest"), (1, "nearest-exact"), (2, "bicubic"),
    (3, "trilinear"), (1, "area"), (2, "nearest"), (3, "area"), (1, "nearest"), (2, "bicubic"),
    (3, "nearest-exact"), (1, "linear"), (2, "bilinear"), (3, "trilinear"),
]  # fmt: skip


@pytest.mark.parametrize("seed", SEEDS)
def test_interpolate(seed, device):
    draw, rank, x, last = drawn(seed)
    options = {"mode": MODES[seed % len(MODES)][1]}
    if draw.random() < 0.5:
        options["size"] = [draw.choice([1, 3, 5, 12, 41]) for _ in range(rank)]
    else:
        options["scale_factor"] = [draw.choice([0.3, 0.5, 1, 1.1, 2, 2.7]) for _ in range(rank)]
        options["recompute_scale_factor"] = draw.choice([None, True, False])
    if options["mode"].endswith(("linear", "cubic")):
        options["align_corners"] = draw.choice([None, True, False])
        # PyTorch's antialiased result repeats its first row if it is one pixel wide.
        width = options["size"][-1] if "size" in options else options["scale_factor"][-1] * 5
        options["antialias"] = rank == 2 and width >= 2 and draw.random() < 0.5
    compare(device, "interpolate", x, last, **options)


@pytest.mark.parametrize("last", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize(
    ("name", "arguments", "options", "reduces"),
    [
        ("avg_pool2d", ((14, 20),), {}, True),
        ("adaptive_max_pool2d", (1,), {}, True),
        ("adaptive_max_pool2d", (1,), {"return_indices": True}, False),
        ("avg_pool2d", ((3, 35), 2, (1, 9)), {"count_include_pad": False}, False),
        ("interpolate", ((3, 4),), {"mode": "bicubic", "antialias": True}, False),
    ],
)
def test_large_windows(name, arguments, options, reduces, last, device):
    x = noise((2, 8, 15, 44), "float32")
    plan = fn.explain(getattr(fn.dnn, name), placed(device, x, last), *arguments, **options)
    assert ("taps" not in plan.algorithm) == reduces
    compare(device, name, x, last, *arguments, **options)


@pytest.mark.parametrize("name", ["adaptive_avg_pool1d", "adaptive_max_pool1d"])
def test_a_few_uneven_windows_are_reductions_on_the_cpu(name):
    x = noise((3, 8, 200), "float32")
    assert "taps" not in fn.explain(getattr(fn.dnn, name), x, 3).algorithm
    compare(fn.devices()[-1], name, x, False, 3)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_the_stem_of_a_resnet_on_each_architecture(dtype, any_gpu):
    x = with_ties_and_nan(noise((2, 16, 9, 9), dtype), 0)
    compare(any_gpu, "max_pool2d", x, True, 3, 2, 1)


def test_a_sequence_with_its_channels_last_is_pooled_across_them():
    cpu, x = fn.devices()[-1], noise((2, 11, 37), "float32")
    assert "along channels" in fn.explain(fn.dnn.avg_pool1d, placed(cpu, x, True), 3).algorithm
    compare(cpu, "avg_pool1d", x, True, 3, 2, 1)


def test_a_window_that_straddles_the_whole_input_is_minus_infinity(device):
    x = on(device, np.ones((1, 1, 1), np.float32))
    assert on_host(fn.dnn.max_pool1d(x, 2, 1, 1, 2)).tolist() == [[[-np.inf]]]


@pytest.mark.parametrize("last", [False, True])
def test_results_keep_the_memory_format(last):
    layout = torch.channels_last if last else torch.contiguous_format
    x = torch.randn(2, 8, 6, 6).contiguous(memory_format=layout)
    results = *fn.dnn.max_pool2d(x, 2, return_indices=True), fn.dnn.interpolate(x, 9)
    assert all(each.is_contiguous(memory_format=layout) for each in results)


def test_nearest_moves_the_bits_of_any_dtype(device):
    labels = noise((1, 2, 3, 5), "uint8")
    result = fn.dnn.interpolate(on(device, labels), scale_factor=2)
    np.testing.assert_array_equal(on_host(result), labels.repeat(2, 2).repeat(2, 3))


def test_it_can_be_captured(gpu):
    def network(x):
        return fn.dnn.global_avg_pool(fn.dnn.interpolate(fn.dnn.max_pool2d(x, 2), 5, None, "area"))

    first, second = (noise((2, 8, 6, 6), "float32", seed) for seed in range(2))
    graph = fn.capture(network, on(gpu, first))
    assert_close(graph(on(gpu, second)), network(in_double(second)), scale=1.0)


@pytest.mark.gpu
def test_more_elements_than_32_bits_count(gpu, whole_card):
    x = fn.zeros((1, 1, 2**32 + 6), dtype="float16", device=gpu)
    x[0, 0, -3] = 7
    values, indices = fn.dnn.max_pool1d(x, 4, return_indices=True)
    assert (float(values[0, 0, -1]), int(indices[0, 0, -1])) == (7, 2**32 + 3)
