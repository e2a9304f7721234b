"""`upfirdn` and `resample_poly`, as in scipy.signal."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ferrum_numba.core.dispatch import COPY, call
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.promotion import kind_of_dtype, promote_types, real_dtype
from ferrum_numba.core.room import check_table
from ferrum_numba.signal.polyphase.problem import EXTENSIONS, Filtering, Rate, operation
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.designs import Design, is_on_host
from ferrum_numba.tensor.shapes import replaced
from ferrum_numba.tensor.windows import strided

_BACKGROUNDS = {"maximum": "max", "mean": "mean", "median": "median", "minimum": "min"}
_FLOAT32, _COMPLEX64 = np.dtype(np.float32), np.dtype(np.complex64)
_LAST_TIME = 1 << 62  # kernels count upsampled elements in int64


class _Request(NamedTuple):
    """One that `is_centred` keeps the part of the result that `resample_poly` does."""

    up: int
    down: int
    axis: int
    mode: str
    cval: complex
    is_centred: bool = False

    def padding(self, taps: int, size: int) -> tuple[int, int, int, int]:
        """SciPy's zeros before and after the taps, and the outputs that it skips and keeps.

        The zeros decide how far a NaN spreads.
        """
        up, down = self.up, self.down
        if not self.is_centred:
            return 0, 0, 0, ((size - 1) * up + taps - 1) // down + 1
        half, outputs = (taps - 1) // 2, -(-size * up // down)
        before = down - half % down
        skipped = (half + before) // down
        needed = (skipped + outputs - 1) * down - (size - 1) * up + 1
        return before, max(0, needed - taps - before), skipped, outputs


def _bank(library: Any, h: Any, x: Any, request: _Request) -> Any:
    """The engine's real bank, from taps on the host (`library` is NumPy) or on the device."""
    dtype = promote_types(strided(h).dtype, x.dtype, _FLOAT32)
    has_complex_taps = strided(h).dtype.kind == "c"
    if request.is_centred:
        axis = normalize_axis_index(request.axis, x.ndim, "axis")
        h = library.pad(
            library.multiply(h, request.up), request.padding(strided(h).size, x.shape[axis])[:2]
        )
    h = library.astype(h, dtype if has_complex_taps else real_dtype(dtype))
    if not has_complex_taps:
        return library.reshape(h, (1, 1, -1))
    filters = [library.real(h), library.imag(h)]
    if x.dtype.kind == "c":
        filters += [library.negative(filters[1]), filters[0]]
    return library.reshape(library.stack(filters), (len(filters) // 2, 2, -1))


def _problem(x: Layout, bank: Design | Layout, taps: int, request: _Request) -> Filtering:
    axis = normalize_axis_index(request.axis, x.ndim, "axis")
    up, down, _, mode, cval, _ = request
    (_, results, length), size = bank.shape, x.shape[axis]
    dtype = promote_types(bank.dtype, x.dtype, _COMPLEX64 if results > 1 else _FLOAT32)
    *_, skipped, outputs = request.padding(taps, size)
    if cval.imag and dtype.kind != "c":
        raise TypeError(f"cval is {cval}, but the result is {dtype}; pass a real number")
    if outputs < 0 or (outputs and not size and mode != "constant"):
        raise ValueError(f"x has no elements along axis {axis}, so there is nothing to extend")
    if (size + 1) * up + length + down >= _LAST_TIME:
        raise OverflowError(f"up is {up} and down is {down}; x cannot be upsampled past 2**62")
    return Filtering(
        replaced(x.shape, axis, outputs), dtype, axis, bank if isinstance(bank, Design) else None,
        Rate(up, down, skipped * down, length), mode, cval if mode == "constant" else 0,
        results > 1, batch_axes=tuple(other for other in range(x.ndim) if other != axis),
    )  # fmt: skip


def _check_taps(shape: tuple[int, ...], request: _Request) -> None:
    if len(shape) != 1 or not shape[0]:
        name = "window" if request.is_centred else "h"
        raise ValueError(f"{name} must be 1-D with non-zero length, got shape {shape}")


def _with_host_taps(x: Layout, h: Design, request: _Request) -> Filtering:
    _check_taps(h.shape, request)
    return _problem(x, Design(_bank(np, h.values, x, request)), h.shape[0], request)


@functools.lru_cache(maxsize=32)
def _low_pass(rate: int, window: Hashable, dtype: DType) -> Design:
    from scipy.signal import firwin

    check_table(f"the filter for a rate of {rate}", 20 * rate + 1)
    taps = firwin(20 * rate + 1, 1 / rate, window=window)
    if kind_of_dtype(dtype) in "fc":
        return Design(taps.astype(_FLOAT32 if dtype.name == "bfloat16" else real_dtype(dtype)))
    return Design(taps)


def _with_window(x: Layout, window: Hashable, request: _Request) -> Filtering:
    return _with_host_taps(x, _low_pass(max(request.up, request.down), window, x.dtype), request)


_HOST_TAPS, _WINDOW = operation(_with_host_taps, "x"), operation(_with_window, "x")
_DEVICE_TAPS = operation(_problem, "x", "h")


def _filtered(h: Any, x: Any, request: _Request, out: Any) -> Any:
    if request.cval.imag and strided(h).dtype.kind == "c" and strided(x).dtype.kind != "c":
        x = xp.astype(x, promote_types(strided(x).dtype, _COMPLEX64))  # its ends are complex
    if type(h) is np.ndarray or is_on_host(h):
        return call(_HOST_TAPS, (Design(h), request), x, out)
    _check_taps(strided(h).shape, request)
    bank = xp.ascontiguousarray(_bank(xp, h, strided(x), request))
    return call(_DEVICE_TAPS, (strided(h).size, request), x, out, bank)


def _positive(up: int, down: int) -> tuple[int, int]:
    if up < 1 or down < 1:
        raise ValueError(f"up and down must be >= 1, got {up} and {down}")
    return up, down


def upfirdn(
    h: Any,
    x: Any,
    up: int = 1,
    down: int = 1,
    axis: int = -1,
    mode: str = "constant",
    cval: complex = 0,
    *,
    out: Any = None,
) -> Any:
    """Upsample `x` with zeros, apply the FIR filter `h`, and downsample, in one pass.

    `mode` continues `x` beyond its ends: "constant" (with `cval`), "wrap", "edge", "smooth",
    "symmetric", "reflect", "antisymmetric", "antireflect" or "line". The result is of the kind of
    `x`, and has the common dtype of `h`, `x` and float32. `h` may be on the host.

    >>> upfirdn([0.5, 1, 0.5], [1, 2, 3], up=2)
    array([0.5, 1. , 1.5, 2. , 2.5, 3. , 1.5])
    """
    up, down = _positive(int(up), int(down))
    if mode not in EXTENSIONS and (mode := mode.lower()) not in EXTENSIONS:
        raise ValueError(f"Unknown mode: {mode!r}; use one of {', '.join(EXTENSIONS)}")
    return _filtered(h, x, _Request(up, down, operator.index(axis), mode, complex(cval)), out)


def _are_taps(window: Any) -> bool:
    return isinstance(window, list) or getattr(window, "ndim", 0) > 0


def _resampled(x: Any, window: Any, request: _Request, out: Any) -> Any:
    if _are_taps(window):
        return _filtered(window, x, request, out)
    return call(_WINDOW, (window, request), x, out)


def resample_poly(
    x: Any,
    up: int,
    down: int,
    axis: int = 0,
    window: Any = ("kaiser", 5.0),
    padtype: str = "constant",
    cval: complex | None = None,
    *,
    out: Any = None,
) -> Any:
    """Resample `x` by `up / down` with a zero-phase low-pass FIR filter.

    `window` names the window that designs the filter, or is a list or an array of its taps.
    `padtype` is a mode of `upfirdn`, or "mean", "median", "minimum" or "maximum", which is taken
    out of each line before it is filtered and then put back.

    >>> resample_poly(np.arange(1.0, 7.0), 1, 2, padtype="line").round(2)
    array([1., 3., 5.])
    """
    if up != int(up) or down != int(down):
        raise ValueError(f"up and down must be integers, got {up} and {down}")
    up, down = _positive(int(up), int(down))
    if cval is not None and padtype != "constant":
        raise ValueError(f"cval has no effect when padtype is {padtype!r}; leave it out")
    if up == down:
        return call(COPY, (), x, out)
    if padtype not in EXTENSIONS and padtype not in _BACKGROUNDS:
        names = ", ".join((*_BACKGROUNDS, *EXTENSIONS))
        raise ValueError(f"padtype must be one of: {names}; got {padtype!r}")
    common, mode = math.gcd(up, down), "constant" if padtype in _BACKGROUNDS else padtype
    request = _Request(
        up // common, down // common, operator.index(axis), mode, complex(cval or 0), True
    )
    if padtype not in _BACKGROUNDS:
        return _resampled(x, window, request, out)
    if kind_of_dtype(dtype := strided(x).dtype) in "bi":  # whose differences could wrap around
        is_exact = padtype in ("minimum", "maximum") and _are_taps(window)
        x = xp.astype(x, promote_types(dtype, _FLOAT32) if is_exact else np.float64)
    background = getattr(xp, _BACKGROUNDS[padtype])(x, axis=axis, keepdims=True)
    return xp.add(_resampled(xp.subtract(x, background), window, request, out), background, out=out)
