"""`lfilter`, `sosfilt` and their zero-phase forms, with the arguments of `scipy.signal`."""

from __future__ import annotations

import operator
from typing import Any

from numpy.typing import ArrayLike

from ferrum_numba.core.dispatch import call
from ferrum_numba.signal.recursive import checks
from ferrum_numba.tensor.designs import fetched


def _whole(number: int | None) -> int | None:
    return None if number is None else operator.index(number)


def sosfilt(sos: ArrayLike, x: Any, axis: int = -1, zi: Any = None, *, out: Any = None) -> Any:
    """Filter along an axis by a cascade of second-order sections, as `scipy.signal.sosfilt`.

    With the first state `zi`, it returns the result and the last state, and `out` is such a pair.
    The arithmetic has the common dtype of `sos`, `x` and `zi`, so float32 needs a float32 `sos`.

    >>> sosfilt([[1.0, 0, 0, 1, -0.5, 0]], np.array([1.0, 0, 0]))
    array([1.  , 0.5 , 0.25])
    """
    options = fetched(sos), operator.index(axis)
    if zi is None:
        return call(checks.SOSFILT, options, x, out)
    return call(checks.SOSFILT_FROM, options, x, out, zi)


def lfilter(b: ArrayLike, a: ArrayLike, x: Any, axis: int = -1, zi: Any = None) -> Any:
    """Filter along an axis by the transfer function `b / a`, as `scipy.signal.lfilter`.

    With the first state `zi`, it returns the result and the last state. For a narrow band or a high
    order, rounding `a` spoils the filter itself, and `sosfilt` is the one to use.

    >>> lfilter([1.0], [1.0, -1.0], np.array([1.0, 2, 3]))
    array([1., 3., 6.])
    """
    options = fetched(b), fetched(a), operator.index(axis)
    if zi is None:
        return call(checks.LFILTER, options, x)
    return call(checks.LFILTER_FROM, options, x, None, zi)


def sosfiltfilt(
    sos: ArrayLike,
    x: Any,
    axis: int = -1,
    padtype: str | None = "odd",
    padlen: int | None = None,
    *,
    out: Any = None,
) -> Any:
    """`sosfilt` forward and then backward, for zero phase, as `scipy.signal.sosfiltfilt`.

    The signal is extended by `padlen` samples at each end, and each pass starts in the steady state
    of its first sample.
    """
    options = fetched(sos), operator.index(axis), padtype, _whole(padlen)
    return call(checks.SOSFILTFILT, options, x, out)


def filtfilt(
    b: ArrayLike,
    a: ArrayLike,
    x: Any,
    axis: int = -1,
    padtype: str | None = "odd",
    padlen: int | None = None,
    method: str = "pad",
    irlen: int | None = None,
) -> Any:
    """`lfilter` forward and then backward, for zero phase, as `scipy.signal.filtfilt`.

    Only the method "pad" is supported, which has no use for `irlen`.
    """
    if method == "gust":
        raise NotImplementedError("method 'gust' is not supported; use method='pad'")
    if method != "pad":
        raise ValueError(f"method must be 'pad' or 'gust', got {method!r}")
    options = fetched(b), fetched(a), operator.index(axis), padtype, _whole(padlen)
    return call(checks.FILTFILT, options, x)
