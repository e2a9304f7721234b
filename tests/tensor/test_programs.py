"""Programs written for NumPy run unchanged with `xp = ferrum_numba`."""

import gc
import sys

import numpy as np
import pytest

import ferrum_numba as fn
from tests.comparing import noise
from tests.tensor.checking import assert_same


def vorticity_steps(xp, field, n=12, dt=0.01):
    """Two-dimensional Navier-Stokes, pseudo-spectral, with the two-thirds rule."""
    k = xp.asarray(xp.fft.fftfreq(n, 1 / n))
    kx, ky = xp.meshgrid(k, k, indexing="ij")
    k2 = kx**2 + ky**2
    inverse = 1 / xp.where(k2 == 0, 1, k2)
    inverse[0, 0] = 0
    aliased = xp.maximum(xp.abs(kx), xp.abs(ky)) > n / 3
    spectrum = xp.fft.fft2(xp.array(field))
    for _ in range(2):
        stream = spectrum * inverse
        slopes = xp.stack([ky * stream, -kx * stream, kx * spectrum, ky * spectrum]) * 1j
        u, v, dx, dy = xp.fft.ifft2(slopes).real
        advection = xp.fft.fft2(u * dx + v * dy)
        advection[aliased] = 0
        spectrum -= dt * advection
        spectrum *= xp.exp(-0.1 * dt * k2)
    return xp.fft.ifft2(spectrum).real, (abs(spectrum) ** 2).sum() / n**4


def phase_retrieval(xp, image):
    """Fienup's hybrid input-output."""
    truth = xp.pad(xp.abs(xp.asarray(image[:6, :6])), 3)
    support, measured = truth > 0, xp.abs(xp.fft.fft2(truth))
    guess, errors = xp.asarray(image) * support, []
    for _ in range(2):
        spectrum = xp.fft.fft2(guess)
        errors.append(xp.sqrt(xp.mean((xp.abs(spectrum) - measured) ** 2)))
        projected = xp.fft.ifft2(measured * xp.exp(1j * xp.angle(spectrum))).real
        wrong = ~support | (projected < 0)
        projected[wrong] = guess[wrong] - 0.9 * projected[wrong]
        guess = projected.copy()
    peak = xp.unravel_index(guess.argmax(), guess.shape)
    return xp.roll(guess, (-int(peak[0]), -int(peak[1])), (0, 1)), xp.array(errors)


def k_means(xp, data, k=3):
    points = xp.asarray(data).reshape(-1, 2)
    centres = points[[0, 10, 20]]
    for _ in range(20):
        labels = ((points[:, None] - centres[xp.newaxis]) ** 2).sum(axis=-1).argmin(1)
        sums = xp.zeros((k, 2))
        xp.add.at(sums, labels, points)
        moved = sums / xp.bincount(labels, minlength=k).clip(1)[:, None]
        if xp.allclose(moved, centres):
            break
        centres = moved
    return centres, labels, points[labels == 0].mean(0)


@pytest.mark.parametrize("program", [vorticity_steps, phase_retrieval, k_means])
@pytest.mark.parametrize("name", ["cpu", pytest.param("cuda", marks=pytest.mark.exhaustive)])
def test_program(program, name, monkeypatch):
    monkeypatch.setenv("FERRUM_DEVICE", name)
    data = noise((12, 12), "float64")
    assert_same(program(fn, data), program(np, data), fn.default_device(), rtol=1e-10)


def calls_with_changing_shapes(x, index, first, count):
    """Five calls for each size."""
    for size in range(first, first + count // 5):
        part = x[:size] * 2
        fn.concat([part, part]).reshape(2, -1).sum()
        fn.take(part, index)


@pytest.mark.parametrize("name", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_10_000_calls_with_changing_shapes_leave_memory_flat(name):
    x, index = fn.ones(4096, "f4", device=name), fn.asarray([0, 1], device=name)

    def held():
        """Python's objects, which own all host memory, and the bytes of the GPU's pool."""
        gc.collect()
        x.device.sync()
        return sys.getallocatedblocks(), 0 if name == "cpu" else x.device.memory_usage().used

    # Between two powers of two, so that the plans that fill the cache stay of one size.
    calls_with_changing_shapes(x, index, 2050, 5500)
    objects, nbytes = held()
    calls_with_changing_shapes(x, index, 3150, 4500)
    objects_after, nbytes_after = held()
    assert objects_after < objects + 300
    assert nbytes_after <= nbytes
