"""Eigenvalues and singular values, by their backward errors beside LAPACK's."""

from functools import partial

import numpy as np
import pytest
import scipy.linalg
from numpy.linalg import LinAlgError

import ferrum_numba as fn
from ferrum_numba.linalg.onchip import unrolled
from ferrum_numba.linalg.spectra import decompositions, dividing, reduction, resident, small
from tests.comparing import in_double, noise, on, on_host
from tests.linalg.spectra_checks import adjoint, eigh_errors, errors, hard_matrices, lapack_errors

CPU = fn.devices()[-1]
DTYPES = ("float32", "float64", "complex64", "complex128")
exhaustive = pytest.mark.exhaustive


@pytest.fixture
def blocked(monkeypatch):
    """Small matrices go the way of large ones, with several panels and several blocks.

    The end of each is reduced in shared memory.
    """
    for name, value in {"_PANELS_ON_GPU": [4], "_ROWS_FOR_ONE_BLOCK": 14}.items():
        monkeypatch.setattr(reduction, name, value)
    for name, value in {"_ROWS_ALONE": 0, "_ROWS_FOR_A_BLOCK": 4, "_THREADS": 64}.items():
        monkeypatch.setattr(resident, name, value)
    monkeypatch.setattr(reduction, "can_reside", lambda _, columns, *others: columns < 12)
    monkeypatch.setattr(small, "_LARGEST", 0)
    fn.plan_cache.clear()
    yield
    fn.plan_cache.clear()


def check(device, shape, dtype, hermitian, algorithm, only=None, values_alone=False):
    """Within three times LAPACK's error, or what it may reach on such a matrix by chance.

    Sums of equal terms round alike, so for a constant matrix that is proportional to its size.
    """
    named = hard_matrices(*shape, dtype, hermitian)
    names, function = only or list(named), fn.linalg.eigh if hermitian else fn.linalg.svd
    a = np.stack([named[name] for name in names])
    assert algorithm in fn.explain(function, on(device, a)).algorithm
    results = [on_host(x) for x in function(on(device, a))]
    found = (eigh_errors if hermitian else errors)(a, *results)
    for name, ours, theirs in zip(names, found, lapack_errors(a, hermitian), strict=True):
        chance = max(shape) if name == "ones" else np.sqrt(max(shape))
        assert (ours <= 3 * np.maximum(theirs, 2 + chance)).all(), f"{name}: {ours}, {theirs}"
    values = results[not hermitian]
    assert (np.diff(values if hermitian else -values) >= 0).all()
    assert hermitian or (values >= 0).all()
    if values_alone:
        alone = (fn.linalg.eigvalsh if hermitian else fn.linalg.svdvals)(on(device, a))
        bound = 6 * (2 + np.sqrt(max(shape))) * np.finfo(dtype).eps * abs(values).max(-1)
        assert (abs(on_host(alone) - values).max(-1) <= bound).all()


def check_either(device, shape, dtype, on_chip, **options):
    """A shape with one size is Hermitian."""
    hermitian = len(shape) == 1
    algorithm = "divide" if not on_chip else "Eigenvalues" if hermitian else "SingularValues"
    check(device, shape * (1 + hermitian), dtype, hermitian, algorithm, **options)


def by_default(dtype):
    return [each if each == dtype else pytest.param(each, marks=exhaustive) for each in DTYPES]


@pytest.mark.parametrize("dtype", by_default("float64"))
@pytest.mark.parametrize(
    "shape", [(1,), (2,), (7,), (33,), (1, 1), (2, 2), (9, 7), (5, 30)], ids=str
)
def test_small_matrices(shape, dtype):
    check_either(CPU, shape, dtype, True, values_alone=True)


@pytest.mark.parametrize("dtype", by_default("float32"))
@pytest.mark.parametrize("shape", [(65,), (100,), (80, 70), (66, 90)], ids=str)
def test_large_matrices(shape, dtype):
    check_either(CPU, shape, dtype, False, values_alone=True)


