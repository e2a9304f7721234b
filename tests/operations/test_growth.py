"""At ten and a hundred times a usual size, launches hardly grow and scratch stays in proportion."""

import numpy as np
import pytest

import ferrum_numba as fn
from ferrum_numba import blas, dnn, fft, linalg, ndimage, signal
from tests.operations.calls import leaves
from tests.test_compile_checks import H100, posed

N, SECTION = 2**20, np.float32([[1, 2, 1, 1, -0.5, 0.25]])

# `new` makes an operand, `k` multiplies a length, and `r` the side of a square.
CALLS = {
    "fft": lambda new, k, r: fft.fft(new(N * k, dtype="complex64")),
    "rfft2": lambda new, k, r: fft.rfft2(new(1024 * r, 1024 * r)),
    "dct": lambda new, k, r: fft.dct(new(N * k)),
    "var": lambda new, k, r: fn.var(new(N // 4 * k, 4), axis=0),
    "cumsum": lambda new, k, r: fn.cumsum(new(N * k)),
    "argsort": lambda new, k, r: fn.argsort(new(N * k)),
    "matmul": lambda new, k, r: fn.matmul(new(1024 * r, 1024 * r), new(1024 * r, 1024 * r)),
    "syrk": lambda new, k, r: blas.syrk(new(1024 * r, 1024 * r)),
    "conv2d": lambda new, k, r: dnn.conv2d(new(2 * k, 128, 56, 56), new(128, 128, 3, 3)),
    "attention": lambda new, k, r: dnn.scaled_dot_product_attention(*[new(8, 2048 * k, 64)] * 3),
    "oaconvolve": lambda new, k, r: signal.oaconvolve(new(N * k), new(255)),
    "resample_poly": lambda new, k, r: signal.resample_poly(new(N * k), 160, 147),
    "sosfilt": lambda new, k, r: signal.sosfilt(SECTION, new(N * k)),
    "welch": lambda new, k, r: signal.welch(new(N * k), nperseg=1024),
    "melspectrogram": lambda new, k, r: signal.melspectrogram(y=new(N * k)),
    "gaussian_filter": lambda new, k, r: ndimage.gaussian_filter(new(2048, 2048), 2 * k),
    "solve": lambda new, k, r: linalg.solve(new(4096 * k, 16, 16), new(16, 1), check=False),
    "eigh": lambda new, k, r: linalg.eigh(new(4096 * k, 16, 16), check=False),
    "tall qr": lambda new, k, r: linalg.qr(new(2**14 * k, 32)),
}


def planned(call, device, k, r):
    """The launches, and the scratch over the operands. No memory is touched."""
    operands = []

    def new(*shape, dtype="float32"):
        operands.append(fn.empty(shape, dtype, device=device))
        return operands[-1]

    plan = fn.explain(lambda: operands.extend(leaves(call(new, k, r))))
    return plan.launches, plan.scratch_bytes / sum(x.nbytes for x in operands)


@pytest.mark.exhaustive
@pytest.mark.parametrize("place", ["cpu", "H100"])
@pytest.mark.parametrize("name", CALLS)
def test_growth(name, place):
    device = posed(H100) if place == "H100" else fn.devices()[-1]
    (usual, _), *larger = (planned(CALLS[name], device, *n) for n in [(1, 1), (10, 3), (100, 10)])
    for launches, scratch in larger:
        assert launches <= 2 * usual + 4
        assert scratch <= 2
