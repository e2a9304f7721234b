"""Staged scalars and SIMD vectors: Python operators on them emit instructions.

A Python number takes the type of the staged value beside it, so float32 and int32 never widen by
accident. A scalar beside a vector is broadcast.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import numpy as np
from llvmlite import ir
from numpy.typing import DTypeLike

from ferrum_numba.jit.trace import builder, on_gpu

BOOL = np.dtype(np.bool_)
_FLOAT_TYPES = {4: ir.FloatType(), 8: ir.DoubleType()}
_I32 = ir.IntType(32)


def llvm_type(dtype: np.dtype[Any], lanes: int = 1) -> Any:
    if dtype.kind == "f":
        scalar = _FLOAT_TYPES[dtype.itemsize]
    else:
        scalar = ir.IntType(1 if dtype == BOOL else 8 * dtype.itemsize)
    return scalar if lanes == 1 else ir.VectorType(scalar, lanes)


def _operator(emit: Callable[[Value, Value], Value], swap: bool = False) -> Callable[..., Value]:
    def apply(self: Value, other: Any) -> Value:
        if not isinstance(other, Value | int | float | np.integer | np.floating | np.bool_):
            return NotImplemented
        return emit(*(unify(other, self) if swap else unify(self, other)))

    return apply


def _arithmetic(name: str) -> Callable[[Value, Value], Value]:
    def emit(a: Value, b: Value) -> Value:
        if a.dtype == BOOL:
            raise TypeError("arithmetic on a staged bool would wrap; convert it with .astype()")
        if a.dtype.kind != "f":
            return Value(getattr(builder(), name)(a.ir, b.ir), a.dtype)
        flags = () if on_gpu() else ("contract",)  # NVVM fuses multiply and add unasked
        return Value(getattr(builder(), "f" + name)(a.ir, b.ir, flags=flags), a.dtype)

    return emit


def _bitwise(name: str) -> Callable[[Value, Value], Value]:
    return lambda a, b: Value(getattr(builder(), name)(a.ir, b.ir), a.dtype)


def _comparison(symbol: str) -> Callable[[Value, Value], Value]:
    def emit(a: Value, b: Value) -> Value:
        on_floats = "fcmp_unordered" if symbol == "!=" else "fcmp_ordered"
        name = {"f": on_floats, "i": "icmp_signed"}.get(a.dtype.kind, "icmp_unsigned")
        return Value(getattr(builder(), name)(symbol, a.ir, b.ir), BOOL)

    return emit


def _divide(a: Value, b: Value) -> Value:
    if a.dtype.kind != "f":
        raise TypeError("`/` needs a floating operand; convert one with .astype()")
    return Value(builder().fdiv(a.ir, b.ir), a.dtype)


def _floor_divide(a: Value, b: Value) -> Value:
    if a.dtype.kind == "u":
        return Value(builder().udiv(a.ir, b.ir), a.dtype)
    if a.dtype.kind != "i":
        raise TypeError(f"`//` and `%` need staged integers, got {a.dtype}")
    truncated = Value(builder().sdiv(a.ir, b.ir), a.dtype)
    return truncated - ((truncated * b != a) & ((a ^ b) < 0)).astype(a.dtype)


def _modulo(a: Value, b: Value) -> Value:
    return a - _floor_divide(a, b) * b


def _shift_right(a: Value, b: Value) -> Value:
    return _bitwise("ashr" if a.dtype.kind == "i" else "lshr")(a, b)


class Value:
    """A register: a bool, an integer, a float32 or a float64, or a vector of them."""

    __slots__ = ("dtype", "ir")
    __array_ufunc__ = None  # so that `np.float32(2) * value` reaches __rmul__

    def __init__(self, llvm_value: Any, dtype: np.dtype[Any]) -> None:
        self.ir = llvm_value
        self.dtype = dtype

    __add__ = __radd__ = _operator(_arithmetic("add"))
    __mul__ = __rmul__ = _operator(_arithmetic("mul"))
    __sub__, __rsub__ = _operator(_arithmetic("sub")), _operator(_arithmetic("sub"), swap=True)
    __truediv__, __rtruediv__ = _operator(_divide), _operator(_divide, swap=True)
    __floordiv__, __rfloordiv__ = _operator(_floor_divide), _operator(_floor_divide, swap=True)
    __mod__, __rmod__ = _operator(_modulo), _operator(_modulo, swap=True)
    __and__ = __rand__ = _operator(_bitwise("and_"))
    __or__ = __ror__ = _operator(_bitwise("or_"))
    __xor__ = __rxor__ = _operator(_bitwise("xor"))
    __lshift__, __rshift__ = _operator(_bitwise("shl")), _operator(_shift_right)
    __rlshift__ = _operator(_bitwise("shl"), swap=True)
    __rrshift__ = _operator(_shift_right, swap=True)
    __lt__, __le__ = _operator(_comparison("<")), _operator(_comparison("<="))
    __gt__, __ge__ = _operator(_comparison(">")), _operator(_comparison(">="))
    __eq__ = _operator(_comparison("=="))  # type: ignore[assignment]
    __ne__ = _operator(_comparison("!="))  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __neg__(self) -> Value:
        return (-0.0 if self.dtype.kind == "f" else 0) - self

    def __invert__(self) -> Value:
        return self ^ (True if self.dtype == BOOL else -1)

    def __bool__(self) -> NoReturn:
        raise TypeError("a staged value is not known while compiling; use where() or when()")

    @property
    def lanes(self) -> int:
        return self.ir.type.count if isinstance(self.ir.type, ir.VectorType) else 1

    def astype(self, dtype: DTypeLike) -> Value:
        """Convert as NumPy does; floats become integers by truncation."""
        source, target = self.dtype, np.dtype(dtype)
        if source == target:
            return self
        if target == BOOL:
            return self != 0
        if source.kind == "f" == target.kind:
            name = "fpext" if target.itemsize > source.itemsize else "fptrunc"
        elif source.kind == "f":
            name = "fptosi" if target.kind == "i" else "fptoui"
        elif target.kind == "f":
            name = "sitofp" if source.kind == "i" else "uitofp"
        elif source == BOOL or target.itemsize > source.itemsize:
            name = "sext" if source.kind == "i" else "zext"
        else:
            name = "trunc"
        return Value(getattr(builder(), name)(self.ir, llvm_type(target, self.lanes)), target)

    def view(self, dtype: DTypeLike) -> Value:
        """The same bits as another dtype of the same size."""
        target = np.dtype(dtype)
        return Value(builder().bitcast(self.ir, llvm_type(target, self.lanes)), target)

    def lane(self, position: int) -> Value:
        if self.lanes == 1:
            return self
        return Value(builder().extract_element(self.ir, _I32(position)), self.dtype)

    def broadcast(self, lanes: int) -> Value:
        if self.lanes not in (1, lanes):
            raise TypeError(f"a vector of {self.lanes} lanes meets one of {lanes}")
        return self if lanes == self.lanes else shuffle([0] * lanes, self)


def constant(number: Any, dtype: DTypeLike, lanes: int = 1) -> Value:
    dtype = np.dtype(dtype)
    python_number = float(number) if dtype.kind == "f" else int(number)
    if dtype.kind in "iu":  # a negative number beside an unsigned one is a mask or an offset
        limits = np.iinfo(dtype.name)
        if not -(2 ** (limits.bits - 1)) <= python_number <= limits.max:
            raise OverflowError(f"{number} does not fit a staged {dtype}; widen it with .astype()")
    return Value(ir.Constant(llvm_type(dtype, lanes), python_number), dtype)


def vector(items: Iterable[Value]) -> Value:
    """Scalars gathered into the lanes of a vector."""
    scalars = list(items)
    result = ir.Constant(ir.VectorType(scalars[0].ir.type, len(scalars)), ir.Undefined)
    for position, scalar in enumerate(scalars):
        result = builder().insert_element(result, scalar.ir, _I32(position))
    return Value(result, scalars[0].dtype)


def shuffle(positions: Iterable[int], first: Value, second: Value | None = None) -> Value:
    """Pick lanes; those of `second` are numbered after those of `first`."""
    picks = list(positions)
    sources = (first, first if second is None else second)
    if len(picks) == 1:
        return sources[picks[0] // first.lanes].lane(picks[0] % first.lanes)
    a, b = (source if source.lanes > 1 else vector([source]) for source in sources)
    mask = ir.Constant(ir.VectorType(_I32, len(picks)), picks)
    return Value(builder().shuffle_vector(a.ir, b.ir, mask), first.dtype)


def _common_dtype(a: np.dtype[Any], b: np.dtype[Any]) -> np.dtype[Any]:
    if a.kind == "f" == b.kind:
        raise TypeError(f"{a} meets {b}; convert one with .astype()")
    if "f" in (a.kind, b.kind):
        return a if a.kind == "f" else b
    return max(a, b, key=lambda dtype: (dtype != BOOL, dtype.itemsize, dtype.kind == "i"))


def unify(a: Any, b: Any) -> tuple[Value, Value]:
    """Two operands, at least one of them staged, with the same dtype and lanes."""
    if not isinstance(a, Value):
        b, a = unify(b, a)
        return a, b
    if not isinstance(b, Value):
        if a.dtype.kind != "f" and isinstance(b, float | np.floating):
            raise TypeError(f"a staged {a.dtype} meets the float {b}; convert it with .astype()")
        return a, constant(b, a.dtype, a.lanes)
    if a.dtype != b.dtype:
        dtype = _common_dtype(a.dtype, b.dtype)
        a, b = a.astype(dtype), b.astype(dtype)
    lanes = max(a.lanes, b.lanes)
    return a.broadcast(lanes), b.broadcast(lanes)


def select(condition: Value, if_true: Any, if_false: Any) -> Value:
    a, b = unify(if_true, if_false)
    lanes = max(condition.lanes, a.lanes)
    return Value(
        builder().select(condition.ir, a.broadcast(lanes).ir, b.broadcast(lanes).ir), a.dtype
    )
