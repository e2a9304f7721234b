"""`solve` and `inv` for arrays whose first axes are the rows, and whose last are the columns."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

from numpy.linalg import LinAlgError

from ferrum_numba.linalg.factors.numpy_functions import inv, solve
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.strided import Strided
from ferrum_numba.tensor.windows import native, strided


def _as_square(a: Strided, first_column: int) -> Any:
    n = math.prod(a.shape[first_column:])
    if a.size != n * n:
        raise LinAlgError(
            f"a has shape {a.shape}; as a matrix with columns {a.shape[first_column:]} "
            "it must be square"
        )
    return xp.reshape(a, (n, n))


def tensorsolve(a: Any, b: Any, axes: Sequence[int] | None = None, *, check: bool = True) -> Any:
    """The `x` for which `tensordot(a, x, x.ndim)` is `b`. Any `axes` of `a` first go to its end."""
    a, b = strided(a), strided(b)
    if axes is not None:
        a = xp.moveaxis(a, tuple(axes), tuple(range(-len(axes), 0)))
    first_column = b.ndim - a.ndim
    x = solve(_as_square(a, first_column), xp.reshape(b, (b.size,)), check=check)
    return native(xp.reshape(strided(x), a.shape[first_column:]))


def tensorinv(a: Any, ind: int = 2, *, check: bool = True) -> Any:
    """The inverse under `tensordot` over `ind` axes. The first `ind` axes of `a` are its last."""
    a, ind = strided(a), operator.index(ind)
    if ind <= 0:
        raise ValueError(f"Invalid ind argument: {ind}; it must be positive")
    if not a.size:
        raise LinAlgError(f"tensorinv is not defined on empty arrays; a has shape {a.shape}")
    inverse = inv(_as_square(a, ind), check=check)
    return native(xp.reshape(strided(inverse), a.shape[ind:] + a.shape[:ind]))
