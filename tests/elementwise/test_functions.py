"""The elementwise functions against NumPy: dtypes, special values, accuracy and Python scalars."""

import itertools

import ml_dtypes
import numpy as np
import pytest

import ferrum_numba as fn
from ferrum_numba.core.dtypes import dtype_named
from tests.comparing import noise, on, on_host
from tests.elementwise.special_values import (
    DTYPES,
    ULPS,
    assert_as_numpy,
    awkward,
    grid,
    numpy_result,
)

TRANSCENDENTAL = [
    "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sin", "cos", "tan", "sinh", "cosh",
    "tanh", "asin", "acos", "atan", "asinh", "acosh", "atanh", "sqrt", "cbrt",
]  # fmt: skip
UNARY = [
    "negative", "positive", "abs", "fabs", "sign", "square", "reciprocal", "conj", "floor", "ceil",
    "trunc", "rint", "round", "deg2rad", "rad2deg", "signbit", "isnan", "isinf", "isfinite",
    "logical_not", "bitwise_invert", "angle", *TRANSCENDENTAL,
]  # fmt: skip
BINARY = [
    "add", "subtract", "multiply", "divide", "floor_divide", "remainder", "fmod", "maximum",
    "minimum", "fmax", "fmin", "logaddexp", "hypot", "heaviside", "atan2", "copysign", "nextafter",
    "equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "logical_and",
    "logical_or", "logical_xor", "bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_left_shift",
    "bitwise_right_shift", "pow",
]  # fmt: skip
ALIASES = [
    "absolute", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh",
    "bitwise_not", "conjugate", "invert", "left_shift", "mod", "power", "right_shift",
    "true_divide",
]  # fmt: skip
ORDERING = {"less", "less_equal", "greater", "greater_equal", "maximum", "minimum", "fmax", "fmin"}
# The sign of a zero that the standard leaves open, and in which NumPy's own loops differ.
ANY_ZERO = {"maximum", "minimum", "fmax", "fmin", "nextafter"}
ANY_COMPLEX_ZERO = {"cos", "reciprocal", "pow", "expm1"}


def numpy_dtype(name, *operands):
    """The dtype of NumPy's result, or TypeError."""
    if name in ORDERING and any(np.iscomplexobj(x) for x in operands):
        return TypeError  # complex numbers have no order in the standard
    try:
        with np.errstate(all="ignore"):
            return getattr(np, name)(*operands).dtype
    except TypeError:
        return TypeError


def our_dtype(name, *operands):
    try:
        return getattr(fn, name)(*operands).dtype
    except TypeError:
        return TypeError


def test_aliases():
    for alias in ALIASES:
        assert getattr(np, getattr(fn, alias).__name__) is getattr(np, alias)
    assert (fn.around, fn.fix, fn.radians, fn.degrees) == (
        fn.round,
        fn.trunc,
        fn.deg2rad,
        fn.rad2deg,
    )


@pytest.mark.parametrize("name", UNARY + BINARY)
def test_result_dtypes(name):
    """Empty arrays are checked like any others, and compile nothing."""
    arrays = [np.empty(0, dtype) for dtype in DTYPES if dtype != "bfloat16"]
    if name in UNARY:
        cases = [(x,) for x in arrays if x.dtype != bool or name not in ("round", "angle")]
    else:
        others = arrays if name in ("add", "atan2", "less") else arrays[1::4]
        cases = list(itertools.product(arrays, [*others, True, 3, 2.5, 1j, np.float32(2)]))
    for case in cases:
        assert our_dtype(name, *case) == numpy_dtype(name, *case), case


@pytest.mark.parametrize(
    ("other", "result"),
    [
        *((other, "bfloat16") for other in (2, 2.5, np.empty(0, "i1"))),
        *((np.empty(0, other), "float32") for other in ("f2", "i2", "f4")),
        (np.empty(0, "i4"), "float64"),
        (1j, "complex64"),
    ],
)
def test_bfloat16_promotes_as_float16_does(other, result):
    assert fn.add(np.empty(0, ml_dtypes.bfloat16), other).dtype.name == result


def check_special_values(name, arrays, result):
    wanted, kind = numpy_result(name, *arrays), arrays[0].dtype.kind
    keep = np.ones(len(wanted), bool)
    if kind == "c" and name in ("sin", "sign", "square", "expm1", "reciprocal", "exp2", "log1p"):
        # NumPy has no rule for what these make of an infinity, or overflows early.
        keep = np.isfinite(wanted) & (abs(arrays[0]) < 1e30)
    if kind == "c" and name in ("pow", "exp2", "log1p"):  # ill conditioned, or rough in NumPy
        keep &= (abs(arrays[0]) < 2) & (abs(arrays[0]) > 0.1) & (abs(arrays[-1]) < 2)
    if kind == "c" and name == "sign":  # NumPy's sign of 5e-324 * (1 + 1j) is 1 + 1j
        keep &= abs(wanted) < 1.1
    if kind == "c" and name == "atan":  # the sign of its zero would be that of a negated NaN
        keep &= ~(np.isinf(arrays[0].real) & np.isnan(arrays[0].imag))
    signs = name not in ANY_ZERO and not (kind == "c" and name in ANY_COMPLEX_ZERO)
    assert_as_numpy(name, on_host(result)[keep], wanted[keep], [x[keep] for x in arrays], signs)


