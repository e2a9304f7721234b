"""Seeded calls of the filters, and their comparison with SciPy's."""

import numpy as np
import scipy.ndimage

import ferrum_numba as fn
from ferrum_numba.jit.boundaries import MODES
from tests.comparing import assert_close, in_double, noise, on, on_host


def check(device, name, x, *arguments, moved=(), **options):
    """The options named in `moved` go to the device too."""
    expected = getattr(scipy.ndimage, name)(x, *arguments, **options)
    there = {key: on(device, value) if key in moved else value for key, value in options.items()}
    result = on_host(getattr(fn.ndimage, name)(on(device, x), *arguments, **there))
    assert result.dtype == expected.dtype
    is_extreme = name.startswith(("min", "max", "grey")) and "structure" not in options
    if expected.dtype.kind in "biu" or is_extreme:
        np.testing.assert_array_equal(result, expected != 0 if result.dtype == bool else expected)
        return
    wide, precise = x if x.dtype.kind in "biu" else in_double(x), in_double(expected).dtype
    exact = getattr(scipy.ndimage, name)(wide, *arguments, **options | {"output": precise})
    scale = max(np.abs(in_double(x)).max(), abs(options.get("cval", 0)))
    assert_close(result, exact, scale, terms=np.size(options.get("weights", 0)))


class Draws:
    """Each method gives a function's name and its options, for an array of `shape`."""

    def __init__(self, seed, shape, dtype, most_taps=6):
        self.random, self.shape, self.dtype = np.random.default_rng(seed), shape, np.dtype(dtype)
        self.most_taps, ndim = most_taps, len(shape)
        some = tuple(self.random.permutation(ndim)[: self.between(1, ndim)].tolist())
        self.axes = self.one_of(None, some)
        self.count, self.axis = len(self.axes or shape), self.between(-ndim, ndim - 1)

    def between(self, low, high):
        return int(self.random.integers(low, high + 1))

    def one_of(self, *choices):
        return choices[self.between(0, len(choices) - 1)]

    def sizes(self):
        return [self.between(1, self.most_taps) for _ in range(self.count)]

    def origin(self, size):
        return self.between(-(size // 2), (size - 1) // 2)

    def origins(self, sizes):
        """SciPy gives a window's axes to the array's in order, but not its origins."""
        is_sorted = self.axes is None or list(self.axes) == sorted(self.axes)
        return [self.origin(size if is_sorted else 1) for size in sizes]

    def edges(self, for_each=False):
        mode = [self.one_of(*MODES) for _ in range(self.count)] if for_each else self.one_of(*MODES)
        # SciPy wraps -2.5 to nearly 2**64, which its next pass rounds out of uint64's range.
        fraction = 2.5 if self.dtype == np.uint64 else -2.5
        return {"mode": mode, "cval": self.one_of(0.0, 3.0, fraction)}

    def footprint(self, sizes):
        present = self.random.random(sizes) < self.one_of(0.5, 0.8, 1.0)
        present.flat[self.between(0, present.size - 1)] = True
        return present

    def weights(self, sizes):
        values = noise(
            sizes, self.one_of("f8", "c16") if self.dtype.kind == "c" else "f8", self.between(0, 99)
        )
        return values / np.abs(values).sum()

    def correlation(self):
        sizes = self.sizes()
        options = {"weights": self.weights(sizes) * self.footprint(sizes), "axes": self.axes}
        return self.one_of("correlate", "convolve"), options | self.edges() | {
            "origin": self.origins(sizes)
        }

    def line(self):
        weights = self.weights(self.sizes()[0])
        weights = weights + self.one_of(0, 1, -1) * weights[::-1]
        options = {"weights": weights, "axis": self.axis, "origin": self.origin(len(weights))}
        return self.one_of("correlate1d", "convolve1d"), options | self.edges()

    def gaussian(self):
        sigma = [(size - 1) / 7 for size in self.sizes()]
        order = [self.one_of(0, 0, 1, 2) * (each > 0.7) for each in sigma]
        options = {"sigma": sigma, "order": order, "axes": self.axes}
        return "gaussian_filter", options | self.edges(for_each=True)

    def box(self):
        names = ("minimum_filter", "maximum_filter") * (self.dtype.kind != "c")
        sizes = self.sizes()
        options = {"size": sizes, "origin": list(map(self.origin, sizes)), "axes": self.axes}
        return self.one_of("uniform_filter", *names), options | self.edges(for_each=True)

    def derivative(self):
        name = self.one_of("sobel", "prewitt", "laplace")
        return name, self.edges() | (
            {"axes": self.axes} if name == "laplace" else {"axis": self.axis}
        )

    def grey(self):
        sizes = self.sizes()
        options = {"footprint": self.footprint(sizes), "axes": self.axes}
        if self.one_of(False, True):
            options["structure"] = self.random.integers(-9, 9, sizes) / self.one_of(1, 3)
        name = "grey_" + self.one_of("erosion", "dilation", "opening", "closing")
        return name, options | self.edges() | {"origin": self.origins(sizes)}

    def binary(self):
        sizes = self.sizes()
        options = {
            "structure": self.footprint(sizes),
            "iterations": self.between(1, 3),
            "mask": self.one_of(None, self.random.random(self.shape) < 0.7),
            "border_value": self.between(0, 1),
            "brute_force": True,  # without which SciPy may write out of bounds
            "origin": self.origins(sizes),
            "axes": self.axes,
        }
        return "binary_" + self.one_of("erosion", "dilation", "opening", "closing"), options
