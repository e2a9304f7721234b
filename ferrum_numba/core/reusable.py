"""A call whose options are fixed, to repeat on many arrays of one shape and dtype."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

from ferrum_numba.core import dispatch
from ferrum_numba.core.dispatch import Native, Operand, Options, interceptor
from ferrum_numba.core.plans import Operation
from ferrum_numba.core.prepared import Miss, Prepared, Shortcut

_MAX_HELD = 32  # layouts besides the example's


class Request(NamedTuple):
    """What a public function hands to `dispatch.call`."""

    operation: Operation
    options: Options
    arrays: Sequence[Any]

    @staticmethod
    def made_by(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Request:
        """`function` returns the result of one call, which is not run."""
        token = interceptor.set(lambda *request: Request(*request[:3]))
        try:
            request = function(*args, **kwargs)
        finally:
            interceptor.reset(token)
        if not isinstance(request, Request):
            raise TypeError(f"{function.__name__} runs no kernel on this array, so it has no plan")
        return request


class Reusable:
    """`reusable(x, out=None)`, for any `x` of the example's `shape` and `dtype`.

    It holds its loaded plans itself, whatever the plan cache evicts, and not the example.
    """

    def __init__(self, name: str, request: Request) -> None:
        self._name = name
        self._operation, self._options, arrays = request
        self._others = tuple(arrays[1:])
        inputs = dispatch.describe_inputs(self._operation, request.arrays)
        task = dispatch.make_task(self._operation, self._options, inputs)
        self.shape, self.dtype = task.inputs[0].shape, task.inputs[0].dtype
        self.result_shape, self.result_dtype = task.result.shape, task.result.dtype
        self._held: dict[Hashable, Prepared] = {}
        self._shortcuts: dict[Hashable, Shortcut] = {}
        if interceptor.get() is None:
            self._find(self._operation, self._options, inputs, [])

    def __call__(self, x: Any, out: Any = None) -> Any:
        operation, options, others = self._operation, self._options, self._others
        if (intercept := interceptor.get()) is not None:
            self._check(Operand.of(x))
            return intercept(operation, options, (x, *others), out)
        result = Native.follow(self._shortcuts, None, None, x, out, others)
        if type(result) is not Miss:
            return result
        keep = partial(self._keep_shortcut, result.key)
        return dispatch.execute(operation, options, (x, *others), out, self._find, keep)

    def _keep_shortcut(self, key: Hashable, prepared: Prepared) -> None:
        if len(self._shortcuts) > _MAX_HELD:
            self._shortcuts.clear()
        if key is not None and (shortcut := prepared.shortcut()):
            self._shortcuts[key] = shortcut

    def _check(self, x: Operand) -> None:
        layout, _ = x.interpret()
        if (layout.shape, layout.dtype) != (self.shape, self.dtype):
            raise (TypeError if layout.shape == self.shape else ValueError)(
                f"x has shape {layout.shape} and dtype {layout.dtype}, but this plan is for shape "
                f"{self.shape} and dtype {self.dtype}; make another plan for it"
            )

    def _find(
        self, operation: Operation, options: Options, inputs: list[Operand], out: list[Operand]
    ) -> Prepared:
        key, held = dispatch.signature(inputs, out), self._held
        prepared = held.get(key)
        if prepared is None:
            self._check(inputs[0])
            prepared = dispatch.prepare(operation, options, inputs, out)
            # Replaced, not changed, as other threads may be reading it. The first is the example's.
            kept = list(held.items())
            self._held = dict([*kept[:1], *kept[1:][1 - _MAX_HELD :], (key, prepared)])
        return prepared

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_held": {}, "_shortcuts": {}}

    def __repr__(self) -> str:
        return (
            f"<{self._name} plan: {self.dtype}{list(self.shape)} -> "
            f"{self.result_dtype}{list(self.result_shape)}>"
        )
