"""The protocol by which `scipy.fft.set_backend(fn.fft)` sends SciPy's calls here."""

from __future__ import annotations

import os
import sys
from typing import Any

import numpy as np

from ferrum_numba.core.adapters import NUMPY
from ferrum_numba.core.dispatch import Operand
from ferrum_numba.core.kinds import kind_of
from ferrum_numba.fft.reuse import TRANSFORMS
from ferrum_numba.fft.workers import set_workers

DOMAIN = "numpy.scipy.fft"

_OUR_DTYPES = frozenset("?bBhHiIlLqQefdFD")  # NumPy's codes; long double and objects are not here


def _as_scipy_reads_it(x: Any) -> Any:
    """SciPy turns every host array into NumPy's, unless its array API support is switched on."""
    if kind_of(x) is NUMPY:
        return np.asarray(x)
    if os.environ.get("SCIPY_ARRAY_API") or Operand.of(x).interpret()[1].type != "cpu":
        return x
    return np.asarray(x)


def serve(method: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Run a `scipy.fft` function, by SciPy's own code if this library lacks it.

    Declining would not do: under `set_global_backend`, SciPy has no other backend left to try.
    """
    scipy_fft = sys.modules["scipy.fft"]
    ours = TRANSFORMS.get(method.__name__)
    if ours is not None and (args or "x" in kwargs):
        named = dict(kwargs)
        x = args[0] if args else named.pop("x")
        if type(x) is not np.ndarray:
            x = _as_scipy_reads_it(x)
        if type(x) is not np.ndarray or x.dtype.char in _OUR_DTYPES:
            # SciPy's default of one worker cannot be told from a request for one.
            workers = scipy_fft.get_workers()
            if workers == 1:
                return ours(x, *args[1:], **named)
            with set_workers(workers):
                return ours(x, *args[1:], **named)
    with scipy_fft.set_backend("scipy", only=True):
        return method(*args, **kwargs)
