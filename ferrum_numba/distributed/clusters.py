"""Starting or joining a Dask cluster. Importing this needs the extra `distributed`."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import dask
from distributed import Client, LocalCluster, WorkerPlugin

from ferrum_numba.backends.cpu.pool import thread_count
from ferrum_numba.core.registry import as_device

_LOOPBACK = "127.0.0.1"


class _AssignDevices(WorkerPlugin):  # type: ignore[misc]
    """A plugin, so that a worker that joins or is restarted gets its device too."""

    name, idempotent = "ferrum-numba", True

    def __init__(self, devices: Mapping[Hashable, str]) -> None:
        self.devices = devices

    def setup(self, worker: Any) -> None:
        worker.ferrum_device = as_device(self.devices.get(worker.name))


def start(places: Sequence[str], options: dict[str, Any], opened: contextlib.ExitStack) -> Any:
    """The client of a new cluster with a worker for each device. Closing `opened` stops it."""
    defaults = {
        "host": _LOOPBACK,
        "dashboard_address": f"{_LOOPBACK}:0",
        "scheduler_kwargs": {"dashboard": False},
        "threads_per_worker": 1,
        "env": {"NUMBA_NUM_THREADS": max(1, thread_count() // max(1, places.count("cpu")))},
    }
    cluster = opened.enter_context(LocalCluster(n_workers=len(places), **defaults | options))
    client = opened.enter_context(Client(cluster, direct_to_workers=True))
    client.register_plugin(_AssignDevices(dict(enumerate(places))))
    return client


def join(client: Any) -> Any:
    """Workers that have no device yet take their default one."""
    if not isinstance(client, Client):
        raise TypeError(f"client must be a distributed.Client, got {type(client).__name__}")
    client.register_plugin(_AssignDevices({}))
    return client


def allowing_large_tasks() -> contextlib.AbstractContextManager[Any]:
    """Parts travel inside their tasks: scattered data would be lost with the worker holding it."""
    return dask.config.set({"distributed.admin.large-graph-warning-threshold": "1000TB"})
