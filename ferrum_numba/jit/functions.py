"""The mathematical functions of staged values, under the names of NumPy's and SciPy's ufuncs.

Each takes scalars or vectors of one dtype and keeps their precision. None traps or is undefined
for any argument, so it is safe to compute a value and then select it away.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir

from ferrum_numba.jit.control import while_loop
from ferrum_numba.jit.loader import host_cpu
from ferrum_numba.jit.native import Variable, branch
from ferrum_numba.jit.series import BINARY_SERIES, ROUGHER_SERIES, SERIES
from ferrum_numba.jit.series.circular import largest_angle
from ferrum_numba.jit.series.pieces import fma, instruction, mended
from ferrum_numba.jit.simd import any_lane
from ferrum_numba.jit.trace import builder, on_gpu
from ferrum_numba.jit.values import Value, constant, select, unify, vector

_IN_C = {
    "arcsin": "asin", "arccos": "acos", "arctan": "atan", "arctan2": "atan2", "arcsinh": "asinh",
    "arccosh": "acosh", "arctanh": "atanh", "power": "pow", "gamma": "tgamma", "gammaln": "lgamma",
}  # fmt: skip
_ELEMENTARY = (*SERIES, *BINARY_SERIES, "erf", "erfc", "nextafter", "gamma", "gammaln")


def _call(symbol: str, *arguments: Value) -> Value:
    module, kind = builder().module, arguments[0].ir.type
    function = module.globals.get(symbol)
    if function is None:
        function = ir.Function(module, ir.FunctionType(kind, [kind] * len(arguments)), symbol)
        function.attributes.add("readnone")
    return Value(builder().call(function, [value.ir for value in arguments]), arguments[0].dtype)


def _from_library(name: str, *arguments: Value) -> Value:
    """From libdevice on the GPU, and from the C library, a lane at a time, on the CPU."""
    symbol = (
        ("__nv_" if on_gpu() else "") + name + ("f" if arguments[0].dtype.itemsize == 4 else "")
    )
    lanes = max(value.lanes for value in arguments)
    results = [_call(symbol, *(value.lane(i) for value in arguments)) for i in range(lanes)]
    return results[0] if lanes == 1 else vector(results)


def _instruction(name: str, x: Value) -> Value:
    """A function that CPUs have a vector instruction for."""
    return _from_library(name, x) if on_gpu() else instruction(name, x)


def _elementary(name: str, *arguments: Value) -> Value:
    """By series for a CPU vector, but for the lanes that hold an angle too large for that."""
    lanes = max(value.lanes for value in arguments)
    from_library = partial(_from_library, _IN_C.get(name, name), *arguments)
    series: Any = (SERIES | ROUGHER_SERIES | BINARY_SERIES).get(name)
    if lanes == 1 or series is None or (name == "power" and not _has_fused_multiply_add()):
        return from_library()
    x, *_ = vectors = [value.broadcast(lanes) for value in arguments]
    if name in ("sin", "cos", "tan"):
        return mended(~(absolute(x) > largest_angle(x)), series(x), from_library)
    return series(*vectors)


def _has_fused_multiply_add() -> bool:
    return not {"fma", "neon"}.isdisjoint(host_cpu()[1])


def signbit(x: Value) -> Value:
    return x.view(f"i{x.dtype.itemsize}") < 0


def absolute(x: Value) -> Value:
    return _instruction("fabs", x) if x.dtype.kind == "f" else select(x < 0, -x, x)


def copysign(x: Value, sign: Value) -> Value:
    """On the bits, as a GPU's negation loses the sign of a NaN."""
    word, top = f"u{x.dtype.itemsize}", 1 << 8 * x.dtype.itemsize - 1
    return (x.view(word) & top - 1 | sign.view(word) & top).view(x.dtype)


