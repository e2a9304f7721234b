"""The general matrix product, with its fused terms."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from numpy.typing import DTypeLike

from ferrum_numba.blas.finishing import ACTIVATIONS
from ferrum_numba.blas.problem import Settings, operation_of
from ferrum_numba.core.dispatch import call
from ferrum_numba.core.dtypes import as_dtype
from ferrum_numba.tensor.assignment import is_number

if TYPE_CHECKING:
    from ferrum_numba.jit.tracing.traces import Traces

Epilogue = str | Callable[[Any], Any] | None


def _traced(epilogue: Epilogue) -> Traces | None:
    if epilogue is None:
        return None
    from ferrum_numba.jit.tracing.traces import traces_of

    function = ACTIVATIONS.get(epilogue) if isinstance(epilogue, str) else epilogue
    if not callable(function):
        error = ValueError if isinstance(epilogue, str) else TypeError
        raise error(f"epilogue must be one of {list(ACTIVATIONS)} or a function, got {epilogue!r}")
    return traces_of(function)


def _equals(factor: Any, number: int) -> bool:
    return is_number(factor) and factor == number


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
    operands = {"a": a, "b": b}
    if not _equals(beta, 0):
        if c is None:
            raise ValueError(f"beta is {beta!r} but there is no c; pass c, or leave beta at 0")
        operands = {"c": c, **operands}
        if type(beta) is not int or beta != 1:
            operands["beta"] = beta
    if type(alpha) is not int or alpha != 1:
        operands["alpha"] = alpha
    if _equals(alpha, 0):
        settings = settings._replace(multiplies=False)
    operands.update((name, term) for name, term in terms.items() if term is not None)
    first, *others = operands.values()
    operation = operation_of(tuple(operands), bool(settings.triangle))
    return call(operation, (settings,), first, out, *others)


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
    float8 operands need. `epilogue` is "relu", "gelu", "silu" or a function of one number. `c`
    is not read if `beta` is 0, nor are `a` and `b` if `alpha` is. `out` may be `c`.

    Half precision and float8 are summed in float32, and integers wrap. `precision="tf32"` lets a
    GPU round float32 operands to 11 bits. `dtype` is the result's.

    >>> gemm(np.eye(2), np.array([[1.0, -2.0], [3.0, 4.0]]), bias=np.ones(2), epilogue="relu")
    array([[2., 0.],
           [4., 5.]])
    """
    settings = Settings(None if dtype is None else as_dtype(dtype), _traced(epilogue), precision)
    return multiply_matrices(
        settings, a, b, c, alpha=alpha, beta=beta, out=out,
        bias=bias, scale_a=scale_a, scale_b=scale_b,
    )  # fmt: skip