@exhaustive
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(128,), (257,), (200, 70), (70, 150), (256, 256)], ids=str)
def test_larger_matrices(shape, dtype):
    check_either(CPU, shape, dtype, False, values_alone=True)


@pytest.mark.parametrize(
    ("n", "dtype"),
    [
        (3, "complex64"),
        *(
            pytest.param(*each, marks=exhaustive)
            for each in [(2, "f4"), (8, "f4"), (5, "f8"), (4, "c16")]
        ),
    ],
)
def test_many_tiny_hermitian_matrices(n, dtype, device, monkeypatch):
    monkeypatch.setattr(unrolled, "_WORTH_COMPILING", 2)
    fn.plan_cache.clear()
    check(device, (n, n), dtype, True, "Jacobi")
    a = noise((3, n, n), dtype).astype(dtype)
    a[1, 0, 1] = np.inf
    w, v = map(on_host, fn.linalg.eigh(on(device, a), "U", check=False))
    fn.plan_cache.clear()
    assert np.isnan(w[1]).all()
    assert np.isnan(v[1]).all()
    wanted = np.linalg.eigh(a[::2], "U")
    np.testing.assert_allclose(w[::2], wanted.eigenvalues, atol=1e-5)
    np.testing.assert_allclose(
        abs(adjoint(v[::2]) @ wanted.eigenvectors), [np.eye(n)] * 2, atol=1e-4
    )


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((6,), "complex64"),
        *(
            pytest.param(shape, dtype, marks=exhaustive)
            for shape in [(1,), (13,), (7, 5), (3, 12)]
            for dtype in ("float32", "complex128")
        ),
    ],
    ids=str,
)
def test_small_matrices_on_a_gpu(shape, dtype, gpu):
    check_either(gpu, shape, dtype, True)


@exhaustive
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("shape", [(2,), (19,), (37,), (20, 17), (30, 35)], ids=str)
def test_large_matrices_on_a_gpu(shape, dtype, gpu, blocked):
    check_either(gpu, shape, dtype, False, only=["noise", "repeated"])


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(50,), (130,), (259,), (150, 130), (140, 200)], ids=str)
def test_batches_of_large_matrices_on_a_card(shape, dtype, gpu):
    check_either(gpu, shape, dtype, False, values_alone=True)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n", [200, 1000, 2049, 2900])
@pytest.mark.parametrize("hermitian", [True, False])
def test_a_matrix_that_the_whole_card_shares(hermitian, n, dtype, gpu):
    """Its errors are measured on a few random vectors."""
    a, probes = noise((n, n), dtype), noise((n, 8), "f8", 1)
    a, function = (a + adjoint(a), fn.linalg.eigh) if hermitian else (a, fn.linalg.svd)
    results, again = ([*map(on_host, function(on(gpu, a)))] for _ in range(2))
    np.testing.assert_equal(results, again)
    u, s, vh = (results[1], results[0], adjoint(results[1])) if hermitian else results
    misses = [adjoint(q) @ (q @ probes) - probes for q in (u, vh)]
    misses.append((a @ probes - u @ (s[:, None] * (vh @ probes))) / abs(s).max())
    bound = 2 * np.sqrt(n) * np.finfo(dtype).eps * np.linalg.norm(probes)
    assert (np.linalg.norm(misses, axis=(1, 2)) <= bound).all()


@pytest.mark.gpu
def test_blocks_that_wait_for_each_other_in_graphs_and_on_several_streams(gpu):
    a, values = on(gpu, noise((1000, 1000), "f4")), partial(fn.linalg.eigvalsh, check=False)
    expected, graph, found = values(a).numpy(), fn.capture(values, a), []
    for function in (values, graph) * 4:
        with fn.cuda.Stream(gpu):
            found.append(function(a))
    for each in found:
        np.testing.assert_array_equal(each.numpy(), expected)


