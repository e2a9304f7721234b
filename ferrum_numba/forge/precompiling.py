"""Filling the disk cache for a recorded program, with no GPU."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ferrum_numba.backends.cpu.executor import run_program
from ferrum_numba.backends.cuda.device import Device
from ferrum_numba.backends.cuda.launch import compile_kernel, description_of
from ferrum_numba.backends.cuda.launcher import launch_all
from ferrum_numba.backends.cuda.limits import ARCHITECTURES, Limits
from ferrum_numba.backends.runners import run_steps
from ferrum_numba.core import disk, recording
from ferrum_numba.core.errors import Unsupported
from ferrum_numba.core.plans import Operation, Plan
from ferrum_numba.core.recording import Recorded
from ferrum_numba.core.registry import find_device, implement, make_plan
from ferrum_numba.forge.compiling import Job, run_jobs, worker_limit
from ferrum_numba.forge.targets import chosen_target, parse_target
from ferrum_numba.jit import cache
from ferrum_numba.jit.extension import compile_builtin
from ferrum_numba.tensor.shortcuts import follow

# A plan depends on a card's SMs and its L2 (in MiB), so an architecture stands for its usual cards.
_CARDS: dict[int, dict[str, tuple[int, float]]] = {
    75: {"T4": (40, 4), "RTX 2080 Ti": (68, 5.5)},
    80: {"A100": (108, 40), "A30": (56, 24)},
    86: {"A10": (72, 6), "A10G": (80, 6), "RTX 3090": (82, 6), "A40": (84, 6)},
    89: {"L4": (58, 48), "RTX 4090": (128, 72), "L40S": (142, 96)},
    90: {"H100 SXM": (132, 50), "H200": (132, 60), "H100 PCIe": (114, 50)},
    100: {"B200": (148, 126)},
    120: {"RTX 5090": (170, 96), "RTX PRO 6000": (188, 128)},
}
_PLENTY_OF_MEMORY = 1 << 40


def _cards(capability: int, seen: Iterable[Limits]) -> list[Limits]:
    usual = [
        replace(Limits.typical(capability, sms, _PLENTY_OF_MEMORY), l2_bytes=int(l2 * 2**20))
        for sms, l2 in _CARDS.get(capability, {}).values()
    ]
    cards = [*{card for card in seen if card.capability == capability}, *map(Limits.capped, usual)]
    if not cards:
        raise ValueError(
            f"no card of architecture {capability} is known; record on one, or name one of "
            f"{list(ARCHITECTURES)}"
        )
    return cards


def _plan(recorded: Recorded, device: Any) -> Plan:
    operation = Operation(recorded.operation, lambda: recorded.task.problem)
    implement(operation, **recorded.planners)
    return make_plan(operation, replace(recorded.task, device=device))[1]


def _load_on_cpu(tasks: Sequence[Recorded]) -> None:
    for recorded in tasks:
        _plan(recorded, find_device("cpu")).load()


def _compile_builtins() -> None:
    for body in follow, run_steps, run_program, launch_all:
        compile_builtin(body)


def _gpu_jobs(
    tasks: Sequence[Recorded], card: Limits, image_format: str
) -> Iterator[tuple[str, Job]]:
    for recorded in tasks:
        try:
            plan = _plan(recorded, Device.described(card))
        except Unsupported:  # then that card never runs this task
            continue
        for launch in plan.launches:
            label = f"{recorded.operation} for sm_{card.capability}"
            work = partial(compile_kernel, launch, card, image_format)
            yield description_of(launch, card, image_format), Job(label, work)


def precompile(
    folder: str | os.PathLike[str],
    architectures: int | str | Iterable[int | str] | None = None,
    *,
    workers: int | None = None,
) -> int:
    """Compile into the disk cache the kernels of the plans that were recorded in `folder`.

    Plans of a GPU are built for the `architectures`: by default CUDA_COMPUTE_CAP's, or else those
    of the recording. Plans of the CPU are built for this one, and also for any architectures that
    are named if the program used no GPU. Returns the number of kernels that the cache gained.
    """
    return fill_cache(Path(folder), architectures, worker_limit(workers))


def fill_cache(folder: Path, architectures: Any, workers: int, image_format: str = "cubin") -> int:
    tasks = recording.read(folder)
    on_cpu = [task for task in tasks if task.limits is None]
    on_gpu = [task for task in tasks if task.limits is not None]
    seen = [task.limits for task in on_gpu]
    if architectures is not None:
        named = [architectures] if isinstance(architectures, int | str) else architectures
        capabilities = {parse_target(each, "an architecture").capability for each in named}
    elif os.environ.get("CUDA_COMPUTE_CAP"):
        capabilities = {chosen_target(None).capability}
    else:
        capabilities = {card.capability for card in seen}
    needed: dict[str, Job] = {}
    for card in [card for each in sorted(capabilities) for card in _cards(each, seen)]:
        needed |= _gpu_jobs(on_gpu or on_cpu, card, image_format)
    jobs = [job for description, job in needed.items() if cache.stored(description) is None]
    shares = [on_cpu[first::workers] for first in range(min(workers, len(on_cpu)))]
    jobs += [Job("the CPU's kernels", partial(_load_on_cpu, share)) for share in shares]
    jobs.append(Job("the path of a call", _compile_builtins))
    disk.directory().mkdir(parents=True, exist_ok=True)
    before = {entry.path for entry in disk.entries(cache.SUFFIX)}
    run_jobs(jobs, workers)
    if not os.access(disk.directory(), os.W_OK) or not all(map(cache.stored, needed)):
        raise OSError(
            f"{disk.directory()} did not keep the kernels; set FERRUM_CACHE_DIR to a folder that "
            "can be written, or raise FERRUM_CACHE_MIB"
        )
    return len({entry.path for entry in disk.entries(cache.SUFFIX)} - before)
