"""Fused functions against the same functions run by NumPy."""

import functools
import math
from types import SimpleNamespace

import numpy as np
import pytest

import ferrum_numba as fn
from ferrum_numba.jit.tracing.traces import Traces
from tests.comparing import noise, on, on_host

GAIN = 2.0


def check(function, device, *arguments):
    placed = [on(device, x) if isinstance(x, np.ndarray) else x for x in arguments]
    results, wanted = fn.fuse(function)(*placed), function(*arguments)
    assert isinstance(results, tuple) == isinstance(wanted, tuple)
    pairs = zip(results, wanted, strict=True) if isinstance(wanted, tuple) else [(results, wanted)]
    for result, model in pairs:
        np.testing.assert_array_equal(on_host(result), model, strict=True)


def test_a_chain_has_numpys_bits(device):
    x, row = noise((37, 48), "float32"), noise(48, "float32", 1)
    check(lambda x, row, a: (a * x + row) * x - 0.1, device, x, row, 0.3)


def test_integers_and_bools_keep_numpys_dtypes(device):
    def mixed(byte, word, flag, n):
        hashed = (word * 2654435761) >> 7
        return byte * n + flag, hashed ^ byte, flag & (byte > n), np.int32(byte) * 1000

    check(mixed, device, noise(99, "uint8"), noise(99, "uint32", 1), noise(99, "bool"), 3)


def test_an_integer_too_large_for_the_array_widens_it():
    x = noise(99, "uint8")
    np.testing.assert_array_equal(
        fn.fuse(lambda x, n: x * 1000 + n)(x, -7), x.astype(int) * 1000 - 7
    )


