"""`capture`: a function's launches, recorded once and replayed as one."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any

from ferrum_numba.backends.cuda.device import Device
from ferrum_numba.backends.cuda.graphs import Recording
from ferrum_numba.core import dispatch
from ferrum_numba.core.dispatch import COPY, Operand, Options
from ferrum_numba.core.errors import CaptureError
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Operation
from ferrum_numba.tensor.designs import Resident, is_on_host
from ferrum_numba.tensor.tensor import Tensor, allocate

__all__ = ["capture"]

_CONSTANT_TYPES = (bool, int, float, complex, str, type(None))


def _describe(position: int, argument: Any) -> tuple[Any, ...]:
    """What a replay's argument must share with the example."""
    if isinstance(argument, Tensor):
        return argument.shape, argument.dtype, argument.device
    if isinstance(argument, _CONSTANT_TYPES):
        return (repr(argument),)
    if not hasattr(argument, "shape"):
        raise TypeError(
            f"argument {position} is a {type(argument).__name__}; a captured function takes "
            "arrays, and numbers and strings that never change"
        )
    layout, device = Operand.of(argument).interpret()
    return layout.shape, layout.dtype, device


def _map_tensors(function: Callable[[Tensor], Any], result: Any) -> Any:
    if isinstance(result, Tensor):
        return function(result)
    if isinstance(result, dict):
        return {key: _map_tensors(function, item) for key, item in result.items()}
    if isinstance(result, tuple | list):
        return getattr(result, "_make", type(result))([_map_tensors(function, x) for x in result])
    if not isinstance(result, _CONSTANT_TYPES):
        raise TypeError(
            f"the captured function returned a {type(result).__name__}; return Tensors, alone or "
            "in tuples, lists and dicts"
        )
    return result


def _only_tensors(operation: Operation, options: Options, arrays: Sequence[Any], out: Any) -> Any:
    """Any other array's work would run now, on its own stream or the CPU, and never again."""
    designs = [i for i, name in enumerate(operation.inputs) if name in operation.design_inputs]
    data = [x for i, x in enumerate(arrays) if i not in designs or not is_on_host(x)]
    for array in (*data, out):
        if getattr(array, "ndim", 0) and not (
            isinstance(array, Tensor | Resident) and array.device.type == "cuda"
        ):
            raise CaptureError(
                f"{operation.name} was given a {type(array).__name__} during a capture, which "
                "records only work on GPU Tensors; make one with fn.asarray before capturing"
            )
    return dispatch.execute(operation, options, arrays, out)


class Graph:
    """What `capture` returns. A call is like one to the function, with new results each time."""

    def __init__(self, function: Callable[..., Any], examples: Sequence[Any]) -> None:
        self._function = function
        self._expected = [_describe(*numbered) for numbered in enumerate(examples)]
        self._recording: Recording | None = None
        self._lock = threading.Lock()
        arrays = {i: described for i, described in enumerate(self._expected) if len(described) > 1}
        devices = {device for _, _, device in arrays.values()}
        if len(devices) != 1:
            found = ", ".join(sorted(map(str, devices))) or "no array"
            raise ValueError(f"capture needs arrays that are all on one device, got {found}")
        (device,) = devices
        if not isinstance(device, Device):
            return
        # The graph reads copies, so that a replay never overwrites the examples.
        self._inputs = {
            i: allocate(Layout.contiguous(shape, dtype), device)
            for i, (shape, dtype, _) in arrays.items()
        }
        token = dispatch.interceptor.set(_only_tensors)
        try:
            with Recording(device) as recording:
                result = function(*(self._inputs.get(i, x) for i, x in enumerate(examples)))
                self._result = _map_tensors(lambda tensor: tensor, result)
        finally:
            dispatch.interceptor.reset(token)
        shadows = {i: recording.shadows.get(x._storage) for i, x in self._inputs.items()}  # type: ignore[call-overload]
        self._written = [i for i, shadow in shadows.items() if shadow and shadow.written]
        self._recording = recording

    def _check(self, arguments: Sequence[Any]) -> None:
        if len(arguments) != len(self._expected):
            raise TypeError(
                f"the graph takes {len(self._expected)} arguments, got {len(arguments)}"
            )
        for position, (argument, expected) in enumerate(
            zip(arguments, self._expected, strict=True)
        ):
            if (given := _describe(position, argument)) != expected:
                raise ValueError(
                    f"argument {position} is {', '.join(map(str, given))}, but the graph was "
                    f"captured for {', '.join(map(str, expected))}; capture another, or pass a "
                    "number that changes as a 0-d Tensor"
                )

    def _refuse_aliases(self, arguments: Sequence[Any]) -> None:
        assert self._recording is not None
        spans = {}
        for position in self._inputs:
            operand = Operand.of(arguments[position])
            low, high = operand.interpret()[0].extent
            spans[position] = operand.pointer + low, operand.pointer + high
        for written in self._written:
            low, high = spans[written]
            for other, (first, last) in spans.items():
                if other != written and first < high and low < last:
                    raise ValueError(
                        f"the graph writes to argument {written}, which overlaps argument {other}; "
                        "pass a copy of one"
                    )

    def __call__(self, *arguments: Any) -> Any:
        self._check(arguments)
        recording = self._recording
        if recording is None or recording.device.current_stream().recording is not None:
            return self._function(*arguments)
        if self._written and len(self._inputs) > 1:
            self._refuse_aliases(arguments)
        like = arguments[next(iter(self._inputs))]

        def hand_out(tensor: Tensor) -> Any:
            if isinstance(like, Tensor):
                return dispatch.call(COPY, (), tensor)
            kind, array = Operand.of(like)[:2]
            layout = Layout.contiguous(tensor.shape, tensor.dtype)
            copy = dispatch.call(COPY, (), tensor, kind.allocator(layout, tensor.device)(array)[0])
            return copy if kind.convert is None else kind.convert(copy, like)

        with self._lock:  # replays share the graph's memory
            for position, held in self._inputs.items():
                dispatch.call(COPY, (), arguments[position], held)
            recording.replay()
            for position in self._written:
                dispatch.call(COPY, (), self._inputs[position], arguments[position])
            return _map_tensors(hand_out, self._result)


def capture(function: Callable[..., Any], *examples: Any) -> Graph:
    """Record `function(*examples)` as a CUDA graph, without running its GPU work.

    `graph(*arguments)` then does that work in one launch, on any arrays of the examples' shapes and
    dtypes. Tensors that the function captures or writes to are read and written at each replay;
    its Python code does not run again. On the CPU, the graph simply calls `function`.

    >>> graph = capture(fn.fft.fft, fn.asarray([1j, 1j]))
    >>> graph(fn.asarray([1j, 2j])).numpy()
    array([0.+3.j, 0.-1.j])
    """
    return Graph(function, examples)
