"""Recursive filters on signals that are long enough to be cut into runs."""

import itertools

import numpy as np
import pytest
from scipy import signal

import ferrum_numba as fn
from ferrum_numba.backends.cpu import kernels, pool
from ferrum_numba.backends.cuda import launch
from ferrum_numba.core import tuning
from ferrum_numba.core.registry import as_device
from ferrum_numba.signal.recursive import cpu, leaps
from tests.comparing import assert_close, noise, on, on_host

LENGTH = 13001  # four tiles on a GPU, and a ragged end on every device
WIDE = signal.butter(8, 0.4, output="sos")
needs_long_double = pytest.mark.skipif(
    np.finfo(np.longdouble).eps > 1e-18, reason="long double is no wider than double here"
)


def sections(design, *arguments):
    return (design(*arguments, output="sos"),)


def resonators(radius):
    angles = np.array([0.002, 0.01, 0.7, 3.0])
    return (np.array([[1, 0, 0, 1, -2 * radius * np.cos(w), radius**2] for w in angles]),)


def ours(coefficients):
    return fn.signal.sosfilt if len(coefficients) == 1 else fn.signal.lfilter


def scipys(coefficients):
    return signal.sosfilt if len(coefficients) == 1 else signal.lfilter


NARROW = {
    "butter": sections(signal.butter, 8, 0.001),
    "butter-highpass": sections(signal.butter, 8, 0.001, "high"),
    "butter-near-nyquist": sections(signal.butter, 8, 0.999),
    "butter-bandpass": sections(signal.butter, 4, [0.001, 0.002], "band"),
    "butter-order-16": sections(signal.butter, 16, 0.005),
    "cheby1": sections(signal.cheby1, 8, 1, 0.001),
    "cheby2": sections(signal.cheby2, 8, 80, 0.001),
    "ellip": sections(signal.ellip, 8, 0.1, 100, 0.001),
    "ellip-notch": sections(signal.ellip, 4, 0.1, 80, [0.35, 0.351], "stop"),
    "on-the-unit-circle": resonators(1),
    "unstable": resonators(1.0003),
}
TRANSFER_FUNCTIONS = {
    "butter": signal.butter(8, 0.02),
    "butter-highpass": signal.butter(8, 0.03, "high"),
    "ellip": signal.ellip(8, 0.1, 80, 0.06),
    "bandpass": signal.butter(4, [0.3, 0.31], "band"),
    "repeated-poles-on-the-unit-circle": (np.ones(1), np.poly([1, -1] * 4)),
}


def hard_signals(dtype):
    """Noise, noise on a large offset, and tones inside and far outside a low pass band."""
    time, plain = np.arange(LENGTH), noise(LENGTH, np.float64)
    return np.array([plain, plain + 1000, np.sin(0.0015 * time), np.sin(1.1 * time)], dtype)


def assert_as_accurate(result, model, exact):
    """Rounding errors are random, so of two equally good filters either may be somewhat ahead."""
    errors = [np.linalg.norm(y - exact, axis=-1) for y in (on_host(result), model)]
    assert result.dtype == model.dtype
    assert np.isfinite(errors).all()
    assert (errors[0] <= 1.5 * errors[1]).all()


def check_accuracy(coefficients, dtype, device):
    rounded, lines = [each.astype(dtype) for each in coefficients], hard_signals(dtype)
    function, model = ours(coefficients), scipys(coefficients)
    exact = model(*(each.astype(np.longdouble) for each in (*rounded, lines)))
    parts = list(lines) if device.type == "cpu" else [on(device, lines)]
    assert fn.explain(function, *rounded, parts[0]).algorithm.startswith("runs of a line")
    result = np.vstack([on_host(function(*rounded, x)) for x in parts])
    assert_as_accurate(result, model(*rounded, lines), exact)


def cases(names, dtypes, usual):
    """Every case on the CPU. The interpreter is slow, so by default it gets the `usual` ones."""
    for case in itertools.product(names, dtypes, ["cpu", "cuda"]):
        quick = case[2] == "cpu" or case[:2] in usual
        yield pytest.param(*case, marks=() if quick else pytest.mark.exhaustive)


@needs_long_double
@pytest.mark.parametrize(
    ("name", "dtype", "where"),
    list(
        cases(
            NARROW, ["f8", "f4"], [("cheby1", "f8"), ("on-the-unit-circle", "f8"), ("ellip", "f4")]
        )
    ),
)
def test_narrow_sections_are_as_accurate_as_the_serial_filter(name, dtype, where):
    check_accuracy(NARROW[name], dtype, as_device(where))


