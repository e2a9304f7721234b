"""float32 on tensor cores is as right as float32 arithmetic, whatever the operands."""

import numpy as np
import pytest

import ferrum_numba as fn
from benchmarks import gemm_accuracy
from tests.blas.forcing import hopper, only, tiled
from tests.comparing import in_double, noise

M, N, K = 40, 24, 200
METHODS = {
    "float64 sums": tiled("wide", 32),
    "split in registers": tiled("split", 64),
    "three planes": hopper(64, 64, planes=3),
    "two planes": hopper(128, 128, planes=2),
}
LARGEST, LEAST = np.finfo(np.float32).max, np.finfo(np.float32).smallest_subnormal


@pytest.fixture(params=METHODS)
def multiply(request, gpu):
    if gpu.limits.architecture != 90:
        pytest.skip("needs Hopper")
    return lambda a, b: multiplied(gpu, METHODS[request.param], a, b)


def multiplied(gpu, method, a, b):
    with only(method):
        return fn.matmul(*(fn.asarray(np.float32(x), device=gpu) for x in (a, b))).numpy()


def in_sequence(a, b):
    """What a float32 GEMM gives: one fused multiply-add after another."""
    total = np.zeros((len(a), b.shape[1]), np.float32)
    with np.errstate(all="ignore"):
        for column, row in zip(in_double(a).T, in_double(b), strict=True):
            total = (total + np.outer(column, row)).astype(np.float32)
    return total


def assert_as_right_as_float32(result, a, b):
    exact, scale = in_double(a) @ b, abs(in_double(a)) @ abs(b)
    ours, plain = (abs(each - exact) / scale for each in (result, in_sequence(a, b)))
    assert ours.max() <= plain.max()
    assert np.linalg.norm(ours) <= np.linalg.norm(plain)


def operands(kind="normal"):
    a, b = noise((M, K), "float32", 1), noise((K, N), "float32", 2)
    if kind == "positive":
        return abs(a), abs(b)
    if kind == "ill-scaled":
        return tuple(x * np.exp(6 * noise(x.shape, "float32", 3)) for x in (a, b))
    if kind == "cancelling":
        a[:, K // 2 :], b[K // 2 :] = a[:, : K // 2], -b[: K // 2] * (1 + 1e-4 * b[K // 2 :])
    return a, b


@pytest.mark.parametrize("kind", ["normal", "positive", "ill-scaled", "cancelling"])
def test_errors_are_within_those_of_float32_sums(multiply, kind):
    a, b = operands(kind)
    assert_as_right_as_float32(multiply(a, b), a, b)


def test_a_selection_keeps_every_bit(multiply):
    a, _ = operands()
    a[0, :4] = LEAST, -12345 * LEAST, 1e-37, LARGEST
    np.testing.assert_array_equal(multiply(a, np.eye(K, N)), a[:, :N])


def test_whole_numbers_are_exact_where_float32_is(multiply):
    random = np.random.default_rng(0)
    a, b = random.integers(16, 64, (M, K)), random.integers(16, 64, (K, N))
    a[:, 7], b[7] = 4095, 2049
    np.testing.assert_array_equal(multiply(a, b), a @ b)


def test_infinities_and_nans_go_where_float32_takes_them(multiply):
    a, b = operands()
    a[1, 5], a[2, 199], a[3, 9], a[3, 10] = np.inf, np.nan, -np.inf, np.inf
    b[5, 3], b[70, 20] = 0, -np.inf
    np.testing.assert_allclose(multiply(a, b), in_sequence(a, b), atol=3e-5)


@pytest.mark.parametrize(
    ("a_scale", "b_scale"), [(1e-41, 1e30), (LARGEST / 5, 1e-30), (1e18, 1e18), (1e-21, 1e-21)]
)
def test_the_ends_of_the_range(multiply, a_scale, b_scale):
    a, b = (x * np.float32(s) for x, s in zip(operands(), (a_scale, b_scale), strict=True))
    assert_as_right_as_float32(multiply(a, b), a, b)


def test_a_sum_too_large_is_infinite(multiply):
    a, b = operands("positive")
    assert (multiply(a * 1e19, b * -1e19) == -np.inf).all()


@pytest.mark.parametrize(
    ("spoil", "falls_back"),
    [
        (lambda a: a, False),
        (lambda a: a * np.repeat(np.float32([1, 1e6]), [96, K - 96]), True),
        (lambda a: np.maximum(a, 0), True),
        (lambda a: np.where(np.arange(M)[:, None] == M - 1, a * 1e-4, a), True),
        (lambda a: np.round(a * 1000), True),
    ],
    ids=["noise", "a leap within a step", "half zeros", "one small row", "few bits"],
)
def test_two_planes_are_used_only_when_safe(gpu, spoil, falls_back):
    if gpu.limits.architecture != 90:
        pytest.skip("needs Hopper")
    a, b = operands()
    two, three = (multiplied(gpu, hopper(128, 128, planes=n), spoil(a), b) for n in (2, 3))
    assert np.array_equal(two, three) == falls_back


def test_a_replayed_graph_checks_its_operands_each_time(gpu):
    if gpu.limits.architecture != 90:
        pytest.skip("needs Hopper")
    a, b = operands()
    dense, selection = (fn.asarray(np.float32(x), device=gpu) for x in (b, np.eye(K, N)))
    x = fn.asarray(a, device=gpu)
    with only(METHODS["two planes"]):
        replay, expected = fn.capture(fn.matmul, x, dense), (x @ dense).numpy()
        np.testing.assert_array_equal(replay(x, selection).numpy(), a[:, :N])
        np.testing.assert_array_equal(replay(x, dense).numpy(), expected)


@pytest.mark.gpu
def test_a_chain_of_overlapping_launches_on_two_streams(gpu):
    a = fn.asarray(noise((1536, 1536), "float32"), device=gpu)
    shift = fn.asarray(np.roll(np.eye(1536, dtype=np.float32), 1, axis=1), device=gpu)
    streams, results = [fn.cuda.Stream(gpu) for _ in range(2)], [a, -a]
    gpu.sync()
    for _ in range(30):
        for i, stream in enumerate(streams):
            with stream:
                results[i] = results[i] @ shift
    gpu.sync()
    for sign, result in zip((1, -1), results, strict=True):
        np.testing.assert_array_equal(result.numpy(), sign * np.roll(a.numpy(), 30, axis=1))


@pytest.mark.gpu
@pytest.mark.parametrize("kind", gemm_accuracy.KINDS)
@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize(
    "shape",
    [(1, 200, 3000, 300), (1, 1024, 1024, 1024), (1, 2049, 4097, 2047), (64, 256, 256, 256)],
)
def test_errors_are_within_those_of_cublas(shape, dtype, kind):
    pytest.importorskip("torch")
    assert max(gemm_accuracy.ratios(kind, shape, dtype)) <= 1
