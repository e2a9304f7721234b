"""`gemm`'s dtypes, terms and epilogues, on every device."""

import functools

import ml_dtypes
import numpy as np
import pytest

import ferrum_numba as fn
from ferrum_numba.blas.general import multiply_matrices
from ferrum_numba.blas.problem import Settings
from ferrum_numba.core.dtypes import dtype_named
from ferrum_numba.jit.tracing.traces import traces_of
from tests.blas.whole_numbers import check_product, whole
from tests.comparing import assert_close, in_double, noise, on, on_host
from tests.operations.table.blas import gemm as reference

gemm = fn.blas.gemm
A, B, C = whole((9, 7), "float32", 1), whole((7, 10), "float32", 2), whole((9, 10), "float32", 3)


def rarely(*values):
    return [pytest.param(value, marks=pytest.mark.exhaustive) for value in values]


def result_of(device, *arguments, function=gemm, **options):
    def placed(x):
        return on(device, x) if isinstance(x, np.ndarray) else x

    options = {name: placed(value) for name, value in options.items()}
    return on_host(function(*map(placed, arguments), **options))


def assert_equal(result, expected, dtype="float32"):
    assert result.dtype == dtype_named(dtype)
    np.testing.assert_array_equal(in_double(result), in_double(np.asarray(expected)))


@pytest.mark.parametrize(
    "dtype",
    [
        *("bool", "int8", "uint16", "int64", "bfloat16", "float64", "complex64"),
        *rarely("uint8", "int16", "int32", "uint32", "uint64", "float16", "complex128"),
        *rarely(("int8", "float32"), ("float64", "complex64"), ("uint8", "int8")),
    ],
    ids=str,
)
def test_every_dtype(device, dtype):
    check_product(device, (19, 21), (21, 18), dtype)


@pytest.mark.parametrize("dtype", ["uint16", *rarely("int8", "int32", "int64", "uint64")])
def test_integers_wrap_exactly(device, dtype):
    limits, random = np.iinfo(dtype), np.random.default_rng(0)
    a, b = (random.integers(limits.min, limits.max, x.shape, dtype) for x in (A, B))
    np.testing.assert_array_equal(result_of(device, a, b), a @ b, strict=True)


def test_an_integer_never_passes_through_a_float(device):
    a, b = np.array([[51307]], "u2"), np.array([[327]], "u2")
    assert_equal(result_of(device, a, b, function=fn.matmul), [[173]], "uint16")


@pytest.mark.parametrize(
    ("a", "b", "options", "dtype"),
    [
        ("float16", "bfloat16", {}, "float32"),
        ("uint64", "int8", {}, "float64"),
        ("float16", "float16", {"alpha": np.float64(2), "bias": 1.5}, "float16"),
        ("float16", "float16", {"bias": np.ones(10, "f4")}, "float32"),
        ("float32", "float32", {"alpha": 1j}, "complex64"),
        ("int16", "int16", {"alpha": 2}, "int16"),
        ("int16", "int16", {"alpha": 0.5}, "float64"),
        ("int16", "int16", {"epilogue": "relu"}, "float64"),
        ("bool", "bool", {"dtype": "int32"}, "int32"),
        ("uint8", "int8", {"scale_a": 2}, "float32"),
        ("float8_e4m3fn", "float8_e5m2", {}, "float32"),
    ],
)
def test_the_results_dtype(a, b, options, dtype):
    a, b = np.ones((9, 7), dtype_named(a)), np.ones((7, 10), dtype_named(b))
    scale = options.get("alpha", 1) * options.get("scale_a", 1)
    assert_equal(gemm(a, b, **options), np.full((9, 10), 7 * scale + options.get("bias", 0)), dtype)


@pytest.mark.parametrize("dtype", ["int8", "float8_e4m3fn", *rarely("uint8", "float8_e5m2")])
def test_scales_for_each_row_and_column(device, dtype):
    a, b = (noise(x.shape, dtype, seed) for seed, x in enumerate((A, B)))
    rows, columns = noise((9, 1), "float32"), noise((10,), "float32")
    result = result_of(device, a, b, scale_a=rows, scale_b=columns, dtype="bfloat16")
    assert result.dtype == ml_dtypes.bfloat16
    assert_close(result, in_double(a) @ in_double(b) * rows * columns)