@needs_long_double
@pytest.mark.parametrize(
    ("name", "dtype", "where"), list(cases(TRANSFER_FUNCTIONS, ["f8"], [("butter", "f8")]))
)
def test_transfer_functions_are_as_accurate_as_the_serial_filter(name, dtype, where):
    check_accuracy(TRANSFER_FUNCTIONS[name], dtype, as_device(where))


@needs_long_double
@pytest.mark.parametrize("where", ["cpu", pytest.param("cuda", marks=pytest.mark.exhaustive)])
def test_narrow_zero_phase_is_as_accurate_as_the_serial_filter(where):
    (sos,), x = NARROW["cheby1"], hard_signals(np.float64)[:2]
    wide = sos.astype(np.longdouble)
    gains = np.cumprod([1, *(wide[:, :3].sum(1) / wide[:, 3:].sum(1))])
    terms = wide[:, 2:0:-1] * gains[:-1, None] - wide[:, :3:-1] * gains[1:, None]
    steady = np.cumsum(terms, 1)[:, None, ::-1]
    exact = np.pad(x.astype(np.longdouble), [(0, 0), (27, 27)], "reflect", reflect_type="odd")
    for _ in range(2):
        exact = signal.sosfilt(wide, exact, zi=steady * exact[:, :1])[0][:, ::-1]
    result = fn.signal.sosfiltfilt(sos, on(as_device(where), x))
    assert_as_accurate(result, signal.sosfiltfilt(sos, x), exact[:, 27:-27])


def check_states(coefficients, x, zi, device, axis=-1, terms=400):
    y, zf = ours(coefficients)(*coefficients, on(device, x), axis, on(device, zi))
    model, last = scipys(coefficients)(*coefficients, x, axis, zi)
    assert (y.dtype, zf.dtype) == (model.dtype, last.dtype)
    assert_close(y, model, terms=terms)
    assert_close(zf, last, np.abs(model).max(initial=0), terms=terms)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((LENGTH,), 0), ((8193, 2), 0), ((700, 37), 0), ((1100, 65), 1), ((3, 300, 2, 2), 1)],
)
def test_states_along_any_axis(shape, axis, device):
    zi = noise((4, *shape[:axis], 2, *shape[axis + 1 :]), np.float64, 1)
    check_states((WIDE,), noise(shape, np.float64), zi, device, axis)


@pytest.mark.exhaustive
@pytest.mark.parametrize("threads", ["64", "128", "256"])
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_every_block_size(threads, dtype, any_gpu, monkeypatch, request):
    monkeypatch.setattr(tuning, "stored", lambda _: threads)
    fn.plan_cache.clear()
    request.addfinalizer(fn.plan_cache.clear)
    x, zi = noise((17000, 3), dtype), noise((4, 2, 3), dtype, 1)
    check_states((WIDE.astype(np.float32),), x, zi, any_gpu, axis=0)


@pytest.mark.exhaustive
def test_blocks_of_a_stream_join_up(device):
    (sos,), x = NARROW["butter-bandpass"], noise(LENGTH, np.float64)
    state, blocks = np.zeros((4, 2)), []
    for block in np.split(x, [97, 4194, 4293]):
        y, state = fn.signal.sosfilt(sos, on(device, block), zi=state)
        blocks.append(on_host(y))
    model = signal.sosfilt(sos, x)
    assert np.abs(np.concatenate(blocks) - model).max() < 1e-10 * np.abs(model).max()


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
def test_complex_taps(dtype):
    b, x = noise(20, np.complex128), noise((2, 100), dtype, 1)
    check_states((b, [1.0, 0.5j]), x, noise((1, 19), dtype, 2), as_device("cpu"))
    assert_close(fn.signal.filtfilt(b, 1, x), signal.filtfilt(b, 1, x), terms=64)


def test_complex_coefficients(device):
    b, a = signal.butter(2, 0.3)
    turned = b * np.exp(1j * np.arange(3)), a * np.exp(1j * np.arange(3))
    check_states(turned, noise(9001, np.complex128), noise(2, np.complex128, 1), device)


def test_a_value_that_is_not_finite_spoils_all_that_follows_and_nothing_else(device):
    x = noise((3, LENGTH), np.float64)
    x[0, 9000], x[1, 4095] = np.nan, -np.inf
    y, finite = (
        on_host(fn.signal.sosfilt(WIDE, on(device, x))),
        np.isfinite(signal.sosfilt(WIDE, x)),
    )
    np.testing.assert_array_equal(np.isfinite(y), finite)
    assert_close(y[finite], signal.sosfilt(WIDE, x)[finite], terms=64)


