"""Timing several plans for one task against each other, without Python's share of a launch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda.device import Device
from ferrum_numba.backends.cuda.graphs import Recording
from ferrum_numba.backends.cuda.streams import Event
from ferrum_numba.core.plans import Plan, Runner, Task

ROUNDS = 9
_BURST_SECONDS = 1e-3  # a card that works for long slows down, so the plans take short turns
_MAX_REPEATS = 50
_ALIGNMENT = 256


def _burst(device: Device, runner: Runner, pointers: Sequence[int], repeats: int) -> Recording:
    with Recording(device) as recording:
        for _ in range(repeats):
            runner.run(device.stream_handle(), *pointers)
    return recording


def _seconds(burst: Recording) -> float:
    start, end = Event(burst.device), Event(burst.device)
    burst.replay()  # warms the caches, and keeps the card busy while the rest is queued
    start.record()
    burst.replay()
    return end.record().seconds_since(start)


def race(
    task: Task[Any], plans: Sequence[Plan], runners: Sequence[Runner], addresses: Sequence[int]
) -> np.ndarray[Any, Any]:
    """Each plan's seconds (a row) in each round.

    `addresses` are those of the inputs, and of the results if the caller has any. The plans write
    to stand-ins, which have the results' strides and alignment.
    """
    device = task.device
    assert isinstance(device, Device)
    device.sync()  # the inputs may be another stream's
    count, held = len(task.inputs), []
    pointers, targets = list(addresses[:count]), addresses[count:] or [0] * len(task.results)
    for result, given in zip(task.results, targets, strict=True):
        low, high = result.extent
        held.append(device.allocate(high - low + _ALIGNMENT))
        pointers.append(held[-1].pointer + (given + low) % _ALIGNMENT - low)
    if task.in_place:
        low, high = task.result.extent
        device.copy_bytes(pointers[count] + low, pointers[0] + low, high - low)
        pointers[0] = pointers[count]
    scratch = device.allocate(max(plan.scratch_bytes for plan in plans))
    arguments = [[*pointers, scratch.pointer] if plan.scratch_bytes else pointers for plan in plans]
    once = _seconds(_burst(device, runners[0], arguments[0], 1))
    repeats = int(np.clip(_BURST_SECONDS / once, 1, _MAX_REPEATS))
    bursts = [_burst(device, *each, repeats) for each in zip(runners, arguments, strict=True)]
    return np.transpose([[_seconds(burst) / repeats for burst in bursts] for _ in range(ROUNDS)])
