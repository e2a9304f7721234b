"""Staged values against the same expressions on NumPy arrays."""

import ml_dtypes
import numpy as np
import pytest

from ferrum_numba.jit import memory
from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.values import constant
from tests.jit.staging import mapped

RANDOM = np.random.default_rng(0)


def assert_as_numpy(device, function, *arrays):
    with np.errstate(all="ignore"):
        wanted = function(*arrays)
    got = mapped(device, function, [each.dtype for each in wanted], *arrays)
    for position, (ours, theirs) in enumerate(zip(got, wanted, strict=True)):
        np.testing.assert_array_equal(ours, theirs, f"result {position}")
        np.testing.assert_array_equal(np.signbit(ours[ours == 0]), np.signbit(theirs[ours == 0]))


def comparisons(a, b):
    return [a < b, a <= b, a > b, a >= b, a == b, a != b, ~(a < b) & (b > 1), (a < 2) ^ (b < 2)]


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64])
def test_integers(device, dtype):
    def expressions(a, b):
        return [
            *(a + b, a - b, 5 - a, a * b, np.uint8(3) * a, -a, a // b, a % b, a // 7, 100 % b),
            *(a & b, a | 9, a ^ b, ~a, a << (b & 15), a >> (b & 15), 1 << (b & 15)),
            *(a.astype(each) for each in (np.int16, np.uint8, np.int64, np.float32, np.bool_)),
            *comparisons(a, b),
        ]

    info = np.iinfo(dtype)
    a, b = RANDOM.integers(info.min, info.max, (2, 256), dtype)
    a[:128], b[64:] = RANDOM.integers(-20, 20, 128), RANDOM.choice([-7, -2, 1, 2, 5], 192)
    assert_as_numpy(device, expressions, a, b)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_floats(device, dtype):
    def expressions(a, b):
        return [
            *(a + b, a - b, 0.1 - a, a * b, 0.1 * a, a / b, 1 / a, -a),
            *(a.astype(each) for each in (np.float32, np.float64, np.bool_)),
            a.view(f"i{a.dtype.itemsize}"),
            *comparisons(a, b),
        ]

    values = np.array([0.0, -0.0, 1.5, -2.75, 1e-3, 3e30, np.inf, np.nan], dtype)
    assert_as_numpy(device, expressions, values.repeat(8), np.tile(values, 8))


def test_floats_truncate_and_integers_widen(device):
    def expressions(real, small):
        return [real.astype(np.int32), real.astype(np.int64) * small, small.astype(np.uint64)]

    real = np.linspace(-9, 9, 64, dtype=np.float32)
    assert_as_numpy(device, expressions, real, np.arange(-32, 32, dtype=np.int32) << 25)


def test_half_precision_decodes_exactly(device):
    halves = [np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16)]
    patterns = np.arange(2**16).astype(memory.stored_as(halves[0]))
    decoded = mapped(
        device, lambda bits: [memory.decode(bits, half) for half in halves], ["f4", "f4"], patterns
    )
    for ours, half in zip(decoded, halves, strict=True):
        wanted = patterns.view(half).astype(np.float32)
        np.testing.assert_array_equal(ours, wanted)
        np.testing.assert_array_equal(np.signbit(ours), patterns >> 15)


def test_float8_decodes_exactly(device):
    formats = [np.dtype(ml_dtypes.float8_e4m3fn), np.dtype(ml_dtypes.float8_e5m2)]
    patterns = np.arange(2**8).astype(memory.stored_as(formats[0]))
    decoded = mapped(
        device, lambda bits: [memory.decode(bits, each) for each in formats], ["f4", "f4"], patterns
    )
    for ours, each in zip(decoded, formats, strict=True):
        wanted = patterns.view(each).astype(np.float32)
        np.testing.assert_array_equal(ours, wanted)
        np.testing.assert_array_equal(np.signbit(ours[ours == 0]), [False, True])


@pytest.mark.parametrize("half", [np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16)], ids=str)
@pytest.mark.parametrize("instructions", [True, False])
def test_half_precision_encodes_to_nearest_even(device, half, instructions, monkeypatch):
    monkeypatch.setattr(memory, "_has_half_instructions", lambda: instructions)
    with np.errstate(all="ignore"):
        exact = np.arange(2**16, dtype=np.uint16).view(half).astype(np.float64)
        ties = exact / 2 + np.roll(exact, -1) / 2
        singles = np.concatenate([exact, ties, ties * (1 + 2e-7), exact * 1.5]).astype(np.float32)
        wanted = singles.astype(half)
    doubles = np.tile(ties * (1 + 1e-12), 4)  # a float32 in between would make these ties

    def encoded(*numbers):
        return [memory.decode(memory.encode(x, half), half) for x in numbers]

    from_singles, from_doubles = mapped(device, encoded, ["f4", "f4"], singles, doubles)
    np.testing.assert_array_equal(from_singles, wanted.astype(np.float32))
    finite = np.isfinite(ties)
    np.testing.assert_array_equal(from_doubles[: 2**16][finite], np.roll(exact, -1)[finite])


@pytest.mark.usefixtures("emitting")
@pytest.mark.parametrize(
    ("mistake", "error", "match"),
    [
        (lambda i, f: 1 if i < 2 else 0, TypeError, "not known while compiling"),
        (lambda i, f: i * 0.5, TypeError, "meets the float"),
        (lambda i, f: i / 2, TypeError, "needs a floating operand"),
        (lambda i, f: f // 2, TypeError, "need staged integers"),
        (lambda i, f: f + f.astype(np.float64), TypeError, "float32 meets float64"),
        (lambda i, f: i < 2**31, OverflowError, "does not fit a staged int32"),
        (lambda i, f: (i < 2) * 8, TypeError, "staged bool"),
        (lambda i, f: f.broadcast(4) + f.broadcast(8), TypeError, "4 lanes meets one of 8"),
    ],
)
def test_what_would_be_silently_wrong_raises(mistake, error, match):
    with pytest.raises(error, match=match):
        mistake(constant(1, np.int32), constant(1, np.float32))


def test_values_exist_only_while_compiling():
    with pytest.raises(RuntimeError, match="only inside an @unrolled function"):
        constant(1, np.int32) + 1


@pytest.mark.parametrize("a", [2 - 3j, 1j, 1 + 0j, 0j])
@pytest.mark.parametrize("b", [0.5 + 4j, -1j, 1 + 0j, 0j])
def test_complex_shortcuts_for_zero_and_one(a, b):
    x, y = Complex(a.real, a.imag), Complex(b.real, b.imag)
    got = [x + y, x - y, x * y, x * b, x * 3, -x, x.conjugate(), x.times_i(), x.times_minus_i()]
    wanted = [a + b, a - b, a * b, a * b, a * 3, -a, a.conjugate(), a * 1j, a * -1j]
    assert [complex(each.real, each.imag) for each in got] == wanted
