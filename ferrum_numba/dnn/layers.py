"""The linear layer, on the GEMM, and the embedding, on the gather."""

from __future__ import annotations

from typing import Any

from ferrum_numba.blas.pairing import as_tensordot
from ferrum_numba.blas.problem import Gemm, Settings, check_product
from ferrum_numba.core.dispatch import call
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Operation
from ferrum_numba.dnn.quantization.linear import quantized_linear
from ferrum_numba.dnn.quantization.stored import Quantized
from ferrum_numba.tensor.composite import Composite
from ferrum_numba.tensor.indexing.arrays import index_array, outside
from ferrum_numba.tensor.indexing.functions import take_unchecked, taking
from ferrum_numba.tensor.indexing.moves import reach_of
from ferrum_numba.tensor.windows import strided

__all__ = ["embedding", "linear"]


def _check_linear(x: Layout, weight: Layout, bias: Layout | None = None) -> Gemm:
    if not x.ndim or weight.ndim not in (1, 2) or x.shape[-1] != weight.shape[-1]:
        raise RuntimeError(
            f"input has shape {x.shape} and weight has shape {weight.shape}; "
            "they must be (..., in_features) and (out_features, in_features)"
        )
    operands = {"a": x, "b": weight} | ({} if bias is None else {"bias": bias})
    for name, operand in zip(("weight", "bias"), [*operands.values()][1:], strict=False):
        if operand.dtype != x.dtype:
            raise RuntimeError(f"{name} has dtype {operand.dtype}; it must be input's, {x.dtype}")
    pairing = as_tensordot, (x.ndim - 1,), (weight.ndim - 1,)
    try:
        return check_product(operands, Settings(pairing=pairing))
    except ValueError as error:
        raise RuntimeError(*error.args) from None


_LINEAR = Operation("gemm", _check_linear, ("input", "weight"))
_AFFINE = Operation("gemm", _check_linear, ("input", "weight", "bias"))


def linear(input: Any, weight: Any, bias: Any = None) -> Any:
    """`input @ weight.T + bias`, at full precision. Half precision is summed in float32.

    `weight` may be a `Quantized`.

    >>> linear(np.array([1.0, 2.0]), np.array([[1.0, 1.0], [0.0, 3.0]]), np.array([0.5, 0.0]))
    array([3.5, 6. ])
    """
    if type(weight) is Quantized:
        return quantized_linear(input, weight, bias)
    if bias is None:
        return call(_LINEAR, (), input, None, weight)
    return call(_AFFINE, (), input, None, weight, bias)


def _check_table(weight: Any, index: Any, padding: int | None) -> None:
    if index.dtype.kind not in "iu":
        raise RuntimeError(f"input has dtype {index.dtype}; indices must be integers")
    if weight.ndim != 2:
        raise RuntimeError(f"weight has shape {weight.shape}; it must be (rows, embedding_dim)")
    if padding is not None and not -weight.shape[0] <= padding < weight.shape[0]:
        raise AssertionError(f"padding_idx is {padding}; weight has {weight.shape[0]} rows")


def _check_embedding(weight: Layout, index: Layout, padding: int | None) -> Composite:
    _check_table(weight, index, padding)
    return taking(weight, index, 0, from_end=False)


_EMBEDDING = Operation("composite", _check_embedding, ("weight", "input"))


def embedding(
    input: Any,
    weight: Any,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Any:
    """The rows of `weight` that `input` names. The indices may be on the host.

    One that is out of range raises IndexError, and finding that out waits for the GPU if they are
    there. In a captured graph nothing waits, and such an index stops the kernel.

    >>> embedding(np.array([2, 0]), np.array([[0.0, 1.0], [2.0, 3.0], [4.0, 5.0]]))
    array([[4., 5.],
           [0., 1.]])
    """
    if max_norm is not None:
        raise NotImplementedError(f"max_norm is {max_norm}; only None is supported")
    if type(input) is type(weight):
        try:
            return call(_EMBEDDING, (padding_idx,), weight, None, input)
        except (IndexError, ValueError):  # the long way either succeeds or says what is wrong
            pass
    table, index = strided(weight), strided(input)
    _check_table(table, index, padding_idx)
    rows, index = table.shape[0], index_array(index)
    if (bad := outside(index, 0, rows)) is not None:
        raise IndexError(f"input holds the index {bad}; weight has rows 0 to {rows - 1}")
    unsigned, reach = reach_of(index.dtype, rows)  # so that in a graph none counts from the end
    index = index._view(index.shape, index.strides, 0, unsigned)
    return take_unchecked(table._view((reach, table.shape[1]), table.strides), index, 0)