@exhaustive
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_crews_take_the_matrices_of_a_batch_in_turn(dtype, gpu, monkeypatch):
    monkeypatch.setattr(resident, "_most_rows", lambda *_: 40)
    monkeypatch.setattr(resident, "_THREADS", 64)
    fn.plan_cache.clear()
    a = noise((gpu.limits.sm_count // 2 + 1, 67, 67), dtype)
    expected = np.linalg.eigvalsh(a)
    bound = 12 * np.finfo(dtype).eps * abs(expected).max()
    np.testing.assert_allclose(on_host(fn.linalg.eigvalsh(on(gpu, a))), expected, atol=bound)
    fn.plan_cache.clear()


def test_large_matrices_on_a_gpu_without_vectors(gpu, blocked):
    """Their first and last elements still go through every phase of a merge but the product."""
    a = hard_matrices(17, 17, "float32", hermitian=True)["repeated"]
    values = fn.linalg.eigvalsh(on(gpu, a)).numpy()
    np.testing.assert_allclose(values, np.linalg.eigvalsh(a), atol=24 * np.finfo("f4").eps)


@exhaustive
def test_without_a_check_it_can_be_captured(gpu, blocked):
    a, b = (noise((17, 17), "f4", seed) for seed in range(2))
    graph = fn.capture(lambda x: fn.linalg.eigvalsh(x, check=False), on(gpu, a))
    for x in (a, b):
        np.testing.assert_array_equal(
            graph(on(gpu, x)).numpy(), fn.linalg.eigvalsh(on(gpu, x)).numpy()
        )


@pytest.mark.parametrize("shape", [(75,), (80, 70)], ids=str)
def test_threads_share_a_matrix(shape, monkeypatch):
    monkeypatch.setattr(reduction, "thread_count", lambda: 3)
    monkeypatch.setattr(reduction, "_BYTES_FOR_A_THREAD", 1024)
    fn.plan_cache.clear()
    check_either(CPU, shape, "float32", False, only=["noise"])
    fn.plan_cache.clear()


@pytest.mark.parametrize("shape", [(200_000, 3), (20_000, 3), (9, 1500, 3)], ids=str)
@pytest.mark.parametrize("constant", [False, True])
def test_the_long_sums_of_a_tall_matrix_round_no_worse_than_lapacks(shape, constant):
    a = np.ones(shape, "f4") if constant else np.random.default_rng(0).random(shape, "f4")
    ours, theirs = (
        errors(a, *svd(a, full_matrices=False)).max() for svd in (fn.linalg.svd, scipy.linalg.svd)
    )
    assert ours <= 2 * max(theirs, 3)


@exhaustive
@pytest.mark.parametrize("shape", [(100, 3), (1500, 3)], ids=str)
def test_tall_matrices_on_a_gpu(shape, gpu):
    a = np.stack([np.ones(shape, "f4"), np.random.default_rng(0).random(shape, "f4")])
    ours = errors(a, *map(on_host, fn.linalg.svd(on(gpu, a), full_matrices=False)))
    theirs = errors(a, *scipy.linalg.svd(a, full_matrices=False))
    assert (ours <= 3 * np.maximum(theirs, 2 + np.sqrt(shape[0]))).all()


@pytest.mark.parametrize("shape", [(75,), (80, 70)], ids=str)
@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=exhaustive)])
def test_vectors_are_merged_in_pieces_and_in_place(shape, place, monkeypatch):
    device = next(each for each in fn.devices() if each.type == place)
    monkeypatch.setattr(dividing, "_WORTH_PIECES", (0, 0))
    fn.plan_cache.clear()
    check_either(
        device, shape, "float32", False, only=["noise", "repeated"][: 1 + (place == "cpu")]
    )
    fn.plan_cache.clear()


@pytest.mark.parametrize(("name", "operands"), [("eigh", 2), ("svd", 3)])
@pytest.mark.parametrize(
    "shape",
    [(161, 161), (14, 200, 200), *(pytest.param((n, n), marks=exhaustive) for n in (1001, 2048))],
    ids=str,
)
def test_scratch_is_at_most_twice_the_operands(name, operands, shape, device):
    a = fn.empty(shape, dtype="f4", device=device)
    assert fn.explain(getattr(fn.linalg, name), a).scratch_bytes <= 2 * operands * a.nbytes


