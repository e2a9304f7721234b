"""The products that `ferrum-numba tune` measures unless it is given others."""

from __future__ import annotations

from typing import Any

from ferrum_numba.blas.general import gemm
from ferrum_numba.core.tuning import ProblemSet

_SQUARES = [(n, n, n) for n in (256, 512, 1024, 2048, 4096, 8192)]
# The outputs and inputs of a 7-billion-parameter transformer's layers, and tokens to pass through.
_LAYERS = (4096, 4096), (12288, 4096), (11008, 4096), (4096, 11008)
_TOKENS = 16, 128, 2048
_SKINNY = [(65536, 64, 64), (8192, 8192, 64), (64, 64, 65536)]


def _in_both_layouts(a: Any, b: Any, weights: Any) -> None:
    gemm(a, b)
    gemm(a, weights.T)


STANDARD = ProblemSet(
    _in_both_layouts,
    "MxNxK",
    lambda m, n, k: [(m, k), (k, n), (n, k)],
    [*_SQUARES, *((tokens, *layer) for tokens in _TOKENS for layer in _LAYERS), *_SKINNY],
    ["bfloat16", "float16", "float32"],
)
