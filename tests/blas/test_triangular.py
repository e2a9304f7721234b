"""Triangular solves and products: the recursion, each kernel's forms, and BLAS's rules."""

import itertools

import numpy as np
import pytest
import scipy.linalg

import ferrum_numba as fn
from ferrum_numba import blas
from tests.blas import level_models as models
from tests.comparing import assert_close, in_double, noise, on, on_host

SOLVE_AND_MULTIPLY = pytest.mark.parametrize("name", ["trsm", "trmm"])


def triangle(shape, dtype):
    return models.well_conditioned(noise(shape, dtype, seed=1))


def with_nan_where_unused(a, lower=False, unit_diagonal=False, **_):
    used = np.tri(a.shape[-1], k=-unit_diagonal, dtype=bool)
    return np.where(used if lower else used.T, a, np.nan).astype(a.dtype)


def check(name, device, a, b, **flags):
    result = getattr(blas, name)(
        on(device, with_nan_where_unused(a, **flags)), on(device, b), **flags
    )
    assert result.dtype == np.result_type(a, b)
    assert_close(
        result, getattr(models, name)(in_double(a), in_double(b), **flags), terms=a.shape[-1]
    )


def exhaustive(*values):
    return pytest.param(*values, marks=pytest.mark.exhaustive)


@SOLVE_AND_MULTIPLY
def test_every_combination_of_flags(name, device):
    a, b = triangle((2, 7, 7), "c8"), noise((7, 7), "c8")
    flags = {
        "side": ("left", "right"),
        "lower": (False, True),
        "trans": "NTC",
        "unit_diagonal": (False, True),
    }
    for values in itertools.product(*flags.values()):
        check(name, device, a, b, **dict(zip(flags, values, strict=True)))


@pytest.mark.parametrize(
    ("name", "n", "dtype", "flags"),
    [
        ("trsm", 200, "c16", {"trans": "C", "alpha": 0.5j}),
        ("trmm", 200, "c16", {"side": "right", "unit_diagonal": True, "alpha": 2}),
        *(
            exhaustive(name, n, dtype, {"lower": lower, "side": side})
            for name in ("trsm", "trmm")
            for n, dtype in ((257, "f4"), (600, "f4"), (300, "f8"), (256, "c8"))
            for lower, side in ((True, "left"), (False, "left"), (True, "right"))
        ),
    ],
)
def test_a_triangle_of_several_blocks(name, n, dtype, flags, device):
    a, b = (
        triangle((n, n), dtype),
        noise((n, 37) if flags.get("side") != "right" else (37, n), dtype),
    )
    explained = fn.explain(getattr(blas, name), on(device, a), on(device, b), **flags)
    assert explained.launches >= 3
    check(name, device, a, b, **flags)


@pytest.mark.parametrize(
    ("batch", "n", "columns"),
    [
        (70, 3, 1),
        exhaustive(1, 256, 150),
        exhaustive(300, 1, 3),
        exhaustive(90, 4, 4),
        exhaustive(40, 16, 19),
        exhaustive(20, 31, 2),
        exhaustive(1, 32, 500),
        exhaustive(5, 33, 1),
        exhaustive(3, 100, 17),
    ],
)
def test_shapes_of_one_block(batch, n, columns, any_gpu):
    a, b = triangle((batch, n, n), "f4"), noise((batch, n, columns), "f4")
    assert fn.explain(blas.trsm, on(any_gpu, a), on(any_gpu, b)).launches == 1
    check("trsm", any_gpu, a, b, lower=True)


@pytest.mark.parametrize("columns", [2, 33, 130])
@pytest.mark.parametrize("order", "CF")
def test_columns_that_fill_part_of_a_vector(columns, order):
    a, b = triangle((3, 21, 21), "f4"), noise((21, columns), "f4").copy(order)
    check("trsm", fn.devices()[-1], a, b)
    check("trsm", fn.devices()[-1], a, b.T, side="right")


