"""Arrays made from coordinates, and copyto, against NumPy."""

import numpy as np
import pytest

import ferrum_numba as fn
from tests.comparing import noise, on, on_host

MADE = [
    ("full", ((3, 5), 2.5), {}),
    ("full", ((), True), {}),
    ("full", (7, 1 - 2j), {"dtype": "complex64"}),
    ("full", (7, 2.9), {"dtype": "int16"}),
    ("full", (7, np.float32(0.1)), {}),
    ("full", ((2, 3), [1.5, 2, 3]), {}),
    ("arange", (1000,), {}),
    ("arange", (5, 5), {}),
    ("arange", (2**62, -(2**62), -(2**60) - 1), {}),
    ("arange", (np.int32(3), 250, 7), {"dtype": "uint8"}),
    ("arange", (0.1, 77, 0.3), {}),
    ("arange", (99,), {"dtype": "float32"}),
    ("linspace", (0.1, 7.3), {}),
    ("linspace", (3, -8, 13, False), {}),
    ("linspace", (3, 4, 1), {}),
    ("linspace", (3, 4, 0), {}),
    ("linspace", (-7, 8, 9), {"dtype": "int32"}),
    ("linspace", (1j, 4, 9), {}),
    ("eye", (5,), {}),
    ("eye", (37, 48), {"k": -3}),
    ("eye", (1, 4), {"k": 2}),
    ("tri", (5, 7), {"k": 1, "dtype": "bool"}),
]


@pytest.mark.parametrize(("name", "arguments", "options"), MADE, ids=str)
def test_made_as_in_numpy(name, arguments, options, device):
    made = getattr(fn, name)(*arguments, **options, device=device)
    assert made.device is device
    wanted = getattr(np, name)(*arguments, **options)
    np.testing.assert_array_equal(made.numpy(), wanted, strict=True)


@pytest.mark.parametrize(
    ("mistake", "error", "match"),
    [
        (lambda: fn.full(3, 300, "uint8"), OverflowError, "range of uint8"),
        (lambda: fn.full(3, 1j, "float32"), TypeError, "complex"),
        (lambda: fn.arange(0, 5, 0), ZeroDivisionError, "step"),
        (lambda: fn.arange(300, 305, dtype="uint8"), OverflowError, "300"),
        (lambda: fn.linspace(0, 1, -1), ValueError, "num"),
        (lambda: fn.tril(np.array(1.0)), ValueError, "no axes"),
        (lambda: fn.copyto(np.ones(3, "i4"), np.ones(3)), TypeError, "casting='unsafe'"),
        (lambda: fn.copyto(np.ones(3), np.ones(4)), ValueError, "shape"),
    ],
)
def test_mistakes(mistake, error, match):
    with pytest.raises(error, match=match):
        mistake()


def test_copyto_broadcasts_converts_and_masks(device):
    wanted, row, mask = np.zeros((5, 8), "float32"), noise(8, "int16"), noise((5, 1), "bool")
    ours = on(device, wanted.copy())
    for module, dst, place in (np, wanted, np.asarray), (fn, ours, lambda x: on(device, x)):
        module.copyto(dst, place(row))
        module.copyto(dst, 0.1, where=place(mask))
    np.testing.assert_array_equal(on_host(ours), wanted)


@pytest.mark.parametrize("dtype", ["bool", "float16"])
def test_tril(dtype, device):
    x = noise((2, 9, 16), dtype)
    np.testing.assert_array_equal(on_host(fn.tril(on(device, x), 2)), np.tril(x, 2), strict=True)
