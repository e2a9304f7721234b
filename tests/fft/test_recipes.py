"""The arithmetic that both back ends share, run on plain numbers."""

import numpy as np
import pytest
import scipy.fft

from ferrum_numba.core.layout import Layout
from ferrum_numba.fft import convolutions
from ferrum_numba.fft.butterflies import dft
from ferrum_numba.fft.line import Line
from ferrum_numba.fft.problem import check_transform
from ferrum_numba.jit.complex import Complex


def noise(n, complex_valued=True):
    real, imag = np.random.default_rng(n).standard_normal((2, n))
    return real + 1j * imag if complex_valued else real


def as_numbers(values):
    return np.array([complex(z.real, z.imag) for z in values])


class ListPort:
    def __init__(self, x, roots):
        self.x, self.roots, self.written = x, [table.values() for table in roots], {}

    def load(self, index, valid):
        assert index >= 0 or not valid
        return Complex(self.x[index].real, self.x[index].imag) if valid else Complex(0.0)

    def store(self, index, value, valid):
        assert valid
        assert index not in self.written
        self.written[index] = value

    def load_pair(self, pair):
        return Complex(self.x[2 * pair], self.x[2 * pair + 1])

    def store_pair(self, pair, value):
        self.store(2 * pair, Complex(value.real), True)
        self.store(2 * pair + 1, Complex(value.imag), True)

    def root(self, which, k):
        return Complex(self.roots[which][k].real, self.roots[which][k].imag)


def by_recipe(x, family, inverse, n, *options):
    layout = Layout.contiguous(x.shape, x.dtype)
    problem = check_transform(layout, family, inverse, (n,), (0,), "ortho", None, *options)
    (step,) = problem.steps
    recipe, size = step.recipe, step.recipe.size(n)
    port = ListPort(x, recipe.roots(n))
    line = Line(port, step.extras, n, len(x), step.scale)
    spectrum = dft([recipe.gather(line, k) for k in range(size)])
    for k in range(size // 2 + 1 if recipe.paired else size):
        if recipe.paired:
            recipe.scatter_pair(line, k, spectrum[k], spectrum[-k])
        else:
            recipe.scatter(line, k, spectrum[k])
    assert sorted(port.written) == list(range(problem.shape[0]))
    return as_numbers(port.written[k] for k in sorted(port.written))


@pytest.mark.parametrize("n", [*range(1, 41), 45, 49, 53, 64])
def test_butterfly(n):
    x = noise(n)
    result = as_numbers(dft([Complex(z.real, z.imag) for z in x]))
    np.testing.assert_allclose(result, scipy.fft.fft(x), atol=1e-13)


@pytest.mark.parametrize(
    ("name", "family", "inverse", "complex_input"),
    [
        ("fft", "c2c", False, True),
        ("ifft", "c2c", True, True),
        ("fft", "c2c", False, False),
        ("ifft", "c2c", True, False),
        ("rfft", "r2c", False, False),
        ("ihfft", "r2c", True, False),
        ("irfft", "c2r", True, True),
        ("hfft", "c2r", False, True),
    ],
)
def test_fourier_recipes(name, family, inverse, complex_input):
    x = noise(7, complex_input)
    for n in range(1, 17):
        exact = getattr(scipy.fft, name)(x, n, norm="ortho")
        np.testing.assert_allclose(by_recipe(x, family, inverse, n), exact, atol=1e-13)
        if family == "c2c":
            exact = np.fft.fftshift(getattr(scipy.fft, name)(np.fft.ifftshift(x), n, norm="ortho"))
            np.testing.assert_allclose(by_recipe(x, family, inverse, n, True), exact, atol=1e-13)


@pytest.mark.parametrize("name", ["dct", "idct", "dst", "idst"])
@pytest.mark.parametrize("kind", [1, 2, 3, 4])
@pytest.mark.parametrize("orthogonalize", [False, True])
def test_trigonometric_recipes(name, kind, orthogonalize):
    x = noise(7, complex_valued=False)
    for n in range(2 if kind == 1 else 1, 13):
        result = by_recipe(x, name[-3:], name[0] == "i", n, False, kind, orthogonalize)
        exact = getattr(scipy.fft, name)(x, kind, n, norm="ortho", orthogonalize=orthogonalize)
        np.testing.assert_allclose(result, exact, atol=1e-13)


@pytest.mark.parametrize(("n", "m"), [(17, 32), (17, 33), (101, 240), (70001, 143360)])
def test_bluestein_tables(n, m):
    x, chirp = noise(n), convolutions.chirp(n)
    product = scipy.fft.fft(x * chirp, m) * convolutions.chirp_response(n, m)
    result = chirp * scipy.fft.ifft(product, norm="forward")[:n]
    np.testing.assert_allclose(result, scipy.fft.fft(x), atol=1e-12)


@pytest.mark.parametrize("prime", [3, 17, 127, 1009])
def test_rader_tables(prime):
    x, order = noise(prime), convolutions.rader_order(prime)
    spectrum = scipy.fft.fft(x[order])
    product = spectrum * convolutions.rader_response(prime)
    product[0] += x[0]
    result = np.full(prime, x[0] + spectrum[0])
    result[order] = scipy.fft.fft(product)
    np.testing.assert_allclose(result, scipy.fft.fft(x), atol=1e-11)
