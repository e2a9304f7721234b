"""The public functions, and their checks."""

from __future__ import annotations

import operator
from typing import Any

from ferrum_numba.core import registry
from ferrum_numba.core.dispatch import call
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Operation
from ferrum_numba.core.promotion import computed_as
from ferrum_numba.dnn.experts import parts
from ferrum_numba.dnn.experts.layer import INDEX, Layer, as_matrix
from ferrum_numba.dnn.operands import require_floating, require_shape
from ferrum_numba.tensor.composite import Composite, Placeholder, composite

_MOST_CHOICES = 64  # for a token, since kernels unroll them


def _check_rows(name: str, x: Layout) -> None:
    require_floating(name, x.dtype)
    if not x.ndim:
        raise RuntimeError(f"{name} has no axes; it needs at least one")


def _check_slots(name: str, slots: Layout, tokens: tuple[int, ...]) -> None:
    if slots.dtype.name not in ("int32", "int64"):
        raise TypeError(f"{name} has dtype {slots.dtype}; use int32 or int64")
    if slots.shape[:-1] != tokens or not slots.ndim or not 1 <= slots.shape[-1] <= _MOST_CHOICES:
        raise RuntimeError(
            f"{name} has shape {slots.shape}; it must be {tokens} and then 1 to {_MOST_CHOICES}"
        )
    if slots.size >= 2**30:
        raise RuntimeError(f"{name} has {slots.size} elements; pass fewer than 2**30 at a time")


def _check_count(name: str, count: int) -> None:
    if not 1 <= count <= parts.MOST_EXPERTS:
        raise ValueError(f"{name} gives {count} experts; there must be 1 to {parts.MOST_EXPERTS}")


def _check_route(logits: Layout, k: int, renormalize: bool) -> Composite:
    _check_rows("logits", logits)
    if not 1 <= k <= min(logits.shape[-1], _MOST_CHOICES):
        raise ValueError(f"k is {k}; it must be 1 to {min(logits.shape[-1], _MOST_CHOICES)}")
    _check_count("logits", logits.shape[-1])

    def work(logits: Placeholder, *results: Placeholder) -> None:
        parts.choose([as_matrix(logits)], [*map(as_matrix, results)], renormalize)

    shape = *logits.shape[:-1], k
    return Composite(shape, computed_as(logits.dtype), work, (), (Layout.contiguous(shape, INDEX),))


def _check_permute(x: Layout, experts: Layout, count: int) -> Composite:
    _check_rows("input", x)
    _check_slots("experts", experts, x.shape[:-1])
    _check_count("num_experts", count)

    def work(x: Placeholder, experts: Placeholder, *results: Placeholder) -> None:
        rows, offsets, positions = results
        parts.sort([as_matrix(experts)], [as_matrix(positions), offsets], 1)
        parts.spread([as_matrix(x), as_matrix(positions)], [rows])

    others = Layout.contiguous((count + 1,), INDEX), Layout.contiguous(experts.shape, INDEX)
    return Composite((experts.size, x.shape[-1]), x.dtype, work, (), others)


def _check_unpermute(rows: Layout, positions: Layout, weights: Layout) -> Composite:
    require_floating("rows", rows.dtype)
    if rows.ndim != 2:
        raise RuntimeError(f"rows has shape {rows.shape}; it must have two axes")
    _check_slots("positions", positions, positions.shape[:-1])
    require_floating("weights", weights.dtype)
    require_shape("weights", weights, positions.shape)

    def work(*arrays: Placeholder) -> None:
        *inputs, out = map(as_matrix, arrays)
        parts.mix(inputs, [out])

    return Composite((*positions.shape[:-1], rows.shape[1]), rows.dtype, work)


def _check_layer(x: Layout, weights: Layout, experts: Layout, *matrices: Layout) -> Layer:
    _check_rows("input", x)
    _check_slots("experts", experts, x.shape[:-1])
    require_floating("weights", weights.dtype)
    require_shape("weights", weights, experts.shape)
    if matrices[0].ndim != 3 or not matrices[0].shape[1]:
        raise RuntimeError(
            f"gate has shape {matrices[0].shape}; it must be (experts, intermediate, hidden)"
        )
    (count, inner, _), hidden = matrices[0].shape, x.shape[-1]
    _check_count("gate", count)
    for name, matrix in zip(("gate", "up", "down"), matrices, strict=True):
        sides = (hidden, inner) if name == "down" else (inner, hidden)
        require_shape(name, matrix, (count, *sides))
        if matrix.dtype != x.dtype:
            raise RuntimeError(f"{name} has dtype {matrix.dtype}; it must be input's, {x.dtype}")
    return Layer(x.shape, x.dtype)


_ROUTE = composite(_check_route, ("logits",), in_place=False)
_PERMUTE = composite(_check_permute, ("input", "experts"), in_place=False)
_UNPERMUTE = composite(_check_unpermute, ("rows", "positions", "weights"), in_place=False)
_LAYER = Operation("moe", _check_layer, ("input", "weights", "experts", "gate", "up", "down"))
registry.implement(_LAYER, cpu=f"{__package__}.cpu:plan", cuda=f"{__package__}.cuda:plan")


def moe_route(logits: Any, k: int, renormalize: bool = True) -> tuple[Any, Any]:
    """The `k` largest of `softmax(logits, -1)` and their int64 places, best first.

    The weights are at least float32, and with `renormalize` they add up to one. Of equal logits,
    the first wins.

    >>> moe_route(np.array([[0.0, 5.0, -1.0, 5.0]]), 2)
    (array([[0.5, 0.5]]), array([[1, 3]]))
    """
    return call(_ROUTE, (operator.index(k), bool(renormalize)), logits)


def moe_permute(input: Any, experts: Any, num_experts: int) -> tuple[Any, Any, Any]:
    """A copy of each token for each of its `experts`, sorted by expert and then by token.

    The results are those rows; offsets, by which expert e has `rows[offsets[e]:offsets[e + 1]]`;
    and the position of each copy, in the shape of `experts`. A copy whose expert is out of range
    comes last, and has a negative position.

    >>> rows, offsets, positions = moe_permute(np.array([[7.0], [8.0]]), [[1], [0]], 3)
    >>> rows.ravel(), offsets, positions.ravel()
    (array([8., 7.]), array([0, 1, 2, 2]), array([1, 0]))
    """
    return call(_PERMUTE, (operator.index(num_experts),), input, None, experts)


def moe_unpermute(rows: Any, positions: Any, weights: Any) -> Any:
    """For each token, the sum of `weights * rows[positions]`, taken in order.

    A position that is out of range makes its token NaN.

    >>> moe_unpermute(np.array([[8.0], [4.0]]), [[1, 0]], [[0.75, 0.25]])
    array([[5.]])
    """
    return call(_UNPERMUTE, (), rows, None, positions, weights)


def moe(input: Any, weights: Any, experts: Any, gate: Any, up: Any, down: Any) -> Any:
    """For each token x, the weighted sum over its experts e of their SwiGLU layers.

    That is `down[e] @ (silu(gate[e] @ x) * (up[e] @ x))`. `weights` and `experts` are as
    `moe_route` gives them. Nothing waits for a GPU, so an expert that is out of range cannot raise:
    it makes its token NaN.

    >>> matrices = np.ones((3, 4, 2, 2))
    >>> moe(np.ones((5, 2)), *moe_route(np.ones((5, 4)), 2), *matrices).shape
    (5, 2)
    """
    return call(_LAYER, (), input, None, weights, experts, gate, up, down)
