"""Traced functions against the same functions run by Python and NumPy."""

import cmath
import math
import pickle

import numba
import numpy as np
import pytest
import scipy.special

import ferrum_numba as fn
from ferrum_numba.backends.cpu.kernels import as_callable
from ferrum_numba.jit import gpu as gpu_jit
from ferrum_numba.jit import host, memory
from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.functions import FUNCTIONS
from ferrum_numba.jit.loader import LoadedCode
from ferrum_numba.jit.series import SERIES
from ferrum_numba.jit.tracing import trace
from ferrum_numba.jit.tracing.complex_functions import COMPLEX_FUNCTIONS
from ferrum_numba.jit.tracing.graph import dtype_of
from tests.jit.user_functions import COUNT, OF_COMPLEX, OF_REALS, WINDOW, in_python, samples

SINGLE, DOUBLE = np.dtype(np.float32), np.dtype(np.float64)


def replay_all(graphs, kinds, lanes, source, target, count):
    """Read the arguments from planes at `source`, and write two planes for each graph."""
    precision = np.dtype(graphs[0].precision)
    plane = count * DOUBLE.itemsize

    def read(row, kind):
        return memory.load(source + row * plane, DOUBLE, lanes).astype(dtype_of(kind, precision))

    arguments = [Complex(read(2 * p, k), read(2 * p + 1, k)) for p, k in enumerate(kinds)]
    for position, graph in enumerate(graphs):
        result = graph.replay(*arguments)
        parts = (result.real, result.imag) if graph.result_kind == "c" else (result,)
        for row, part in enumerate(parts, 2 * position):
            assert part.dtype.kind != "f" or part.dtype == precision
            memory.store(target + row * plane, part.astype(DOUBLE))


def compiled(functions, precision, *arguments, lanes=4):
    """Each function of the arrays, element by element, through one CPU kernel."""
    kinds = "".join(argument.dtype.kind for argument in arguments)
    graphs = [trace(function, kinds, precision) for function in functions]
    count = len(arguments[0])
    assert count % lanes == 0

    @host.unrolled
    def body(source, target) -> None:
        replay_all(graphs, kinds, lanes, source, target, count)

    def kernel(source, target):
        for start in range(0, 8 * count, 8 * lanes):
            body(source + start, target + start)

    planes = np.array([part for z in arguments for part in (z.real, z.imag)], DOUBLE)
    results = np.zeros((len(graphs), 2, count))
    as_callable(LoadedCode(host.compile_object(kernel)), 2)(planes.ctypes.data, results.ctypes.data)
    return [
        np.ascontiguousarray(parts.T).view(complex)[:, 0] if graph.result_kind == "c" else parts[0]
        for graph, parts in zip(graphs, results, strict=True)
    ]


def assert_close(name, result, exact, precision, floor=1.0):
    tolerance = 32 * np.finfo(precision).eps
    np.testing.assert_allclose(result, exact, tolerance, tolerance * floor, err_msg=name)


@pytest.mark.parametrize(("precision", "lanes"), [(SINGLE, 8), (DOUBLE, 1)])
@pytest.mark.parametrize(("kind", "functions"), [("f", OF_REALS), ("c", OF_COMPLEX)])
def test_functions_as_users_write_them(kind, functions, precision, lanes):
    values = samples(kind, precision)
    results = compiled(functions.values(), precision, values, np.arange(COUNT), lanes=lanes)
    for (name, function), result in zip(functions.items(), results, strict=True):
        exact = in_python(function, values)
        assert np.iscomplexobj(result) == np.iscomplexobj(exact), name
        assert_close(name, result, exact, precision)


def ufunc(name):
    function = getattr(np, name, None) or getattr(scipy.special, name)
    return lambda *arguments: function(*arguments[: function.nin])


def check_against_numpy(names, precision, first, second, floor):
    first, second = (grid.ravel() for grid in np.meshgrid(first, second))
    functions = [ufunc(name) for name in names]
    results = compiled(functions, precision, first, second)
    for name, function, result in zip(names, functions, results, strict=True):
        with np.errstate(all="ignore"):
            exact = function(first, second)
        assert_close(name, result, exact, precision, floor)


BITWISE = ["bitwise_and", "bitwise_or", "bitwise_xor", "invert", "left_shift", "right_shift"]
DERIVED = ["maximum", "minimum", "sign", "square", "logical_and", "logical_xor", "logical_not"]


@pytest.mark.parametrize("precision", [SINGLE, DOUBLE])
def test_real_ufuncs_on_special_values(precision):
    huge, tiny = np.finfo(precision).max / 4, np.finfo(precision).tiny * 4
    values = [0.0, -0.0, 0.3, -0.75, 1, -1, 2.5, -7, huge, tiny, np.inf, np.nan]
    names = {*FUNCTIONS, *DERIVED, "fmax", "fmin", "heaviside", "logaddexp", "isfinite", "expit"}
    # SciPy and C differ at the poles of gamma.
    names -= {*BITWISE, "where", "integer_power", "gamma"}
    values = np.array(values, precision)
    check_against_numpy(sorted(names), precision, values, values, floor=float(tiny))


