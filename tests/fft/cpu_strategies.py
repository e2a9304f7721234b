"""A small call for each way that the CPU computes a transform, on arrays between unreadable pages.

`python -m tests.fft.cpu_strategies` checks them all, for whichever processor Numba is told it has.
"""

import ctypes
import mmap
from typing import NamedTuple

import numpy as np
import scipy.fft

import ferrum_numba as fn
from ferrum_numba.backends.cpu.kernels import vector_bytes
from tests.comparing import assert_close, in_double, noise


class Strategy(NamedTuple):
    """`words` must all appear in the plan's algorithm."""

    words: str
    function: str
    shape: tuple[int, ...]
    dtype: str = "complex64"
    options: tuple[tuple[str, object], ...] = ()
    step: int = 1  # between the input's elements on the last axis


_COLUMNS = (("axis", 0),)

STRATEGIES = {
    "one point": Strategy("stockham", "fft", (1,)),
    "rows": Strategy("stockham across", "ifft", (35, 20)),
    "columns": Strategy("stockham across", "ifft", (64, 35), options=_COLUMNS),
    "a few long columns": Strategy("stockham across", "ifft", (1000, 7), options=_COLUMNS),
    "scattered lines": Strategy("stockham across", "fft", (35, 20), step=-3),
    "one butterfly a column": Strategy("stockham along", "ifft", (2, 1000)),
    "four steps": Strategy("stockham along", "fft", (40000,)),
    "scattered elements": Strategy("stockham along", "fft", (1000,), step=2),
    "padding": Strategy("stockham along", "fft", (333,), options=(("n", 1000),)),
    "nothing but padding": Strategy("stockham", "fft", (3, 0), options=(("n", 1000),)),
    "summed prime": Strategy("stockham 17 across", "fft", (35, 17)),
    "largest prime always summed": Strategy("stockham 73 across", "fft", (35, 73)),
    "rader across": Strategy("rader across", "ifft", (47, 101)),
    "rader along": Strategy("rader along", "ifft", (40961,)),
    "bluestein across": Strategy("bluestein across", "ifft", (509, 47), options=_COLUMNS),
    "bluestein along": Strategy("bluestein along", "ifft", (1019,)),
    "bluestein in place": Strategy("bluestein place along", "ifft", (40009,)),
    "real prime": Strategy("bluestein along", "fft", (1019,), "float32"),
    "real rows": Strategy("across", "rfft", (35, 40), "float32"),
    "real columns": Strategy("across", "rfft", (40, 35), "float32", _COLUMNS),
    "real line": Strategy("along", "rfft", (2000,), "float32"),
    "real line back": Strategy("along", "irfft", (1001,)),
    "half precision": Strategy("along", "rfft", (2000,), "float16"),
    "cosines": Strategy("along", "dct", (2000,), "float32"),
    "cosines back": Strategy("along", "idct", (2000,), "float32"),
    "double precision": Strategy("stockham along", "ifft", (2, 1000), "complex128"),
    "double precision rows": Strategy("stockham across", "ifft", (35, 7), "complex128"),
}


def fenced(values, at_end, step=1):
    """A copy that touches an unreadable page at one end, so that overrunning it is fatal."""
    page, spread = mmap.PAGESIZE, (*values.shape[:-1], values.shape[-1] * abs(step))
    nbytes = values.nbytes * abs(step)
    room = nbytes + -nbytes % page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for fence in (0, page + room):
        address = ctypes.c_void_p(memory.ctypes.data + fence)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(page), 0) == 0
    start = page + (room - nbytes if at_end else 0)
    copy = memory[start : start + nbytes].view(values.dtype).reshape(spread)[..., ::step]
    copy[...] = values
    return copy


def stages_of(function, *args, **options):
    (plan,) = fn.explain(function, *args, **options).plans
    return plan.launches


def check(strategy):
    ours, options = getattr(fn.fft, strategy.function), dict(strategy.options)
    values = noise(strategy.shape, strategy.dtype)
    exact = getattr(scipy.fft, strategy.function)(in_double(values), **options)
    for at_end in (False, True):
        x = fenced(values, at_end, strategy.step)
        algorithm = fn.explain(ours, x, **options).algorithm
        assert set(strategy.words.split()) <= set(algorithm.split()), (strategy, algorithm)
        result = ours(x, **options)
        assert_close(result, exact)
        out = fenced(np.full_like(result, np.nan), at_end, strategy.step)
        assert_close(ours(x, **options, out=out), exact)


if __name__ == "__main__":
    for each in STRATEGIES.values():
        check(each)
    print(vector_bytes())
