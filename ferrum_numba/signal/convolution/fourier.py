"""Convolution through FFTs, as the steps of a composite."""

from __future__ import annotations

from collections.abc import Sequence

from ferrum_numba import fft
from ferrum_numba.core.dispatch import call
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.promotion import real_dtype
from ferrum_numba.fft.problem import complex_dtype
from ferrum_numba.signal.convolution.blocks.folding import by_folded_blocks
from ferrum_numba.signal.convolution.blocks.problem import (
    BLOCKS,
    BlockConvolution,
    Lines,
    unaliased_period,
)
from ferrum_numba.signal.steps import aligned_rows, in_precision
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.assignment import assign
from ferrum_numba.tensor.composite import Placeholder
from ferrum_numba.tensor.shapes import replaced
from ferrum_numba.tensor.strided import Shape, Strided
from ferrum_numba.tensor.views import broadcast_to, moveaxis, narrow

_MANY_CHANNELS = 16


def fast_period(a: Strided, b: Strided, out: Strided, axis: int, start: int, real: bool) -> int:
    return fft.next_fast_len(
        unaliased_period(a.shape[axis], b.shape[axis], start, out.shape[axis]), real
    )


def _by_whole_lines(
    signal: Placeholder, taps: Placeholder, out: Placeholder, axis: int, start: int
) -> None:
    real, precision = out.dtype.kind != "c", real_dtype(out.dtype)
    n = fast_period(signal, taps, out, axis, start, real)

    def spectrum_of(x: Placeholder) -> Placeholder:
        bins = replaced(x.shape, axis, n // 2 + 1 if real else n)
        spectrum = aligned_rows(out, bins, complex_dtype(precision))
        with out.scope():
            return (fft.rfft if real else fft.fft)(
                in_precision(x, precision), n, axis, out=spectrum
            )

    product = spectrum_of(broadcast_to(signal, replaced(out.shape, axis, signal.shape[axis])))
    with out.scope():
        xp.multiply(product, spectrum_of(taps), out=product)
    cyclic = out if n == out.shape[axis] else out.temporary(replaced(out.shape, axis, n), out.dtype)
    (fft.irfft if real else fft.ifft)(product, n, axis, out=cyclic)
    assign(out, narrow(cyclic, axis, start, out.shape[axis]))


def _along_one_axis(
    a: Placeholder, b: Placeholder, out: Placeholder, axis: int, start: int, mends: bool
) -> None:
    """The shorter lines are the taps. Of about equal ones, those of which there are fewer."""
    taps, signal = sorted((b, a), key=lambda x: x.shape[axis])
    if 2 * taps.shape[axis] >= signal.shape[axis] and taps.size > 2 * signal.size:
        taps, signal = signal, taps
    if Lines.of(signal._layout, taps._layout, out._layout, axis, start).fit_on(out.device):
        call(
            BLOCKS, (BlockConvolution(out.shape, out.dtype, axis, start, mends),), signal, out, taps
        )
    elif out.device.type != "cuda" or not by_folded_blocks(signal, taps, out, axis, start):
        _by_whole_lines(signal, taps, out, axis, start)


def by_fft(
    a: Placeholder,
    b: Placeholder,
    out: Placeholder,
    axes: Sequence[int],
    starts: Shape,
    mends: bool = False,
) -> None:
    """The outermost axis is convolved in blocks, between transforms over any others."""
    outer, *inner = axes
    if not inner:
        _along_one_axis(a, b, out, outer, starts[outer], mends)
        return
    real, precision = out.dtype.kind != "c", real_dtype(out.dtype)
    periods = {x: fast_period(a, b, out, x, starts[x], real and x == inner[-1]) for x in inner}
    bins = periods | {inner[-1]: periods[inner[-1]] // 2 + 1} if real else periods

    def resized(x: Strided, sizes: dict[int, int]) -> Shape:
        return tuple(sizes.get(axis, size) for axis, size in enumerate(x.shape))

    def temporary(shape: Shape, dtype: DType) -> Placeholder:
        """A few channels go outermost, so that the columns of one lie side by side."""
        order = sorted(range(len(shape)), key=lambda x: x in axes or out.shape[x] >= _MANY_CHANNELS)
        return moveaxis(
            aligned_rows(out, tuple(shape[x] for x in order), dtype), range(len(order)), order
        )

    product = temporary(resized(out, bins), complex_dtype(precision))
    with out.scope():
        spectra = [temporary(resized(x, bins), product.dtype) for x in (a, b)]
        for x, spectrum in zip((a, b), spectra, strict=True):
            with out.scope():
                wide = in_precision(x, precision)
                (fft.rfftn if real else fft.fftn)(wide, periods.values(), inner, out=spectrum)
        _along_one_axis(spectra[0], spectra[1], product, outer, starts[outer], mends=False)
    cyclic = product
    if whole := inner[: len(inner) - real]:
        fft.ifftn(product, axes=whole, out=product)
    for axis in inner:
        if axis not in whole:
            rows = temporary(replaced(cyclic.shape, axis, periods[axis]), out.dtype)
            cyclic = fft.irfft(cyclic, periods[axis], axis, out=rows)
        cyclic = narrow(cyclic, axis, starts[axis], out.shape[axis])
    assign(out, cyclic)
