"""Sobol' points are SciPy's."""

import pickle

import numpy as np
import pytest
from scipy.stats import qmc

from ferrum_numba.random import Sobol


@pytest.mark.parametrize("scramble", [False, True])
@pytest.mark.parametrize(("d", "bits"), [(1, None), (3, 12), (40, 52)])
def test_points(d, bits, scramble, device):
    options = {"scramble": scramble, "bits": bits, "rng": 5}
    ours, theirs = Sobol(d, device=device, **options), qmc.Sobol(d, **options)
    np.testing.assert_array_equal(ours.random_base2(6).numpy(), theirs.random_base2(6))
    for n in (1, 0, 333):
        np.testing.assert_array_equal(ours.random(n).numpy(), theirs.random(n))
    assert ours.num_generated == theirs.num_generated
    np.testing.assert_array_equal(ours.reset().random(2).numpy(), theirs.reset().random(2))


def test_skipping_to_the_very_end():
    ours, theirs = Sobol(4, bits=16, rng=1, device="cpu"), qmc.Sobol(4, bits=16, rng=1)
    expected = theirs.random(2**16)[-1000:]
    twin = pickle.loads(pickle.dumps(ours.fast_forward(2**16 - 1000)))
    np.testing.assert_array_equal(twin.random(1000), expected)
    with pytest.raises(ValueError, match="more bits"):
        twin.random()


def test_points_beyond_32_bits_are_balanced():
    points = Sobol(5, bits=64, rng=2, device="cpu").fast_forward(2**64 - 256).random(256).numpy()
    np.testing.assert_array_equal(np.sort(points * 256 // 1, axis=0).T, [range(256)] * 5)


def test_float32_is_rounded_down(device):
    ours, theirs = Sobol(7, rng=3, device=device), qmc.Sobol(7, rng=3).random(128)
    np.testing.assert_array_equal(ours.random(128, dtype="f4").numpy(), theirs // 2**-24 * 2**-24)


def test_mistakes():
    points = Sobol(2, device="cpu")
    with pytest.warns(UserWarning, match="power of 2"):
        points.random(3)
    with pytest.raises(ValueError, match="power of 2"):
        points.random_base2(2)
    with pytest.raises(ValueError, match="negative"):
        points.random(-1)
    with pytest.raises(TypeError, match="dtype"):
        points.random(1, dtype=int)
    with pytest.raises(ValueError, match="dimensionality"):
        Sobol(30000)
    assert points.num_generated == 3