def test_astype_inside_a_fused_function():
    x = noise(99, "float32")
    result = fn.fuse(lambda x: fn.astype(x * 30, "int8") // 2)(x)
    np.testing.assert_array_equal(result, (x * 30).astype("int8") // 2, strict=True)


def test_branches_helpers_and_every_spelling_of_math(device):
    @fn.fuse
    def softplus(x):
        return x if x > 20 else math.log1p(fn.exp(x))

    @fn.fuse
    def both(x, z, scale=2.0):
        if x < 0:
            return softplus(x) * scale, z.conjugate()
        return fn.clip(np.sqrt(x), max=1), z * x

    x, z = noise(99, "float32"), noise(99, "complex64", 1)
    assert fn.explain(both, on(device, x), on(device, z)).launches == 1
    real, pair = map(on_host, both(on(device, x), z=on(device, z)))
    assert (real.dtype, pair.dtype) == (np.float32, np.complex64)
    wanted = np.where(x < 0, 2 * np.logaddexp(x, 0), np.minimum(np.sqrt(abs(x)), 1))
    np.testing.assert_allclose(real, wanted, rtol=1e-6)
    np.testing.assert_allclose(pair, np.where(x < 0, z.conj(), z * x), rtol=1e-6)


def test_half_precision_is_rounded_once(device):
    x = noise(99, "float16")
    result = fn.fuse(lambda x: (x * 1e5 + 1) / 1e5)(on(device, x))
    wanted = ((x.astype("f4") * 1e5 + 1) / 1e5).astype("f2")
    np.testing.assert_array_equal(on_host(result), wanted, strict=True)


def test_outputs_may_be_the_inputs_in_any_order(device):
    a, b = noise(99, "float32"), noise(99, "float32", 1)
    x, y = on(device, a.copy()), on(device, b.copy())
    butterfly = fn.fuse(lambda x, y: (x + y, x - y))
    first, second = butterfly(x, y, out=(y, x))
    assert first is y
    assert second is x
    np.testing.assert_array_equal([on_host(y), on_host(x)], [a + b, a - b])


def test_many_arguments(device):
    check(lambda *terms: sum(terms), device, *(noise(9, "float32", seed) for seed in range(12)))


def test_torch_tensors_come_back_as_such():
    torch = pytest.importorskip("torch")
    x = torch.linspace(-1, 1, 9, dtype=torch.bfloat16)
    doubled, positive = fn.fuse(lambda a, x: (a * x, x > 0))(2, x)
    assert torch.equal(doubled, 2 * x)
    assert torch.equal(positive, x > 0)


def captured_in_every_way():
    """A function that multiplies by 2, and how to make that 3."""
    box, table, array, point = [2.0], {"gain": 2.0}, np.full(2, 2.0), np.array(2.0)
    settings, gain = SimpleNamespace(gain=2.0), 2.0

    def rebind():
        nonlocal gain
        gain = 3.0

    def with_default(x, gain=2.0):
        return x * gain

    def helper():
        return settings.gain

    def change_settings():
        settings.gain = 3.0

    inner = fn.fuse(lambda x: x * gain)
    return {
        "global": (lambda x: x * GAIN, lambda: globals().update(GAIN=3.0)),
        "closure": (lambda x: x * gain, rebind),
        "another fused function": (lambda x: inner(x), rebind),
        "default": (with_default, lambda: setattr(with_default, "__defaults__", (3.0,))),
        "attribute": (lambda x: x * settings.gain, change_settings),
        "helper": (lambda x: x * helper(), change_settings),
        "item": (lambda x: x * table["gain"], lambda: table.update(gain=3.0)),
        "loop": (lambda x: x * sum(each for each in box), lambda: box.append(1.0)),
        "length": (lambda x: x * (len(box) + 1), lambda: box.append(1.0)),
        "element": (lambda x: x * array[1], lambda: array.fill(3)),
        "method": (lambda x: x * array.mean(), lambda: array.fill(3)),
        "0-d array": (lambda x: x * point, lambda: point.fill(3)),
        "lookup": (lambda x: x * array[int(x)], lambda: array.fill(3)),
        "coefficients": (lambda x: np.polyval(array, x) / 2, lambda: array.fill(3)),
        "partial": (functools.partial(lambda s, x: x * s.gain, settings), change_settings),
    }


@pytest.mark.parametrize("way", captured_in_every_way())
def test_a_changed_capture_is_never_stale(way, monkeypatch):
    monkeypatch.setitem(globals(), "GAIN", 2.0)
    function, change = captured_in_every_way()[way]
    fused, x = fn.fuse(function), np.ones(3)
    assert [fused(x)[0], fused(x)[0]] == [2, 2]
    change()
    assert [fused(x)[0], fused(x)[0]] == [3, 3]


@pytest.mark.parametrize("way", captured_in_every_way())
def test_an_unchanged_function_is_not_traced_again(way, monkeypatch):
    fused, x = fn.fuse(captured_in_every_way()[way][0]), np.ones(3)
    first = fused(x)
    monkeypatch.setattr(Traces, "_trace", None)
    np.testing.assert_array_equal(fused(x), first)


def test_a_wrapper_of_a_library_function_is_not_skipped():
    @functools.wraps(fn.negative)
    def doubled(x):
        return 2.0 * x

    assert fn.fuse(lambda x: doubled(x))(np.ones(3))[0] == 2


@pytest.mark.parametrize(
    ("function", "arguments", "error", "match"),
    [
        (lambda x, y: x + y, (np.ones(2), np.ones(3)), ValueError, "argument 2 has shape"),
        (lambda x: (x, x) if x else x, (np.ones(2),), TypeError, "as many numbers"),
        (lambda x, n: sum(x for _ in range(n)), (np.ones(2), 3), TypeError, "loop"),
        (lambda a, b: a + b, (np.ones(2, "u8"), np.ones(2, "i8")), TypeError, "uint64"),
        (lambda x: x, ("text",), TypeError, "argument 1"),
        (lambda: 1, (), TypeError, "at least one"),
    ],
)
def test_mistakes(function, arguments, error, match):
    with pytest.raises(error, match=match):
        fn.fuse(function)(*arguments)