def test_a_filter_that_overflows_is_silent_until_its_input_starts(device):
    (sos,), x = resonators(8), np.eye(1, 601, 200)[0]
    y, model = on_host(fn.signal.sosfilt(sos, on(device, x))), signal.sosfilt(sos, x)
    assert not y[:200].any()
    np.testing.assert_allclose(y[:500], model[:500], rtol=1e-9)
    assert not np.isfinite(y[560:]).any()


def test_a_decay_keeps_its_relative_accuracy(device):
    sos, x = np.array([[1, 0, 0, 1, -pole, 0] for pole in (0.95, 0.9, 0.5, 0.1)]), np.eye(1, LENGTH)
    model = signal.sosfilt(sos, x)
    assert 0 < model[0, -1] < 1e-270
    np.testing.assert_allclose(on_host(fn.signal.sosfilt(sos, on(device, x))), model, rtol=1e-12)


@pytest.mark.exhaustive
def test_in_place(device):
    x = noise(LENGTH, np.float64)
    y = on(device, x.copy())
    assert fn.signal.sosfiltfilt(WIDE, y, padtype=None, out=y) is y
    assert_close(y, signal.sosfiltfilt(WIDE, x, padtype=None), terms=400)


@pytest.mark.parametrize("shape", [(LENGTH,), (2, 9000), (2048,), (40, 700)])
def test_threads_share_lines(shape, monkeypatch, request):
    monkeypatch.setattr(pool, "thread_count", lambda: 3)
    monkeypatch.setattr(cpu, "_SAMPLES_PER_THREAD", 100)
    monkeypatch.setattr(cpu, "_WORTH_DESIGNING", 0)
    fn.plan_cache.clear()
    request.addfinalizer(fn.plan_cache.clear)
    x = noise(shape, np.float64)
    check_states((WIDE,), x, noise((4, *shape[:-1], 2), np.float64, 1), fn.devices()[-1])
    model = signal.sosfiltfilt(WIDE, x, padtype=None)
    assert_close(fn.signal.sosfiltfilt(WIDE, x, padtype=None, out=x), model, terms=400)


def test_a_new_design_compiles_nothing_and_an_old_one_is_not_worked_out_again(device, monkeypatch):
    def refuse(*_):
        raise AssertionError("this should have been kept")

    x, sos = on(device, noise(4001, np.float64)), signal.cheby1(8, 1, 0.123, output="sos")
    fn.signal.sosfilt(WIDE, x)
    monkeypatch.setattr(launch, "compile_kernels", refuse)
    monkeypatch.setattr(kernels, "compile_kernel", refuse)
    first = on_host(fn.signal.sosfilt(sos, x))
    monkeypatch.setattr(leaps, "_tables", refuse)
    monkeypatch.setattr(cpu, "leaps_for", refuse)
    monkeypatch.setattr(launch, "LoadedTable", refuse)
    np.testing.assert_array_equal(on_host(fn.signal.sosfilt(sos.copy(), x)), first)


def test_changing_the_coefficients_in_place_changes_the_filter():
    sos, x = WIDE.copy(), noise(100, np.float64)
    before = fn.signal.sosfilt(sos, x)
    sos[0, :3] *= 2
    np.testing.assert_array_equal(fn.signal.sosfilt(sos, x), 2 * before)


def test_coefficients_may_be_on_the_device(gpu):
    x = on(gpu, noise(101, np.float64))
    assert_close(fn.signal.sosfilt(on(gpu, WIDE), x), signal.sosfilt(WIDE, x.numpy()), terms=64)


def test_float64_coefficients_promote_float32_data():
    x = noise((5, 300), np.float32)
    assert_close(fn.signal.sosfilt(WIDE, x), signal.sosfilt(WIDE, x), terms=64)


@pytest.mark.exhaustive
def test_a_graph_replays_a_filter(gpu):
    x = on(gpu, noise(LENGTH, np.float64))
    replay, first = fn.capture(lambda x: fn.signal.sosfilt(WIDE, x), x), fn.signal.sosfilt(WIDE, x)
    np.testing.assert_array_equal(replay(on(gpu, 2 * x.numpy())).numpy(), 2 * first.numpy())


def test_a_long_signal_crosses_the_gpus_memory_once(interpreted, gpu):
    sos, x = WIDE.astype(np.float32), noise((2, 3 << 12), np.float32)
    with interpreted.profile() as reports:
        y = fn.signal.sosfiltfilt(sos, on(gpu, x), padtype=None)
    assert_close(y, signal.sosfiltfilt(sos.astype(float), x, padtype=None), terms=400)
    passes = [each for each in reports if each.kernel == "recursive_filter"]
    assert len(passes) == 2
    for traffic in passes:  # the loads include the tables, which stay in the first cache
        assert 32 * traffic.global_sectors["store"] < 1.02 * x.nbytes
        assert 32 * traffic.global_sectors["load"] < 2 * x.nbytes
        assert traffic.bank_conflicts.total() < 0.1 * traffic.shared_wavefronts.total()