def test_a_sum_of_bytes_that_outgrows_32_bits(device):
    x = np.full(2**17 + 16, -128, "i1")
    assert_equal(result_of(device, x, x, scale_a=1.0), 2**14 * len(x))


def test_float8_from_pytorch():
    torch = pytest.importorskip("torch")
    a, b = (torch.from_numpy(x).to(torch.float8_e4m3fn) for x in (A, B))
    result = gemm(a, b, scale_a=torch.tensor(0.5), dtype=torch.float16)
    assert_equal(result.numpy(), A @ B / 2, "float16")


def test_half_precision_is_summed_in_float32(device):
    x = np.full((9, 4096), 1 + 2**-10, "f2")
    assert_equal(result_of(device, x, x.T), np.full((9, 9), 4104), "float16")


@pytest.mark.parametrize(
    "form", [float, np.float16, *rarely(int, np.int8), functools.partial(np.array, dtype="f4")]
)
def test_factors_of_any_form(device, form):
    assert_equal(result_of(device, A, B, C, alpha=form(2), beta=form(-3)), 2 * A @ B - 3 * C)
    unknown = [np.full_like(x, np.nan) for x in (A, C)]
    assert_equal(result_of(device, A, B, unknown[1], alpha=form(2), beta=form(0)), 2 * A @ B)
    assert_equal(result_of(device, unknown[0], B, C, alpha=form(0), beta=form(2)), 2 * C)


@pytest.mark.parametrize("form", [complex, *rarely(np.complex64), np.array])
def test_complex_factors(device, form):
    result = result_of(device, A, B, C, alpha=form(1 + 2j), beta=form(0j), bias=1.0)
    assert_equal(result, (1 + 2j) * (A @ B) + 1, "complex64")


def test_a_new_factor_needs_no_new_plan(device, monkeypatch):
    a, b = on(device, A), on(device, B)
    gemm(a, b, alpha=0.25)
    monkeypatch.setattr("ferrum_numba.core.dispatch.make_task", None)
    assert_equal(on_host(gemm(a, b, alpha=8.0)), 8 * A @ B)


def test_updating_c_takes_no_temporary(device, monkeypatch):
    a, b, c = (on(device, x.copy()) for x in (A, B, C))
    monkeypatch.setattr("ferrum_numba.core.dispatch.COPY", None)
    assert gemm(a, b, c, alpha=2.0, beta=-3.0, out=c) is c
    assert_equal(on_host(c), 2 * A @ B - 3 * C)


def test_matrices_squared_into_themselves(device):
    n = 99 if device.type == "cuda" and device.driver.image_format == "ptx" else 999
    x = on(device, np.ones((2, n, n), "f4"))
    assert_equal(on_host(fn.matmul(x, x, out=x)), np.full((2, n, n), n))


@pytest.mark.parametrize("name", ["relu", "gelu", "silu"])
def test_activations(device, name):
    a, bias = noise(A.shape, "float32"), noise(10, "float32")
    exact = reference(in_double(a), B, bias=bias, epilogue=name)
    assert_close(result_of(device, a, B, bias=bias, epilogue=name), exact, terms=7)


def test_gelu_is_exact_far_below_zero(device):
    x = -np.arange(10, dtype="f4")
    result = result_of(device, 0 * A, B, bias=x, epilogue="gelu")
    np.testing.assert_allclose(
        result[0], reference(0 * A[0], B, bias=in_double(x), epilogue="gelu"), 2e-5
    )


@pytest.mark.parametrize(
    ("epilogue", "dtype"),
    [
        (lambda x: x if x > 1 else -2 * x, "float32"),
        (lambda x: x > 0, "float32"),
        (lambda x: 3, "float32"),
        (lambda x: x.real, "complex64"),
    ],
    ids=["branch", "bool", "constant", "real"],
)
def test_an_epilogue_keeps_the_dtype(device, epilogue, dtype):
    result = result_of(device, A.astype(dtype), B.astype(dtype), epilogue=epilogue)
    assert_equal(result, np.vectorize(epilogue)(A @ B), dtype)


def scaling(factor):
    return lambda x: x * factor


def test_epilogues_with_one_body_and_different_captures(device):
    for factor in (4, 8, 4):
        assert_equal(result_of(device, A, B, epilogue=scaling(factor)), factor * A @ B)
        assert_equal(result_of(device, A, B, epilogue=lambda x: x * factor), factor * A @ B)  # noqa: B023


