"""Functions of a value and an index, as users write them. Plain Python gives the reference."""

import cmath
import dataclasses
import functools
import math
from math import cos, pi

import numpy as np
import scipy.special

COUNT = 48
WINDOW = np.hanning(COUNT)
PHASES = np.exp(1j * np.arange(COUNT))
MISSING = object()


def soft_threshold(x, level=0.5):
    if abs(x) <= level:
        return 0
    return x - math.copysign(level, x)


def branches(v, i):
    if i == 0 or (v > 0.5 and i % 3):
        return -v
    elif not -1 < v < 0:
        v += 2
    return soft_threshold(v) if i < 30 else max(v, 0.25, i / 100)


def integers(v, i):
    wrapped = (i * i * 100_003) % 97 + (-i) // 5 + (i << 2 ^ 5) - (~i >> 1) + divmod(i, 7)[1]
    guarded = 100 // i if i else -1
    return wrapped + guarded + (-1) ** i + 2**-i + int(v * 3) + round(v) + (v > 0) + (i > 4)


def roundings(v, i):
    return math.floor(v) + math.ceil(v) * np.trunc(v) + v // 0.75 + v % -0.75 + math.fmod(v, 0.75)


def with_math(v, i):
    import math as local

    hann = 0.5 - 0.5 * cos(2 * pi * i / COUNT)
    logs = math.log(i + 1, 3) + math.log1p(abs(v)) + math.hypot(v, i, 2) + local.erf(v)
    return hann * logs + math.atan2(v, i) + float(i) ** 1.5 / 100 + math.exp(-v * v)


def with_numpy(v, i):
    chosen = np.where(v > 0, np.sqrt(np.abs(v)), np.float64(2.5) * np.tanh(v))
    return chosen + np.clip(v, -0.5, 0.5) + np.sinc(v) + np.sign(v) + scipy.special.expit(v)


def windowed(v, i):
    shifted = WINDOW[i + 1] if i + 1 < len(WINDOW) else 0
    return v * WINDOW[i] + WINDOW[::-1][-i] + (2 * WINDOW)[3] + np.arange(COUNT)[i] + shifted


@dataclasses.dataclass
class Equalizer:
    gains: dict
    floor: object = MISSING

    def gain(self, i):
        return math.sqrt(self.gains["bands"][i // 16]) * self.gains["rows"][1, i]

    def __call__(self, v, i):
        return v * self.gain(i) if self.floor is MISSING else self.floor


def scaled(table, v, i, *, offset):
    for term in table[:2]:
        v = v * term + offset
    return v * table[i % 3] if isinstance(v, float) else None


def power(v, i):
    return abs(v) ** 2


def decibels(v, i):
    return 10 * np.log10(v.real**2 + v.imag**2 + 1e-3)


def chirp(v, i):
    return v.conjugate() * cmath.exp(-1j * pi * (i * i % 96) / COUNT) * PHASES[i]


def whitened(v, i):
    return v / abs(v) if abs(v) > 0.5 else 0


def complex_arithmetic(v, i):
    radius, angle = cmath.polar(v)
    return complex(v.imag, i) / (v + 3j) + v**3 + v**-1 + cmath.rect(radius, -angle) + np.angle(v)


OF_REALS = {
    "branches": branches,
    "integers": integers,
    "roundings": roundings,
    "with_math": with_math,
    "with_numpy": with_numpy,
    "windowed": windowed,
    "object": Equalizer({"bands": [1, 4, 9], "rows": np.arange(2.0 * COUNT).reshape(2, -1)}),
    "partial": functools.partial(scaled, (0.5, 2.0, 3.0), offset=1),
    "real_to_complex": lambda v, i: v * np.exp(0.1j * i),
    "constant": lambda v, i: 3,
}
OF_COMPLEX = {
    function.__name__: function
    for function in (power, decibels, chirp, whitened, complex_arithmetic)
}


def samples(kind, precision=np.float64):
    real, imag = np.random.default_rng(0).standard_normal((2, COUNT)).astype(precision)
    return real + 1j * imag if kind == "c" else real


def in_python(function, values):
    """`function` of each element and its index along the last axis, in double precision."""
    results = [function(values[at].item(), at[-1]) for at in np.ndindex(values.shape)]
    return np.reshape(results, values.shape)
