"""The `ferrum-numba` command."""

from __future__ import annotations

import argparse
import os
import platform
import shutil
from collections.abc import Iterator, Sequence
from typing import Any

import ferrum_numba
from ferrum_numba.backends.cpu.pool import thread_count
from ferrum_numba.backends.cuda import diagnosis, session
from ferrum_numba.backends.cuda.device import Device
from ferrum_numba.core import disk, registry, tuning
from ferrum_numba.core.errors import DeviceError
from ferrum_numba.jit import cache

_DISTRIBUTIONS = (
    "numpy", "scipy", "numba", "llvmlite", "numba-cuda", "cuda-bindings", "nvidia-nvvm",
    "nvidia-cuda-nvcc-cu12",
)  # fmt: skip
_SETTINGS = ("FERRUM_", "NUMBA_NUM_THREADS", "CUDA_VISIBLE_DEVICES")

Rows = Iterator[tuple[str, object]]


def _devices() -> Rows:
    usable = registry.devices()
    for device in usable:
        details = [device.name, f"{device.memory_bytes / 2**30:.1f} GiB"]
        if isinstance(device, Device):
            details += [f"sm_{device.limits.capability}", f"{device.limits.sm_count} SMs"]
        elif device.type == "cpu":
            details += [f"{thread_count()} threads"]
        yield str(device), ", ".join(details)
    if not any(device.type == "cuda" for device in usable):
        yield "cuda", diagnosis.trouble() or "no NVIDIA GPU is visible"
    try:
        yield "default", registry.as_device(os.environ.get("FERRUM_DEVICE") or usable[0])
    except (DeviceError, ValueError) as error:
        yield "default", f"FERRUM_DEVICE cannot be used: {error}"


def _versions() -> Rows:
    yield "ferrum-numba", ferrum_numba.__version__
    yield "Python", f"{platform.python_version()} on {platform.system()} {platform.machine()}"
    for name in _DISTRIBUTIONS:
        if version := disk.installed_version(name):
            yield name, version
    if any(device.type == "cuda" for device in registry.devices()):
        yield "driver", "supports CUDA {}.{}".format(*session.driver().version())


def _cache() -> Rows:
    folder = disk.directory().absolute()
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    writable = nearest.is_dir() and os.access(nearest, os.W_OK)
    yield "folder", f"{folder}{'' if writable else ' (not writable; set FERRUM_CACHE_DIR)'}"
    sizes = [entry.nbytes for entry in disk.entries(cache.SUFFIX)]
    yield "kernels", f"{len(sizes)}, {sum(sizes) / 2**20:.1f} MiB"
    yield "limit", f"{cache.limit_bytes() >> 20} MiB"
    yield "tuned choices", len(disk.entries(tuning.SUFFIX))
    yield "git checkouts", len(disk.entries(disk.CHECKOUT_SUFFIX))


def _settings() -> Rows:
    return (item for item in sorted(os.environ.items()) if item[0].startswith(_SETTINGS))


def _show(title: str, section: Rows) -> None:
    if rows := list(section):
        width = max(len(label) for label, _ in rows)
        print(title, *(f"  {label:<{width}}  {text}" for label, text in rows), sep="\n")


def info() -> None:
    sections = {"Devices": _devices, "Versions": _versions, "Cache": _cache, "Settings": _settings}
    for title, section in sections.items():
        _show(title, section())


def manage_cache(action: str, mib: int | None) -> None:
    if mib is not None and (action != "trim" or mib < 0):
        raise ValueError("--mib is the size to trim to, as in `cache trim --mib 100`")
    if action == "trim":
        cache.trim(cache.limit_bytes() if mib is None else mib << 20)
    elif action == "clear":
        for entry in (*disk.entries(cache.SUFFIX), *disk.entries(tuning.SUFFIX)):
            entry.path.unlink(missing_ok=True)
        for entry in disk.entries(disk.CHECKOUT_SUFFIX):
            shutil.rmtree(entry.path)
    _show("Cache", _cache())


def precompile(recording: str, arch: list[str] | None, workers: int | None) -> None:
    count = ferrum_numba.forge.precompile(recording, arch, workers=workers)
    print(f"Compiled {count} kernels into {disk.directory()}")


def tune(
    family: str | None, shape: list[tuning.Shape], dtype: list[str], device: str | None
) -> None:
    from tqdm.auto import tqdm

    from ferrum_numba.tensor.autotune import tune_standard

    if shape and not family:
        raise ValueError(f"--shape needs a family; name one of {list(tuning.PROBLEM_SETS)}")
    for name, results in tune_standard([family] if family else (), shape, dtype, device):
        for outcome in [*map(str, results)] or ["there is nothing to choose"]:
            tqdm.write(f"{name}: {outcome}")


def _shape(text: str) -> tuning.Shape:
    sizes = text.split("x")
    if not all(size.isdecimal() and int(size) for size in sizes):
        raise argparse.ArgumentTypeError(f"{text!r} is not positive sizes, such as 128x4096x1024")
    return tuple(map(int, sizes))


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="ferrum-numba", description=ferrum_numba.__doc__)
    parser.add_argument("--version", action="version", version=ferrum_numba.__version__)
    commands = parser.add_subparsers(title="commands", required=True)
    summary = "show the devices, versions and cache, and how to mend a GPU that cannot be used"
    commands.add_parser("info", help=summary, description=summary).set_defaults(run=info)
    summary = "measure the kernels that common problems could use, and store the quickest"
    tuner = commands.add_parser("tune", help=summary, description=summary)
    tuner.set_defaults(run=tune)
    tuner.add_argument("family", nargs="?", choices=tuning.PROBLEM_SETS, help="by default, all")
    several: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
    tuner.add_argument("--shape", type=_shape, help="MxNxK for gemm, BATCHxN for fft", **several)
    tuner.add_argument("--dtype", help="such as bfloat16", **several)
    tuner.add_argument("--device", help="such as cuda:1")
    summary = "compile the kernels of a program that ran with FERRUM_RECORD set; needs no GPU"
    builder = commands.add_parser("precompile", help=summary, description=summary)
    builder.set_defaults(run=precompile)
    builder.add_argument("recording", help="the folder that FERRUM_RECORD named")
    builder.add_argument("--arch", nargs="+", action="extend", help="such as 80 90")
    builder.add_argument("--workers", type=int, help="by default, one for each core")
    summary = "show the disk cache, trim it to a size, or clear it"
    keeper = commands.add_parser("cache", help=summary, description=summary)
    keeper.set_defaults(run=manage_cache)
    keeper.add_argument("action", nargs="?", choices=("show", "trim", "clear"), default="show")
    keeper.add_argument("--mib", type=int, help="what to trim to; by default, the limit")
    options = vars(parser.parse_args(arguments))
    try:
        options.pop("run")(**options)
    except (MemoryError, OSError, RuntimeError, TypeError, ValueError) as error:
        parser.exit(1, f"{parser.prog}: {error}\n")