@pytest.mark.parametrize(
    "make",
    [
        scaling,
        lambda factor: lambda x, factor=factor: x * factor,
        lambda factor: functools.partial(np.multiply, factor),
        lambda factor: (lambda inner: lambda x: inner(x))(scaling(factor)),
    ],
    ids=["closure", "default", "partial", "nested"],
)
def test_an_epilogue_made_anew_for_each_call_is_planned_once(make, monkeypatch):
    for factor in (4, 8):
        gemm(A, B, epilogue=make(factor))
    monkeypatch.setattr("ferrum_numba.core.dispatch.make_task", None)
    for factor in (4, 8, 4):
        assert_equal(gemm(A, B, epilogue=make(factor)), factor * A @ B)


def test_an_epilogue_is_never_traced_with_an_earlier_ones_later_capture():
    def body(factor):
        def rebind(value):
            nonlocal factor
            factor = value

        return lambda x: x * factor, rebind

    first, rebind = body(4)
    traces_of(first)
    rebind(8)
    assert_equal(gemm(A, B, epilogue=body(4)[0]), 4 * A @ B)


def test_an_epilogue_sees_a_captured_array_change():
    table = np.array([4.0])
    for table[0] in (4, 8):
        assert_equal(gemm(A, B, epilogue=lambda x: x * table[0]), table[0] * A @ B)


@pytest.mark.parametrize("triangle", ["lower", "upper"])
@pytest.mark.parametrize("order", ["C", *rarely("F")])
def test_only_a_triangle_is_read_and_written(device, triangle, order):
    inside = np.tri(9, dtype=bool) if triangle == "lower" else np.tri(9, dtype=bool).T
    before = np.where(inside, C[:, :9], np.nan)
    a, c = (
        on(device, A),
        on(device, before.copy()) if order == "C" else on(device, before.T.copy()).T,
    )
    multiply_matrices(Settings(triangle=triangle), a, a.T, c, beta=1, out=c)
    assert_equal(on_host(c), before + A @ A.T)


def test_lists_are_operands():
    assert_equal(gemm([[1, 2]], [[3.0], [4.0]], bias=[1]), [[12]], "float64")


def test_offload(gpu):
    with fn.offload(gpu):
        assert fn.explain(gemm, A, B, C, alpha=2.0, beta=-3.0).backend == "cuda"
        assert_equal(gemm(A, B, C, alpha=2.0, beta=-3.0), 2 * A @ B - 3 * C)
        assert_equal(fn.matmul(A[::-1], B), A[::-1] @ B)
        assert_equal(fn.matmul(A[:, :0], B[:0]), 0 * C)


def test_capture(gpu):
    b, c = on(gpu, B), on(gpu, C)
    replay = fn.capture(lambda a: gemm(a, b, c, alpha=2.0, beta=-3.0), on(gpu, 0 * A))
    assert_equal(replay(on(gpu, A)).numpy(), 2 * A @ B - 3 * C)


def test_a_host_bias_beside_device_data_is_refused(gpu):
    with pytest.raises(ValueError, match="bias is on cpu but a is on cuda:0"):
        gemm(on(gpu, A), on(gpu, B), bias=C[0])


@pytest.mark.parametrize(
    ("dtype", "options", "error", "message"),
    [
        ("float32", {"precision": "half"}, ValueError, "precision must be 'full' or 'tf32'"),
        ("float32", {"epilogue": "tanh"}, ValueError, "epilogue must be one of"),
        ("float32", {"epilogue": lambda x: (x, x)}, TypeError, "one number"),
        ("float32", {"epilogue": lambda x: x * 1j}, TypeError, "complex number"),
        ("float32", {"dtype": "int32"}, TypeError, "cannot hold a result of dtype float32"),
        ("float32", {"dtype": "float8_e5m2"}, TypeError, "float8_e5m2"),
        ("float32", {"alpha": "2"}, TypeError, "alpha: expected an array of numbers"),
        ("float32", {"scale_a": np.ones(9)}, ValueError, r"scale_a has shape \(9,\)"),
        ("int8", {"alpha": 300}, OverflowError, "alpha is a Python integer outside"),
        ("float8_e4m3fnuz", {}, TypeError, "a has dtype float8_e4m3fnuz"),
    ],
)
def test_mistakes(dtype, options, error, message):
    with pytest.raises(error, match=message):
        gemm(A.astype(dtype_named(dtype)), B.astype(dtype_named(dtype)), **options)
