"""The numbers that a traced function computes with. Their operators are NumPy's ufuncs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ferrum_numba.jit.tracing.graph import Node, Snapshot, dtype_of
from ferrum_numba.jit.tracing.recorder import Recorder

KINDS = "bifc"  # each holds the values of those before it
MAX_TABLE_BYTES = 8 << 20  # NVVM takes some 2 s and 200 MB for each MiB compiled into a kernel


class Traced(NDArrayOperatorsMixin):
    """A number that is known only when the kernel runs."""

    # NumPy's functions of these numbers, by name; `operations` fills it in.
    meanings: ClassVar[dict[str, Callable[..., Any]]] = {}

    kind: str
    real: Any
    imag: Any

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **keywords: Any) -> Any:
        # `x += y` arrives with out=(x,), and rebinds x as it does for any other number.
        if "out" in keywords and keywords["out"][0] is self is inputs[0]:
            del keywords["out"]
        if method != "__call__" or keywords:
            raise TypeError(f"{ufunc.__name__} can be traced only as a call without keywords")
        return self.__array_function__(ufunc, (), inputs, {})

    def __array_function__(self, function: Any, _: Any, arguments: Any, keywords: Any) -> Any:
        if function.__name__ not in self.meanings:
            raise TypeError(f"{function.__name__} cannot be traced; write it with other functions")
        return self.meanings[function.__name__](*arguments, **keywords)

    def __bool__(self) -> bool:
        condition = to_kind(self, "b")
        return condition.recorder.decide(condition.position)

    def __index__(self) -> NoReturn:
        raise TypeError(
            "an integer that depends on the arguments can index a captured array, but nothing "
            "else: a data-dependent loop or a list made inside the function cannot be traced"
        )

    def __float__(self) -> NoReturn:
        raise TypeError(
            "a traced number has no value until the kernel runs, so it can be passed only to "
            "math, cmath, NumPy's ufuncs and plain Python functions"
        )

    __int__ = __complex__ = __float__

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        self.__float__()

    def __round__(self, digits: int | None = None) -> Any:
        return to_kind(np.rint(self), "i") if digits is None else np.round(self, digits)

    def conjugate(self) -> Any:
        return np.conjugate(self)

    conj = conjugate


class Real(Traced):
    """A bool, an integer or a float: one node."""

    def __init__(self, recorder: Recorder, node: Node) -> None:
        self.recorder, self.node, self.position = recorder, node, recorder.add(node)
        self.kind, self.real, self.imag = node.kind, self, 0.0 if node.kind == "f" else 0

    def operand(self, which: int) -> Real:
        return Real(self.recorder, self.recorder.nodes[self.node.operands[which]])


class Pair(Traced):
    """A complex number, each of whose parts is a float or a Real."""

    kind = "c"

    def __init__(self, real: Any, imag: Any) -> None:
        self.real, self.imag = to_kind(real, "f"), to_kind(imag, "f")


def pair(real: Any, imag: Any) -> Any:
    z = Pair(real, imag)
    return z if isinstance(z.real, Real) or isinstance(z.imag, Real) else complex(z.real, z.imag)


def number(value: Any) -> Any:
    """A traced or a Python number. NumPy's scalars lose their dtype, so they widen nothing."""
    if isinstance(value, Traced):
        return value
    array = np.asarray(value)
    if array.ndim:
        raise TypeError(
            f"got an array of shape {array.shape} where one number is needed; "
            "pick an element of it, as in window[index]"
        )
    item = array.item()
    if not isinstance(item, int | float | complex | np.number):
        raise TypeError(f"expected a number, got {value!r}")
    return {"f": float, "c": complex}.get(array.dtype.kind, lambda same: same)(item)


def kind_of(value: Any) -> str:
    value = number(value)
    if isinstance(value, Traced):
        return value.kind
    return {bool: "b", int: "i", float: "f", complex: "c"}[type(value)]


def common_kind(*values: Any, at_least: str = "b") -> str:
    return max(at_least, *map(kind_of, values), key=KINDS.index)


def to_kind(value: Any, kind: str) -> Any:
    value = number(value)
    if not isinstance(value, Traced):
        return {"b": bool, "i": int, "f": float, "c": complex}[kind](value)
    if value.kind == kind:
        return value
    if kind == "c":
        return Pair(value, 0.0)
    if kind == "b":
        return value != 0
    if not isinstance(value, Real):
        raise TypeError("a real number is needed here, not a complex one; take .real or abs()")
    return Real(value.recorder, Node("convert", kind, (value.position,)))


def as_real(recorder: Recorder, value: Any) -> Real:
    if isinstance(value, Real):
        return value
    kind = kind_of(value)
    rounded = float(recorder.precision.type(value)) if kind == "f" else int(value)
    if kind == "i" and not -(2**63) <= rounded < 2**64:
        raise OverflowError(f"the integer {value} does not fit 64 bits; write it as a float")
    return Real(recorder, Node("constant", kind, (), repr(rounded)))


def to_integer(value: Any, dtype: Any) -> Any:
    """A cast that the function itself asks for. It wraps around, as NumPy's does."""
    value = number(value)
    if not isinstance(value, Real):
        return to_kind(value, "i")
    return Real(value.recorder, Node("convert", "i", (value.position,), np.dtype(dtype).name))


def record(operation: str, kind: str, *operands: Any) -> Real:
    """A node of `kind`, from operands that have the right kinds and are not all constants."""
    recorder = next(operand.recorder for operand in operands if isinstance(operand, Real))
    positions = tuple(as_real(recorder, operand).position for operand in operands)
    return Real(recorder, Node(operation, kind, positions))


def lookup(array: np.ndarray[Any, Any], subscript: Traced) -> Any:
    """`array[subscript]`, from a copy of the array in the working precision."""
    if array.ndim != 1 or array.size == 0 or array.dtype.kind in "OSUMm":
        raise TypeError(
            "only a 1-D array of numbers, not empty, can be indexed by a traced integer; "
            f"got shape {array.shape} and dtype {array.dtype}"
        )
    if subscript.kind not in "bi":
        raise TypeError("an array's subscript must be an integer; convert it with int()")
    if array.dtype.kind == "c":
        return Pair(lookup(array.real, subscript), lookup(array.imag, subscript))
    kind = "i" if array.dtype.kind in "biu" else "f"
    position = to_kind(subscript, "i")
    recorder = position.recorder
    table = array.astype(dtype_of(kind, recorder.precision))
    if table.nbytes > MAX_TABLE_BYTES:
        raise ValueError(
            f"a captured array takes {table.nbytes:,} bytes and at most {MAX_TABLE_BYTES:,} fit in "
            "a kernel; compute its elements from the index instead"
        )
    recorder.note_subscript(position.position, len(table))
    element = Real(recorder, Node("lookup", kind, (position.position,), Snapshot.of(table)))
    return to_kind(element, "b") if array.dtype.kind == "b" else element