@pytest.mark.parametrize(("name", "operands"), [("svd", 3), ("svdvals", 1), ("pinv", 2)])
def test_a_large_batch_needs_no_more_scratch_either(name, operands, gpu):
    a = fn.empty((4000, 65, 65), dtype="f4", device=gpu)
    for check in (True, False):
        found = fn.explain(getattr(fn.linalg, name), a, check=check)
        assert found.scratch_bytes <= 2 * operands * a.nbytes


def test_a_batch_in_pieces(monkeypatch):
    monkeypatch.setattr(decompositions, "_BYTES_WORTH_PIECES", 0)
    fn.plan_cache.clear()
    check_either(CPU, (70,), "float32", False)
    a = noise((1, 7, 2, 5, 4), "f8")
    for rcond in (0.2, np.array([0.1, 0.5])):
        np.testing.assert_allclose(fn.linalg.pinv(a, rcond), np.linalg.pinv(a, rcond), atol=1e-13)
    fn.plan_cache.clear()


@pytest.mark.parametrize(("n", "dtype"), [(5, "f8"), (70, "f4")])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_matrix_that_is_not_finite(n, dtype, bad):
    a = noise((9, n, n), dtype)
    spoiled = a.copy()
    spoiled[4, 3, 1] = bad
    for function in (fn.linalg.eigh, fn.linalg.svd):
        with pytest.raises(LinAlgError, match="did not converge at batch index 4"):
            function(spoiled)
        for ours, clean in zip(function(spoiled, check=False), function(a), strict=True):
            assert np.isnan(ours[4]).all()
            np.testing.assert_array_equal(np.delete(ours, 4, 0), np.delete(clean, 4, 0))


@pytest.mark.parametrize(
    ("n", "dtype"),
    [(5, "f8"), (70, "f4"), *(pytest.param(n, "c8", marks=exhaustive) for n in (5, 70))],
)
def test_only_one_triangle_is_read(n, dtype):
    a = noise((n, n), dtype)
    full = a + adjoint(a)
    lower = np.where(np.tri(n, dtype=bool), full, np.nan)
    np.einsum("ii->i", lower)[...] = full.diagonal() + (a - a.real).diagonal()
    for given, triangle in ((lower, "L"), (adjoint(lower), "U")):
        assert eigh_errors(full, *fn.linalg.eigh(given, triangle)).max() < 3 * (2 + np.sqrt(n))


@pytest.mark.parametrize(("n", "dtype"), [(5, "f8"), (70, "f4")])
def test_a_diagonal_matrix_keeps_its_eigenvalues_exactly(n, dtype):
    values = np.logspace(-12, 3, n).astype(dtype)
    np.testing.assert_array_equal(fn.linalg.eigvalsh(np.diag(values[::-1])), values)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_singular_matrix_is_known_in_either_precision(dtype):
    a, b = np.arange(12, dtype=dtype).reshape(4, 3), np.array([1, 0, 2, 5], dtype)
    assert fn.linalg.matrix_rank(a) == 2
    assert fn.linalg.cond(a) > 1e15
    np.testing.assert_allclose(fn.linalg.pinv(a), np.linalg.pinv(a), atol=2 * np.finfo(dtype).eps)
    for ours, theirs in zip(fn.linalg.lstsq(a, b), np.linalg.lstsq(a, b), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=64 * np.finfo(dtype).eps, strict=True)


def conditioned(shape, dtype, least):
    """Two matrices, of which the second has singular values from 1 down to `least`."""
    u, _, vh = np.linalg.svd(a := noise((2, *shape), dtype), full_matrices=False)
    a[1] = u[1] * np.geomspace(1, least, min(shape)) @ vh[1]
    return a


def assert_alike(ours, theirs, error):
    """Each matrix or vector of a batch, beside its own largest element."""
    for x, y in zip(on_host(ours), theirs, strict=True):
        np.testing.assert_allclose(x, y, 0, error * np.max(abs(y), initial=0), strict=True)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def quick_device(request):
    """The interpreter is too slow for matrices that leave the chip."""
    return next(each for each in fn.devices() if each.type == request.param)