@pytest.mark.parametrize("name", ["trsv", "trmv"])
@pytest.mark.parametrize("n", [130, exhaustive(64), exhaustive(193), exhaustive(600)])
def test_vectors(name, n, device):
    a, x = triangle((n, n), "f4"), noise((2, n), "f4")
    for lower, trans, unit in (
        (True, 0, False),
        (False, 0, True),
        (True, 1, True),
        (False, 1, False),
    ):
        check(name, device, a, x, lower=lower, trans=trans, unit_diagonal=unit)


@pytest.mark.parametrize(
    ("batch", "n", "columns", "dtype"),
    [
        (2, 300, 1, "f4"),
        (1, 70, 3, "c16"),
        exhaustive(1, 1024, 2, "f4"),
        exhaustive(3, 257, 5, "f8"),
        exhaustive(1, 129, 1, "c8"),
        pytest.param(1, 3000, 1, "f4", marks=pytest.mark.gpu),
        pytest.param(200, 300, 1, "f4", marks=pytest.mark.gpu),
    ],
)
def test_few_columns_are_solved_by_chains_of_blocks(batch, n, columns, dtype, gpu):
    a, b = triangle((batch, n, n), dtype), noise((batch, n, columns), dtype)
    assert fn.explain(blas.trsm, on(gpu, a), on(gpu, b)).algorithm == "chained substitution"
    check("trsm", gpu, a, b, lower=True)
    check("trsm", gpu, a, b, lower=True, trans="C", unit_diagonal=True)


def test_vectors_that_share_a_triangle_are_one_matrix(device):
    a, x = triangle((7, 7), "c8"), noise((7, 7), "c8")
    as_vectors = fn.explain(blas.trsv, on(device, a), on(device, x))
    as_matrix = fn.explain(blas.trsm, on(device, a), on(device, x), side="right", trans=1)
    (vectors,), (matrix,) = (each.plans[0].launches for each in (as_vectors, as_matrix))
    size = "items" if device.type == "cpu" else "blocks"
    assert getattr(vectors, size) == getattr(matrix, size) == 1
    check("trsv", device, a, x)


@SOLVE_AND_MULTIPLY
def test_in_place_needs_no_copy(name, device):
    a, b = triangle((100, 100), "c16"), noise((100, 37), "c16")
    triangle_there, x = on(device, a), on(device, b.copy())
    assert fn.explain(getattr(blas, name), triangle_there, x, out=x).algorithm.count("copy") == 0
    assert getattr(blas, name)(triangle_there, x, out=x) is x
    assert_close(x, getattr(models, name)(a, b), terms=100)


@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize(
    ("name", "n", "dtype"),
    [("trsm", 100, "c16"), ("trmm", 100, "c16"), ("trmv", 130, "f4"), ("trsv", 130, "c16")],
)
def test_what_is_not_finite_reaches_only_the_rows_that_depend_on_it(name, n, dtype, lower, device):
    a, b, rows = triangle((n, n), dtype), noise((n, 37), dtype), np.arange(n)

    def result():
        if name.endswith("v"):
            vectors = on(device, b[:, :2].T.copy())
            return on_host(getattr(blas, name)(on(device, a), vectors, lower=lower)).T
        return on_host(getattr(blas, name)(on(device, a), on(device, b), lower=lower))

    clean = result()
    b[70, 0], b[97, 1] = np.inf, np.nan
    spoiled, expected = result(), np.zeros(clean.shape, bool)
    for column, row in enumerate((70, 97)):
        expected[:, column] = rows >= row if lower else rows <= row
    np.testing.assert_array_equal(~np.isfinite(spoiled), expected)
    np.testing.assert_array_equal(spoiled[~expected], clean[~expected])


