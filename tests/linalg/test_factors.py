"""Backward errors against LAPACK's in the same precision, on each way that a matrix is factored."""

import contextlib
import warnings
from unittest import mock

import numpy as np
import pytest
import scipy.linalg

import ferrum_numba as fn
from ferrum_numba.linalg import reflectors, sizes
from ferrum_numba.linalg.factors import definite, lu, orthogonal
from ferrum_numba.linalg.onchip import room
from tests.comparing import assert_close, in_double, noise, on, on_host
from tests.linalg import factor_models as models
from tests.linalg.factor_models import HARD, hard

DTYPES = ("float32", "float64", "complex64", "complex128")
exhaustive = pytest.mark.exhaustive


def run(function, device, *arrays, **options):
    results = function(*(on(device, x) for x in arrays), **options)
    return tuple(map(on_host, results)) if isinstance(results, tuple) else on_host(results)


def assert_like_lapack(ours, theirs, dtype):
    assert ours <= 4 * max(theirs, np.finfo(dtype).eps)


def check_lu(a, device):
    factors, pivots = run(fn.linalg.lu_factor, device, a, check=False)
    with warnings.catch_warnings(action="ignore", category=scipy.linalg.LinAlgWarning):
        theirs = models.lu_error(a, *scipy.linalg.lu_factor(a))
    assert_like_lapack(models.lu_error(a, factors, pivots), theirs, a.dtype)
    assert np.abs(np.tril(factors, -1)).max() <= (1.415 if a.dtype.kind == "c" else 1)


def check_solve(a, device, columns=2):
    b = (in_double(a) @ noise((*a.shape[:-1], columns), a.dtype, 1)).astype(a.dtype)
    theirs = models.solve_error(a, b, scipy.linalg.lu_solve(scipy.linalg.lu_factor(a), b))
    ours = models.solve_error(a, b, run(fn.linalg.solve, device, a, b))
    assert_like_lapack(ours, theirs, a.dtype)


def check_cholesky(a, device):
    lower = run(fn.linalg.cholesky, device, np.where(np.tri(a.shape[-1]), a, np.nan))
    theirs = models.cholesky_error(a, scipy.linalg.cholesky(a, lower=True))
    assert_like_lapack(models.cholesky_error(a, lower), theirs, a.dtype)
    assert not np.triu(lower, 1).any()


def check_qr(a, device):
    q, r = run(fn.linalg.qr, device, a)
    theirs = models.qr_error(a, *scipy.linalg.qr(a, mode="economic"))
    assert_like_lapack(models.qr_error(a, q, r), theirs, a.dtype)
    assert not np.tril(r, -1).any()


def check(name, kinds, shape, dtype, device):
    """The kinds are one batch, but a single matrix stays single, since that has other kernels."""
    kinds = [kind for kind in kinds if (name, kind) != ("solve", "rank-deficient")]
    matrices = [hard(kind, shape, dtype, hermitian=name == "cholesky") for kind in kinds]
    checks = {"lu": check_lu, "solve": check_solve, "cholesky": check_cholesky, "qr": check_qr}
    for a in matrices if len(shape) == 2 else [np.concatenate(matrices)]:
        checks[name](a, device)


@contextlib.contextmanager
def in_narrow_blocks():
    """Small matrices take the steps of large ones, which the interpreter could not afford."""
    with contextlib.ExitStack() as stack:
        for module, answers in (
            (lu, {"is_small": False, "panel_width": 8}),
            (definite, {"holds_square": False, "square_width": 8}),
            (reflectors, {"is_small": False, "panel_width": 4, "reflectors_at_once": 8}),
            (orthogonal, {"is_small": False}),
        ):
            for name, value in answers.items():
                stack.enter_context(mock.patch.object(module, name, return_value=value))
        stack.callback(fn.plan_cache.clear)
        fn.plan_cache.clear()
        yield


NAMES = pytest.mark.parametrize("name", ["lu", "solve", "cholesky", "qr"])
EVERY_DTYPE = pytest.mark.parametrize(
    "dtype", [DTYPES[0], *(pytest.param(x, marks=exhaustive) for x in DTYPES[1:])]
)
CPU = fn.devices()[-1]


@NAMES
@EVERY_DTYPE
@pytest.mark.parametrize(
    "n", [6, *(pytest.param(n, marks=exhaustive) for n in (2, 16, 19, 32, 35))]
)
def test_batches_of_hard_matrices(name, n, dtype, device):
    check(name, HARD, (3, n, n), dtype, device)