@pytest.mark.parametrize("precision", [SINGLE, DOUBLE])
def test_series_are_within_three_ulp_everywhere(precision):
    rng, info = np.random.default_rng(0), np.finfo(precision)
    magnitudes = [
        np.exp2(rng.uniform(info.minexp - info.nmant, info.maxexp - 1, 20_000)),
        np.exp2(rng.uniform(-2, 30, 40_000)),
        rng.uniform(0, 2, 20_000),
        rng.uniform(0.6, 1.2, 10_000) * info.maxexp,  # where exp overflows and underflows
        np.arange(10_000) * (np.pi / 2),
    ]
    values = np.outer([1, -1], np.concatenate(magnitudes)).ravel().astype(precision)
    results = compiled(map(ufunc, SERIES), precision, values)
    for name, result in zip(SERIES, results, strict=True):
        with np.errstate(all="ignore"):
            exact = ufunc(name)(values.astype(np.longdouble)).astype(precision)
        finite = np.isfinite(exact)
        np.testing.assert_array_equal(result[~finite], exact[~finite], err_msg=name)
        errors = abs(result[finite] - exact[finite]) / np.spacing(abs(exact[finite]))
        assert errors.max() <= 3, name


@pytest.mark.parametrize("precision", [SINGLE, DOUBLE])
def test_erfc_is_within_five_ulp(precision):
    values = np.concatenate([np.linspace(-7, 29, 30_000), np.linspace(-1, 2, 10_000)])
    values = values.astype(precision)
    (result,) = compiled([ufunc("erfc")], precision, values)
    exact = np.array([math.erfc(x) for x in values.tolist()], precision)
    assert (abs(result - exact) / np.spacing(exact)).max() <= 5


def test_logarithms_of_whole_powers_are_whole():
    powers = np.arange(-8.0, 12.0)
    functions = [lambda two, ten: np.log2(two), lambda two, ten: np.log10(ten)]
    for precision in (SINGLE, DOUBLE):
        for result in compiled(functions, precision, 2**powers, 10**powers):
            np.testing.assert_array_equal(result, powers)