@pytest.mark.parametrize("dtype", by_default("float32"))
@pytest.mark.parametrize("shape", [(90, 67), (67, 67), (66, 81)], ids=str)
@pytest.mark.parametrize(
    ("least", "rcond"), [(0.1, 1e-15), (2e-4, 1e-15), (1e-6, 1e-15), (1e-3, 0.0107), (0, 1e-13)]
)
def test_full_rank_is_not_taken_for_granted(least, rcond, shape, dtype, quick_device):
    a, b = conditioned(shape, dtype, least or 0.1), noise((2, shape[0], 3), dtype, 1)
    if not least:
        a[1, 1], a[1, :, 1] = a[1, 0], a[1, :, 0]
        a[1, 1, 1] = a[1, 0, 0]
    error = np.finfo(dtype).eps + 200 * np.finfo("f8").eps / min(least or 1, 1e-3)
    there = on(quick_device, a), on(quick_device, b)
    inverse = np.linalg.pinv(in_double(a), rcond).astype(dtype)
    assert_alike(fn.linalg.pinv(there[0], rcond), inverse, 2 * error)
    x, residuals, ranks, values = fn.linalg.lstsq(*there, rcond)
    wanted = [*zip(*map(np.linalg.lstsq, a, b, [rcond] * 2), strict=True)]
    np.testing.assert_array_equal(on_host(ranks), wanted[2])
    assert_alike(x, wanted[0], 2 * error)
    assert_alike(residuals, [wanted[1][1]] * 2 if not wanted[1][1].size else wanted[1], 2 * error)
    if least:
        np.testing.assert_allclose(on_host(values), wanted[3], rtol=2 * error)


def test_a_large_matrix_that_is_not_finite_has_no_inverse(quick_device):
    a = noise((70, 66), "f4")
    a[3, 5] = np.nan
    for function in (fn.linalg.pinv, lambda a: fn.linalg.lstsq(a, a[:, 0])):
        with pytest.raises(LinAlgError, match="did not converge"):
            function(on(quick_device, a))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(1024, 1024), (1200, 3000)], ids=str)
def test_scratch_of_an_inverse_with_full_rank(shape, dtype, device):
    a = fn.empty(shape, dtype=dtype, device=device)
    assert fn.explain(fn.linalg.pinv, a).scratch_bytes <= 4 * a.nbytes


@pytest.mark.parametrize("p", [None, 1, "fro", "nuc"])
def test_a_singular_matrix_has_an_infinite_condition(p):
    a = np.array([np.zeros((2, 2)), [[1, 0], [0, 0]], np.eye(2)])
    np.testing.assert_allclose(fn.linalg.cond(a, p), [np.inf, np.inf, np.linalg.cond(a[2], p)])


@pytest.mark.parametrize("order", [2, 3, -2, 0.5])
@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_norms_neither_overflow_nor_vanish(order, scale):
    x = noise((3, 7), "f8")
    found = fn.linalg.norm(x * scale, order, 1)
    np.testing.assert_allclose(found, np.linalg.norm(x, order, 1) * scale, rtol=1e-14)


@pytest.mark.parametrize("order", [0, 1, 2, 3, -2, np.inf, -np.inf])
def test_norms_of_special_values(order):
    x = np.array([[0, 0], [0, 1], [np.inf, 1], [np.nan, 1], [np.inf, np.nan], [np.inf, -np.inf]])
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(fn.linalg.norm(x, order, 1), np.linalg.norm(x, order, 1))


def test_a_vector_crossed_with_itself_is_exactly_zero(device):
    x = on(device, noise((5, 3), "f8"))
    assert not on_host(fn.linalg.cross(x, x)).any()


def test_multi_dot_takes_the_cheapest_order():
    """Any other needs a terabyte."""
    column = np.broadcast_to(1.0, (1 << 19, 1))
    assert fn.linalg.multi_dot([column, column.T, column])[-1] == 1 << 19