@NAMES
@EVERY_DTYPE
@pytest.mark.parametrize("n", [30, 150])
def test_single_hard_matrices_on_the_cpu(name, n, dtype):
    check(name, HARD, (n, n), dtype, CPU)


@pytest.mark.parametrize("name", ["solve", "cholesky", pytest.param("qr", marks=exhaustive)])
@EVERY_DTYPE
def test_the_steps_of_large_matrices_on_a_gpu(name, dtype, gpu):
    with in_narrow_blocks():
        check(name, HARD[:1], (2, 18, 18), dtype, gpu)


@exhaustive
@pytest.mark.parametrize("name", ["lu", "qr"])
@pytest.mark.parametrize("shape", [(2, 21, 9), (2, 9, 21), (90, 70), (70, 90)])
def test_blocks_of_oblong_matrices(name, shape, device):
    with in_narrow_blocks() if len(shape) > 2 else contextlib.nullcontext():
        check(name, HARD[2:3], shape, "float32", device)


@pytest.mark.parametrize("name", ["lu", "qr"])
@EVERY_DTYPE
def test_a_tall_panel_lies_across_a_cluster(name, dtype, gpu):
    shape = 7001 * 4 // np.dtype(dtype).itemsize, 8
    function = fn.linalg.lu_factor if name == "lu" else fn.linalg.qr
    explained = fn.explain(function, fn.empty(shape, dtype=dtype, device=gpu))
    assert ("a cluster" in explained.algorithm) == (gpu.limits.max_cluster > 1)
    (check_lu if name == "lu" else check_r)(hard("graded", shape, dtype), gpu)


def check_r(a, device):
    exact = np.linalg.qr(in_double(a), "r")
    scale = np.abs(exact).max(-2, keepdims=True)
    assert_close((run(fn.linalg.qr, device, a, mode="r") / scale).astype(a.dtype), exact / scale)


@exhaustive
def test_a_panel_too_tall_for_the_chip_lies_in_scratch(any_gpu):
    rows = any_gpu.limits.shared_per_block * any_gpu.limits.max_cluster // (3 * 8) + 1
    a = noise((rows, 3), "float64")
    assert "scratch" in fn.explain(fn.linalg.lu_factor, on(any_gpu, a), check=False).algorithm
    check_lu(a, any_gpu)


@contextlib.contextmanager
def in_low_bands():
    with (
        in_narrow_blocks(),
        mock.patch.object(reflectors, "tree_sizes", return_value=sizes.TreeSizes(4, 12, 12)),
        mock.patch.object(reflectors, "panel_shape", return_value=None),
        mock.patch.object(reflectors, "holds_panel", return_value=False),
    ):
        yield


@EVERY_DTYPE
@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=exhaustive)])
def test_qr_by_a_tree_has_lapacks_accuracy_and_signs(place, dtype):
    device = next(each for each in fn.devices() if each.type == place)
    with in_low_bands():
        check("qr", HARD, (1, 83, 7), dtype, device)
        check_r(hard("plain", (5, 83, 7), dtype), device)


@exhaustive
def test_a_matrix_too_tall_for_the_cache_takes_the_tree():
    a = noise((300_000, 5), "float64")
    assert "Reconstruct" in fn.explain(fn.linalg.qr, a).algorithm
    check_qr(a, CPU)


@NAMES
@EVERY_DTYPE
@pytest.mark.parametrize("n", [3, *(pytest.param(n, marks=exhaustive) for n in (1, 4))])
def test_many_tiny_matrices_are_unrolled(name, n, dtype, device):
    a = on(device, np.ones((165, n, n), dtype))
    assert "unrolled" in fn.explain(fn.linalg.cholesky, a).algorithm
    check(name, HARD if n > 1 else HARD[2:], (45, n, n), dtype, device)


@pytest.mark.parametrize("n", [6, pytest.param(40, marks=exhaustive)])
def test_the_first_of_equal_pivots_is_taken(n, device):
    """A triangle of ones, with its rows shuffled, ties at every step and is factored exactly."""
    rows = np.random.default_rng(0).permuted(np.tile(np.arange(n), (15, 1)), axis=1)
    a = np.tri(n, dtype=np.float32)[rows]
    for ours, theirs in zip(
        run(fn.linalg.lu_factor, device, a, check=False), scipy.linalg.lu_factor(a), strict=True
    ):
        np.testing.assert_array_equal(ours, theirs)


