"""The dtypes and constants, which are NumPy's own, and the standard's questions about dtypes."""

from __future__ import annotations

import builtins
import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import (
    bool,
    bool_,
    complex64,
    complex128,
    complexfloating,
    dtype,
    e,
    float16,
    float32,
    float64,
    floating,
    inf,
    int8,
    int16,
    int32,
    int64,
    integer,
    intp,
    isscalar,
    issubdtype,
    nan,
    newaxis,
    pi,
    uint8,
    uint16,
    uint32,
    uint64,
)
from numpy.typing import DTypeLike

from ferrum_numba.core import promotion
from ferrum_numba.core.dispatch import Operand
from ferrum_numba.core.dtypes import DType, as_dtype, dtype_named
from ferrum_numba.core.layout import Layout
from ferrum_numba.tensor.windows import dtype_of

__all__ = [
    "bfloat16", "bool", "bool_", "can_cast", "complex64", "complex128", "complexfloating", "dtype",
    "e", "finfo", "float16", "float32", "float64", "floating", "iinfo", "inf", "int8", "int16",
    "int32", "int64", "integer", "intp", "iscomplexobj", "isdtype", "isrealobj", "isscalar",
    "issubdtype", "nan", "newaxis", "pi", "result_type", "uint8", "uint16", "uint32", "uint64",
]  # fmt: skip

bfloat16: Any
_NAMES_OF_DTYPES = type, str, np.dtype


def __getattr__(name: str) -> Any:
    if name == "bfloat16":  # its package is imported only by those who use it
        return dtype_named(name).type
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def _dtype_of(array_or_dtype: Any) -> DType:
    if isinstance(array_or_dtype, _NAMES_OF_DTYPES):
        return as_dtype(array_or_dtype)
    return dtype_of(array_or_dtype)


def _type_key(item: Any) -> Any:
    is_weak = type(item) in (builtins.bool, int, float, complex)
    return Operand.of(item, scalars=True).key if is_weak else _dtype_of(item)


@functools.lru_cache(maxsize=256, typed=True)
def _promoted(*keys: Any) -> DType:
    layouts = (k[0].interpret(k)[0] if type(k) is tuple else Layout((), (), k) for k in keys)
    return promotion.common_dtype(*layouts)


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype that these promote to. Python numbers take the precision of the others."""
    if not arrays_and_dtypes:
        raise ValueError("result_type needs at least one array or dtype")
    return _promoted(*map(_type_key, arrays_and_dtypes))


def can_cast(from_: Any, to: Any, /, casting: Any = "safe") -> builtins.bool:
    """Whether promotion can take an array or a dtype to `to`, or else NumPy's `casting` rule."""
    source, target = _dtype_of(from_), as_dtype(to)
    if casting == "same_kind":
        return promotion.can_store(source, target)
    if casting == "safe":
        return promotion.promote_types(source, target) == target
    return np.can_cast(source, target, casting)


@dataclass(frozen=True)
class FloatInfo:
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    smallest_subnormal: float
    tiny: float
    resolution: float
    dtype: DType


def finfo(type: Any, /) -> FloatInfo:
    """The limits of a floating dtype or array, as Python numbers; of its parts, if complex."""
    import ml_dtypes

    info = ml_dtypes.finfo(_dtype_of(type))
    limits = info.eps, info.max, info.min, info.tiny, info.smallest_subnormal, info.tiny
    return FloatInfo(info.bits, *map(float, (*limits, info.resolution)), dtype=info.dtype)  # type: ignore[misc,arg-type]


def iinfo(type: Any, /) -> np.iinfo[Any]:
    """The limits of an integer dtype or array."""
    return np.iinfo(_dtype_of(type))


def isdtype(dtype: DTypeLike, kind: Any) -> builtins.bool:
    """Whether `dtype` is of a kind, such as "real floating", or of one of a tuple of them."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    if isinstance(kind, str):
        return np.isdtype(promotion.computed_as(as_dtype(dtype)), kind)
    return as_dtype(dtype) == as_dtype(kind)


def iscomplexobj(x: Any, /) -> builtins.bool:
    """Whether the dtype of `x` is complex."""
    return _dtype_of(x).kind == "c"


def isrealobj(x: Any, /) -> builtins.bool:
    """Whether the dtype of `x` is not complex."""
    return _dtype_of(x).kind != "c"
