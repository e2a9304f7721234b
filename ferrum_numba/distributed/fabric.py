"""`Fabric`: batches and pipelines over a Dask cluster's workers."""

from __future__ import annotations

import contextlib
import functools
import importlib
import itertools
import operator
import time
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, Self

import numpy as np

from ferrum_numba.core.registry import as_device, devices
from ferrum_numba.distributed import workers
from ferrum_numba.distributed.shares import Throughput, split
from ferrum_numba.distributed.workers import Resident, run, to_host
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.indexing.basic import basic_view
from ferrum_numba.tensor.strided import Strided
from ferrum_numba.tensor.windows import native, new_like, strided

Function = Callable[..., Any]
Addresses = Mapping[Hashable, str]

_MICRO_BATCHES_PER_STAGE = 4  # so that filling and draining the pipeline is a fifth of its time
_PROBE_TURNS = 2
_WAIT_FOR_A_WORKER, _WATCH_SECONDS = 60, 0.5
_ATTEMPTS = 3


def _clusters() -> Any:
    """Dask is optional, and `from ferrum_numba import *` must work without it."""
    return importlib.import_module("ferrum_numba.distributed.clusters")


def _batch(arrays: Sequence[Any]) -> tuple[int, list[Any]]:
    """The number of items, and the arrays on the host."""
    hosted = [np.asarray(x) for x in to_host(list(arrays))]
    if not hosted or any(x.ndim == 0 or len(x) != len(hosted[0]) for x in hosted):
        raise ValueError(
            f"the arrays have shapes {[x.shape for x in hosted]}; pass at least one, all with the "
            "same first axis, and bind those that are not split with functools.partial"
        )
    return len(hosted[0]), hosted


def _joined(parts: Sequence[Any], like: Strided) -> Any:
    """Each result's parts end to end, in the kind of `like` and on its device."""
    first = parts[0]
    if isinstance(first, tuple | list):
        columns = [_joined(column, like) for column in zip(*parts, strict=True)]
        return getattr(first, "_make", type(first))(columns)
    if not isinstance(first, np.ndarray) or not first.ndim:
        raise TypeError(f"the function returned {first!r}; it must return arrays with a batch axis")
    whole = new_like(like, (sum(map(len, parts)), *first.shape[1:]), first.dtype)
    for part, rows in zip(parts, _slices(map(len, parts)), strict=True):
        if (part.shape[1:], part.dtype) != (first.shape[1:], first.dtype):
            raise ValueError(
                f"the function returned {first.dtype}{list(first.shape)} for one part and "
                f"{part.dtype}{list(part.shape)} for another; only the first axis may differ"
            )
        xp.copyto(basic_view(whole, (rows,)), xp.asarray(part, device=like.device))
    return native(whole)


def _slices(sizes: Iterable[int]) -> list[slice]:
    return [slice(*ends) for ends in itertools.pairwise(itertools.accumulate(sizes, initial=0))]


