"""Fills whose values only some dtypes hold. The table of operations has the rest."""

import numpy as np
import pytest

import ferrum_numba as fn

MADE = [
    ("full", (7, 1 - 2j), {"dtype": "complex64"}),
    ("arange", (2**62, -(2**62), -(2**60) - 1), {}),
    ("arange", (np.int32(3), 250, 7), {"dtype": "uint8"}),
    ("linspace", (-7, 8, 9), {"dtype": "int32"}),
    ("linspace", (1j, 4, 9), {}),
]


@pytest.mark.parametrize(("name", "arguments", "options"), MADE, ids=str)
def test_made_as_in_numpy(name, arguments, options, device):
    made = getattr(fn, name)(*arguments, **options, device=device)
    wanted = getattr(np, name)(*arguments, **options)
    np.testing.assert_array_equal(made.numpy(), wanted, strict=True)


def test_linspace_between_elements_has_their_dtype(device):
    x = fn.asarray([-1, 3], "float32", device=device)
    made = fn.linspace(x[0], x[1], 5, device=device)
    np.testing.assert_array_equal(made.numpy(), np.float32([-1, 0, 1, 2, 3]), strict=True)