def hypot(x: Value, y: Value) -> Value:
    """Scaled by a power of two where the squares would overflow or vanish."""
    x, y = absolute(x), absolute(y)
    exponents = np.finfo(x.dtype).maxexp
    limit, factor = 2.0 ** (3 * exponents // 8), 2.0 ** (11 * exponents // 16)
    larger = select(x > y, x, y)

    def scale(factor: float) -> Value:
        if_not_huge = select(larger < 1 / limit, constant(factor, x.dtype), 1.0)
        return select(larger > limit, 1 / factor, if_not_huge)

    a, b = x * scale(factor), y * scale(factor)
    length = _instruction("sqrt", a * a + b * b) * scale(1 / factor)
    return select((x == math.inf) | (y == math.inf), math.inf, length)


def _opposite_signs(rest: Value, divisor: Value) -> Value:
    return (rest != 0) & ((rest < 0) != (divisor < 0))


def _integer_quotient(a: Value, b: Value) -> Value:
    def exactly() -> Value:
        would_trap = (b == 0) | (b == -1) if b.dtype.kind == "i" else b == 0
        return select(would_trap, a * b, a // select(would_trap, 1, b))

    if a.lanes == 1:
        return exactly()
    # No CPU divides vectors of integers, and a float that holds the dividend gives the same.
    real, whole = ("f8", "i8") if a.dtype.itemsize >= 4 else ("f4", "i4")
    dividend = a.astype(real)
    quotient = _instruction("floor", dividend / select(b == 0, 1, b).astype(real))
    result = select(b == 0, 0, quotient.astype(whole).astype(a.dtype))
    return result if a.dtype.itemsize < 8 else mended(absolute(dividend) < 2.0**52, result, exactly)


def _short_division(a: Value, b: Value) -> tuple[Value, Value, Value] | None:
    """Whether the magnitudes' quotient is small, and if so its whole part and the exact remainder.

    A library's `fmod` finds the quotient bit by bit, which takes several times as long.
    """
    if not on_gpu() and (a.lanes == 1 or not _has_fused_multiply_add()):
        return None
    whole, divisor = _instruction("floor", absolute(a / b)), absolute(b)
    rest = (multiply_add if on_gpu() else fma)(-whole, divisor, absolute(a))
    is_small = (whole < 2.0 ** (np.finfo(a.dtype).nmant - 2)) & (divisor < math.inf)
    too_far = rest < 0  # the quotient was rounded up to a whole number
    return is_small, select(too_far, whole - 1, whole), select(too_far, rest + divisor, rest)


def fmod(a: Value, b: Value) -> Value:
    """Of floats. Has the sign of the dividend."""
    a, b = unify(a, b)
    general, short = partial(_from_library, "fmod", a, b), _short_division(a, b)
    return general() if short is None else _mended(short[0], copysign(short[2], a), general)


def _mended(ordinary: Value, result: Value, general: Callable[[], Value]) -> Value:
    if result.lanes == 1:
        return branch(ordinary, lambda: result, general)
    return mended(ordinary, result, general)


def floor_divide(a: Value, b: Value) -> Value:
    """An integer divided by zero is zero, as in NumPy."""
    if a.dtype.kind != "f":
        return _integer_quotient(*unify(a, b))
    a, b = unify(a, b)
    exact = a / b

    def general() -> Value:
        rest = _from_library("fmod", a, b)
        quotient = _instruction("rint", (a - rest) / b)
        quotient = select(_opposite_signs(rest, b), quotient - 1, quotient)
        return select(b == 0, exact, copysign(quotient, exact))

    if (short := _short_division(a, b)) is None:
        return general()
    is_small, whole, rest = short
    whole = select(signbit(exact) & (rest != 0), whole + 1, whole)
    return _mended(is_small, copysign(whole, exact), general)


def remainder(a: Value, b: Value) -> Value:
    """Has the sign of the divisor."""
    if a.dtype.kind != "f":
        return select(b == 0, 0, a - floor_divide(a, b) * b)
    rest = fmod(a, b)
    return select(_opposite_signs(rest, b), rest + b, copysign(rest, b))


def integer_power(base: Value, exponent: Value) -> Value:
    """Wraps around. A negative exponent gives the true power with its fraction dropped."""
    base, exponent = unify(base, exponent)
    one, negative = constant(1, base.dtype, base.lanes), exponent < 0
    left = select(negative, exponent & 1, exponent)
    state = result, square, rest = Variable(one), Variable(base), Variable(left)

    def unfinished() -> Value:
        return any_lane(rest.get() != 0) if base.lanes > 1 else rest.get() != 0

    for _ in while_loop(unfinished):
        product, factor, bits = (variable.get() for variable in state)
        result.set(select(bits & 1 != 0, product * factor, product))
        square.set(factor * factor)
        rest.set(bits >> 1)
    return select(negative & (absolute(base) != 1), 0, result.get())


def rounded_product(a: Value, b: Value) -> Value:
    """A product of floats that never joins a sum in one instruction."""
    a, b = unify(a, b)
    if on_gpu():
        return _call("__nv_fmul_rn" if a.dtype.itemsize == 4 else "__nv_dmul_rn", a, b)
    return Value(builder().fmul(a.ir, b.ir), a.dtype)


def multiply_add(a: Value, b: Value, c: Value) -> Value:
    """a * b + c of float scalars, in one instruction even where a compiler would prefer two."""
    return _from_library("fma", a, b, c)


def _within_width(count: Value) -> Value:
    return (count >= 0) & (count < 8 * count.dtype.itemsize)


def left_shift(a: Value, count: Value) -> Value:
    return select(_within_width(count), a << count, 0)


def right_shift(a: Value, count: Value) -> Value:
    return select(_within_width(count), a >> count, -(a < 0).astype(a.dtype))


def convert(x: Value, dtype: np.dtype[np.generic]) -> Value:
    """`astype`. A float goes through a signed integer of 32 or 64 bits and then wraps around, as
    it does in NumPy on most machines; one that is too large for that, or NaN, becomes zero."""
    if x.dtype.kind != "f" or dtype.kind not in "iu":
        return x.astype(dtype)
    signed = np.dtype(np.int32 if np.can_cast(dtype, np.int32) else np.int64)
    limit = 2.0 ** (8 * signed.itemsize - 1)
    if dtype == np.uint64:
        x = select(x >= limit, x - 2 * limit, x)
    return select((x >= -limit) & (x < limit), x, 0.0).astype(signed).astype(dtype)


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
    "left_shift": left_shift,
    "right_shift": right_shift,
    "floor_divide": floor_divide,
    "remainder": remainder,
    "fmod": fmod,
    "integer_power": integer_power,
    "absolute": absolute,
    "copysign": copysign,
    "signbit": signbit,
    "hypot": hypot,
    "where": select,
    **{name: partial(_instruction, name) for name in ("sqrt", "floor", "ceil", "trunc", "rint")},
    **{name: partial(_elementary, name) for name in _ELEMENTARY},
}
