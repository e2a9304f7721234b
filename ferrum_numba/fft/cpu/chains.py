"""The Stockham passes of a vector of transforms, as calls."""

from __future__ import annotations

from collections.abc import Callable

from ferrum_numba.backends.cpu.program import Call, Linear, float_bits
from ferrum_numba.fft.cpu import costs, passes, tables
from ferrum_numba.fft.cpu.access import Lanes, Vectors
from ferrum_numba.fft.cpu.places import Place, table


def pass_calls(
    n: int,
    vectors: Vectors,
    lanes: Linear | int,
    source: Place,
    target: Place | None,
    spare: Callable[[Place, int], Place],
) -> tuple[list[Call], Place, str]:
    """A vector of FFTs side by side: the calls, where they leave the result, and their radices.

    The source is `ADJACENT` or `SPLIT`, and the target, if any, is `ADJACENT`.
    """
    dtype, reads_interleaved = source.form.dtype, source.form.lanes is Lanes.ADJACENT
    radices = list(costs.chain(n, vectors, reads_interleaved + (target is not None)).radices)
    text = "x".join(str(radix) for radix in radices if radix > 1) or "1"
    unrolled = [radix for radix in radices if radix <= costs.LARGEST_UNROLLED]
    last = unrolled.pop(0) if target is not None else None  # the largest saves the most twiddles
    first = unrolled.pop() if reads_interleaved else None
    middle = [radix for radix in radices if radix > costs.LARGEST_UNROLLED] + unrolled[::-1]

    calls, span = [], 1
    for position, radix in enumerate([first, *middle] if first else middle):
        groups, written = n // (span * radix), spare(source, n)
        ends = source.address, written.address
        twiddles = table(tables.pass_twiddles, groups, radix, dtype)
        if first and position == 0:
            reading = source.stride, int(source.swap), *source.prefetching
            calls.append(passes.FirstPass(vectors, radix)(*ends, lanes, twiddles, groups, *reading))
        elif radix <= costs.LARGEST_UNROLLED:
            unrolled_pass = passes.MiddlePass(vectors, radix, twiddled=groups > 1)
            calls.append(unrolled_pass(*ends, twiddles, groups, span, radix))
        else:
            block = 4 if vectors.part_bytes == 64 else 2  # four accumulators each
            matrix = table(tables.prime_matrix, radix, block, dtype)
            kernel = passes.PrimePass(vectors, block)
            calls.append(kernel(*ends, twiddles, groups, span, radix, matrix))
        source, span = written, span * radix
    if target is None or last is None:
        return calls, source, text
    writing = target.stride, int(target.swap), float_bits(target.scale), *target.prefetching
    last_pass = passes.LastPass(vectors, last, target.streams)
    calls.append(last_pass(source.address, target.address, lanes, span, *writing))
    return calls, target, text
