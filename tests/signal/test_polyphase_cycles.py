"""The GPU's kernel for short cycles, which small signals are made to use here."""

import numpy as np
import pytest
import pywt
import scipy.signal

import ferrum_numba as fn
from ferrum_numba.signal.polyphase import cuda
from ferrum_numba.signal.polyphase.problem import EXTENSIONS
from tests.comparing import noise, on, on_host
from tests.signal.test_polyphase import TAPS, check_resampling, check_upfirdn
from tests.signal.test_wavelets import check

exhaustive = pytest.mark.exhaustive


@pytest.fixture(autouse=True)
def every_size(monkeypatch, fresh_plans):
    monkeypatch.setattr(cuda, "_WORTH_COMPILING", 1)


@pytest.mark.parametrize(
    ("shape", "dtype", "up", "down", "axis"),
    [
        ((2, 13_000), "f4", 1, 2, 1),
        pytest.param((2, 5000), "c8", 3, 1, 1, marks=exhaustive),
        pytest.param((500, 40), "f8", 2, 3, 0, marks=exhaustive),
        pytest.param((20_000,), "f4", 1, 6, 0, marks=exhaustive),
    ],
)
def test_ratios_over_several_tiles(gpu, shape, dtype, up, down, axis):
    x = noise(shape, dtype)
    plan = fn.explain(fn.signal.resample_poly, on(gpu, x), up, down, axis)
    assert plan.algorithm == "polyphase cycles"
    check_resampling(gpu, x, up, down, axis)


@pytest.mark.parametrize(
    "mode",
    [m if m == "antireflect" else pytest.param(m, marks=exhaustive) for m in pywt.Modes.modes],
)
def test_wavelets_down_columns(gpu, mode):
    x = noise((1201, 5), "f4")
    bands = check(gpu, "dwt", [x], "db2", mode, 0, scale=np.abs(x).max())
    check(gpu, "idwt", bands, "db2", mode, 0, scale=np.abs(bands).max())


@exhaustive
def test_a_nan_spreads_as_in_scipy(gpu):
    x, taps = noise(9000, "f4"), np.append(TAPS, 0).astype("f4")
    x[[0, 4000, -1]] = np.nan
    ours = on_host(fn.signal.upfirdn(taps, on(gpu, x), 3, 2))
    np.testing.assert_array_equal(np.isnan(ours), np.isnan(scipy.signal.upfirdn(taps, x, 3, 2)))


@exhaustive
@pytest.mark.parametrize("seed", range(24))
def test_drawn_problems(gpu, seed):
    random = np.random.default_rng(seed)
    up, down = random.choice([1, 1, 2, 3, 4, 7, 12], 2).tolist()
    shape = random.permutation([random.choice([1, 2, 3, 9, 33]), random.integers(2000, 6000)])
    data, taps = random.choice(["f4", "f4", "f8", "c8"], 2)
    x, h = noise(shape, data, seed), noise(int(random.integers(1, 60)), taps, seed)
    mode = random.choice(list(EXTENSIONS)).item()
    check_upfirdn(gpu, h, x, up, down, int(shape.argmax()), mode, 1.5)