def ill_conditioned(kind, n):
    random = np.random.default_rng(n)
    if kind == "graded":  # the R of a matrix whose singular values span twelve decades
        u, v = (np.linalg.qr(random.standard_normal((n, n))).Q for _ in range(2))
        return np.linalg.qr(u * np.logspace(0, -12, n) @ v).R.T
    if kind == "random":  # its condition number grows exponentially with n
        return np.tril(random.standard_normal((n, n))) + np.eye(n) * n**0.5 / 4
    scales = 10 ** random.uniform(-8, 8, (2, n))
    return np.tril(triangle((n, n), "f8")) * scales[0] * scales[1, :, None]


def backward_error(a, x, b):
    """Each element's residual beside the terms that it comes from."""
    a, x, b = map(in_double, (a, x, b))
    return (np.abs(a @ x - b) / (np.abs(a) @ np.abs(x))).max()


@pytest.mark.parametrize("kind", ["graded", "random", "scaled"])
@pytest.mark.parametrize(
    ("n", "columns"), [(256, 150), pytest.param(2048, 2048, marks=pytest.mark.gpu)]
)
def test_as_backward_stable_as_substitution(kind, n, columns, device):
    a = ill_conditioned(kind, n).astype("f4")
    assert np.linalg.cond(in_double(a), 1) > 1e4
    b = (in_double(a) @ noise((n, columns), "f8")).astype("f4")
    ours = on_host(blas.trsm(on(device, a), on(device, b), lower=True))
    theirs = scipy.linalg.solve_triangular(a, b, lower=True)
    assert backward_error(a, ours, b) <= 2 * backward_error(a, theirs, b) < 1e-5


@pytest.mark.parametrize("dtype", ["f4", "c8"])
@pytest.mark.parametrize("scale", [2.0**-140, 2.0**126])
def test_a_diagonal_whose_reciprocal_or_square_is_out_of_range(dtype, scale, device):
    a = np.array([[3, 1, 0], [0, 2, 0], [0, 0, 1]], dtype) * (1j if dtype == "c8" else 1)
    x = np.array([0.5, 1, -2], dtype)
    solved = blas.trsv(on(device, a * scale), on(device, a @ x * scale))
    np.testing.assert_allclose(on_host(solved), x, rtol=3e-7)


def test_a_singular_triangle_gives_infinities(device):
    a, x = np.float32([[1, 0, 0], [1, 0, 0], [1, 1, 1]]), np.float32([1, 2, 3])
    solved = blas.trsv(on(device, a), on(device, x), lower=True)
    np.testing.assert_array_equal(on_host(solved), [1, np.inf, -np.inf])


@SOLVE_AND_MULTIPLY
def test_alpha_of_zero_reads_nothing(name, device):
    nan = on(device, np.full((3, 3), np.nan, "f4"))
    np.testing.assert_array_equal(on_host(getattr(blas, name)(nan, nan, alpha=0.0)), 0)


@SOLVE_AND_MULTIPLY
@pytest.mark.parametrize(
    ("n", "dtypes"),
    [
        (7, ("float16", "float16")),
        exhaustive(300, ("float16", "float16")),
        exhaustive(300, ("float32", "float64")),
        exhaustive(300, ("float64", "float32")),
        exhaustive(150, ("float32", "complex64")),
    ],
)
def test_half_and_mixed_precision(name, n, dtypes, device):
    check(name, device, triangle((n, n), dtypes[0]), noise((n, 7), dtypes[1]))


@pytest.mark.parametrize("n", [3, exhaustive(300)])
def test_integers_are_multiplied_exactly_and_solved_in_float64(n, device):
    a = np.triu(np.full((n, n), 51307, "u2"))
    b = np.full((n, 5), 327, "u2")
    product = on_host(blas.trmm(on(device, a), on(device, b)))
    np.testing.assert_array_equal(product, a @ b, strict=True)
    solved = on_host(blas.trsm(on(device, a), on(device, b)))
    assert solved.dtype == np.float64
    assert_close(solved, np.linalg.solve(a, b), terms=n)
