"""`ShortTimeFFT`: SciPy's class keeps the windows and the ranges, and our kernels transform."""

from __future__ import annotations

import copy
import functools
import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from ferrum_numba.core.dispatch import call
from ferrum_numba.core.dtypes import DType, as_dtype
from ferrum_numba.core.plans import Table
from ferrum_numba.core.room import check_table
from ferrum_numba.fft.problem import working_precision
from ferrum_numba.signal.spectral import calls
from ferrum_numba.signal.spectral.analysis import Analysis
from ferrum_numba.signal.spectral.calls import Request, described, length_of
from ferrum_numba.signal.spectral.synthesis import SYNTHESIS, Synthesis
from ferrum_numba.signal.spectral.windows import Window, bin_weights
from ferrum_numba.tensor.designs import Design, fetched
from ferrum_numba.tensor.views import moveaxis, narrow
from ferrum_numba.tensor.windows import strided

_PADDINGS = ("zeros", "edge", "even", "odd")


@functools.cache
def _model() -> Any:
    from scipy.signal import ShortTimeFFT

    return ShortTimeFFT


def _window(values: Any) -> Any:
    """SciPy makes the array that it is given read-only, so it gets a copy."""
    return None if values is None else fetched(values).values.copy()


def _precision(dtype: DTypeLike | None) -> DType:
    wanted = np.dtype(np.float64) if dtype is None else as_dtype(dtype)
    if wanted.name not in ("float32", "complex64", "float64", "complex128"):
        raise TypeError(f"dtype must be float32, float64 or their complex forms, got {wanted}")
    return working_precision(wanted)


