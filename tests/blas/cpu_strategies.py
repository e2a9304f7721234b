"""A small call for each way that the CPU multiplies matrices, on arrays between unreadable pages.

`python -m tests.blas.cpu_strategies` checks them all, for whichever processor Numba is told it has.
"""

from typing import NamedTuple

import numpy as np

import ferrum_numba as fn
from ferrum_numba.backends.cpu.kernels import vector_bytes
from ferrum_numba.blas.general import multiply_matrices
from ferrum_numba.blas.problem import Settings
from tests.blas.whole_numbers import whole
from tests.comparing import in_double
from tests.fft.cpu_strategies import fenced


class Strategy(NamedTuple):
    """`shape` is (*batch, m, n, k). `orders` are those of a, b and out: rows, columns or gaps."""

    algorithm: str
    shape: tuple[int, ...]
    dtype: str = "float32"
    orders: str = "rrr"
    conjugate: tuple[bool, bool] = (False, False)
    triangle: str = ""
    updates: bool = False


_SMALL, _PACKED, _STREAMED, _DOTS = "small tiles", "packed tiles", "streamed tiles", "dot products"

STRATEGIES = {
    "in place": Strategy(_SMALL, (23, 67, 9)),
    "nothing to sum": Strategy(_SMALL, (23, 67, 0)),
    "many blocks": Strategy(_PACKED, (155, 323, 530)),
    "both transposed": Strategy(_PACKED, (155, 387, 530), orders="ccr"),
    "gaps": Strategy(_PACKED, (23, 67, 9), orders="ggg"),
    "converted": Strategy(_PACKED, (23, 67, 9), "float16"),
    "bytes, transposed": Strategy(_PACKED, (23, 67, 9), "int8", "ccr"),
    "terms": Strategy(_SMALL, (155, 67, 9), updates=True),
    "terms after many blocks": Strategy(_PACKED, (155, 323, 530), updates=True),
    "lower": Strategy(_PACKED, (155, 323, 530), triangle="lower", updates=True),
    "upper": Strategy(_PACKED, (155, 323, 530), triangle="upper", updates=True),
    "few rows": Strategy(_STREAMED, (3, 4163, 21)),
    "matrix by vector": Strategy(_DOTS, (35, 1, 4133)),
    "transposed matrix by vector": Strategy(_STREAMED, (4163, 1, 21), orders="crr"),
    "few columns": Strategy(_DOTS, (35, 7, 1100)),
    "long dot": Strategy(f"{_DOTS}, split depth", (1, 1, 600_001)),
    "long sums": Strategy(f"{_STREAMED}, split depth", (3, 19, 20_001), orders="crr", updates=True),
    "tiny batch": Strategy(_SMALL, (301, 3, 3, 3)),
    "tiny transposed batch": Strategy(_PACKED, (301, 5, 3, 2), orders="rcr", updates=True),
    "two batch axes": Strategy(_SMALL, (2, 3, 23, 67, 9)),
    "a short inner batch axis": Strategy(_SMALL, (301, 2, 3, 3, 3), updates=True),
    "short rows": Strategy(_SMALL, (8200, 3, 3), "float64"),
    "complex": Strategy(_SMALL, (11, 33, 9), "complex64", conjugate=(True, False)),
    "complex transposed": Strategy(_PACKED, (11, 17, 9), "complex128", "ccr", (False, True)),
    "complex dots": Strategy(_DOTS, (7, 1, 77), "complex64", conjugate=(True, True)),
}


def _placed(values, order, at_end):
    if order == "c":
        return fenced(values.swapaxes(-1, -2), at_end).swapaxes(-1, -2)
    return fenced(values, at_end, -2 if order == "g" else 1)


def check(strategy):
    *batch, m, n, k = strategy.shape
    shapes = (*batch, m, k), (*batch[-1:], k, n), (*batch, m, n)
    values = [whole(shape, strategy.dtype, seed) for seed, shape in enumerate(shapes)]
    a, b, c = map(in_double, values)
    exact = (a.conj() if strategy.conjugate[0] else a) @ (b.conj() if strategy.conjugate[1] else b)
    if strategy.updates:
        exact = 2 * exact + c
    if strategy.triangle:
        part = np.tril if strategy.triangle == "lower" else np.triu
        exact = np.where(part(np.ones((m, n), bool)), exact, c)
    settings = Settings(conjugate=strategy.conjugate, triangle=strategy.triangle)
    for at_end in (False, True):
        a, b, out = (_placed(*each, at_end) for each in zip(values, strategy.orders, strict=True))
        options = {"out": out} | ({"c": out, "alpha": 2, "beta": 1} if strategy.updates else {})
        algorithm = fn.explain(multiply_matrices, settings, a, b, **options).algorithm
        assert algorithm == strategy.algorithm, (strategy, algorithm)
        multiply_matrices(settings, a, b, **options)
        wrapped = exact.astype(np.int64).astype(out.dtype) if out.dtype.kind == "i" else exact
        np.testing.assert_array_equal(out, wrapped)


if __name__ == "__main__":
    for each in STRATEGIES.values():
        check(each)
    print(vector_bytes())
