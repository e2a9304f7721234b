"""The separable filters that `ferrum-numba tune` measures unless it is given others."""

from __future__ import annotations

from typing import Any

from ferrum_numba.core.tuning import ProblemSet
from ferrum_numba.ndimage.linear import gaussian_filter, sobel


def _filters(image: Any) -> None:
    sobel(image)
    for sigma in (1, 2, 4):
        gaussian_filter(image, sigma)


STANDARD = ProblemSet(
    _filters, "ROWSxCOLUMNS", lambda *shape: [shape], [(1080, 1920), (8192, 8192)], ["float32"]
)
