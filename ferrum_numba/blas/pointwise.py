"""The routines that the elementwise engine runs, each in one pass."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ferrum_numba.blas.finishing import converted
from ferrum_numba.blas.signatures import result_dtype, result_shape, working_dtype
from ferrum_numba.blas.sums import conjugate
from ferrum_numba.core.dispatch import call
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Operation
from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.control import where
from ferrum_numba.tensor.elementwise.formulas import Identity, check_supported
from ferrum_numba.tensor.elementwise.walk import Mapped, broadcast_shape, mapping


def _is_zero(x: Any) -> Any:
    if not isinstance(x, Complex):
        return x == 0
    return x.real == 0 if isinstance(x.imag, float) else (x.real == 0) & (x.imag == 0)


def _axpy(x: Any, y: Any, alpha: Any) -> list[Any]:
    return [where(_is_zero(alpha), y, x * alpha + y)]


def _within(beyond: Any, x: Any) -> Any:
    return where(beyond > 0, 0, x)


def _hermitian(x: Any, mirrored: Any, beyond: Any) -> list[Any]:
    imag = where(beyond > 0, -mirrored.imag, where(beyond < 0, x.imag, 0.0))
    return [Complex(where(beyond > 0, mirrored.real, x.real), imag)]


_FORMULAS: dict[str, Callable[..., Sequence[Any]]] = {
    "scal": lambda x, alpha: [x * alpha],
    "axpy": _axpy,
    "axpby": lambda x, y, alpha, beta: [x * alpha + y * beta],
    "rot": lambda x, y, c, s: [x * c + y * s, y * c - x * conjugate(s)],
    "outer": lambda x, y, alpha: [x * (y * alpha)],
    "outer conjugate": lambda x, y, alpha: [x * (conjugate(y) * alpha)],
    "ger": lambda x, y, a, alpha: [x * (y * alpha) + a],
    "ger conjugate": lambda x, y, a, alpha: [x * (conjugate(y) * alpha) + a],
    "outer triangle": lambda x, y, alpha, beyond: [_within(beyond, x * (y * alpha))],
    "ger triangle": lambda x, y, a, alpha, beyond: [_within(beyond, x * (y * alpha) + a)],
    "symmetric": lambda x, mirrored, beyond: [where(beyond > 0, mirrored, x)],
    "hermitian": _hermitian,
}


@dataclass(frozen=True)
class Formula:
    """Computed in `dtype`. Its last `indices` arguments are coordinates, not operands."""

    name: str
    dtype: DType
    indices: int = 0
    cost = 2

    def __call__(self, *numbers: Any) -> Sequence[Any]:
        count = len(numbers) - self.indices
        operands = [converted(number, self.dtype) for number in numbers[:count]]
        return _FORMULAS[self.name](*operands, *numbers[count:])


def on_vectors(name: str, arrays: str, factors: tuple[str, ...], results: int = 1) -> Operation:
    """`arrays` has a letter for each."""

    def check(*layouts: Layout) -> Mapped:
        vectors = dict(zip(arrays, layouts, strict=False))
        dtype = result_dtype(vectors, dict(zip(factors, layouts[len(arrays) :], strict=True)))
        result_shape(vectors, {}, dict.fromkeys((*arrays, "out"), "n"))
        shape = broadcast_shape((*arrays, *factors), layouts)
        return Mapped(shape, dtype, Formula(name, working_dtype(dtype)), (dtype,) * (results - 1))

    return mapping(check, *arrays, *factors)


def _check_swap(x: Layout, y: Layout) -> Mapped:
    check_supported("xy", (x, y))
    if x.shape != y.shape:
        raise ValueError(f"x has shape {x.shape} and y has shape {y.shape}; they must be equal")
    if x.dtype != y.dtype:
        raise TypeError(f"x has dtype {x.dtype} and y has dtype {y.dtype}; they must be equal")
    return Mapped(x.shape, x.dtype, Identity(), (x.dtype,))


PAIR = mapping(_check_swap, "x", "y")


def _check_step(*arguments: Any) -> Mapped:
    *_, name, shape, dtype, indices = arguments
    return Mapped(shape, dtype, Formula(name, working_dtype(dtype), len(indices)), (), indices)


@functools.cache
def _step_of(operands: int) -> Operation:
    return mapping(_check_step, *["operand"] * operands)


def apply(name: str, *operands: Any, out: Any, indices: tuple[tuple[int, ...], ...] = ()) -> Any:
    """A formula as a step of a composite, which has checked the operands."""
    options = name, out.shape, out.dtype, indices
    return call(_step_of(len(operands)), options, operands[0], out, *operands[1:])
