"""Grids of awkward values, and comparing with NumPy element by element."""

import ml_dtypes
import numpy as np

from ferrum_numba.core.dtypes import dtype_named

DTYPES = [
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
]
ULPS = 4  # NumPy's own vector functions promise this


def awkward(dtype):
    dtype = dtype_named(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        small = np.array([0, 1, -1, 2, 3, 7, -7, 100, limits.bits - 1, limits.bits]).astype(dtype)
        return np.append(small, np.array([limits.min, limits.min + 1, limits.max], dtype))
    info = ml_dtypes.finfo(dtype)
    sizes = [0.0, 1e-3, 0.5, 1, 2.5, 30, float(info.max), float(info.smallest_subnormal), np.inf]
    parts = np.array([*sizes, *(-size for size in sizes), np.nan])
    if dtype.kind != "c":
        return np.append(parts, [0.3, 1.5, 2, 3, -3, 89, 710, 12345.678]).astype(dtype)
    return np.stack(np.meshgrid(parts, parts), -1).ravel().view(complex).astype(dtype)


def grid(dtype, count):
    """Every combination of `count` awkward values; for complex pairs, of ordinary ones."""
    values = awkward(dtype)
    if values.dtype.kind == "c" and count > 1:
        parts = np.array([0, 0.5, -1, 2.5])
        values = np.add.outer(parts, 1j * parts).ravel().astype(dtype)
    return [each.ravel() for each in np.meshgrid(*[values] * count)]


def numpy_result(name, *arrays):
    """NumPy's, computed in double precision where that makes it better, then rounded."""
    function, dtype = getattr(np, name), arrays[0].dtype
    with np.errstate(all="ignore"):
        if dtype.name == "bfloat16" and name != "nextafter":
            result = numpy_result(name, *(array.astype(np.float32) for array in arrays))
            return result.astype(dtype) if result.dtype.kind == "f" else result
        result = function(*arrays)
        if name in EXACT or result.dtype.kind not in "fc":
            return result
        wide = np.promote_types(dtype, np.float64)
        return function(*(array.astype(wide) for array in arrays)).astype(result.dtype)


EXACT = {
    *("add", "subtract", "multiply", "divide", "sqrt", "square", "reciprocal", "nextafter"),
    *("floor_divide", "remainder", "fmod", "floor", "ceil", "trunc", "rint", "round", "copysign"),
}


def assert_as_numpy(name, result, wanted, arrays, zero_signs=True):
    assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape), name
    if result.dtype.kind in "biu":
        wrong = result != wanted
    else:
        info = ml_dtypes.finfo(result.dtype)
        ulps = 0 if name in EXACT and result.dtype.kind != "c" else ULPS
        with np.errstate(all="ignore"):
            ours, theirs = (np.stack([z.real, z.imag]).astype(float) for z in (result, wanted))
            size = np.where(np.isfinite(theirs), abs(theirs), 0).max(0)
            near = abs(ours - theirs) <= ulps * (
                size * float(info.eps) + float(info.smallest_subnormal)
            )
        same = (ours == theirs) | near | (np.isnan(ours) & np.isnan(theirs))
        if zero_signs:
            same &= (ours != 0) | (theirs != 0) | (np.signbit(ours) == np.signbit(theirs))
        wrong = ~same.all(0)
    cases = [(*(a[i] for a in arrays), result[i], wanted[i]) for i in np.flatnonzero(wrong)[:4]]
    assert not cases, f"{name}: {wrong.sum()} of (operands, ours, NumPy's) differ: {cases}"
