"""Each way in which a GPU multiplies matrices, on whole numbers whose products are exact."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ferrum_numba as fn
from ferrum_numba.blas.cuda.hopper import HopperTile
from ferrum_numba.blas.general import multiply_matrices
from ferrum_numba.blas.problem import Settings
from ferrum_numba.core.dtypes import dtype_named
from tests.blas.forcing import hopper, only, tiled
from tests.comparing import in_double

LAYOUTS = ("nn", "nt", "tn", "tt")
MATHS = {
    "float16": "f16", "bfloat16": "bf16", "int8": "s8", "float32": "wide", "complex64": "wide",
    "float64": "f64", "complex128": "f64", "int16": "fma",
}  # fmt: skip


def whole(shape, dtype, seed):
    parts = np.random.default_rng(seed).integers(-3, 4, (2, *shape))
    values = parts[0] + 1j * parts[1] if "complex" in dtype else parts[0].astype(np.float32)
    return values.astype(dtype_named(dtype))


def placed(gpu, x, order, padding=0):
    """On the GPU, by rows ("n") or by columns ("t"), with junk after each."""
    x = x if order == "n" else x.mT
    junk = np.full((*x.shape[:-1], padding), np.nan if x.dtype.kind != "i" else 99).astype(x.dtype)
    view = fn.asarray(np.concatenate([x, junk], -1), device=gpu)[..., : x.shape[-1]]
    return view if order == "n" else view.mT


def check(gpu, dtype, m, n, k, layout="nn", batches=((), ()), padding=0, **options):
    a, b = whole((*batches[0], m, k), dtype, 1), whole((*batches[1], k, n), dtype, 2)
    operands = [placed(gpu, x, order, padding) for x, order in zip((a, b), layout, strict=True)]
    result = fn.blas.gemm(*operands, **options).numpy()
    exact = in_double(a) @ in_double(b)
    exact = exact.astype(np.int64) if result.dtype.kind == "i" else exact
    np.testing.assert_array_equal(in_double(result), in_double(exact.astype(result.dtype)))
    return fn.explain(fn.blas.gemm, *operands, **options).algorithm


@pytest.fixture
def sm_90(gpu):
    if gpu.limits.architecture != 90:
        pytest.skip("needs Hopper")
    return gpu


@pytest.mark.parametrize(
    ("dtype", "layout"),
    [("float16", "nn"), ("bfloat16", "tt"), ("int8", "nn"), ("float32", "nt"), ("float64", "tn")],
)
def test_each_architecture_multiplies(any_gpu, dtype, layout):
    algorithm = check(any_gpu, dtype, 40, 48, 80, layout)
    architecture = any_gpu.limits.architecture
    if architecture in (75, 80, 90):
        assert algorithm.startswith("fma") == (architecture == 75 and dtype != "float16")


@pytest.mark.parametrize(
    ("dtype", "sizes", "layout", "method"),
    [
        ("float16", (33, 35, 71), "nt", tiled("f16", 32, packs=False)),  # through registers
        ("float16", (34, 38, 70), "tn", tiled("f16", 32, packs=False)),  # 4-byte copies
        ("float16", (33, 35, 71), "tn", tiled("f16", 32, packs=True)),
        ("bfloat16", (33, 24, 136), "nn", tiled("bf16", 16)),
        ("complex128", (40, 6, 70), "nn", lambda method: method.tile.n == 8),
        ("float32", (20, 19, 333), "nn", tiled("wide", split=True)),
        ("float32", (70, 40, 100), "tn", tiled("split", 64)),
        ("complex64", (33, 20, 50), "tt", tiled("wide")),
        ("complex128", (20, 17, 9), "nt", tiled("fma")),
    ],
)
def test_tiles(sm_90, dtype, sizes, layout, method):
    with only(method):
        check(sm_90, dtype, *sizes, layout)


@pytest.mark.parametrize(
    ("dtype", "sizes", "layout", "method", "described"),
    [
        ("bfloat16", (264, 136, 200), "nt", hopper(128, 128, (2, 1)), "bf16, 128 x 128 tiles"),
        ("float16", (136, 200, 600), "tn", hopper(64, 128, (2, 2)), "f16, 64 x 128 tiles"),
        ("bfloat16", (200, 136, 72), "tn", hopper(192, 128, (1, 2)), "bf16, 192 x 128 tiles"),
        ("float16", (200, 24, 72), "nn", hopper(64, 64, (4, 1)), "f16, 64 x 64 tiles"),
        ("float16", (9, 200, 144), "nn", hopper(128, 32, swapped=True), "f16, 128 x 32 tiles"),
        ("float16", (9, 40, 400), "nt", hopper(64, 32, split=True, swapped=True), "f16, 64 x 32"),
        ("float16", (65, 67, 131), "tt", hopper(64, 64), "f16, 64 x 64 tiles, a and b packed"),
        ("bfloat16", (16, 64, 640), "nn", hopper(64, 64, split=True), "bf16, 64 x 64 tiles, k in"),
        ("int8", (70, 80, 160), "nn", hopper(64, 64), "s8, 64 x 64 tiles, b packed"),
        ("float8_e4m3fn", (70, 80, 272), "nt", hopper(64, 64), "e4m3, 64 x 64 tiles"),
        ("complex64", (70, 35, 290), "tn", hopper(64, 64, planes=3), "bf16 x 3, 64 x 64 tiles"),
    ],
)
def test_hopper(sm_90, dtype, sizes, layout, method, described):
    with only(method):
        assert check(sm_90, dtype, *sizes, layout).startswith(f"wgmma {described}")


@pytest.mark.parametrize("method", [hopper(64, 64), tiled("bf16", 32)], ids=["hopper", "tiled"])
def test_broadcast_batches_of_padded_matrices(sm_90, method):
    with only(method):
        check(sm_90, "bfloat16", 20, 24, 72, "tn", ((2, 1), (3,)), padding=8)


def test_the_rows_of_a_ragged_last_wave_take_smaller_tiles(sm_90):
    m = 128 * sm_90.limits.sm_count + 40
    a, b, bias = (whole(shape, "float16", 0) for shape in ((m, 16), (16, 192), (m, 1)))
    x, y, z = (fn.asarray(each, device=sm_90) for each in (a, b, bias))
    with only(lambda method: method.tail and method.tile == HopperTile(128, 192)):
        assert fn.explain(fn.matmul, x, y).launches == 2
        result = fn.blas.gemm(x, y, bias=z)
    np.testing.assert_array_equal(result.numpy(), in_double(a) @ b + bias)


def test_hopper_takes_overlapping_rows_and_interleaved_batches(sm_90):
    signal, b = whole((1000,), "float16", 0), whole((64, 3, 24), "float16", 1)
    x, y = (fn.asarray(each, device=sm_90) for each in (signal, b))
    frames = fn.sliding_window_view(x, 64)[::16]
    with only(lambda method: hopper(64, 64)(method) and not any(method.packs)):
        result = frames @ y.swapaxes(0, 1)
    np.testing.assert_array_equal(result.numpy(), in_double(frames.numpy()) @ b.swapaxes(0, 1))


@pytest.mark.parametrize(
    ("n", "method"),
    [(72, hopper(64, 64)), (71, hopper(64, 64)), (72, hopper(64, 64, split=True))],
    ids=["boxes", "chunks", "parts"],
)
def test_terms_and_epilogue_in_place(sm_90, n, method):
    shapes = (70, 128), (128, n), (70, n), (n,), (70, 1)
    a, b, c, bias, scale = (whole(shape, "float16", seed) for seed, shape in enumerate(shapes))
    x, y, z, v, s = (fn.asarray(each, device=sm_90) for each in (a, b, c, bias, scale))
    with only(method):
        fn.blas.gemm(x, y, z, alpha=0.5, beta=2, bias=v, scale_a=s, epilogue="relu", out=z)
    exact = np.maximum(0.5 * scale * (in_double(a) @ b) + 2 * c + bias, 0)
    np.testing.assert_array_equal(z.numpy(), exact.astype(np.float16))


@pytest.mark.parametrize("triangle", ["lower", "upper"])
@pytest.mark.parametrize(
    "method", [hopper(64, 128, (2, 2)), tiled("f16", 32)], ids=["hopper", "tiled"]
)
def test_a_triangle_leaves_the_rest_alone(sm_90, method, triangle):
    a = whole((264, 16), "float16", 0)
    x, out = fn.asarray(a, device=sm_90), fn.full((264, 264), 500, "float16", device=sm_90)
    with only(method):
        multiply_matrices(Settings(triangle=triangle), x, x.T, out=out)
    inside = np.tri(264, dtype=bool)
    expected = np.where(inside if triangle == "lower" else inside.T, in_double(a) @ a.T, 500)
    np.testing.assert_array_equal(out.numpy(), expected)


def test_small_products_of_a_group_share_a_launch(gpu):
    sizes = [(40, 64, 48), (72, 40, 96), (136, 48, 64)]
    a, b = ([whole((s[i], s[i + 1]), "float16", i) for s in sizes] for i in range(2))
    x, y = ([fn.asarray(each, device=gpu) for each in group] for group in (a, b))
    assert fn.explain(fn.blas.grouped_gemm, x, y).launches == 1
    for result, left, right in zip(fn.blas.grouped_gemm(x, y), a, b, strict=True):
        np.testing.assert_array_equal(result.numpy(), in_double(left) @ right)


def unsplit_methods(gpu, dtype, sizes, layout, options):
    found = set()
    with only(lambda method: found.add(replace(method, parts=1)) or True):
        check(gpu, dtype, *sizes, layout, **options)
    return sorted(found, key=repr)


@pytest.mark.exhaustive
@pytest.mark.parametrize("sizes", [(272, 304, 336), (131, 261, 31)], ids=["aligned", "odd"])
@pytest.mark.parametrize("layout", ["nn", "tt"])
@pytest.mark.parametrize("dtype", [*MATHS, "float8_e5m2", "tf32"])
def test_every_method(any_gpu, dtype, layout, sizes):
    dtype, options = ("float32", {"precision": dtype}) if dtype == "tf32" else (dtype, {})
    for method in unsplit_methods(any_gpu, dtype, sizes, layout, options):
        with only(lambda other, method=method: other == method):
            check(any_gpu, dtype, *sizes, layout, **options)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", MATHS)
@settings(max_examples=12)
@given(
    sizes=st.tuples(*[st.floats(0, 10.5).map(lambda power: round(2**power))] * 3),
    multiple=st.sampled_from([1, 8]),
    layout=st.sampled_from(LAYOUTS),
    padding=st.sampled_from([0, 0, 1, 8]),
    batches=st.sampled_from([((), ()), ((2,), (2,)), ((2, 1), (2,))]),
)
def test_drawn_shapes_as_the_planner_takes_them(
    gpu, dtype, sizes, multiple, layout, padding, batches
):
    check(gpu, dtype, *(size + -size % multiple for size in sizes), layout, batches, padding)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_a_result_past_32_bits(whole_card, gpu, dtype):
    a, b = whole((70_000, 64), dtype, 0), whole((64, 66_000), dtype, 1)
    result = fn.asarray(a, device=gpu) @ fn.asarray(b, device=gpu)
    for rows in (slice(0, 3), slice(-3, None)):
        exact = (in_double(a[rows]) @ in_double(b)).astype(a.dtype)
        np.testing.assert_array_equal(in_double(result[rows].numpy()), in_double(exact))