def operands_for(name, dtype):
    arrays = grid(dtype, 1 if name in UNARY else 2)
    if name == "pow" and arrays[1].dtype.kind == "i":
        arrays[1] = np.maximum(arrays[1], 0)  # NumPy raises
    return arrays


def defined(names, dtype):
    blank = np.empty(0, "f4" if dtype == "bfloat16" else dtype)
    return [n for n in names if numpy_dtype(n, *[blank] * (1 + (n in BINARY))) is not TypeError]


@pytest.mark.parametrize(
    ("names", "dtype"),
    [(UNARY, "float32"), (BINARY, "float32"), (UNARY, "complex128"), (BINARY, "int8")],
    ids=lambda x: x if isinstance(x, str) else x[0],
)
def test_special_values_of_many_functions_in_one_kernel(names, dtype, device):
    names, arrays = defined(names, dtype), operands_for(names[0], dtype)
    if dtype == "int8":  # a fused function computes these in float64
        names = [n for n in names if n != "pow" and numpy_dtype(n, *arrays).kind != "f"]
    if dtype == "complex128" and device.type == "cuda":  # the rest are among the exhaustive
        names = ["abs", "sqrt", "exp", "log"]
    functions = [getattr(fn, name) for name in names]
    results = fn.fuse(lambda *x: [f(*x) for f in functions])(*(on(device, x) for x in arrays))
    for name, result in zip(names, results, strict=True):
        check_special_values(name, arrays, result)


def each_function():
    quick = {
        *(("nextafter", half) for half in ("float16", "bfloat16")),
        *(("pow", "int64"), ("floor_divide", "int32"), ("remainder", "int64"), ("add", "bool")),
        *(("divide", "complex64"), ("divide", "float16"), ("sign", "uint64"), ("sqrt", "uint8")),
    }
    for position, name in enumerate(UNARY + BINARY):
        integer = DTYPES[1 + position % 8]
        half = ("float16", "bfloat16")[position % 2]
        for dtype in DTYPES:
            if (name, dtype) in quick:
                yield name, dtype
            elif dtype in (integer, half, "float64", "complex64") and defined([name], dtype):
                yield pytest.param(name, dtype, marks=pytest.mark.exhaustive)


@pytest.mark.parametrize(("name", "dtype"), list(each_function()))
def test_special_values(name, dtype, device):
    arrays = operands_for(name, dtype)
    check_special_values(name, arrays, getattr(fn, name)(*(on(device, x) for x in arrays)))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_accuracy_over_the_whole_range(dtype, device):
    random, info = np.random.default_rng(0), np.finfo(dtype)
    count = 20_000 if device.type == "cpu" else 300
    sizes = [
        np.exp2(random.uniform(info.minexp - info.nmant, info.maxexp - 1, count)),
        np.exp2(random.uniform(-12, 12, 2 * count)),
        random.uniform(0, 2, count),
        1 + random.standard_normal(count) * np.exp2(random.uniform(-30, 0, count)),
    ]
    x = np.outer([1, -1], np.concatenate(sizes)).ravel().astype(dtype)
    y = random.permutation(x)
    names = [*TRANSCENDENTAL, "atan2", "hypot", "pow"]
    functions = [(getattr(fn, name), 1 + (name in BINARY)) for name in names]
    results = fn.fuse(lambda *xy: [f(*xy[:n]) for f, n in functions])(on(device, x), on(device, y))
    for name, (_, n), result in zip(names, functions, results, strict=True):
        with np.errstate(all="ignore"):
            exact = getattr(np, name)(*(z.astype(np.longdouble) for z in (x, y)[:n]))
            rounded, result = exact.astype(dtype), on_host(result)
            finite = np.isfinite(rounded)
            errors = abs(result - exact)[finite] / np.spacing(abs(rounded[finite]))
        np.testing.assert_array_equal(result[~finite], rounded[~finite], err_msg=name)
        worst = errors.argmax()
        assert errors[worst] <= ULPS, (name, x[finite][worst], y[finite][worst])


def test_a_new_scalar_needs_no_new_plan(device):
    x = noise(100, "float32")
    array = on(device, x)
    fn.subtract(1.0, array)
    plans = fn.plan_cache.info().plans
    for number in (0.1, -3e40, np.nan, -0.0):
        with np.errstate(over="ignore"):
            np.testing.assert_array_equal(
                on_host(fn.subtract(number, array)), number - x, strict=True
            )
    assert fn.plan_cache.info().plans == plans


