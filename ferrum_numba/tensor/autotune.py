"""`autotune`: finding the quickest kernels for a user's call, or for the standard problems."""

from __future__ import annotations

import contextlib
import itertools
import pkgutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from math import prod
from typing import Any

from ferrum_numba.backends.cuda.autotune import Tuned, tune_task
from ferrum_numba.core import dispatch, tuning
from ferrum_numba.core.device import Device
from ferrum_numba.core.dispatch import COPY, Operand, Options, Prepared
from ferrum_numba.core.plans import Operation
from ferrum_numba.core.registry import as_device, default_device
from ferrum_numba.core.tuning import ProblemSet, Question, Shape
from ferrum_numba.tensor import namespace as xp

__all__ = ["autotune"]


def _spans(arguments: Iterable[Any]) -> Iterator[tuple[int, int]]:
    """The range of addresses of each array among these, and within their containers."""
    for each in arguments:
        if isinstance(each, tuple | list | dict):
            yield from _spans(each.values() if isinstance(each, dict) else each)
        elif hasattr(type(each), "__dlpack__") or hasattr(each, "__cuda_array_interface__"):
            with contextlib.suppress(TypeError, ValueError):  # no call could write to it either
                operand = Operand.of(each)
                low, high = operand.interpret()[0].extent
                yield operand.pointer + low, operand.pointer + high


class _Session:
    """Runs each call, tuning it first, and remembers what it overwrites of the arguments."""

    def __init__(self, arguments: Iterable[Any]) -> None:
        self.protected = list(_spans(arguments))
        self.results: list[Tuned] = []
        self.settled: set[Question] = set()
        self.overwritten: list[tuple[Any, Any]] = []
        self.used_a_gpu = False

    def _find(
        self,
        operation: Operation,
        options: Options,
        inputs: Sequence[Operand],
        outputs: Sequence[Operand],
    ) -> Prepared:
        task = dispatch.make_task(operation, options, inputs, outputs)
        if task.device.type == "cuda":
            self.used_a_gpu = True
            addresses = [operand.pointer for operand in (*inputs, *outputs)]
            self.results += tune_task(operation, task, addresses, self.settled)
        return dispatch.prepare(operation, options, inputs, outputs)

    def call(self, operation: Operation, options: Options, arrays: Sequence[Any], out: Any) -> Any:
        targets = () if out is None else out if type(out) is tuple else (out,)
        for target in targets:
            pairs = itertools.product(_spans([target]), self.protected)
            if any(low < last and first < high for (low, high), (first, last) in pairs):
                self.overwritten.append((dispatch.execute(COPY, (), [target], None), target))
        return dispatch.execute(operation, options, arrays, out, self._find)

    def undo(self) -> None:
        for content, target in reversed(self.overwritten):
            dispatch.execute(COPY, (), [content], target)


def autotune(
    function: Callable[..., Any] | None = None, /, *args: Any, **kwargs: Any
) -> list[Tuned]:
    """Measure the kernels that `function(*args, **kwargs)` could use, and store the quickest.

    The function runs once, and what this library's calls wrote to its arguments is put back. With
    no arguments, the standard problems are tuned on the default GPU. Returns a record for each
    choice that was measured.
    """
    if function is None and not (args or kwargs):
        return [each for _, results in tune_standard() for each in results]
    if not callable(function):
        raise TypeError(f"function is {function!r}; pass a function, and then its arguments")
    session = _Session([args, kwargs])
    token = dispatch.interceptor.set(session.call)
    try:
        function(*args, **kwargs)
    finally:
        dispatch.interceptor.reset(token)
        session.undo()
    if not session.used_a_gpu:
        raise ValueError(
            f"{function!r} ran nothing on a GPU, and only GPU kernels are tuned; "
            "move its arrays with fn.asarray(array, device='cuda')"
        )
    return session.results


def _sample(shape: Shape, dtype: str, device: Device) -> Any:
    """A card is quicker on zeros than on real data."""
    ramp = xp.arange(prod(shape), dtype="float32", device=device)
    return xp.sin(ramp).astype(dtype).reshape(shape)


def tune_standard(
    families: Sequence[str] = (),
    shapes: Sequence[Shape] = (),
    dtypes: Sequence[str] = (),
    device: Device | str | None = None,
) -> Iterator[tuple[str, list[Tuned]]]:
    """Tune each problem in turn, and name it. What is not given is the standard set's."""
    from tqdm.auto import tqdm

    gpu = as_device(device) if device or default_device().type == "cuda" else as_device("cuda")
    if gpu.type != "cuda":
        raise ValueError(f"device is {gpu}, and only GPU kernels are tuned; use 'cuda' or 'cuda:N'")
    problems = []
    for family in families or tuning.PROBLEM_SETS:
        standard: ProblemSet = pkgutil.resolve_name(tuning.PROBLEM_SETS[family])
        for dtype, shape in itertools.product(dtypes or standard.dtypes, shapes or standard.shapes):
            written = "x".join(map(str, shape))
            if len(shape) != len(standard.axes.split("x")):
                raise ValueError(f"the shape is {written}; {family} takes {standard.axes}")
            problems.append((f"{family} {dtype} {written}", standard, shape, dtype))
    for name, standard, shape, dtype in tqdm(problems, "tuning", leave=False, unit="problem"):
        arrays = [_sample(each, dtype, gpu) for each in standard.operands(*shape)]
        yield name, autotune(standard.function, *arrays, *shape[len(shape) - standard.options :])
