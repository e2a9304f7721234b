"""The general matrix product, with its fused terms."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ferrum_numba.blas.finishing import ACTIVATIONS
from ferrum_numba.blas.problem import PLAIN_PRODUCT, Settings, operation_of
from ferrum_numba.core.dispatch import call
from ferrum_numba.core.dtypes import as_dtype

_NUMBERS = (int, float, complex, np.generic)
_PLAIN = 1, 0, "full", False
Epilogue = str | Callable[[Any], Any] | None


@functools.lru_cache(maxsize=64)
def _with_activation(name: str | None, precision: str, dtype: DTypeLike | None) -> Settings:
    settings = Settings(None if dtype is None else as_dtype(dtype), None, precision)
    if name is None:
        return settings
    if name not in ACTIVATIONS:
        raise ValueError(f"epilogue must be one of {list(ACTIVATIONS)} or a function, got {name!r}")
    return settings._replace(epilogue=_tracing().traces_of(ACTIVATIONS[name]))


@functools.cache
def _tracing() -> Any:
    from ferrum_numba.jit.tracing import traces

    return traces


def settings_of(epilogue: Epilogue, precision: str, dtype: Any) -> Settings:
    if epilogue is None or isinstance(epilogue, str):
        return _with_activation(epilogue, precision, dtype)
    if not callable(epilogue):
        raise TypeError(f"epilogue must be a name or a function, got {epilogue!r}")
    return Settings(
        None if dtype is None else as_dtype(dtype), _tracing().traces_of(epilogue), precision
    )


def is_zero(factor: Any) -> bool:
    return isinstance(factor, _NUMBERS) and bool(factor == 0)


def operands_of(a: Any, b: Any, c: Any, alpha: Any, beta: Any, **terms: Any) -> dict[str, Any]:
    """By name, those that have an effect."""
    if is_zero(beta):
        operands = {"a": a, "b": b}
    elif c is None:
        raise ValueError(f"beta is {beta!r} but there is no c; pass c, or leave beta at 0")
    else:
        operands = {"c": c, "a": a, "b": b}
        if type(beta) is not int or beta != 1:
            operands["beta"] = beta
    if type(alpha) is not int or alpha != 1:
        operands["alpha"] = alpha
    for name, term in terms.items():
        if term is not None:
            operands[name] = term
    return operands


def _multiply(settings: Settings, operands: dict[str, Any], out: Any) -> Any:
    if "alpha" in operands and is_zero(operands["alpha"]):
        settings = settings._replace(multiplies=False)
    first, *others = operands.values()
    operation = operation_of(tuple(operands), bool(settings.triangle))
    return call(operation, (settings,), first, out, *others)


def multiply_matrices(
    settings: Settings,
    a: Any,
    b: Any,
    c: Any = None,
    *,
    alpha: Any = 1,
    beta: Any = 0,
    out: Any = None,
    **terms: Any,
) -> Any:
    """`gemm` with all of `Settings`. With a triangle, `out` is required."""
    return _multiply(settings, operands_of(a, b, c, alpha, beta, **terms), out)


def gemm(
    a: Any,
    b: Any,
    c: Any = None,
    *,
    alpha: Any = 1,
    beta: Any = 0,
    bias: Any = None,
    epilogue: Epilogue = None,
    precision: str = "full",
    scale_a: Any = None,
    scale_b: Any = None,
    dtype: DTypeLike | None = None,
    out: Any = None,
) -> Any:
    """`epilogue(alpha * a @ b + beta * c + bias)`, with `matmul`'s rules for shapes.

    `c`, `bias` and the scales broadcast to the result. The scales multiply the product, as int8 and
    float8 operands need. `epilogue` is "relu", "gelu", "gelu_tanh", "silu", "sigmoid" or a function
    of one number. `c` is not read if `beta` is 0, nor are `a` and `b` if `alpha` is. `out` may be
    `c`.

    Half precision and float8 are summed in float32, and integers wrap. `precision="tf32"` lets a
    GPU round float32 operands to 11 bits. `dtype` is the result's.

    >>> gemm(np.eye(2), np.array([[1.0, -2.0], [3.0, 4.0]]), bias=np.ones(2), epilogue="relu")
    array([[2., 0.],
           [4., 5.]])
    """
    has_terms = not (bias is epilogue is scale_a is scale_b is dtype is None)
    if type(alpha) is type(beta) is int and (alpha, beta, precision, has_terms) == _PLAIN:
        return call(PLAIN_PRODUCT, (), a, out, b)
    operands = operands_of(a, b, c, alpha, beta, bias=bias, scale_a=scale_a, scale_b=scale_b)
    return _multiply(settings_of(epilogue, precision, dtype), operands, out)
