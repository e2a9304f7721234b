"""Built kernels, loaded and launched on any kind of GPU array."""

from __future__ import annotations

import functools
import math
import operator
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda.device import Device
from ferrum_numba.backends.cuda.limits import MAX_THREADS
from ferrum_numba.core.errors import DeviceError
from ferrum_numba.core.explain import refuse_while_explaining
from ferrum_numba.core.kinds import kind_of
from ferrum_numba.core.registry import as_device
from ferrum_numba.forge.arguments import pack
from ferrum_numba.forge.outputs import Entry, Output, checksum_of, read_manifest
from ferrum_numba.forge.targets import Target
from ferrum_numba.jit import cache
from ferrum_numba.tensor.shapes import integers
from ferrum_numba.tensor.strided import Strided
from ferrum_numba.tensor.windows import finish_writing, strided

Sides = tuple[int, ...]
_MOST_BLOCKS, _MOST_THREADS = (2**31 - 1, 65535, 65535), (MAX_THREADS, MAX_THREADS, 64)
_ELF = b"\x7fELF"


def _assembled(ptx: bytes, capability: int) -> cache.Binary:
    from ferrum_numba.jit.gpu import assemble

    return cache.Binary("", assemble(ptx.decode(), capability))


class _Module:
    def __init__(self, device: Device, image: bytes, built_for: int) -> None:
        here, is_cubin = device.limits.capability, image.startswith(_ELF)
        is_portable = not str(Target(built_for)).endswith("a")
        is_related = here // 10 == built_for // 10 or not is_cubin
        if here != built_for and not (is_portable and here > built_for and is_related):
            raise DeviceError(
                f"the kernel was built for {Target(built_for)}, which {device} ({device.name}) "
                f"cannot run; build it with target={here}"
            )
        if device.driver.image_format == "cubin" and not is_cubin:
            build = functools.partial(_assembled, image, here)
            image = cache.cached(f"forge {checksum_of(image)} {here}", build).image
        self.device, self.handle = device, device.do(device.driver.load_module, image)
        self._functions: dict[str, tuple[int, int]] = {}
        self._lock = threading.Lock()

    def function(self, symbol: str, shared_bytes: int) -> int:
        """A kernel's allowance of shared memory only grows, as other launches may rely on it."""
        device = self.device
        with self._lock:
            function, allowed = self._functions.get(symbol, (0, -1))
            if shared_bytes > allowed:
                function = device.do(device.driver.function, self.handle, symbol, shared_bytes)
                self._functions[symbol] = function, shared_bytes
        return function


# Never unloaded: a graph may be replayed at any time, and a module holds `__device__` variables.
_module = functools.cache(_Module)


def _sides(name: str, given: Any, most: Sides) -> Sides:
    sides = integers(given, name)
    if not 0 < len(sides) <= 3 or not all(0 <= a <= b for a, b in zip(sides, most, strict=False)):
        raise ValueError(f"{name} is {given}; use up to three sizes, of at most {most}")
    return (*sides, 1, 1)[:3]


def _device_of(arrays: Sequence[Strided]) -> Device:
    places = {x.device for x in arrays} or {as_device(None)}
    if len(places) > 1 or not isinstance(device := places.pop(), Device):
        found = ", ".join(sorted({str(x.device) for x in arrays})) or "no device"
        raise ValueError(
            f"a kernel needs its arrays on one GPU, and they are on {found}; "
            "move them with fn.asarray(array, device='cuda')"
        )
    return device


class Kernel:
    """`kernel[blocks, threads](*arguments, shared_bytes=0)` queues it and does not wait.

    It runs on the current stream of its first array, after the work on the other arrays' streams.
    """

    def __init__(self, entry: Entry, image: bytes, capability: int) -> None:
        self.name, self._entry = entry.name, entry
        self._image, self._capability = image, capability

    def __repr__(self) -> str:
        return f"<kernel {self.name} for {Target(self._capability)}>"

    def __getitem__(self, shape: tuple[Any, Any]) -> Callable[..., None]:
        if not isinstance(shape, tuple) or len(shape) != 2:
            raise TypeError(f"launch it as {self.name}[blocks, threads](...), got [{shape}]")
        block = _sides("threads", shape[1], _MOST_THREADS)
        if not 0 < math.prod(block) <= MAX_THREADS:
            raise ValueError(f"threads is {shape[1]}; a block has 1 to {MAX_THREADS} of them")
        return functools.partial(self._launch, _sides("blocks", shape[0], _MOST_BLOCKS), block)

    def _function(self, device: Device, shared_bytes: int) -> int:
        if not 0 <= operator.index(shared_bytes) <= device.limits.shared_per_block:
            raise ValueError(
                f"shared_bytes is {shared_bytes}; {device} has {device.limits.shared_per_block}"
            )
        module = _module(device, self._image, self._capability)
        return module.function(self._entry.symbol, shared_bytes)

    def _launch(self, grid: Sides, block: Sides, *given: Any, shared_bytes: int = 0) -> None:
        refuse_while_explaining(f"what {self.name} does")
        arguments = [
            strided(x) if hasattr(x, "shape") and not isinstance(x, np.generic) else x
            for x in given
        ]
        arrays = [x for x in arguments if isinstance(x, Strided)]
        packed = pack(self.name, arguments, self._entry.parameters)
        device = _device_of(arrays)
        function = self._function(device, shared_bytes)
        if 0 in grid:
            return
        for x in arrays:  # there is no telling which of them it writes
            kind_of(x).describe(x)
            if x._writable:
                kind_of(x).prepare_output(x)
        stream, *others = [kind_of(x).stream(x, device) for x in arrays] or [device.stream_handle()]
        for other in {*others}:
            device.order(other, stream)
        device.do(device.driver.launch, function, grid, block, shared_bytes, stream, packed)
        for other in {*others}:
            device.order(stream, other)
        for x in arrays:
            finish_writing(x)


class Kernels(Mapping[str, Kernel]):
    """A build's kernels by name, or by "unit:name". `compiled` names the units just compiled.

    Kernels that share a name within a unit go by their mangled symbols.
    """

    def __init__(
        self, folder: Path, outputs: Mapping[str, Output], compiled: tuple[str, ...] = ()
    ) -> None:
        self.compiled = compiled
        self.files = {unit: folder / output.file for unit, output in outputs.items()}
        self._kernels: dict[str, Kernel] = {}
        for unit, output in sorted(outputs.items()):
            if (image := output.image(folder)) is None:
                raise ValueError(f"{self.files[unit]} is missing or has changed; build it again")
            names = [entry.name for entry in output.entries]
            for entry in output.entries:
                name = entry.name if names.count(entry.name) == 1 else entry.symbol
                self._kernels[f"{unit}:{name}"] = Kernel(entry, image, output.capability)

    @functools.cached_property
    def _by_name(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for full in self._kernels:
            found.setdefault(full.partition(":")[2], []).append(full)
        return found

    def __getitem__(self, name: str) -> Kernel:
        matches = [name] if name in self._kernels else self._by_name.get(name, [])
        if len(matches) != 1:
            raise KeyError(f"{name!r} does not name one kernel; use one of {matches or [*self]}")
        return self._kernels[matches[0]]

    def __iter__(self) -> Iterator[str]:
        for name, matches in self._by_name.items():
            yield from matches if len(matches) > 1 else [name]

    def __len__(self) -> int:
        return len(self._kernels)


def load(folder: str | os.PathLike[str]) -> Kernels:
    """The kernels that a `KernelBuilder` left in `folder`. Cubins need no compiler."""
    return Kernels(Path(folder), read_manifest(Path(folder)))
