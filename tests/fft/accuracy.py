"""Measuring the transforms' rounding errors.

With FERRUM_ACCURACY_LOG set to a file, the accuracy tests append every measurement to it, and
`python -m tests.fft.accuracy FILE` prints the worst of them as a table.
"""

import json
import os
import sys
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.fft

import ferrum_numba as fn
from ferrum_numba.fft.factors import largest_prime_factor
from tests.comparing import noise, on, on_host, relative_error

_HIGHER_PRECISION = {"float32": np.float64, "float64": np.longdouble}
_SMOOTH_LIMIT = {"float32": 4e-7, "float64": 2e-15}


class Measurement(NamedTuple):
    """Relative L2 errors, ours and SciPy's on the same data."""

    device: str
    transform: str
    precision: str
    n: int
    error: float
    scipy_error: float

    @property
    def smooth(self):
        return largest_prime_factor(self.n) <= 13

    @property
    def ratio(self):
        """SciPy's error counts as at least one typical rounding, a quarter of epsilon.

        At the shortest lengths it only adds and may be exact, which leaves no ratio to take.
        """
        return self.error / max(self.scipy_error, float(np.finfo(self.precision).eps) / 4)

    @property
    def acceptable(self):
        limited = self.smooth and self.transform == "fft"
        return self.ratio <= 2 and (not limited or self.error <= _SMOOTH_LIMIT[self.precision])


def measure(device, transform, precision, n, elements=1 << 14):
    """`transform` is a function's name, and for example "dct3" for a DCT of type 3.

    With this many elements, an error varies by about 1% from one draw to the next.
    """
    name = transform.rstrip("1234")
    options = {"n": n} | ({} if name == transform else {"type": int(transform[-1])})
    dtype = np.result_type(precision, np.complex64) if name in ("fft", "irfft") else precision
    lines = max(elements // n, 2 if n <= 1 << 20 else 1)
    x = noise((lines, n // 2 + 1 if name == "irfft" else n), dtype, seed=n)
    model = getattr(scipy.fft, name)
    exact = model(x.astype(np.result_type(x, _HIGHER_PRECISION[precision])), **options)
    ours = on_host(getattr(fn.fft, name)(on(device, x), **options))
    errors = relative_error(ours, exact), relative_error(model(x, **options), exact)
    measured = Measurement(device.name, transform, precision, n, *errors)
    if log := os.environ.get("FERRUM_ACCURACY_LOG"):
        with open(log, "a") as file:
            print(json.dumps(measured), file=file)
    return measured


def worst_cases(measurements):
    groups = defaultdict(list)
    for each in measurements:
        family = "real" if each.transform.endswith("rfft") else "DCT and DST"
        if each.transform == "fft":
            family = "complex, factors up to 13" if each.smooth else "complex, other lengths"
        groups[each.device, each.precision, family].append(each)
    yield "| Device | Precision | Transforms | Lengths | Largest error | Largest over SciPy's |"
    yield "| --- | --- | --- | --: | --: | --: |"
    for names, group in sorted(groups.items()):
        largest, worst = max(group, key=lambda m: m.error), max(group, key=lambda m: m.ratio)
        yield (
            f"| {' | '.join(names)} | {len({each.n for each in group})} "
            f"| {largest.error:.1e} (n = {largest.n}) | {worst.ratio:.2f} (n = {worst.n}) |"
        )


if __name__ == "__main__":
    lines = Path(sys.argv[1]).read_text().splitlines()
    print(*worst_cases(Measurement(*json.loads(line)) for line in lines), sep="\n")