def test_integer_ufuncs_never_trap():
    names = [*BITWISE, *DERIVED, "floor_divide", "remainder", "fmod", "divide", "absolute", "less"]
    values = np.array([0, 1, -1, 7, -7, 63, 64, 2**40])
    check_against_numpy(names, DOUBLE, values, values, floor=0)
    (quotient,) = compiled([lambda a, b: a // b], DOUBLE, np.full(4, -(2**63)), np.full(4, -1))
    assert (quotient == -(2**63)).all()


def test_complex_ufuncs_in_every_quadrant():
    parts = [-3.0, -0.4, 1e-3, 2.0]
    values = np.add.outer(parts, np.multiply(parts, 1j)).ravel().astype(np.complex64)
    names = [*COMPLEX_FUNCTIONS, "conjugate", "reciprocal", "sign", "isnan"]
    check_against_numpy(names, SINGLE, values, values[::5], floor=0.1)


def test_branch_cuts_follow_the_sign_of_zero():
    values = np.array([complex(x, y) for x in (-2.0, 2.0) for y in (0.0, -0.0)])
    functions = [cmath.sqrt, cmath.log, cmath.asin, cmath.acos, cmath.acosh]
    for function, result in zip(functions, compiled(functions, DOUBLE, values), strict=True):
        assert_close(function.__name__, result, [function(z) for z in values], DOUBLE)


def test_a_subscript_from_the_data_never_reads_outside():
    table = np.array([10.0, 20.0, 30.0])
    values = np.array([0, 2, -3, 3, -4, 1e15, -1e15, 1.9])
    (result,) = compiled([lambda v: table[int(v)]], DOUBLE, values)
    np.testing.assert_array_equal(result, [10, 30, 10, np.nan, np.nan, np.nan, np.nan, 20])


def test_the_square_of_an_index_does_not_overflow_32_bits():
    indices = np.arange(2**24 - 4, 2**24)
    (result,) = compiled([lambda i: i * i % 1009], SINGLE, indices)
    np.testing.assert_array_equal(result, indices**2 % 1009)


def graph_of(function, kinds="fi", counts=None):
    return trace(function, kinds, SINGLE, counts)


def times(factor):
    return lambda v, i: v * factor


def test_the_key_names_captured_numbers():
    assert graph_of(times(4)) == graph_of(times(4))
    assert len({repr(graph_of(times(factor))) for factor in (4, 8, 0.0, -0.0, math.nan)}) == 5
    assert graph_of(times(math.nan)) == graph_of(times(float("nan")))


def test_a_captured_array_is_a_snapshot_keyed_by_content():
    window = np.ones(5000)

    def function(v, i):
        return v * window[i]

    before = graph_of(function)
    window[2500] = 2  # where NumPy's own repr has an ellipsis
    assert repr(graph_of(function)) != repr(before)
    window[2500] = 1
    assert graph_of(function) == before
    assert len(repr(before)) < 1000


def test_a_captured_array_may_be_of_any_kind(gpu):
    def windowed_by(window):
        return graph_of(lambda v, i: v * window[i])

    for window in (list(WINDOW), WINDOW.astype(">f8"), fn.asarray(WINDOW, device=gpu)):
        assert windowed_by(window) == windowed_by(WINDOW)


def test_a_graph_survives_pickling():
    graph = graph_of(OF_REALS["windowed"])
    copy = pickle.loads(pickle.dumps(graph))
    assert (copy, hash(copy), repr(copy)) == (graph, hash(graph), repr(graph))
    table = next(node.detail for node in copy.nodes if node.operation == "lookup")
    np.testing.assert_array_equal(table.array, WINDOW.astype(SINGLE))


def test_squared_magnitude_takes_no_root():
    assert graph_of(lambda v, i: abs(v) ** 2, "ci") == graph_of(
        lambda v, i: v.real * v.real + v.imag * v.imag, "ci"
    )


def test_a_helper_compiled_by_numba_is_traced_as_python():
    helper = numba.njit(lambda v: math.sin(v))
    assert graph_of(lambda v, i: helper(v)) == graph_of(lambda v, i: np.sin(v))


def test_tracing_patches_nothing():
    seen = []
    graph_of(lambda v, i: seen.append(global_math()) or math.sin(v))
    assert seen == [math]


def global_math():
    return math


@pytest.mark.parametrize(
    "function",
    [lambda v, i: WINDOW[i + 1], lambda v, i: WINDOW[2 * i] if v > 0 and i < 25 else v],
)
def test_an_array_that_the_index_overruns_raises(function):
    with pytest.raises(IndexError, match=f"element {COUNT} is read from an array of size {COUNT}"):
        graph_of(function, counts={1: COUNT})
    graph_of(function, counts={1: COUNT // 2})


def halving(v, i):
    while v > 1:
        v /= 2
    return v


def doubling(v, i):
    while not v > 1:
        v *= 2
    return v


def many_branches(v, i):
    for level in range(12):
        if v > level:
            v = math.sin(v)
    return v


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (halving, "data-dependent loop"),
        (doubling, "data-dependent loop"),
        (many_branches, "more than 256 ways"),
        (lambda v, i: sum(v for _ in range(i)), "data-dependent loop"),
        (lambda v, i: v if i else None, "one number on every path"),
        (lambda v, i: "v", "expected a number"),
        (lambda v, i: v * WINDOW, r"array of shape \(48,\)"),
        (lambda v, i: WINDOW[v], "must be an integer"),
        (lambda v, i: scipy.special.j0(v), "j0 cannot be traced"),
        (lambda v, i: math.frexp(v)[0], "no value until the kernel runs"),
        (lambda v, i: math.sin(1j * v), "not a complex one"),
        (lambda v, i: 1j * v > 0, "not defined for complex"),
        (lambda v: v, "takes 1 positional argument"),
    ],
)
def test_what_cannot_be_traced_raises(function, message):
    with pytest.raises(TypeError, match=message):
        graph_of(function)


def as_ptx(graphs):
    """A kernel that stores each graph's result, which must also assemble."""
    precision = np.dtype(graphs[0].precision)

    @gpu_jit.unrolled
    def body(address, index) -> None:
        for row, graph in enumerate(graphs, 1):
            result = graph.replay(memory.load(address, precision), index)
            memory.store(address + 8 * row, result.astype(precision))

    @gpu_jit.cuda_jit
    def kernel(address, index):
        body(address, index)

    text = gpu_jit.start_ptx(kernel, (np.dtype(np.int64), np.dtype(np.int32)), 80, 32, 1)()
    assert gpu_jit.assemble(text, 80)
    return text


def test_single_precision_has_no_double_on_the_gpu():
    names = "branches", "integers", "roundings", "windowed"  # libdevice's sine uses doubles
    text = as_ptx([graph_of(OF_REALS[name]) for name in names])
    assert ".f32" in text
    assert ".f64" not in text


@pytest.mark.parametrize("precision", [SINGLE, DOUBLE])
def test_libdevice_has_every_function(precision):
    functions = map(ufunc, sorted({*FUNCTIONS} - {*BITWISE, "where", "integer_power"}))
    text = as_ptx([trace(function, "ff", precision) for function in functions])
    assert ".extern .func" not in text
