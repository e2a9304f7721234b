"""Filtering in the frequency domain without the spectrum reaching memory."""

from __future__ import annotations

from operator import index
from typing import Any

from ferrum_numba.core.dispatch import call
from ferrum_numba.fft.arguments import Integers, integers
from ferrum_numba.fft.problem import FILTER
from ferrum_numba.fft.workers import default_workers


def spectral_filter(
    x: Any,
    response: Any,
    axes: Integers = -1,
    real: bool = False,
    *,
    workers: int | None = None,
    out: Any = None,
) -> Any:
    """`ifftn(fftn(x, axes) * response, axes)`; with `real`, the `rfftn` and `irfftn` form.

    `response` broadcasts to the spectrum's shape, may be real or complex, and may be a host array
    when `x` is on a GPU. The result has the shape and the precision of `x`.

    >>> spectral_filter(np.array([1.0, 3.0]), np.array([1.0, 0.0]), real=True)
    array([2., 2.])
    """
    options = (
        integers(axes, "axes"),
        bool(real),
        default_workers.get() if workers is None else index(workers),
    )
    return call(FILTER, options, x, out, response)
