"""Python's operators and conversions on a Tensor."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from ferrum_numba.core.dtypes import is_numeric
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.indexing.basic import basic_view
from ferrum_numba.tensor.strided import Strided

Binary = Callable[[Any, Any], Any]
_READY = (Strided, float, int, complex, np.number, np.bool_)


def operand(x: Strided, other: Any) -> Any:
    """What stands beside the Tensor `x` in a call, as a Tensor or a number, or NotImplemented."""
    if isinstance(other, _READY):
        return other
    if isinstance(other, list | tuple):
        return xp.asarray(other, device=x.device)
    if isinstance(other, np.ndarray):
        return xp.asarray(other, device="cpu") if other.ndim else operand(x, other[()])
    if isinstance(other, np.generic) and is_numeric(other.dtype):  # a bfloat16
        return xp.full((), float(other), other.dtype, device=x.device)
    if hasattr(other, "__dlpack__") or hasattr(other, "__cuda_array_interface__"):
        return xp.from_dlpack(other)
    return NotImplemented


def _binary(name: str) -> tuple[Binary, Binary, Binary]:
    def forward(self: Any, other: Any) -> Any:
        other = other if isinstance(other, _READY) else operand(self, other)
        return other if other is NotImplemented else getattr(xp, name)(self, other)

    def reflected(self: Any, other: Any) -> Any:
        other = other if isinstance(other, _READY) else operand(self, other)
        return other if other is NotImplemented else getattr(xp, name)(other, self)

    def in_place(self: Any, other: Any) -> Any:
        other = other if isinstance(other, _READY) else operand(self, other)
        if other is NotImplemented or not (self.shape or self._writable):
            return NotImplemented  # so that an element is rebound, as a NumPy scalar is
        return getattr(xp, name)(self, other, out=self)

    return forward, reflected, in_place


def _unary(name: str) -> Callable[[Any], Any]:
    return lambda self: getattr(xp, name)(self)


@functools.cache
def _keys() -> Any:
    from ferrum_numba.tensor.indexing import keys  # which needs Tensor

    return keys


class Operators(Strided):
    __slots__ = ()

    __add__, __radd__, __iadd__ = _binary("add")
    __sub__, __rsub__, __isub__ = _binary("subtract")
    __mul__, __rmul__, __imul__ = _binary("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _binary("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _binary("floor_divide")
    __mod__, __rmod__, __imod__ = _binary("remainder")
    __pow__, __rpow__, __ipow__ = _binary("pow")
    __and__, __rand__, __iand__ = _binary("bitwise_and")
    __or__, __ror__, __ior__ = _binary("bitwise_or")
    __xor__, __rxor__, __ixor__ = _binary("bitwise_xor")
    __lshift__, __rlshift__, __ilshift__ = _binary("bitwise_left_shift")
    __rshift__, __rrshift__, __irshift__ = _binary("bitwise_right_shift")
    __matmul__, __rmatmul__, __imatmul__ = _binary("matmul")
    __divmod__, __rdivmod__ = _binary("divmod")[:2]
    __lt__, __le__ = _binary("less")[0], _binary("less_equal")[0]
    __gt__, __ge__ = _binary("greater")[0], _binary("greater_equal")[0]
    __eq__, __ne__ = _binary("equal")[0], _binary("not_equal")[0]
    __neg__, __pos__ = _unary("negative"), _unary("positive")
    __abs__, __invert__ = _unary("abs"), _unary("bitwise_invert")
    __hash__ = None  # type: ignore[assignment]

    def __getitem__(self, key: Any) -> Self:
        view = basic_view(self, key if type(key) is tuple else (key,))
        if view is not None and view.shape:
            return view
        return _keys().get(self, key)

    def __setitem__(self, key: Any, values: Any) -> None:
        _keys().put(self, key, values)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a 0-d Tensor has no len()")
        return self.shape[0]

    def __iter__(self) -> Iterator[Self]:
        if not self.shape:
            raise TypeError("a 0-d Tensor cannot be iterated over")
        return map(self.__getitem__, range(self.shape[0]))

    def __contains__(self, value: Any) -> bool:
        return bool(xp.any(self == value))

    def _only_value(self: Any, wanted: str, error: type[Exception] = TypeError) -> Any:
        if self.size != 1:
            raise error(
                f"only a Tensor of one element is {wanted}, but this has shape {self.shape}"
            )
        return self.numpy().item()

    def __bool__(self) -> bool:
        return bool(self._only_value("true or false without .any() or .all()", ValueError))

    def __int__(self) -> int:
        return int(self._only_value("an int"))

    def __float__(self) -> float:
        return float(self._only_value("a float"))

    def __complex__(self) -> complex:
        return complex(self._only_value("a complex"))

    def __index__(self) -> int:
        if self.shape or self.dtype.kind not in "iu":
            raise TypeError(
                f"only a 0-d Tensor of integers is an index, got {self.dtype} of shape {self.shape}"
            )
        return operator.index(self._only_value("an index"))

    def __round__(self, ndigits: int | None = None) -> Any:
        return round(self._only_value("rounded by round()"), ndigits)

    def __format__(self, spec: str) -> str:
        return format(self._only_value(f"formatted by {spec!r}"), spec) if spec else str(self)