def spoiled(n, batch=(2, 3)):
    """Positive definite, but for a matrix with a row and a column of zeros."""
    a = models.positive_definite(noise((*batch, n, n), "float32")).astype(np.float32)
    a[1, 2, n - 2] = a[1, 2, :, n - 2] = 0
    return a, noise((*batch, n, 2), "float32")


FAILING = {
    "solve": (fn.linalg.solve, 2, "Singular matrix"),
    "inv": (fn.linalg.inv, 1, "Singular matrix"),
    "cholesky": (fn.linalg.cholesky, 1, "not positive definite"),
    "solve_triangular": (fn.linalg.solve_triangular, 2, "singular matrix.*"),
}


@pytest.mark.parametrize("name", FAILING)
@pytest.mark.parametrize("blocked", [False, pytest.param(True, marks=exhaustive)])
def test_a_failure_names_its_matrix_and_spares_the_others(name, blocked, device):
    function, inputs, message = FAILING[name]
    arrays = spoiled(18 if blocked else 6)[:inputs]
    options = {"check_finite": False} if name == "solve_triangular" else {}
    with in_narrow_blocks() if blocked else contextlib.nullcontext():
        with pytest.raises(np.linalg.LinAlgError, match=message + r" at batch index \(1, 2\)$"):
            run(function, device, *arrays, **options)
        unchecked = run(function, device, *arrays, check=False)
    model = getattr(np.linalg, name, scipy.linalg.solve_triangular)
    assert_close(unchecked[0], model(*(in_double(x[0]) for x in arrays)))
    assert not np.isfinite(unchecked[1, 2]).all()


def test_the_exception_is_numpys():
    assert fn.linalg.LinAlgError is np.linalg.LinAlgError
    with pytest.raises(np.linalg.LinAlgError, match=r"^Singular matrix$"):
        fn.linalg.inv(np.float32([[49, 1], [49, 1]]))
    with pytest.raises(np.linalg.LinAlgError, match=r"batch index 0 and 2 more$"):
        fn.linalg.cholesky(-np.ones((3, 1, 1), np.float32))


def test_lu_factor_warns_of_a_singular_matrix():
    a, _ = spoiled(6)
    with pytest.warns(scipy.linalg.LinAlgWarning, match=r"batch index \(1, 2\)"):
        assert models.lu_error(a, *fn.linalg.lu_factor(a)) < 1e-6


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_what_is_not_finite_stays_in_its_matrix_and_its_columns(value, device):
    a = models.needs_pivots(noise((15, 6, 6), "float32"))
    clean, _ = run(fn.linalg.lu_factor, device, a, check=False)
    a[4, 1, 5] = value
    factors, _ = run(fn.linalg.lu_factor, device, a, check=False)
    assert not np.isfinite(factors[4, 5, 5])
    factors[4, 5, 5] = clean[4, 5, 5]  # row 1 is the last to be a pivot's
    np.testing.assert_array_equal(factors, clean)


def test_check_finite():
    a, b = np.eye(3, dtype=np.float32), np.float32([1, np.inf, 2])
    with pytest.raises(ValueError, match="b must not contain infs or NaNs"):
        fn.linalg.solve_triangular(a, b)
    assert fn.linalg.solve_triangular(a, b, check_finite=False)[2] == 2
    with pytest.raises(ValueError, match="c must not contain"):
        fn.linalg.cho_solve((np.diag(b), True), b[:, None][:, :0])


