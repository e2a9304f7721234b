"""From a flat position to byte offsets in strided arrays."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ferrum_numba.backends.cuda.division import Divisor, coordinates_of
from ferrum_numba.jit.values import Value


def strided_offsets(
    position: Value, sizes: Sequence[Divisor], *strides: Sequence[Value]
) -> list[Value]:
    """An offset for each array's strides. `position` is unsigned; the innermost size is first."""
    coordinates = coordinates_of(position, sizes)
    products = [
        [c.astype(np.int64) * stride for c, stride in zip(coordinates, steps, strict=True)]
        for steps in strides
    ]
    return [sum(terms[1:], terms[0]) for terms in products]
