"""Activations, on the elementwise engine. Their formulas are those of the GEMM's epilogues."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ferrum_numba.blas.finishing import ACTIVATIONS
from ferrum_numba.core.dispatch import call
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Operation
from ferrum_numba.core.promotion import is_half
from ferrum_numba.dnn.operands import require_floating
from ferrum_numba.dnn.rough import QUICK_FUNCTIONS, ROUGH_FUNCTIONS
from ferrum_numba.jit.simd import has_mask_registers
from ferrum_numba.jit.trace import on_gpu
from ferrum_numba.tensor.elementwise.fusion import check_fused
from ferrum_numba.tensor.elementwise.walk import Mapped, mapping

__all__ = ["gelu", "relu", "sigmoid", "silu", "swiglu"]

_FLOAT32 = np.dtype(np.float32)


@dataclass(frozen=True)
class _Quick:
    """With exact functions, computing a result would take longer than moving it."""

    exact: Any
    rough: bool

    @property
    def cost(self) -> int:
        return self.exact.cost

    def __call__(self, *numbers: Any) -> Sequence[Any]:
        from ferrum_numba.jit.tracing.replay import replay

        if not on_gpu() and has_mask_registers():  # AVX-512's erfc is a quick lookup already
            return self.exact(*numbers)
        functions = ROUGH_FUNCTIONS if self.rough and on_gpu() else QUICK_FUNCTIONS
        return replay(self.exact.graph, numbers, True, functions)


def _activation(name: str, meaning: Callable[..., Any], *inputs: str) -> Operation:
    def check(*operands: Layout) -> Mapped:
        from ferrum_numba.jit.tracing.traces import traces_of

        if name == "sigmoid" and operands[0].dtype.kind in "biu":
            step: Any = check(Layout.contiguous(operands[0].shape, _FLOAT32))
            return replace(step, formula=replace(step.formula, casts=(_FLOAT32,)))
        for each, operand in zip(inputs, operands, strict=True):
            if name != "relu" or operand.dtype.kind not in "iu":
                require_floating(each, operand.dtype)
        step = check_fused(inputs, *operands, traces_of(meaning))
        if name != "gelu" and not is_half(step.dtype):
            return step
        return replace(step, formula=_Quick(step.formula, is_half(step.dtype)))

    return mapping(check, *inputs)


_RELU, _SILU = (_activation(name, ACTIVATIONS[name], "input") for name in ("relu", "silu"))
_SIGMOID = _activation("sigmoid", ACTIVATIONS["sigmoid"], "input")
_SWIGLU = _activation("swiglu", lambda gate, up: ACTIVATIONS["silu"](gate) * up, "gate", "up")
_GELU = {
    "none": _activation("gelu", ACTIVATIONS["gelu"], "input"),
    "tanh": _activation("gelu", ACTIVATIONS["gelu_tanh"], "input"),
}


def relu(input: Any, inplace: bool = False) -> Any:
    """`max(x, 0)`, in which a NaN stays."""
    return call(_RELU, (), input, input if inplace else None)


def silu(input: Any, inplace: bool = False) -> Any:
    """`x * sigmoid(x)`."""
    return call(_SILU, (), input, input if inplace else None)


def sigmoid(input: Any) -> Any:
    """`1 / (1 + exp(-x))`."""
    return call(_SIGMOID, (), input)


def gelu(input: Any, approximate: str = "none") -> Any:
    """`x` times the normal distribution function of `x`, or its "tanh" approximation."""
    if approximate not in _GELU:
        raise RuntimeError(f"approximate must be 'none' or 'tanh', got {approximate!r}")
    return call(_GELU[approximate], (), input)


def swiglu(gate: Any, up: Any) -> Any:
    """`silu(gate) * up`, in one pass and with one rounding. The two broadcast together.

    >>> swiglu(np.array([0.0, 100.0]), np.array([5.0, 2.0]))
    array([  0., 200.])
    """
    return call(_SWIGLU, (), gate, None, up)