class Fabric:
    """Workers that each have a device. Use it as a context manager, or call `close()`.

    Without a `client`, it starts a cluster on loopback with a worker for each of `devices`, by
    default every GPU and the CPU; `options` go to `distributed.LocalCluster`. With one, it joins
    that cluster, where each worker uses its default device, and leaves it running afterwards.
    """

    def __init__(
        self, client: Any = None, *, devices: Sequence[Any] | None = None, **options: Any
    ) -> None:
        if client is not None and (devices is not None or options):
            raise ValueError("devices and cluster options are for a new cluster; pass no client")
        self._measured: dict[Any, list[Throughput]] = {}
        with contextlib.ExitStack() as opened:
            if client is None:
                self.client = _clusters().start(_places(devices), options, opened)
            else:
                self.client = _clusters().join(client)
            self._opened = opened.pop_all()

    def close(self) -> None:
        """Stop the cluster, if this Fabric started it."""
        self._opened.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def devices(self) -> dict[Hashable, str]:
        """The device of each worker that is up, by the worker's name."""
        self.client.wait_for_workers(1, _WAIT_FOR_A_WORKER)
        found = self.client.run(workers.identify, on_error="ignore").values()
        return dict(sorted(found, key=lambda pair: str(pair[0])))

    def _addresses(self) -> dict[Hashable, str]:
        """Of the workers that are up, by name. A worker that is restarted keeps only its name."""
        self.client.wait_for_workers(1, _WAIT_FOR_A_WORKER)
        known = self.client.scheduler_info(n_workers=-1)["workers"]
        return {facts["name"]: address for address, facts in known.items()}

    def _submit(self, address: str | None, function: Function, *arguments: Any, **more: Any) -> Any:
        """If the worker dies, or is not there, Dask runs the task on another."""
        place = {"workers": [address], "allow_other_workers": True} if address else {}
        with _clusters().allowing_large_tasks():
            return self.client.submit(function, *arguments, pure=False, **place, **more)

    def _resident(self, address: str | None, function: Function) -> Any:
        """The function, sent once, as a future."""
        if not callable(function):
            raise TypeError(f"expected a function, got {type(function).__name__}")
        return self._submit(address, functools.partial(workers.identity, Resident(function)))

    def _results(self, submit: Callable[[Addresses], list[Any]]) -> list[Any]:
        """Of the futures that `submit` makes, given the workers' addresses.

        If ever no worker is left, Dask waits for the dead ones that the tasks name, even after
        others have started. Their results died with them, so the job is submitted again.
        """
        for _ in range(_ATTEMPTS):
            futures = submit(addresses := self._addresses())
            with ThreadPoolExecutor(1) as pool:
                gathering = pool.submit(self.client.gather, futures)
                try:
                    while not wait([gathering], _WATCH_SECONDS).done:
                        if self.client.nthreads().keys().isdisjoint(addresses.values()):
                            break
                    else:
                        return gathering.result()
                finally:
                    self.client.cancel(futures)
        raise RuntimeError(f"every worker died, {_ATTEMPTS} times over; see the workers' logs")

    def _each(self, function: Function, parts: Mapping[Hashable, Sequence[Any]]) -> list[Any]:
        """The function of each worker's arrays."""

        def submit(addresses: Addresses) -> list[Any]:
            places = zip(map(addresses.get, parts), parts.values(), strict=True)
            return [self._submit(at, run, self._resident(at, function), *x) for at, x in places]

        return self._results(submit)

    def _timed(self, worker: Hashable, function: Function, arrays: Sequence[Any]) -> float:
        seconds = []
        for _ in range(1 + _PROBE_TURNS):  # the first may compile
            start = time.perf_counter()
            self._each(function, {worker: arrays})
            seconds.append(time.perf_counter() - start)
        return min(seconds)

    def _measure(
        self, worker: Hashable, function: Any, arrays: Sequence[Any]
    ) -> tuple[float, float]:
        if function is None:
            return self._each(workers.operations_per_second, {worker: ()})[0], 0.0
        items, hosted = _batch(arrays)
        if items < 2:
            raise ValueError(f"a probe needs a batch of at least 2 items, got {items}")
        whole = self._timed(worker, function, hosted)
        least = self._timed(worker, function, [x[:1] for x in hosted])
        each = max(whole - least, 0.05 * whole) / (items - 1)  # noise can hide the difference
        return 1 / each, max(whole - items * each, 0.0)

    def probe(self, function: Function | None = None, *arrays: Any) -> list[Throughput]:
        """Measure each worker in turn, the quickest first in the result, and remember it for `map`.

        Given a function and a sample batch, this times that function, transfers included, for
        later calls with the same function. Otherwise it times a matrix product, for all others.
        """
        found = [
            Throughput(worker, device, *self._measure(worker, function, arrays))
            for worker, device in self.devices.items()
        ]
        self._measured[function] = sorted(found, key=lambda each: -each.rate)
        return list(self._measured[function])

    def _throughputs(self, function: Function | None) -> list[Throughput]:
        """Of the workers that are up. One that has not been measured brings a new probe."""
        up = self._addresses()
        for key in (function, None):
            measured = self._measured.get(key, []) if isinstance(key, Hashable) else []
            if up.keys() <= {each.worker for each in measured}:
                return [each for each in measured if each.worker in up]
        return self.probe()

    def shares(self, items: int, function: Function | None = None) -> dict[Hashable, int]:
        """How `map` would split a batch: the items for each worker that gets any."""
        return split(operator.index(items), self._throughputs(function))

    def map(self, function: Function, *arrays: Any) -> Any:
        """`function(*arrays)`, with their first axis split among the workers by throughput.

        The function gets Tensors on its worker's device, and returns an array or a tuple of them.
        The parts are joined along the first axis, in the kind of the first array.
        """
        items, hosted = _batch(arrays)
        shares = self.shares(items, function)
        cuts = zip(shares, _slices(shares.values()), strict=True)
        parts = {worker: [x[rows] for x in hosted] for worker, rows in cuts}
        return _joined(self._each(function, parts), strided(arrays[0]))

    def pipeline(
        self,
        stages: Sequence[Function],
        x: Any,
        *,
        micro_batches: int | None = None,
        workers: Sequence[Hashable] | None = None,
    ) -> Any:
        """Each stage applied to the result of the one before, on parts of `x` that overlap in time.

        `workers` names one for each stage. By default the stages go in order to the quickest
        workers, neighbours sharing one if there are too few.
        """
        items, (hosted,) = _batch([x])
        names = self._placement(len(stages), workers)
        count = _MICRO_BATCHES_PER_STAGE * len(stages) if micro_batches is None else micro_batches
        if operator.index(count) < 1:
            raise ValueError(f"micro_batches must be at least 1, got {count}")

        def submit(addresses: Addresses) -> list[Any]:
            places = [*map(addresses.get, names)]
            held = [self._resident(*pair) for pair in zip(places, stages, strict=True)]
            futures = []
            for turn, part in enumerate(np.array_split(hosted, max(1, min(count, items)))):
                for worker, stage in zip(places, held, strict=True):
                    part = self._submit(worker, run, stage, part, priority=-turn)
                futures.append(part)
            return futures

        return _joined(self._results(submit), strided(x))

    def _placement(self, stages: int, named: Sequence[Hashable] | None) -> Sequence[Hashable]:
        if not stages:
            raise ValueError("stages is empty; pass at least one function")
        if named is not None:
            if len(named) != stages or not {*named} <= self._addresses().keys():
                raise ValueError(f"workers is {named}; name {stages} of {list(self.devices)}")
            return named
        # A pipeline runs at the pace of its busiest worker, so a slow one is better left out.
        loads = split(stages, self._throughputs(None))
        return [worker for worker, count in loads.items() for _ in range(count)]


def _places(chosen: Sequence[Any] | None) -> list[str]:
    places = [str(as_device(each)) for each in (devices() if chosen is None else chosen)]
    if not places:
        raise ValueError("devices is empty; name at least one, such as 'cpu'")
    return places
