"""The GPU's kernels that factor a panel in registers, alone and within matrices of real sizes."""

from unittest import mock

import numpy as np
import pytest
import scipy.linalg

import ferrum_numba as fn
from ferrum_numba.linalg import sizes
from tests.comparing import assert_close, in_double, noise, on
from tests.linalg import factor_models as models
from tests.linalg.factor_models import HARD, hard
from tests.linalg.test_factors import DTYPES, NAMES, check, check_lu, check_qr, check_r, run

exhaustive = pytest.mark.exhaustive
PANELS = pytest.mark.parametrize("name", ["lu", "qr"])
FUNCTIONS = {
    "lu": lambda a: fn.linalg.lu_factor(a, check=False)[0],
    "solve": lambda a: fn.linalg.solve(a, a[..., :3], check=False),
    "cholesky": lambda a: fn.linalg.cholesky(a, check=False),
    "qr": lambda a: fn.linalg.qr(a, "r"),
}


@exhaustive
@PANELS
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(70, 5), (300, 20)])
def test_hard_panels(name, shape, dtype, gpu):
    assert "Panel in" in fn.explain(FUNCTIONS[name], on(gpu, noise(shape, dtype))).algorithm
    check(name, HARD, shape, dtype, gpu)


@exhaustive
@PANELS
def test_a_card_without_redux_has_its_panels_in_shared_memory(name, any_gpu):
    check(name, HARD[:1], (70, 5), "float32", any_gpu)


@exhaustive
@PANELS
def test_a_panel_too_tall_for_the_registers_lies_in_a_clusters_shared_memory(name, gpu):
    a = hard("graded", (20001, 3), "float32")
    if gpu.limits.max_cluster > 1:
        assert fn.explain(FUNCTIONS[name], on(gpu, a)).algorithm.count("in a cluster") == 1
    (check_lu if name == "lu" else check_r)(a, gpu)


@exhaustive
def test_the_bands_of_a_tree_are_panels(gpu):
    a = hard("plain", (60001, 11), "float32")
    assert "QrPanel in registers" in fn.explain(FUNCTIONS["qr"], on(gpu, a)).algorithm
    check_r(a, gpu)


def test_each_column_of_a_qr_finds_its_own_scale(gpu):
    a = noise((70, 6), "float32") * np.float32(2.0) ** np.float32([100, -110, 0, 110, 30, -60])
    check_r(a, gpu)


def test_a_panels_columns_that_need_no_reflector_get_none(gpu):
    """But one whose squares all vanish needs one, which turns the sign of its row."""
    a = np.triu(noise((70, 6), "float32"))
    a[:, 2] = 0
    np.testing.assert_array_equal(run(fn.linalg.qr, gpu, a, mode="r"), a[:6])
    a[69, 5] = 1e-35
    assert run(fn.linalg.qr, gpu, a, mode="r")[5, 5] == pytest.approx(-a[5, 5])


@exhaustive
@pytest.mark.parametrize("value", [np.nan, np.inf])
@PANELS
def test_what_is_not_finite_spares_a_panels_earlier_columns(name, value, gpu):
    a = noise((70, 6), "float32")
    clean = run(FUNCTIONS[name], gpu, a)
    a[:, 5] = value
    spoiled = run(FUNCTIONS[name], gpu, a)
    np.testing.assert_array_equal(spoiled[:5, :5], clean[:5, :5])
    assert not np.isfinite(spoiled[5, 5])


@exhaustive
@pytest.mark.parametrize("scale", [1, 2.0**-135, 2.0**120])
def test_equal_rows_cancel_exactly(scale, gpu):
    a = np.tile(np.float32([49, 7, 3]) * np.float32(scale), (70, 1))
    factors, pivots = run(fn.linalg.lu_factor, gpu, a, check=False)
    np.testing.assert_array_equal(factors, np.vstack([a[:1], np.eye(1, 3).repeat(69, 0)]))
    np.testing.assert_array_equal(pivots, range(3))


@exhaustive
@pytest.mark.parametrize("n", [6, 35])
@pytest.mark.parametrize("scale", [1, 2.0**-70, 2.0**58])
def test_exact_roots_are_found_exactly(n, scale, gpu):
    lower = np.float32(scale) * (np.eye(n) * 4 + np.eye(n, k=-1) * 12).astype(np.float32)
    a = (in_double(lower) @ lower.T).astype(np.float32)
    np.testing.assert_array_equal(run(fn.linalg.cholesky, gpu, a), lower)
    np.testing.assert_array_equal(run(fn.linalg.cholesky, gpu, a, upper=True), lower.T)


@exhaustive
def test_a_square_names_the_matrix_that_is_not_definite(gpu):
    a = models.positive_definite(noise((3, 35, 35), "float32")).astype(np.float32)
    a[1, 33, 33] = -1
    with pytest.raises(np.linalg.LinAlgError, match=r"at batch index 1$"):
        run(fn.linalg.cholesky, gpu, a)
    lower = run(fn.linalg.cholesky, gpu, a, check=False)
    assert lower[1, 33, 33] == 0
    assert_close(lower[::2], np.linalg.cholesky(in_double(a[::2])))


@exhaustive
@pytest.mark.parametrize("batch", [1, 3])
def test_rows_below_a_square_are_solved_with_it_or_afterwards(batch, gpu):
    fn.plan_cache.clear()
    with mock.patch.dict(sizes._WIDEST_SQUARE, {4: 64}):
        check("cholesky", HARD[:1], (batch, 203, 203), "float32", gpu)
    fn.plan_cache.clear()


@exhaustive
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n", [5, 13])
def test_inverses_of_small_matrices(n, dtype, gpu):
    a = hard("ill-conditioned", (7, n, n), dtype)
    error = models.solve_error(a, np.eye(n), run(fn.linalg.inv, gpu, a))
    assert error <= 4 * np.finfo(dtype).eps


@exhaustive
def test_a_cholesky_factors_first_columns_are_summed_apart(gpu):
    check("cholesky", HARD[:1], (140, 140), "complex128", gpu)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_choleskys_error_does_not_grow_with_the_depth_of_its_sums(dtype, gpu):
    check("cholesky", HARD[:1], (2100, 2100), dtype, gpu)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["solve", "cholesky"])
@pytest.mark.parametrize("n", [11, 17, 29, 50])
def test_batches_that_fill_the_card(name, n, gpu):
    check(name, HARD[:1], (8 * gpu.limits.sm_count + 3, n, n), "float32", gpu)


@pytest.mark.gpu
@NAMES
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(150, 100, 100), (203, 203), (1301, 1301)], ids=str)
def test_matrices_of_real_sizes(name, shape, dtype, gpu):
    check(name, HARD if shape == (203, 203) else HARD[:1], shape, dtype, gpu)
    a = on(gpu, models.positive_definite(noise(shape, dtype)).astype(dtype))
    np.testing.assert_array_equal(*(FUNCTIONS[name](a).numpy() for _ in range(2)))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("rows", [4001, 8192, 16001, 70001])
def test_panels_of_real_heights(rows, dtype, gpu):
    a = noise((rows, 40), dtype)
    check_lu(a, gpu)
    check_qr(a, gpu)
    if a.real.itemsize == 8:  # in single precision, rounding may decide between two pivots
        pivots = run(fn.linalg.lu_factor, gpu, a, check=False)[1]
        np.testing.assert_array_equal(pivots, scipy.linalg.lu_factor(a)[1])