@pytest.mark.parametrize(
    ("dtype", "number"),
    [
        ("float16", 0.1),
        ("float32", np.float64(0.1)),
        ("bfloat16", ml_dtypes.bfloat16(0.1)),
        ("float64", 2**70 + 2**20),
        ("complex128", 0.1 - 0.3j),
        ("float32", np.complex64(0.1 - 0.3j)),
        ("uint64", 2**64 - 1),
        ("int8", np.int16(-300)),
    ],
)
def test_scalars_of_every_type(dtype, number, device):
    x = noise(100, dtype)
    np.testing.assert_array_equal(on_host(fn.add(on(device, x), number)), x + number, strict=True)


def test_a_python_integer_must_fit():
    for dtype, inside, outside in [("uint8", 255, 256), ("uint8", 0, -1), ("int8", -128, -129)]:
        assert fn.add(np.zeros(3, dtype), inside).tolist() == [inside] * 3
        with pytest.raises(OverflowError, match=f"x2 is a Python integer outside .* {dtype}"):
            fn.add(np.zeros(3, dtype), outside)


def test_integers_compare_exactly(device):
    unsigned, signed = (x.ravel() for x in np.meshgrid(awkward("uint64"), awkward("int64")))
    small = awkward("uint8")
    for a, b in [(unsigned, signed), (small, -1), (small, 256), (small, 2**70), (signed, 2**63)]:
        result = fn.less(on(device, a), b if isinstance(b, int) else on(device, b))
        np.testing.assert_array_equal(on_host(result), a < b)


@pytest.mark.parametrize("stored", ["float32", "float64"])  # which changes the vectors' width
def test_powers_near_the_ends_of_the_range_keep_their_accuracy(stored):
    """There the exponent magnifies the logarithm's error most."""
    x = np.linspace(0.5, 2, 100_002, dtype="f4")
    y = (np.resize([87, -87], len(x)) / np.log(x, dtype="f8")).astype("f4")
    exact = np.power(x, y, dtype="f8")
    result = fn.pow(x, y, out=np.empty(len(x), stored))
    assert (abs(result - exact) / np.spacing(exact.astype("f4"))).max() <= ULPS
    np.testing.assert_array_equal(result, fn.pow(x, y))


def test_integer_powers(device):
    x = np.array([-1, 1, 2, -1, 0], "int32")
    result = fn.pow(on(device, x), on(device, np.array([-3, -2, -1, -2, 0], "int32")))
    assert on_host(result).tolist() == [-1, 1, 0, 1, 1]
    with pytest.raises(ValueError, match="negative integer"):
        fn.pow(on(device, x), -1)


@pytest.mark.parametrize("exponent", [2, 0.5, -1, 3.0])
def test_quick_powers_are_the_general_ones(exponent):
    x = awkward("float32")
    wanted = numpy_result("pow", x, np.full_like(x, exponent))
    assert_as_numpy("pow", fn.pow(x, exponent), wanted, [x])


FLOATS, BYTES = awkward("float32"), awkward("uint8")
OWN_SIGNATURES = {
    "where": (lambda xp, x: xp.where(x, 0.5, x), FLOATS),
    "clip": (lambda xp, x: xp.clip(x, -1, 2.5), FLOATS),
    "clip to NaN": (lambda xp, x: xp.clip(x, max=np.nan), FLOATS),
    "clip beyond the dtype": (lambda xp, x: xp.clip(x, -5, 300), BYTES),
    "clip by an array": (lambda xp, x: xp.clip(x, xp.flip(x), None), BYTES),
    "round": (lambda xp, x: xp.round(x, 2), noise(99, "float64")),
    "round integers": (lambda xp, x: xp.round(x, -1), noise(99, "int16")),
    "isclose": (lambda xp, x: xp.isclose(x, xp.flip(x), atol=3, equal_nan=True), FLOATS),
    "nan_to_num": (lambda xp, x: xp.nan_to_num(x, nan=7), awkward("float16")),
    "nan_to_num complex": (lambda xp, x: xp.nan_to_num(x, posinf=7), awkward("complex64")),
    "modf": (lambda xp, x: xp.modf(x)[0], FLOATS),
    "isposinf, isneginf": (lambda xp, x: xp.bitwise_or(xp.isposinf(x), xp.isneginf(x)), FLOATS),
    "divmod": (lambda xp, x: xp.divmod(x, 7)[1], BYTES),
}


@pytest.mark.parametrize("case", OWN_SIGNATURES)
def test_functions_with_options(case, device):
    function, x = OWN_SIGNATURES[case]
    with np.errstate(all="ignore"):
        wanted = function(np, x)
    np.testing.assert_array_equal(on_host(function(fn, on(device, x))), wanted, strict=True)


