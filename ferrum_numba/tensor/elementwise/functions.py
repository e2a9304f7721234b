"""Elementwise functions whose signatures are their own."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from ferrum_numba.core.device import Device
from ferrum_numba.core.dispatch import call
from ferrum_numba.core.dtypes import DType, as_dtype
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.promotion import can_store, kind_of_dtype, real_dtype, weak_kind, with_weak
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.elementwise.formulas import Identity, check_dtype, check_fits
from ferrum_numba.tensor.elementwise.rows import Meaning, Row, meaning_of, published
from ferrum_numba.tensor.elementwise.walk import Mapped, broadcast_shape, mapping
from ferrum_numba.tensor.windows import dtype_of, strided

__all__ = [
    "angle",
    "around",
    "astype",
    "clip",
    "copyto",
    "isclose",
    "nan_to_num",
    "pow",
    "power",
    "round",
    "where",
]

F = TypeVar("F", bound=Callable[..., Any])

_QUICK_EXPONENTS = frozenset((-1, 0.5, 1, 2, 3, 4))  # a few products, as accurate as `pow`


def traced_as(numpy_name: str) -> Callable[[F], F]:
    return lambda function: published(function, function.__name__, meaning_of(numpy_name))


def _integer_power(dtype: DType) -> Meaning | None:
    return meaning_of("integer_power") if dtype.kind in "iu" else None


def _constant_power(x: Any, _: Any, exponent: float) -> Any:
    if exponent == 0.5 and x.kind == "f":  # where a square root is not the power
        return np.where(x == -np.inf, np.inf, np.sqrt(x) + 0.0)
    return x**exponent


class _Power(Row):
    def check(self, *arguments: Any) -> Mapped:
        problem = super().check(*arguments)
        if problem.dtype.kind in "iu" and getattr(arguments[1], "negative", False):
            raise ValueError(
                f"x2 is a negative integer and x1 has dtype {arguments[0].dtype}; "
                "make either of them a float"
            )
        return problem


_PAIR = "x1", "x2"
_POWER = _Power("pow", meaning_of("power"), _PAIR, lift="int8", special=_integer_power).operation()
_QUICK_POWER = _Power("pow", _constant_power, _PAIR, lift="int8").operation()


@traced_as("power")
def pow(x1: Any, x2: Any, /, out: Any = None) -> Any:
    """x1 ** x2. For integers, a negative element of an array x2 gives the power's whole part."""
    if type(x2) in (int, float) and x2 in _QUICK_EXPONENTS:
        return call(_QUICK_POWER, (x2 if x2 == 0.5 else int(x2),), x1, out, x2)
    return call(_POWER, (), x1, out, x2)


power = pow

_WHERE = Row("where", meaning_of("where"), ("condition", "x1", "x2"), conditions=1).operation()


@traced_as("where")
def where(condition: Any, x1: Any = None, x2: Any = None, /, *, out: Any = None) -> Any:
    """x1 where `condition` holds and x2 elsewhere. With neither, `nonzero(condition)`."""
    if x1 is None and x2 is None:
        return xp._find("nonzero")(condition)
    if x1 is None or x2 is None:
        raise ValueError("where takes both of x1 and x2, or neither")
    return call(_WHERE, (), condition, out, x1, x2)


def _clipped(x: Any, *bounds_and_limits: Any) -> Any:
    *bounds, limits = bounds_and_limits
    for bound, limit in zip(bounds, limits, strict=True):
        x = x if limit is None else meaning_of(limit)(x, bound)
    return x


class _Clip(Row):
    def check(self, *arguments: Any) -> Mapped:
        """A Python integer beyond that end of the dtype limits nothing."""
        dtype, limits = self.dtype_for(arguments), []
        for name, bound in zip(self.inputs[1:], arguments[1:], strict=True):
            idle = dtype.kind in "iu" and weak_kind(bound) == "i" and not bound.fits(dtype)
            limits.append(None if idle else "maximum" if name == "min" else "minimum")
        return super().check(*arguments, tuple(limits))


def _clipping(**bounds: str) -> Any:
    beyond = "", *bounds.values()
    return _Clip("clip", _clipped, ("x", *bounds), kinds="bif", beyond=beyond).operation()


_CLIP = _clipping(min="-", max="+")
_CLIP_BELOW = _clipping(min="-")
_CLIP_ABOVE = _clipping(max="+")
_CLIP_NOTHING = _clipping()


@traced_as("clip")
def clip(
    x: Any,
    /,
    min: Any = None,
    max: Any = None,
    out: Any = None,
    *,
    a_min: Any = None,
    a_max: Any = None,
) -> Any:
    """minimum(maximum(x, min), max); a bound that is None is left out."""
    if (min is not None and a_min is not None) or (max is not None and a_max is not None):
        raise ValueError("a_min and a_max are other names for min and max; pass each bound once")
    low, high = a_min if min is None else min, a_max if max is None else max
    if low is None:
        return (
            call(_CLIP_NOTHING, (), x, out) if high is None else call(_CLIP_ABOVE, (), x, out, high)
        )
    return (
        call(_CLIP_BELOW, (), x, out, low) if high is None else call(_CLIP, (), x, out, low, high)
    )


_ROUND = Row("round", meaning_of("round"), ("x",)).operation()