@pytest.mark.parametrize("length", [5, 100])
def test_long_feedback(length, device):
    a = np.concatenate([[2], noise(40, np.float64) / 20])
    x, zi = noise((length, 3), np.float64), noise((40, 3), np.float64, 1)
    check_states(([1.0, 0.5], a), x, zi, device, axis=0)


@pytest.mark.parametrize("a", [[1.0], [1.0, 0.5]])
def test_no_samples_hand_the_state_on(a, device):
    y, zf = fn.signal.lfilter([1.0, 2.0], a, on(device, np.ones((2, 0))), zi=[[3.0]])
    assert (y.shape, on_host(zf).tolist()) == ((2, 0), [[3], [3]])


@pytest.mark.parametrize("zero_phase", [False, True])
@pytest.mark.parametrize(
    "system",
    [([1, 1], [1, -0.5]), ([0.25, 0.5, 0.25], [1, 0, 0.25]), ([-1, -1], [], 0.25)],
    ids=["sections", "ratio", "taps"],
)
def test_decimate_by_a_system(system, zero_phase):
    x, options = noise(100, np.float64), {"ftype": signal.dlti(*system), "zero_phase": zero_phase}
    assert_close(fn.signal.decimate(x, 3, **options), signal.decimate(x, 3, **options), terms=64)


def test_detrend_removes_a_steep_line_from_float32():
    small = noise(100_000, np.float64)
    x = (small + np.linspace(-500, 1500, small.size)).astype(np.float32)
    error = fn.signal.detrend(x) - signal.detrend(x.astype(np.float64))
    assert np.abs(error).max() < 4 * np.spacing(np.float32(1500))


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("orders", "dtype"),
    list(
        itertools.product(
            [(1,), (3,), (7,), (13,), (0, 1), (5, 2), (16, 16), (17, 3), (2, 33), (70, 0)],
            ["float64", "complex128"],
        )
    ),
    ids=str,
)
def test_sweep(orders, dtype, device):
    """One order counts sections, and two are those of a numerator and a denominator."""
    random = np.random.default_rng(sum(orders))

    def polynomial(order):
        return np.concatenate([[1], random.uniform(-0.9, 0.9, order) / max(order, 1)])

    if len(orders) == 1:
        coefficients = (np.array([[*polynomial(2), *polynomial(2)] for _ in range(*orders)]),)
    else:
        coefficients = tuple(map(polynomial, orders))
    longest = 300 if max(orders) > 16 and device.type != "cpu" else 9000
    for _ in range(8 if device.type == "cpu" else 2):
        batch = random.integers(1, 6, random.integers(3)).tolist()
        axis, length = int(random.integers(len(batch) + 1)), int(longest ** random.uniform(0.3, 1))
        x = noise((*batch[:axis], length, *batch[axis:]), dtype)[..., ::-1]
        delays = max(orders) if len(orders) > 1 else 2
        states = (*orders[: 2 - len(orders)], *batch[:axis], delays, *batch[axis:])
        check_states(coefficients, x, noise(states, dtype, 1), device, axis)
        name = "sosfiltfilt" if len(orders) == 1 else "filtfilt"
        padding = random.choice(["odd", "even", "constant", None]), int(random.integers(length))
        y = getattr(fn.signal, name)(*coefficients, on(device, x), axis, *padding)
        assert_close(y, getattr(signal, name)(*coefficients, x, axis, *padding), terms=400)


@pytest.mark.parametrize("padtype", ["odd", None])
def test_filtfilt_applies_a_plain_gain_twice(padtype):
    x = noise((2, 9), np.float64)
    np.testing.assert_array_equal(fn.signal.filtfilt([3.0], [1.5], x, padtype=padtype), 4 * x)


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(1, 2**24 + 5), (64, 2**18)])
def test_tiles_that_wait_for_each_other_always_give_the_same_bits(shape, gpu):
    """Two signals alternate, so that an entry left in the scratch by the call before is wrong."""
    sos, x = np.float32(signal.butter(8, 0.02, output="sos")), noise(shape, np.float32)
    signals = on(gpu, x), on(gpu, -x)
    first = fn.signal.sosfilt(sos, signals[0])
    np.testing.assert_allclose(on_host(first), signal.sosfilt(sos, x), atol=2e-4)
    expected = first, -first
    for turn in range(400):
        assert (fn.signal.sosfilt(sos, signals[turn % 2]) == expected[turn % 2]).all()
