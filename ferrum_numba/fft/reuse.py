"""`plan`: a transform prepared once, with users' functions fused into it."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ferrum_numba.core.dispatch import Operand
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.reusable import Request, Reusable
from ferrum_numba.fft import complex_transforms, filtering, real_transforms, trigonometric
from ferrum_numba.fft.problem import TRANSFORM, check_transform
from ferrum_numba.jit.complex import Complex
from ferrum_numba.tensor.creation import asarray

if TYPE_CHECKING:
    from ferrum_numba.jit.tracing import Graph

UserFunction = Callable[[Any, Any], Any]

TRANSFORMS: dict[str, Callable[..., Any]] = {
    name: function
    for module in (complex_transforms, real_transforms, trigonometric, filtering)
    for name, function in inspect.getmembers(module, inspect.isfunction)
    if function.__module__ == module.__name__
}
_ONE_DIMENSIONAL = [
    name
    for name, function in TRANSFORMS.items()
    if "axis" in inspect.signature(function).parameters
]


@dataclass(frozen=True)
class TracedLineFunction:
    graph: Graph

    @property
    def returns_complex(self) -> bool:
        return self.graph.result_kind == "c"

    def __call__(self, value: Complex, index: Any) -> Complex:
        result = self.graph.replay(value, index)
        return result if self.returns_complex else Complex(result.astype(self.graph.precision))


def _fused(
    request: Request, x: Layout, prologue: UserFunction | None, epilogue: UserFunction | None
) -> Request:
    from ferrum_numba.jit.tracing import trace

    arguments = inspect.signature(check_transform).bind(x, *request.options)
    arguments.apply_defaults()
    plain = check_transform(*arguments.args)
    (step,) = plain.steps
    read = x.shape[step.axis]
    if not step.extras.centered:
        read = min(read, step.recipe.input_length(step.n))
    for name, function, dtype, count in (
        ("prologue", prologue, x.dtype, read),
        ("epilogue", epilogue, plain.dtype, plain.shape[step.axis]),
    ):
        if callable(function):
            graph = trace(
                function, "ci" if dtype.kind == "c" else "fi", plain.precision, {1: count}
            )
            arguments.arguments[name] = TracedLineFunction(graph)
        elif function is not None:
            raise TypeError(f"{name} must be a function of (value, index), got {function!r}")
    return Request(TRANSFORM, arguments.args[1:], request.arrays)


def plan(
    example: Any,
    kind: str = "fft",
    *args: Any,
    prologue: UserFunction | None = None,
    epilogue: UserFunction | None = None,
    **keywords: Any,
) -> Reusable:
    """The transform named `kind`, with its arguments, compiled for arrays like `example`.

    The result is called as `p(x, out=None)` on any array of the example's shape and dtype.
    `prologue(value, index)` replaces each input element and `epilogue(value, index)` each output
    element, inside the kernel of a 1-D transform; the index runs along the transformed axis. They
    are plain Python, traced once, here, and computed in the transform's precision. An epilogue
    that returns a real number gives a real result.

    >>> power = plan(np.zeros(4), "rfft", epilogue=lambda value, index: abs(value) ** 2)
    >>> power(np.array([1.0, 2.0, 3.0, 4.0]))
    array([100.,   8.,   4.])
    """
    if not isinstance(kind, str) or kind not in TRANSFORMS:
        raise ValueError(f"kind must be one of {', '.join(TRANSFORMS)}; got {kind!r}")
    if keywords.get("out") is not None:
        raise TypeError("plan takes no out; pass it when calling the plan, as p(x, out=out)")
    request = Request.made_by(TRANSFORMS[kind], example, *args, **keywords)
    x, device = Operand.of(example).interpret()
    if prologue is not None or epilogue is not None:
        if kind not in _ONE_DIMENSIONAL:
            raise ValueError(
                f"a prologue or epilogue needs a 1-D kind ({', '.join(_ONE_DIMENSIONAL)}), "
                f"got {kind!r}"
            )
        request = _fused(request, x, prologue, epilogue)
    snapshots = [asarray(other, device=device, copy=True) for other in request.arrays[1:]]
    return Reusable(kind, request._replace(arrays=[example, *snapshots]))