class ShortTimeFFT:
    """A short-time Fourier transform with its inverse, as `scipy.signal.ShortTimeFFT`.

    It has all of that class's attributes and methods. Windows, ranges, `f` and `t` stay on the
    host. As in SciPy, results are in double precision whatever the signal's, unless a call's
    `dtype` names single precision.

    >>> transform = ShortTimeFFT(np.ones(4), hop=2, fs=8.0)
    >>> transform.istft(transform.stft(np.arange(5.0)), k1=5).round(6)
    array([0., 1., 2., 3., 4.])
    """

    __slots__ = ("_design",)
    _design: Any

    def __init__(
        self, win: Any, hop: int, fs: float, *, fft_mode: str = "onesided", mfft: int | None = None,
        dual_win: Any = None, scale_to: str | None = None, phase_shift: int | None = 0,
    ) -> None:  # fmt: skip
        check_table("the spectrum of a slice", mfft or 0)
        self._design = _model()(
            _window(win), hop, fs, fft_mode=fft_mode, mfft=mfft, dual_win=_window(dual_win),
            scale_to=scale_to, phase_shift=phase_shift,
        )  # fmt: skip

    @classmethod
    def _around(cls, design: Any) -> ShortTimeFFT:
        made = object.__new__(cls)
        made._design = design
        return made

    @classmethod
    def from_dual(cls, dual_win: Any, hop: int, fs: float, **options: Any) -> ShortTimeFFT:
        """The transform whose inverse uses this window."""
        return cls._around(_model().from_dual(_window(dual_win), hop, fs, **options))

    @classmethod
    def from_window(
        cls, win_param: Any, fs: float, nperseg: int, noverlap: int, **options: Any
    ) -> ShortTimeFFT:
        """From a name that `scipy.signal.get_window` knows."""
        check_table("the window", nperseg)
        return cls._around(_model().from_window(win_param, fs, nperseg, noverlap, **options))

    @classmethod
    def from_win_equals_dual(
        cls, desired_win: Any, hop: int, fs: float, **options: Any
    ) -> ShortTimeFFT:
        """From the nearest window that is its own dual."""
        return cls._around(_model().from_win_equals_dual(_window(desired_win), hop, fs, **options))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(f"'ShortTimeFFT' object has no attribute {name!r}")
        return getattr(self._design, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "_design" or hasattr(type(self), name):
            return object.__setattr__(self, name, value)
        setattr(self._design, name, value)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *(n for n in dir(self._design) if n[0] != "_")})

    def __copy__(self) -> ShortTimeFFT:
        return self._around(copy.copy(self._design))

    @property
    def _roll(self) -> int:
        """How far a slice is rolled to the left before it is transformed."""
        design = self._design
        shift = design.phase_shift
        return 0 if shift is None else int((shift + design.m_num_mid) % design.m_num)

    def _tapering(self, window: Any, power: int, roll: int) -> tuple[Window, Table | None]:
        """The window and the bins' weights, for this `power` of the spectrum; -1 inverts."""
        design = self._design
        n, inner = int(design.mfft), 1.0
        lowest = -(n // 2) if design.fft_mode == "centered" else 0
        if design.fft_mode == "onesided2X":
            inner = (math.sqrt(2) if design.scaling == "psd" else 2.0) ** power
        weights = Table(bin_weights, (n, int(design.f_pts), inner, roll, lowest))
        taper = Window.of(Design(window)).turned(-lowest if power > 0 else lowest, n, power > 0)
        return taper, weights if roll or inner != 1 else None

    def _analysed(
        self, given: tuple[Any, ...], detr: Any, slices: tuple[Any, Any], k_offset: int,
        padding: str, axis: int, dtype: DTypeLike | None, power: int | None,
    ) -> Any:  # fmt: skip
        design = self._design
        signals, arrays = zip(*map(described, given), strict=True)
        if design.onesided_fft and any(array.dtype.kind == "c" for array in arrays):
            raise ValueError(
                f"Complex-valued `x` not allowed for fft_mode={design.fft_mode!r}; "
                "set fft_mode to 'twosided' or 'centered'"
            )
        if not (detr is None or callable(detr) or (isinstance(detr, str) and detr)):
            raise ValueError(f"detr must be 'linear', 'constant', a function or None, got {detr!r}")
        if padding not in _PADDINGS:
            raise ValueError(f"padding must be one of {_PADDINGS}, got {padding!r}")
        lengths = [length_of(array.shape, axis) for array in arrays]
        ranges = {design.p_range(length, *slices) for length in lengths}
        if len(ranges) > 1:
            raise ValueError(f"x and y have different slices, {sorted(ranges)}; pass p0 and p1")
        ((first, last),), hop = ranges, int(design.hop)
        start, frames = int(first * hop - design.m_num_mid + k_offset), int(last - first)
        stop = start + frames * hop + design.m_num
        if padding != "zeros" and (start > 0 or stop < max(lengths)):  # SciPy pads only this part
            low, highs = max(start, 0), [min(stop, length) for length in lengths]
            if low >= min(highs):
                raise ValueError(f"k_offset={k_offset} leaves no samples to pad by {padding!r}")
            start -= low
            signals = tuple(
                narrow(strided(x), axis % array.ndim, low, high - low)
                for x, array, high in zip(signals, arrays, highs, strict=True)
            )
        taper, weights = self._tapering(design.win, power or 1, 0 if power else self._roll)
        analysis = Analysis(
            taper, int(design.mfft), hop, start, frames, design.onesided_fft, boundary=padding,
            detrend=calls.trend_named(detr), power=power, weights=weights,
        )  # fmt: skip
        custom = calls.frame_by_frame(detr) if callable(detr) else None
        return calls.analysed(Request(analysis, _precision(dtype)), signals, int(axis), custom)

    def stft(
        self, x: Any, p0: int | None = None, p1: int | None = None, *, k_offset: int = 0,
        padding: str = "zeros", axis: int = -1, dtype: DTypeLike | None = None,
    ) -> Any:  # fmt: skip
        """Slices `p0` to `p1`. Frequency takes the place of `axis`, and time is a new last axis."""
        return self._analysed((x,), None, (p0, p1), k_offset, padding, axis, dtype, None)

    def stft_detrend(
        self, x: Any, detr: Any, p0: int | None = None, p1: int | None = None, *, k_offset: int = 0,
        padding: str = "zeros", axis: int = -1, dtype: DTypeLike | None = None,
    ) -> Any:  # fmt: skip
        """`stft`, after a "constant" or "linear" trend, or a function's, has left each slice."""
        return self._analysed((x,), detr, (p0, p1), k_offset, padding, axis, dtype, None)

    def spectrogram(
        self, x: Any, y: Any = None, detr: Any = None, *, p0: int | None = None,
        p1: int | None = None, k_offset: int = 0, padding: str = "zeros", axis: int = -1,
        dtype: DTypeLike | None = None,
    ) -> Any:  # fmt: skip
        """`abs(stft(x))**2`, or `stft(x) * conj(stft(y))`."""
        signals = (x,) if y is None or y is x else (y, x)
        return self._analysed(signals, detr, (p0, p1), k_offset, padding, axis, dtype, 2)

    def istft(
        self, S: Any, k0: int = 0, k1: int | None = None, *, f_axis: int = -2, t_axis: int = -1,
        dtype: DTypeLike | None = None,
    ) -> Any:  # fmt: skip
        """Samples `k0` to `k1` of the signal whose slices, from `p_min` on, are `S`."""
        design, (S, array) = self._design, described(S)
        f_axis, t_axis = (normalize_axis_index(axis, array.ndim) for axis in (f_axis, t_axis))
        if f_axis == t_axis:
            raise ValueError(f"f_axis may not be equal to t_axis; both are {f_axis}")
        hop, half, slices = int(design.hop), design.m_num - design.m_num_mid, array.shape[t_axis]
        if array.shape[f_axis] != design.f_pts or slices < design.p_num(half):
            raise ValueError(
                f"S has shape {array.shape}; it needs {design.f_pts} frequencies along f_axis, and "
                f"at least {design.p_num(half)} slices along t_axis"
            )
        k_max = (slices + design.p_min - 1) * hop + half
        k1 = k_max if k1 is None else k1
        if not design.k_min <= k0 <= k1 - half <= k_max - half:
            raise ValueError(
                f"k0={k0} and k1={k1} must lie within {design.k_min} to {k_max}, and be at least "
                f"half the window length, {half}, apart"
            )
        first, last = int(max(k0, 0) // hop), int(slices)
        if k1 >= half:
            last = min(last, int(design.p_max(k1) - design.p_min))
        if (first, last) != (0, slices):
            S = narrow(strided(S), t_axis, first, last - first)
        roll = 0 if design.fft_mode == "centered" else self._roll  # or else by the weights
        windows, weights = self._tapering(design.dual_win, -1, roll - self._roll)
        offset, length = int(k0 - design.k_min - first * hop), int(k1 - k0)
        synthesis = Synthesis(
            windows,
            1,
            1.0,
            int(design.mfft),
            hop,
            offset,
            length,
            design.onesided_fft,
            weights,
            roll,
        )
        x = call(SYNTHESIS, (synthesis, f_axis, t_axis, _precision(dtype)), S)
        place = f_axis if f_axis < array.ndim - 1 else t_axis
        return x if place == array.ndim - 2 else moveaxis(x, -1, place)
