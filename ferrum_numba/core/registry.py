"""The table of back ends, and the devices they offer."""

from __future__ import annotations

import functools
import os
import pkgutil
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ferrum_numba.core import recording
from ferrum_numba.core.device import Device
from ferrum_numba.core.errors import DeviceError, Unsupported
from ferrum_numba.core.plans import Operation, Plan, Task

ENTRY_POINT_GROUP = "ferrum_numba.backends"

Planner = Callable[[Task[Any]], Plan]


@dataclass(frozen=True, eq=False)
class Backend:
    """A row of the registry.

    `planners` maps an operation's name to a function, or its "module:name", that turns a Task
    into a Plan or raises Unsupported. The first back end for a type of device also provides
    `devices`, which raises DeviceError if there are none, and `trouble`, which says why hardware
    that is present cannot be used.
    """

    name: str
    device_type: str
    planners: dict[str, Planner | str] = field(default_factory=dict)
    devices: Callable[[], Sequence[Device]] | None = None
    trouble: Callable[[], str | None] = lambda: None


_built_in: dict[str, Backend] = {}


def register(backend: Backend) -> None:
    _built_in[backend.name] = backend


def implement(operation: Operation, **planners: Planner | str) -> None:
    """Give built-in back ends, by name, their planners for an operation."""
    for name, planner in planners.items():
        _built_in[name].planners[operation.name] = planner


@functools.cache
def _installed() -> tuple[Backend, ...]:
    from importlib.metadata import entry_points

    return tuple(entry.load() for entry in entry_points(group=ENTRY_POINT_GROUP))


def backends() -> tuple[Backend, ...]:
    """In order of preference: those added through the entry point come first."""
    return (*_installed(), *_built_in.values())


def make_plan(operation: Operation, task: Task[Any]) -> tuple[Backend, Plan]:
    recording.note(operation.name, task, _built_in.values())
    refusals = []
    for backend in backends():
        planner = backend.planners.get(operation.name)
        if backend.device_type == task.device.type and planner is not None:
            try:
                make = pkgutil.resolve_name(planner) if isinstance(planner, str) else planner
                return backend, make(task)
            except Unsupported as refusal:
                refusals.append(f"{backend.name}: {refusal}")
    reasons = "; ".join(refusals) or "none implements it"
    raise Unsupported(f"no back end can run {operation.name} on {task.device} ({reasons})")


def _devices_of(device_type: str) -> Sequence[Device]:
    for rows in (_built_in.values, _installed):
        for backend in rows():
            if backend.device_type == device_type and backend.devices is not None:
                return backend.devices()
    raise ValueError(f"unknown device {device_type!r}; use 'cpu', 'cuda' or 'cuda:N'")


def find_device(device_type: str, index: int = 0) -> Device:
    found = _devices_of(device_type)
    if not 0 <= index < len(found):
        choices = ", ".join(f"'{device}'" for device in found)
        raise DeviceError(f"there is no device '{device_type}:{index}'; this machine has {choices}")
    return found[index]


def devices() -> list[Device]:
    """Every usable device, GPUs first."""
    usable: list[Device] = []
    for device_type in dict.fromkeys(backend.device_type for backend in backends()):
        try:
            usable += _devices_of(device_type)
        except DeviceError:
            continue
    return sorted(usable, key=lambda device: device.type == "cpu")


@functools.cache
def _best_device() -> Device:
    best = devices()[0]
    if best.type == "cpu":
        for trouble in filter(None, (backend.trouble() for backend in backends())):
            warnings.warn(f"running on the CPU: {trouble}", RuntimeWarning, stacklevel=3)
    return best


def default_device() -> Device:
    """The device named by FERRUM_DEVICE, else the first GPU, else the CPU."""
    chosen = os.environ.get("FERRUM_DEVICE")
    return as_device(chosen) if chosen else _best_device()


def as_device(device: Device | str | None) -> Device:
    """Resolve a `device=` argument."""
    if isinstance(device, str):
        return _device_named(device)
    if device is None:
        return default_device()
    if not isinstance(device, Device):
        raise TypeError(f"device must be a Device, 'cpu', 'cuda' or 'cuda:N', got {device!r}")
    return device


@functools.lru_cache(maxsize=64)
def _device_named(name: str) -> Device:
    device_type, colon, index = name.partition(":")
    if colon and not index.isdecimal():
        raise ValueError(f"device must be 'cpu', 'cuda' or 'cuda:N', got {name!r}")
    return find_device(device_type, int(index or 0))
