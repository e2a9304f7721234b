"""Loads and stores at raw byte addresses, and stored dtypes to and from registers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numpy.typing import DTypeLike

from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.loader import host_cpu
from ferrum_numba.jit.native import call_intrinsic
from ferrum_numba.jit.trace import builder, on_gpu
from ferrum_numba.jit.values import Value, constant, llvm_type, select, vector


def _pointer(address: Value, pointee: Any) -> Any:
    return builder().inttoptr(address.ir, pointee.as_pointer())


def load(address: Value, dtype: DTypeLike, lanes: int = 1, alignment: int = 1) -> Value:
    """Read `lanes` consecutive elements."""
    dtype = np.dtype(dtype)
    return Value(builder().load(_pointer(address, llvm_type(dtype, lanes)), align=alignment), dtype)


def store(address: Value, value: Value, alignment: int = 1) -> None:
    builder().store(value.ir, _pointer(address, value.ir.type), align=alignment)


def _global_table(table: np.ndarray[Any, Any], name: str) -> Any:
    module = builder().module
    if name not in module.globals:
        data = ir.Constant(ir.ArrayType(ir.IntType(8), table.nbytes), bytearray(table.tobytes()))
        variable = ir.GlobalVariable(module, data.type, name, addrspace=1 if on_gpu() else 0)
        variable.initializer, variable.linkage, variable.align = data, "internal", 16
    return module.globals[name]


def embed(table: np.ndarray[Any, Any]) -> Value:
    """Put a read-only table in the compiled GPU module and give its global address."""
    variable = _global_table(table, builder().module.get_unique_name("table"))
    return Value(builder().ptrtoint(variable, ir.IntType(64)), np.dtype(np.int64))


def static_shared(nbytes: int) -> Value:
    """The generic address of new shared memory, aligned to 16 bytes, in the GPU kernel."""
    module, kind = builder().module, ir.ArrayType(ir.IntType(8), nbytes)
    variable = ir.GlobalVariable(module, kind, module.get_unique_name("shared"), addrspace=3)
    variable.initializer = ir.Constant(kind, ir.Undefined)
    variable.linkage, variable.align = "internal", 16
    generic = builder().addrspacecast(variable, kind.as_pointer())
    return Value(builder().ptrtoint(generic, ir.IntType(64)), np.dtype(np.int64))


def gather(table: np.ndarray[Any, Any], digest: str, position: Value) -> Value:
    """`table[position]`, lane by lane, from a copy that the module holds once for each digest."""
    variable = _global_table(table, f"table_{digest}")
    first = builder().bitcast(variable, llvm_type(table.dtype).as_pointer(variable.addrspace))
    elements = [
        Value(builder().load(builder().gep(first, [position.lane(lane).ir])), table.dtype)
        for lane in range(position.lanes)
    ]
    return elements[0] if position.lanes == 1 else vector(elements)


def stored_as(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype to load for one real part of an element of `dtype`."""
    if dtype.kind == "c":
        return np.dtype(f"f{dtype.itemsize // 2}")
    if dtype.name in ("bool", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"):
        return np.dtype(f"u{dtype.itemsize}")
    return dtype


_UINT16, _FLOAT16, _FLOAT32 = np.dtype(np.uint16), np.dtype(np.float16), np.dtype(np.float32)


def _has_half_instructions() -> bool:
    return not {"f16c", "neon"}.isdisjoint(host_cpu()[1])


def _half_type(lanes: int) -> Any:
    return ir.HalfType() if lanes == 1 else ir.VectorType(ir.HalfType(), lanes)


def decode(stored: Value, dtype: np.dtype[Any]) -> Value:
    """What was loaded as `stored_as(dtype)`, as a number; narrow floats become float32."""
    if dtype.name == "bool":
        return stored != 0
    if dtype.name == "bfloat16":
        return (stored.astype(np.uint32) << 16).view(np.float32)
    if dtype.name == "float8_e5m2":
        return decode(stored.astype(np.uint16) << 8, _FLOAT16)
    if dtype.name == "float8_e4m3fn":  # as a float16 whose exponent is 8 too small
        byte = stored.astype(np.uint16)
        half = select(byte & 0x7F == 0x7F, 0x7E00, (byte & 0x7F) << 7) | (byte & 0x80) << 8
        return decode(half, _FLOAT16) * 256.0
    if dtype.name != "float16":
        return stored
    wide = llvm_type(_FLOAT32, stored.lanes)
    if on_gpu():  # whose conversions drop a NaN's sign
        x = Value(call_intrinsic("llvm.convert.from.fp16.f32", wide, stored.ir), _FLOAT32)
        return (x.view(np.uint32) | (stored.astype(np.uint32) & 0x8000) << 16).view(np.float32)
    if _has_half_instructions():
        half = builder().bitcast(stored.ir, _half_type(stored.lanes))
        return Value(builder().fpext(half, wide), _FLOAT32)
    bits = stored.astype(np.uint32)
    magnitude = bits & 0x7FFF
    # Subnormals go through an integer, so the result holds when a host flushes denormals.
    tiny = (magnitude.view(np.int32).astype(np.float32) * 2.0**-24).view(np.uint32)
    normal = (magnitude << 13) + (112 << 23)
    widened = select(magnitude < 0x7C00, normal, normal + (112 << 23))
    return (select(magnitude < 0x400, tiny, widened) | (bits & 0x8000) << 16).view(np.float32)


def _rounded_to_odd(x: Value) -> Value:
    """A float64 as a float32 that rounds to half precision as the float64 itself would."""
    near = x.astype(np.float32)
    back = near.astype(np.float64)
    overshot = select(x < 0, back < x, back > x)
    bits = near.view(np.uint32) - overshot.astype(np.uint32)
    return (bits | (back != x).astype(np.uint32)).view(np.float32)


def _float16_bits(x: Value) -> Value:
    narrow = llvm_type(_UINT16, x.lanes)
    if on_gpu():
        rounded = Value(call_intrinsic("llvm.convert.to.fp16.f32", narrow, x.ir), _UINT16)
        return rounded | (x.view(np.uint32) >> 16 & 0x8000).astype(np.uint16)
    if _has_half_instructions():
        half = builder().fptrunc(x.ir, _half_type(x.lanes))
        return Value(builder().bitcast(half, narrow), _UINT16)
    bits = x.view(np.uint32)
    magnitude = bits & 0x7FFFFFFF
    tiny = (magnitude.view(np.float32) + 0.5).view(np.uint32) - (126 << 23)  # the sum rounds it
    normal = (magnitude - (112 << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13
    finite = select(magnitude < 113 << 23, tiny, select(magnitude < 143 << 23, normal, 0x7C00))
    return (select(x != x, 0x7E00, finite) | bits >> 16 & 0x8000).astype(np.uint16)


def encode(number: Value, dtype: np.dtype[Any]) -> Value:
    """A real number as `stored_as(dtype)`, rounded to nearest even: the inverse of `decode`."""
    if dtype.name == "bool":
        return number.astype(np.bool_).astype(np.uint8)
    if dtype.name not in ("float16", "bfloat16"):
        return number.astype(stored_as(dtype))
    x = _rounded_to_odd(number) if number.dtype == np.float64 else number.astype(np.float32)
    if dtype.name == "float16":
        return _float16_bits(x)
    bits = x.view(np.uint32)
    return (select(x != x, 0x7FC00000, bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16)


def decode_element(parts: Sequence[Value], dtype: np.dtype[Any]) -> Any:
    """A Value, or a Complex, from an element's one or two stored parts."""
    return Complex(*parts) if dtype.kind == "c" else decode(parts[0], dtype)


def encode_element(number: Any, dtype: np.dtype[Any]) -> list[Value]:
    parts = (number.real, number.imag) if dtype.kind == "c" else (number,)
    lanes = next(part.lanes for part in parts if isinstance(part, Value))
    staged = [x if isinstance(x, Value) else constant(x, stored_as(dtype), lanes) for x in parts]
    return [encode(part, dtype) for part in staged]


def to_bits(number: Any, dtype: np.dtype[Any]) -> int:
    """A real number as the integer argument that `from_bits` takes back."""
    with np.errstate(all="ignore"):
        return int(np.array(number, dtype).view(f"i{dtype.itemsize}"))


def from_bits(words: Sequence[Value], dtype: np.dtype[Any]) -> Any:
    """A scalar operand from the int64 that carries it, or the two for a complex128."""
    part = stored_as(dtype)
    pieces = [words[0], words[0] >> 32] if dtype == np.complex64 else words
    return decode_element([p.astype(f"u{part.itemsize}").view(part) for p in pieces], dtype)