@pytest.mark.parametrize("n", [6, 100])
def test_a_determinant_overflows_only_if_the_whole_product_does(n):
    values = np.repeat(np.float32([2.0**100, -(2.0**-100)]), n // 2)
    assert fn.linalg.det(np.diag(values)) == (-1) ** (n // 2)
    sign, logarithm = fn.linalg.slogdet(np.diag(np.abs(values).max().repeat(n))[::-1])
    assert (sign, logarithm) == ((-1) ** (n // 2), pytest.approx(100 * n * np.log(2)))
    values[1] = 0
    assert tuple(fn.linalg.slogdet(np.diag(values))) == (0, -np.inf)


def test_columns_that_need_no_reflector_get_none():
    a = np.triu(noise((5, 5), "float32"))
    a[:, 2] = 0
    q, r = fn.linalg.qr(a)
    np.testing.assert_array_equal(q, np.eye(5))
    np.testing.assert_array_equal(r, a)


@pytest.mark.parametrize("shape", [(0, 0), (2, 0, 0), (0, 3, 3), (3, 0), (2, 0, 3)])
def test_empty_matrices(shape):
    a = np.ones(shape, np.float32)
    calls = [("qr", a, mode) for mode in ("reduced", "complete", "r", "raw")]
    if shape[-1] == shape[-2]:
        calls += [(name, a) for name in ("inv", "cholesky", "det", "slogdet")]
        calls += [("solve", a, a), ("matrix_power", a, -2), ("matrix_power", a, 0)]
    for name, *arguments in calls:
        results = (getattr(library, name)(*arguments) for library in (fn.linalg, np.linalg))
        for ours, theirs in zip(
            *(x if isinstance(x, tuple) else [x] for x in results), strict=True
        ):
            np.testing.assert_array_equal(ours, theirs, strict=True)


def test_a_matrix_larger_than_memory_is_refused_at_once():
    n = int(fn.devices()[-1].memory_bytes ** 0.5)
    with pytest.raises(MemoryError, match="needs"):
        fn.linalg.det(np.broadcast_to(1.0, (n, n)))


@exhaustive
@NAMES
def test_a_warp_takes_a_few_more_rows_than_it_has_lanes(name, gpu):
    check(name, HARD[:1], (8 * gpu.limits.sm_count, 34, 34), "float32", gpu)


@exhaustive
def test_a_cluster_takes_lapacks_pivots(gpu):
    """The first is in place already, and the second column ties throughout."""
    a = noise((1030, 9), "float32")
    a[:, 1], a[0] = 1, 9 * np.eye(9)[0]
    factors, pivots = run(fn.linalg.lu_factor, gpu, a, check=False)
    np.testing.assert_array_equal(pivots, scipy.linalg.lu_factor(a)[1])
    assert models.lu_error(a, factors, pivots) < 1e-6


@exhaustive
@pytest.mark.parametrize(("nbytes", "dtype"), [(16, "complex128"), (64, "float32")])
@pytest.mark.parametrize("shape", [(37, 9, 9), (70, 70)])
def test_other_widths_of_vector(shape, nbytes, dtype):
    fn.plan_cache.clear()
    with mock.patch.object(room, "vector_bytes", return_value=nbytes):
        for name in ("lu", "solve", "cholesky", "qr"):
            check(name, HARD[:1], shape, dtype, CPU)
    fn.plan_cache.clear()


def test_a_deep_update_of_choleskys_is_two_products():
    with in_narrow_blocks(), mock.patch.object(definite, "_WORTH_TWO_PRODUCTS", 16):
        check("cholesky", HARD[:1], (70, 70), "float32", CPU)


def test_numpys_deprecated_modes_of_qr():
    a = noise((5, 3), "float32")
    with pytest.warns(DeprecationWarning, match="deprecated"):
        economic, full = fn.linalg.qr(a, "economic"), fn.linalg.qr(a, "full")
    np.testing.assert_array_equal(economic, fn.linalg.qr(a, "raw")[0].T)
    np.testing.assert_array_equal(full.Q, fn.linalg.qr(a).Q)


@exhaustive
@pytest.mark.parametrize("columns", [2, 40])
def test_a_pivot_out_of_range_exchanges_nothing(columns, device):
    factors, b = (
        models.needs_pivots(noise((6, 6), "float32"))[[2, 3, 4, 5, 0, 1]],
        noise((6, columns), "float32"),
    )
    pivots = np.int32([3, -7, 0, 1 << 30, 6, 2])
    x = fn.linalg.lu_solve((on(device, factors), on(device, pivots)), on(device, b), check=False)
    assert_close(x, scipy.linalg.lu_solve((in_double(factors), [3, 1, 0, 3, 4, 2]), b))


def test_a_small_batch_is_one_launch_that_can_be_captured(gpu):
    a, b = models.needs_pivots(noise((15, 6, 6), "float32")), noise((15, 6, 2), "float32")
    assert fn.explain(fn.linalg.solve, on(gpu, a), on(gpu, b)).launches == 1
    graph = fn.capture(lambda a, b: fn.linalg.solve(a, b, check=False), on(gpu, a), on(gpu, -b))
    assert_close(graph(on(gpu, a), on(gpu, b)), np.linalg.solve(in_double(a), b))
