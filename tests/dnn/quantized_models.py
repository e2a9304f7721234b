"""The stored formats in NumPy, from their descriptions, with ml_dtypes for the small floats."""

import ml_dtypes
import numpy as np

from ferrum_numba.dnn import Quantized

E2M1, E4M3 = ml_dtypes.float4_e2m1fn, ml_dtypes.float8_e4m3fn
ELEMENTS = {
    "int8": np.int8, "int4": ml_dtypes.int4, "float8_e4m3fn": E4M3,
    "float8_e5m2": ml_dtypes.float8_e5m2, "mxfp4": E2M1, "nvfp4": E2M1,
}  # fmt: skip
GROUPS = {"mxfp4": 32, "nvfp4": 16}


def _limits(format):
    return (ml_dtypes.iinfo if "int" in format else ml_dtypes.finfo)(ELEMENTS[format])


def _ratio(x, scale):
    with np.errstate(all="ignore"):
        return np.where(scale == 0, np.float32(0), x / scale)


def _spread(format, scale, tensor_scale, shape):
    scale = scale.view(ml_dtypes.float8_e8m0fnu) if format == "mxfp4" else scale
    scale = scale.astype(np.float32) * (1 if tensor_scale is None else tensor_scale)
    for axis, count in enumerate(scale.shape):
        scale = scale.repeat(shape[axis] // max(count, 1), axis)
    return scale


def _scales(x, format, axis, group_size):
    top, group = np.float32(_limits(format).max), GROUPS.get(format, group_size)
    if group:
        largest = np.abs(x).reshape(*x.shape[:-1], x.shape[-1] // group, group).max(-1)
    else:
        others = tuple(a for a in range(x.ndim) if axis is None or a != axis % x.ndim)
        largest = np.abs(x).max(others, keepdims=True, initial=0)
        largest = largest[tuple(slice(size) for size in x.shape)]
    if format == "mxfp4":
        power = np.where(largest == 0, 0, np.frexp(largest)[1] + 124).clip(0)
        return np.where(np.isfinite(largest), power, 255).astype(np.uint8), None
    if format == "nvfp4":
        whole = np.array(largest.max(initial=0) / (448 * top))
        return _ratio(largest / top, whole).clip(0, 448).astype(E4M3), whole
    return largest / top, None


def quantize(x, format, *, axis=None, group_size=None, scale=None):
    x, limits = x.astype(np.float32), _limits(format)
    scales = (
        _scales(x, format, axis, group_size) if scale is None else (np.array(scale, "f4"), None)
    )
    ratio = _ratio(x, _spread(format, *scales, x.shape)).clip(float(limits.min), float(limits.max))
    numbers = np.nan_to_num(np.rint(ratio) if "int" in format else ratio)
    data = numbers.astype(ELEMENTS[format], order="C")
    data.view(np.uint8)[ratio != ratio] = 0x7F if "float8" in format else 0
    if limits.bits == 4:
        data = data.view(np.uint8)[..., ::2] & 15 | data.view(np.uint8)[..., 1::2] << 4
    return Quantized(format, data, *scales)


def dequantize(quantized, dtype="float32"):
    format, data, scale, tensor_scale = quantized
    if _limits(format).bits == 4:
        halves = np.stack([data & 15, data >> 4], -1)
        data = halves.reshape(*data.shape[:-1], 2 * data.shape[-1]).view(ELEMENTS[format])
    with np.errstate(all="ignore"):
        product = data.astype(np.float32) * _spread(format, scale, tensor_scale, data.shape)
        return product.astype(getattr(ml_dtypes, dtype, dtype))


def linear(x, weight, bias=None):
    result = x.astype(np.float64) @ dequantize(weight).astype(np.float64).T
    return (result if bias is None else result + bias.astype(np.float64)).astype(x.dtype)
