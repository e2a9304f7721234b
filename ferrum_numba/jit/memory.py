"""Loads and stores at raw byte addresses, and the decoding of stored dtypes into registers."""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numpy.typing import DTypeLike

from ferrum_numba.jit.trace import builder, on_gpu
from ferrum_numba.jit.values import Value, llvm_type, select, vector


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
    if dtype.name in ("bool", "float16", "bfloat16"):
        return np.dtype(f"u{dtype.itemsize}")
    return dtype


def decode(stored: Value, dtype: np.dtype[Any]) -> Value:
    """What was loaded as `stored_as(dtype)`, as a number; half precision becomes float32."""
    if dtype.name == "bool":
        return stored != 0
    if dtype.name == "bfloat16":
        return (stored.astype(np.uint32) << 16).view(np.float32)
    if dtype.name != "float16":
        return stored
    bits = stored.astype(np.uint32)
    magnitude = bits & 0x7FFF
    # Subnormals go through an integer, so the result holds when a host flushes denormals.
    tiny = (magnitude.view(np.int32).astype(np.float32) * 2.0**-24).view(np.uint32)
    normal = (magnitude << 13) + (112 << 23)
    widened = select(magnitude < 0x7C00, normal, normal + (112 << 23))
    return (select(magnitude < 0x400, tiny, widened) | (bits & 0x8000) << 16).view(np.float32)
