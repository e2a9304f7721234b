"""Discrete cosine and sine transforms, types 1 to 4."""

from __future__ import annotations

from operator import index
from typing import Any

from ferrum_numba.fft.arguments import Integers, along_axis, over_axes


def dct(
    x: Any, type: int = 2, n: int | None = None, axis: int = -1,
    norm: str | None = None, overwrite_x: bool = False, workers: int | None = None,
    orthogonalize: bool | None = None, *, out: Any = None,
) -> Any:  # fmt: skip
    """The discrete cosine transform. Type 2 is y[k] = 2 * sum(x[j] * cos(pi * k * (2j + 1) / 2n)).

    Complex input has its two parts transformed separately. `orthogonalize`, which defaults to
    `norm == "ortho"`, weights the end points so that the matrix is orthogonal. The other
    arguments are as in `fft`.

    >>> dct(np.array([1.0, 1.0]))
    array([4., 0.])
    """
    options = False, index(type), orthogonalize
    return along_axis("dct", False, x, n, axis, norm, workers, None, out, *options)


def idct(
    x: Any, type: int = 2, n: int | None = None, axis: int = -1,
    norm: str | None = None, overwrite_x: bool = False, workers: int | None = None,
    orthogonalize: bool | None = None, *, out: Any = None,
) -> Any:  # fmt: skip
    """The inverse of `dct` of the same `type` and `norm`."""
    options = False, index(type), orthogonalize
    return along_axis("dct", True, x, n, axis, norm, workers, None, out, *options)


def dctn(
    x: Any, type: int = 2, s: Integers = None, axes: Integers = None,
    norm: str | None = None, overwrite_x: bool = False, workers: int | None = None,
    *, orthogonalize: bool | None = None, out: Any = None,
) -> Any:  # fmt: skip
    """`dct` along each of `axes`."""
    options = False, index(type), orthogonalize
    return over_axes("dct", False, x, s, axes, norm, workers, None, out, *options)


def idctn(
    x: Any, type: int = 2, s: Integers = None, axes: Integers = None,
    norm: str | None = None, overwrite_x: bool = False, workers: int | None = None,
    orthogonalize: bool | None = None, *, out: Any = None,
) -> Any:  # fmt: skip
    """The inverse of `dctn`."""
    options = False, index(type), orthogonalize
    return over_axes("dct", True, x, s, axes, norm, workers, None, out, *options)


def dst(
    x: Any, type: int = 2, n: int | None = None, axis: int = -1,
    norm: str | None = None, overwrite_x: bool = False, workers: int | None = None,
    orthogonalize: bool | None = None, *, out: Any = None,
) -> Any:  # fmt: skip
    """The discrete sine transform, with the arguments of `dct`.

    Type 2 is y[k] = 2 * sum(x[j] * sin(pi * (k + 1) * (2j + 1) / 2n)).
    """
    options = False, index(type), orthogonalize
    return along_axis("dst", False, x, n, axis, norm, workers, None, out, *options)


def idst(
    x: Any, type: int = 2, n: int | None = None, axis: int = -1,
    norm: str | None = None, overwrite_x: bool = False, workers: int | None = None,
    orthogonalize: bool | None = None, *, out: Any = None,
) -> Any:  # fmt: skip
    """The inverse of `dst` of the same `type` and `norm`."""
    options = False, index(type), orthogonalize
    return along_axis("dst", True, x, n, axis, norm, workers, None, out, *options)


def dstn(
    x: Any, type: int = 2, s: Integers = None, axes: Integers = None,
    norm: str | None = None, overwrite_x: bool = False, workers: int | None = None,
    orthogonalize: bool | None = None, *, out: Any = None,
) -> Any:  # fmt: skip
    """`dst` along each of `axes`."""
    options = False, index(type), orthogonalize
    return over_axes("dst", False, x, s, axes, norm, workers, None, out, *options)


def idstn(
    x: Any, type: int = 2, s: Integers = None, axes: Integers = None,
    norm: str | None = None, overwrite_x: bool = False, workers: int | None = None,
    orthogonalize: bool | None = None, *, out: Any = None,
) -> Any:  # fmt: skip
    """The inverse of `dstn`."""
    options = False, index(type), orthogonalize
    return over_axes("dst", True, x, s, axes, norm, workers, None, out, *options)
