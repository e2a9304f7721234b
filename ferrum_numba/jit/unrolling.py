"""`@unrolled`: ordinary Python that runs while Numba compiles its caller.

The function receives staged values, so its loops and lists vanish into straight-line code.
Scalars arrive as `Value`s or as a `Complex` of two, tuples and named tuples keep their shape, and
an array arrives as an `ArrayAddress`.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, types

from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.trace import emitting_with
from ferrum_numba.jit.values import Value, llvm_type

Function = Callable[..., Any]

_INT64 = np.dtype(np.int64)
_serial_numbers = itertools.count()
_handed_on: dict[Any, Any] = {}  # a step's result, by its Numba type, until the next step takes it


class ArrayAddress(Value):
    """The address of an array's data, with its `element` dtype, shape and strides in bytes."""

    def __init__(self, address: Any, kind: Any, shape: list[Value], strides: list[Value]) -> None:
        super().__init__(address, _INT64)
        self.element, self.shape, self.strides = np.dtype(kind.dtype.name), shape, strides


def numba_type(example: Any) -> Any:
    """The Numba type of a dtype, a staged value, or a (named) tuple of them."""
    if isinstance(example, Complex):
        return from_dtype(np.result_type(example.real.dtype, np.complex64))
    if not isinstance(example, tuple | list):
        return from_dtype(example.dtype if isinstance(example, Value) else example)
    kind = type(example) if hasattr(example, "_fields") else None
    return types.BaseTuple.from_types([numba_type(item) for item in example], kind)


def _shaped_like(kind: Any, items: list[Any]) -> Any:
    return kind.instance_class(*items) if hasattr(kind, "instance_class") else tuple(items)


def _staged(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if kind in _handed_on:
        return _handed_on.pop(kind)
    if isinstance(kind, types.BaseTuple):
        items = [builder.extract_value(value, i) for i in range(len(kind))]
        return _shaped_like(
            kind, [_staged(context, builder, *pair) for pair in zip(kind, items, strict=True)]
        )
    if isinstance(kind, types.Array):
        array = context.make_array(kind)(context, builder, value)
        shape, strides = (
            [Value(builder.extract_value(field, axis), _INT64) for axis in range(kind.ndim)]
            for field in (array.shape, array.strides)
        )
        return ArrayAddress(builder.ptrtoint(array.data, ir.IntType(64)), kind, shape, strides)
    if isinstance(kind, types.Complex):
        part = np.dtype(kind.underlying_float.name)
        return Complex(*(Value(builder.extract_value(value, i), part) for i in range(2)))
    return Value(value, np.dtype(types.unliteral(kind).name))


def _placeholder(kind: Any) -> Any:
    if isinstance(kind, types.BaseTuple):
        return _shaped_like(kind, [_placeholder(item) for item in kind])
    if isinstance(kind, types.Array):
        sizes = [_placeholder(types.int64)] * kind.ndim
        return ArrayAddress(_placeholder(types.int64).ir, kind, sizes, sizes)
    if isinstance(kind, types.Complex):
        return Complex(*[_placeholder(kind.underlying_float)] * 2)
    dtype = np.dtype(types.unliteral(kind).name)
    return Value(ir.Constant(llvm_type(dtype), ir.Undefined), dtype)


def _lowered(context: Any, builder: Any, kind: Any, result: Any) -> Any:
    if isinstance(result, Value):
        return result.ir
    if isinstance(result, Complex):
        number = context.make_complex(builder, kind)
        number.real, number.imag = result.real.ir, result.imag.ir
        return number._getvalue()
    items = [_lowered(context, builder, *pair) for pair in zip(kind, result, strict=True)]
    return context.make_tuple(builder, kind, items)


class Unroller:
    """The decorators for one Numba target, given its `intrinsic` and its LLVM triple."""

    def __init__(self, intrinsic: Any, triple: str) -> None:
        self._intrinsic = intrinsic
        self._triple = triple

    def unrolled(self, function: Function) -> Function:
        """`function` returns staged values, or is annotated `-> None`."""
        if function.__annotations__.get("return", "") in (None, "None"):
            return self._wrap(function, lambda _: types.void)
        return self._wrap(function, lambda kinds: self._dry_run(function, kinds))

    def step(self, function: Function) -> Function:
        """`function` returns any Python object, which one later function takes as an argument.

        The registers it holds stay registers. The two calls must not have a branch between them.
        """
        token = types.Opaque(f"step_{next(_serial_numbers)}")
        return self._wrap(function, lambda _: token)

    def _dry_run(self, function: Function, kinds: tuple[Any, ...]) -> Any:
        module = ir.Module()
        module.triple = self._triple
        scratch = ir.Function(module, ir.FunctionType(ir.VoidType(), []), "dry_run")
        with emitting_with(ir.IRBuilder(scratch.append_basic_block())):
            return numba_type(function(*map(_placeholder, kinds)))

    def _wrap(self, function: Function, result_type: Callable[[tuple[Any, ...]], Any]) -> Function:
        def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            arguments = _staged(context, builder, signature.args[0], packed[0])
            with emitting_with(builder):
                result = function(*arguments)
            if isinstance(signature.return_type, types.NoneType):
                return context.get_dummy_value()
            if isinstance(signature.return_type, types.Opaque):
                _handed_on[signature.return_type] = result
                return context.get_dummy_value()
            return _lowered(context, builder, signature.return_type, result)

        def typed(typing_context: Any, *kinds: Any) -> Any:
            return result_type(kinds)(types.StarArgTuple.from_types(kinds)), generate

        typed.__name__ = function.__name__
        return self._intrinsic(typed)