@traced_as("round")
def round(x: Any, /, decimals: int = 0, out: Any = None) -> Any:
    """Round to a number of decimals, ties to even, keeping the dtype."""
    return call(_ROUND, (operator.index(decimals),), x, out)


around = round

_ANGLE = Row("angle", meaning_of("angle"), ("x",), lift="float").operation()


@traced_as("angle")
def angle(z: Any, /, deg: bool = False, *, out: Any = None) -> Any:
    """The argument of a complex number, from -pi to pi, or in degrees."""
    return call(_ANGLE, (bool(deg),), z, out)


_ISCLOSE = Row("isclose", meaning_of("isclose"), ("a", "b", "rtol", "atol"), lift="double")
_IS_CLOSE = _ISCLOSE.operation()


@traced_as("isclose")
def isclose(
    a: Any,
    b: Any,
    rtol: Any = 1e-5,
    atol: Any = 1e-8,
    equal_nan: bool = False,
    *,
    out: Any = None,
) -> Any:
    """Whether abs(a - b) <= atol + rtol * abs(b), or both are the same infinity."""
    rtol, atol = (float(t) if isinstance(t, np.generic) else t for t in (rtol, atol))
    return call(_IS_CLOSE, (bool(equal_nan),), a, out, b, rtol, atol)


_NAN_TO_NUM = Row(
    "nan_to_num", lambda x, *to: np.nan_to_num(x, True, *to), ("x", "nan", "posinf", "neginf")
).operation()


@traced_as("nan_to_num")
def nan_to_num(
    x: Any, copy: bool = True, nan: float = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    """Replace NaN, and infinities by the largest finite numbers; in place unless `copy`."""
    import ml_dtypes

    dtype = dtype_of(x)
    if kind_of_dtype(dtype) in "bi":
        return astype(x, dtype, copy=copy)
    largest = float(ml_dtypes.finfo(real_dtype(dtype)).max)
    numbers = nan, largest if posinf is None else posinf, -largest if neginf is None else neginf
    return call(_NAN_TO_NUM, (), x, None if copy else x, *map(float, numbers))


def _check_cast(x: Layout, dtype: DType, casting: str = "unsafe") -> Mapped:
    check_dtype("x", x.dtype)
    check_dtype("the result", dtype)
    check_fits("the value", x, dtype)
    source = with_weak(dtype, weak_kind(x)) if weak_kind(x) else x.dtype
    if casting != "unsafe" and not can_store(source, dtype):
        raise TypeError(f"src has dtype {source} and dst has {dtype}; pass casting='unsafe'")
    if weak_kind(x) == "c" and dtype.kind not in "bc":
        raise TypeError(f"the value is complex, and the dtype is {dtype}; take its real part")
    if x.dtype.kind == "c" and dtype.kind not in "bc":
        message = "Casting complex values to real discards the imaginary part"
        warnings.warn(message, np.exceptions.ComplexWarning, stacklevel=2)
    return Mapped(x.shape, dtype, Identity())


CAST = mapping(_check_cast, "x")


def _traced_cast(x: Any, dtype: DTypeLike, copy: bool = True) -> Any:
    from ferrum_numba.jit.tracing.standard_library import REPLACEMENTS

    wanted = as_dtype(dtype)
    if wanted.type not in REPLACEMENTS:
        raise TypeError(f"a traced function cannot convert to {wanted}; convert its result")
    return REPLACEMENTS[wanted.type](x)


@partial(published, name="astype", meaning=_traced_cast)
def astype(
    x: Any, dtype: DTypeLike, /, *, copy: bool = True, device: Device | str | None = None
) -> Any:
    """`x` converted to `dtype`; `x` itself if it has that dtype and `copy` is false.

    Floats become integers by truncation, and NaN and the infinities become 0.
    """
    wanted = as_dtype(dtype)
    if device is not None:
        return xp.asarray(x, dtype=wanted, device=device, copy=copy or None)
    if not copy and dtype_of(x) == wanted:
        return x
    return call(CAST, (wanted,), x)


def copyto(dst: Any, src: Any, casting: str = "same_kind", where: Any = True) -> None:
    """Write `src`, an array or a number, into `dst`, broadcasting and converting it."""
    if casting not in ("same_kind", "unsafe"):
        raise ValueError(f"casting must be 'same_kind' or 'unsafe', got {casting!r}")
    if getattr(src, "ndim", 0) > getattr(dst, "ndim", 0):
        src = _without_leading_ones(src, strided(dst).ndim)
    if where is True:
        call(CAST, (dtype_of(dst), casting), src, dst)
    else:
        call(_MASKED_COPY, (casting,), where, dst, src, dst)


def _without_leading_ones(src: Any, ndim: int) -> Any:
    shape = strided(src).shape
    extra = len(shape) - ndim
    return xp.reshape(src, shape[extra:]) if shape[:extra] == (1,) * extra else src


def _check_masked_copy(where: Layout, src: Layout, dst: Layout, casting: str) -> Mapped:
    _check_cast(src, dst.dtype, casting)
    shape = broadcast_shape(_MASKED_COPY.inputs, (where, src, dst))
    alike = Layout((), (), dst.dtype)
    formula = _WHERE.check(where, alike, alike).formula  # type: ignore[attr-defined]
    return Mapped(shape, dst.dtype, replace(formula, casts=(np.dtype(bool), dst.dtype, None)))


_MASKED_COPY = mapping(_check_masked_copy, "where", "src", "dst")