def test_a_nan_takes_a_sign(device):
    signs = np.array([-1, 1, -0.0], "float32")
    result = fn.copysign(on(device, np.full(3, np.nan, "float32")), on(device, signs))
    assert on_host(fn.signbit(result)).tolist() == [True, False, True]


def test_sinc_and_logaddexp2(device):
    x = np.linspace(-3, 3, 25)
    np.testing.assert_allclose(on_host(fn.sinc(on(device, x))), np.sinc(x), atol=1e-15)
    np.testing.assert_allclose(on_host(fn.logaddexp2(on(device, x), 1)), np.logaddexp2(x, 1), 1e-15)


def conversions():
    for shift, (position, source) in itertools.product(range(1, 15), enumerate(DTYPES)):
        marks = () if shift == 9 else pytest.mark.exhaustive
        yield pytest.param(source, DTYPES[(position + shift) % len(DTYPES)], marks=marks)


@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
@pytest.mark.parametrize(("source", "target"), list(conversions()))
def test_astype(source, target, device):
    x, dtype = awkward(source), dtype_named(target)
    with np.errstate(all="ignore"):
        wide = x.astype(np.float32) if source == "bfloat16" else x
        if dtype.kind in "iu" and wide.dtype.kind in "fc":  # beyond this, C leaves it open
            keep = (abs(wide.real) < 2e4) & ((wide.real >= 0) | (dtype.kind == "i"))
            x, wide = x[keep], wide[keep]
        wanted = (wide.real if target == "bfloat16" else wide).astype(dtype)
    assert_as_numpy("copysign", on_host(fn.astype(on(device, x), dtype)), wanted, [x])


def test_astype_without_a_copy_and_to_another_device(gpu):
    x = np.ones(3, "float32")
    assert fn.astype(x, "float32", copy=False) is x
    moved = fn.astype(x, "int8", device=gpu)
    assert (moved.device, moved.dtype) == (gpu, np.int8)
    assert fn.asarray(moved, dtype="float64").numpy().tolist() == [1.0] * 3


@pytest.mark.parametrize(
    ("mistake", "error", "match"),
    [
        (lambda: fn.add(np.ones(3), np.ones(4)), ValueError, r"x1 has shape \(3,\), x2 has shape"),
        (lambda: fn.bitwise_and(np.ones(3), 1), TypeError, "takes boolean or integer operands"),
        (lambda: fn.exp(np.ones(3, ml_dtypes.float8_e5m2)), TypeError, "x has dtype float8"),
        (lambda: fn.add(np.ones(3), "1"), TypeError, "x2: expected an array of numbers"),
        (lambda: fn.add(np.ones(3), 1, out=np.ones(3, int)), TypeError, "out has dtype int64"),
        (lambda: fn.clip(BYTES, 300, 400), OverflowError, "min is a Python integer"),
        (lambda: fn.where(BYTES, 1), ValueError, "both of x1 and x2"),
        (lambda: fn.divmod(BYTES, 2, out=BYTES.copy()), ValueError, "2 result"),
    ],
)
def test_mistakes(mistake, error, match):
    with pytest.raises(error, match=match):
        mistake()


def test_offload_takes_scalars_broadcasts_and_several_results(gpu):
    x, row = noise((5, 8), "int32"), np.arange(1, 9, dtype="int32")
    with fn.offload(gpu):
        assert fn.explain(fn.subtract, 3, x).backend == "cuda"
        np.testing.assert_array_equal(fn.subtract(3, x), 3 - x)
        np.testing.assert_array_equal(fn.subtract(row, x), row - x)
        np.testing.assert_array_equal(fn.divmod(x, row), np.divmod(x, row))


@pytest.mark.parametrize(
    "dtype", ["float32", pytest.param("float64", marks=pytest.mark.exhaustive)]
)
def test_divmod_is_exact_beside_a_multiple_of_the_divisor(dtype, device):
    random, bits = np.random.default_rng(0), np.finfo(dtype).nmant
    b = noise((3, 400), dtype)
    a = b * np.rint(random.normal(size=b.shape) * 2.0 ** random.integers(0, bits + 4, b.shape))
    a = a.astype(dtype)
    a[0], a[1] = np.nextafter(a[0], np.inf), np.nextafter(a[1], -np.inf)
    quotient, rest = map(on_host, fn.divmod(on(device, a), on(device, b)))
    np.testing.assert_array_equal(rest, a % b)
    whole = abs(a / b) < 2.0 ** (bits - 2)  # beyond that NumPy's own quotient is rounded
    np.testing.assert_array_equal(quotient[whole], (a // b)[whole])
    np.testing.assert_allclose(quotient, a // b, rtol=2.0 ** (2 - bits))
