"""What runs on a Dask worker. Arrays travel between workers as NumPy's."""

from __future__ import annotations

import contextlib
import functools
import sys
import time
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from ferrum_numba.blas.numpy_products import matmul
from ferrum_numba.core.device import Device
from ferrum_numba.core.registry import as_device
from ferrum_numba.tensor.creation import asarray, asnumpy
from ferrum_numba.tensor.offload import offload

_PROBE_SIDES = {"cpu": 768, "cuda": 4096}
_PROBE_TURNS = 3


def assigned_device() -> Device | None:
    distributed = sys.modules.get("distributed")  # Dask's arrays also work without it
    try:
        return getattr(distributed and distributed.get_worker(), "ferrum_device", None)
    except ValueError:  # this is not a worker's task
        return None


def on_assigned_device() -> contextlib.AbstractContextManager[None]:
    """Host arrays go through the worker's GPU, if a Fabric gave it one."""
    return offload(assigned_device() or "cpu")


def identify(dask_worker: Any) -> tuple[Hashable, str]:
    return dask_worker.name, str(dask_worker.ferrum_device)


def each_array(change: Callable[[Any], Any], value: Any) -> Any:
    """Arrays are changed wherever they lie in tuples, lists, dicts and partial functions."""
    inner = functools.partial(each_array, change)
    if isinstance(value, functools.partial):
        return functools.partial(value.func, *inner(value.args), **inner(value.keywords))
    if isinstance(value, dict):
        return {key: inner(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return getattr(value, "_make", type(value))([*map(inner, value)])
    return change(value) if hasattr(value, "shape") and not isinstance(value, np.generic) else value


def to_host(value: Any) -> Any:
    return each_array(asnumpy, value)


class Resident:
    """A function whose bound arrays move to a device once, however many parts it then runs on."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = to_host(function)
        self._placed: dict[Device, Callable[..., Any]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_placed": {}}

    def __call__(self, *arguments: Any) -> Any:
        device = assigned_device() or as_device("cpu")
        move = functools.partial(asarray, device=device)
        if device not in self._placed:
            self._placed[device] = each_array(move, self.function)
        # Dask may run a task again, or hand its input to another, so the function gets copies.
        return to_host(
            self._placed[device](*each_array(functools.partial(move, copy=True), arguments))
        )


def identity(value: Any) -> Any:
    return value


def run(function: Resident, *arguments: Any) -> Any:
    return function(*arguments)


def operations_per_second() -> float:
    """Of a float32 matrix product that is large enough to fill the device."""
    device = assigned_device() or as_device("cpu")
    side = _PROBE_SIDES[device.type]
    x = asarray(np.random.default_rng(0).standard_normal((side, side), np.float32), device=device)
    seconds = []
    for _ in range(1 + _PROBE_TURNS):
        start = time.perf_counter()
        matmul(x, x)
        device.sync()
        seconds.append(time.perf_counter() - start)
    return 2 * side**3 / min(seconds)
