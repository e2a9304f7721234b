"""An FFT for users to call inside their own kernels."""

from __future__ import annotations

from operator import index
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike

from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout
from ferrum_numba.fft.problem import check_transform


class BlockFft(Protocol):
    """A device function. Read its needs on the host: a kernel cannot see these attributes."""

    n: int
    dtype: DType
    threads: int
    shared_elements: int
    shared_bytes: int

    def __call__(self, source: Any, target: Any, scratch: Any) -> None: ...


def block_fft(
    n: int, dtype: DTypeLike = np.complex64, *, inverse: bool = False, norm: str | None = None
) -> BlockFft:
    """A device function `transform(source, target, scratch)` for a `@cuda.jit` kernel.

    All of a block's `transform.threads` threads call it together. `source` and `target` are 1-D
    arrays of at least `n` elements, in global or shared memory; `source` may be real. `scratch` is
    a shared array of `transform.shared_elements` elements of `dtype`. Any of the three may be the
    same array. The block is synchronised on the way in and on the way out.

    >>> transform = block_fft(1024, np.complex64)
    >>> transform.threads, transform.shared_bytes
    (128, 9360)
    """
    from ferrum_numba.fft.cuda.block import device_function

    n, dtype = index(n), np.dtype(dtype)
    if dtype not in (np.complex64, np.complex128):
        raise TypeError(f"dtype must be complex64 or complex128, got {dtype}")
    line = Layout.contiguous((max(n, 0),), dtype)
    problem = check_transform(line, "c2c", bool(inverse), (n,), (0,), norm, None)
    return device_function(problem.steps[0], dtype)
