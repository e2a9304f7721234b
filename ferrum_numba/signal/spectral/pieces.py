"""Cutting an analysis into runs of frames, so that its scratch stays within twice its operands."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from ferrum_numba.core.dtypes import DType
from ferrum_numba.fft.factors import largest_prime_factor
from ferrum_numba.signal.spectral.analysis import Analysis
from ferrum_numba.tensor.views import narrow

LARGEST_PRIME = 31  # factor of a length that never takes a convolution
_LEAST_ROOM = 1 << 20  # bytes of scratch that are not worth saving
MANY_PIECES, _ROOM_FOR_MANY = 256, 1 << 26  # frames that overlap almost wholly may take more


def _frame_bytes(
    signals: list[Any], analysis: Analysis, precision: DType, passes: int | None
) -> int:
    """The scratch for one frame. That between two `passes` is given, if they do the transform."""
    sample = precision.itemsize * (1 if analysis.onesided else 2)
    leaves = analysis.start < 0 or any(analysis.stop > x.shape[-1] for x in signals)
    frame, padding = analysis.n * sample, leaves * analysis.hop * sample
    if passes == 0:
        return analysis.bins * precision.itemsize
    if passes:
        return passes + bool(analysis.detrend) * padding + analysis.averaged * frame // 16
    spectra = (analysis.power is not None) * len(signals)
    powers = (analysis.averaged or not analysis.keeps_bins) * len(signals) * frame // 2
    own = 1 if largest_prime_factor(analysis.n) <= LARGEST_PRIME else 4  # the FFT's
    return (1 + own + spectra) * frame + powers + padding


def frames_at_once(
    signals: list[Any], analysis: Analysis, out: Any, precision: DType, passes: int | None
) -> int:
    """Signals lie along the last axis, and the result's last two axes are its rows and bins."""
    each = math.prod(out.shape[:-2]) * _frame_bytes(signals, analysis, precision, passes)
    room = max(_LEAST_ROOM, 2 * (out.nbytes + sum(x.nbytes for x in signals)))
    if analysis.is_piece or analysis.frames * each <= room:
        return analysis.frames
    room -= out.nbytes if analysis.averaged else 0  # for a piece's term
    fewest = min(-(-analysis.frames // MANY_PIECES), _ROOM_FOR_MANY // each)
    return max(1, room // each, fewest)


def pieces(
    signals: list[Any], analysis: Analysis, most: int
) -> Iterator[tuple[list[Any], Analysis]]:
    """Without the samples that they do not need, so that pieces share a plan and pad little."""
    length = min(x.shape[-1] for x in signals)
    for done in range(0, analysis.frames, most):
        start, count = analysis.start + done * analysis.hop, min(most, analysis.frames - done)
        gain = analysis.gain * math.sqrt(count / analysis.frames if analysis.averaged else 1)
        piece = analysis._replace(start=start, frames=count, gain=gain)
        first = max(0, min(start, 2 * length - piece.stop - 2, length - 1))  # with their images
        stop = max(piece.stop, 1 - start)
        ends = [stop if stop <= length else x.shape[-1] for x in signals]
        parts = [
            narrow(x, x.ndim - 1, first, end - first) for x, end in zip(signals, ends, strict=True)
        ]
        yield parts, piece._replace(start=start - first)
