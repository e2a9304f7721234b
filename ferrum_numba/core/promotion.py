"""Type promotion: the array API standard's, and NumPy 2's where the standard is silent."""

from __future__ import annotations

import numpy as np

from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.scalars import Scalar

KIND_ORDER = "bifc"
_DEFAULTS = {"b": "bool", "i": "int64", "f": "float64", "c": "complex128"}
_FLOAT16, _FLOAT32 = np.dtype(np.float16), np.dtype(np.float32)


def _is_bfloat16(dtype: DType) -> bool:
    return dtype.type.__name__ == "bfloat16"  # NumPy takes microseconds to spell `dtype.name`


def kind_of_dtype(dtype: DType) -> str:
    """ "b", "i" (signed or not), "f" (bfloat16 too) or "c"."""
    return "i" if dtype.kind == "u" else "f" if _is_bfloat16(dtype) else dtype.kind


def is_half(dtype: DType) -> bool:
    return dtype.type is np.float16 or _is_bfloat16(dtype)


def computed_as(dtype: DType) -> DType:
    """Half precision is computed in float32."""
    return _FLOAT32 if is_half(dtype) else dtype


def real_dtype(dtype: DType) -> DType:
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


def promote_types(*dtypes: DType) -> DType:
    """bfloat16 promotes as float16 does, and the two together give float32."""
    brain = list(filter(_is_bfloat16, dtypes))
    result = np.result_type(*(_FLOAT16 if dtype in brain else dtype for dtype in dtypes))
    if brain and result == _FLOAT16:
        return _FLOAT32 if _FLOAT16 in dtypes else brain[0]
    return result


def with_weak(dtype: DType, kind: str) -> DType:
    """The dtype of an array combined with a Python number of this kind."""
    if KIND_ORDER.index(kind) <= KIND_ORDER.index(kind_of_dtype(dtype)):
        return dtype
    if kind_of_dtype(dtype) == "f":
        return promote_types(dtype, np.dtype(np.complex64))
    return np.dtype(_DEFAULTS[kind])


def weak_kind(operand: Layout) -> str:
    return operand.weak if isinstance(operand, Scalar) else ""


def common_dtype(*operands: Layout) -> DType:
    """The dtype that the operands of a call promote to."""
    strong = [operand.dtype for operand in operands if not weak_kind(operand)]
    dtype = promote_types(*strong or [np.dtype(bool)])
    for kind in filter(None, map(weak_kind, operands)):
        dtype = with_weak(dtype, kind)
    return dtype


def can_store(source: DType, target: DType) -> bool:
    """NumPy's "same_kind" rule, by which a result may go into an `out` of another dtype."""
    return np.can_cast(computed_as(source), computed_as(target), "same_kind")
