"""Checking one row, then timing its contenders in turn."""

from __future__ import annotations

import math
import statistics
from collections.abc import Collection
from typing import Any

import ml_dtypes
import numpy as np

from benchmarks import arrays, clocks
from benchmarks.rows import Call, Form, Row
from ferrum_numba.core.dtypes import dtype_named

OURS = "ferrum"

# Short, so that a card that throttles or a busy host slows every contender alike.
_BURST_SECONDS = {"cuda": 0.004, "cpu": 0.02}
_SLOW_SECONDS = 0.1
_SAMPLED_ELEMENTS, _SAMPLED_ITEMS = 1 << 17, 64
_OUR_ERROR_IN_EPSILONS = 16
_PEER_ERROR_IN_EPSILONS = 128
_KOLMOGOROV_LIMIT = 3  # which a right distribution exceeds once in 30 million runs


class WrongResult(Exception):
    pass


def describe(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"


def _first_call(form: Form, inputs: list[Any]) -> tuple[Call, Any]:
    call = form.bind(*arrays.lend(inputs, form.arrays))
    result = call()
    arrays.wait_for(result, form.arrays)
    return call, arrays.take_back(result, form.arrays)


def _check(result: Any, expected: Any, limit: float) -> float:
    error = arrays.relative_error(result, expected)
    if not error <= limit:
        raise WrongResult(f"relative error {error:.1e} against float64; at most {limit:.1e} passes")
    return error


def _inexact(dtype: Any) -> Any:
    return np.result_type(dtype, np.float16) if dtype.kind in "biu" else dtype


def _sample(row: Row, array: Any) -> Any:
    """Items spread over the batch, the last among them, in double precision."""
    if row.batched:
        batch, *item = row.inputs[0].shape
        count = min(max(1, _SAMPLED_ELEMENTS // math.prod(item)), _SAMPLED_ITEMS, batch)
        array = array[np.linspace(batch - 1, 0, count).astype(int).tolist()]
    return arrays.in_double(array, row.checked_on_host)


def _is_hopeless(name: str, seconds: dict[str, float]) -> bool:
    """A peer so slow that more calls would cost much and decide nothing."""
    return name != OURS and seconds[name] > max(_SLOW_SECONDS, 3 * min(seconds.values()))


def _time_in_turn(row: Row, calls: dict[str, Call], rounds: int) -> dict[str, dict[str, float]]:
    kinds = {name: form.arrays for name, form in {OURS: row.ours, **row.peers}.items()}
    watches = {name: clocks.stopwatch(call, kinds[name], row.clock) for name, call in calls.items()}
    burst, whole = {}, {}
    for name, call in calls.items():
        times = [clocks.wall_seconds(call, kinds[name], 1)]
        if times[0] < _SLOW_SECONDS:
            times += [clocks.wall_seconds(call, kinds[name], 1) for _ in range(2)]
        whole[name] = statistics.median(times)
        burst[name] = math.ceil(_BURST_SECONDS[row.device] / whole[name])
    samples = {name: [whole[name]] if _is_hopeless(name, whole) else [] for name in calls}
    watches = {name: watch for name, watch in watches.items() if not samples[name]}
    for _ in range(rounds):
        for name, watch in watches.items():
            samples[name].append(watch(burst[name]))
    timings = {}
    for name, seconds in samples.items():
        low, median, high = np.percentile(seconds, [25, 50, 75]).tolist()
        timings[name] = {
            "seconds": median,
            "spread": (high - low) / median,
            "whole_call_seconds": median if row.clock == "wall" else whole[name],
        }
    return timings


class _Judge:
    """Our result is checked against float64 on a sample, and each peer's against all of ours."""

    def __init__(self, row: Row, inputs: list[Any], ours: Any) -> None:
        epsilon = float(ml_dtypes.finfo(_inexact(dtype_named(row.inputs[0].dtype))).eps)
        sampled = [_sample(row, array) for array in inputs[: row.batched_inputs]]
        whole = [arrays.in_double(x, row.checked_on_host) for x in inputs[row.batched_inputs :]]
        self.row, self.ours, self.expected = row, ours, row.reference(*sampled, *whole)
        self.error = _check(_sample(row, ours), self.expected, _OUR_ERROR_IN_EPSILONS * epsilon)
        self.limit = _PEER_ERROR_IN_EPSILONS * epsilon

    def check_peer(self, theirs: Any) -> float | None:
        """Raises if the peer is wrong. If we are, outside the sample, this says by how much."""
        difference = arrays.relative_error(theirs, self.ours)
        if difference <= self.limit:
            return None
        _check(_sample(self.row, theirs), self.expected, self.limit)
        return difference


class _RandomJudge:
    """Each contender's last numbers must fit the distribution."""

    def __init__(self, row: Row, inputs: list[Any], ours: Any) -> None:
        self.row, self.error = row, None
        self.check_peer(ours)

    def check_peer(self, theirs: Any) -> None:
        numbers = arrays.in_double(theirs.reshape(-1)[-_SAMPLED_ELEMENTS:])
        values, counts = np.unique(numbers, return_counts=True)
        distance = np.abs(counts.cumsum() / numbers.size - self.row.reference(values)).max()
        if not distance * math.sqrt(numbers.size) <= _KOLMOGOROV_LIMIT:
            raise WrongResult(f"its distribution function is off by {distance:.1e}")


def measure(row: Row, peers: Collection[str], rounds: int) -> dict[str, Any]:
    """A peer that cannot run, or is wrong, is noted and left out. If we are wrong, this raises."""
    inputs = arrays.make_inputs(row)
    our_call, ours = _first_call(row.ours, inputs)
    judge = (_RandomJudge if row.is_random else _Judge)(row, inputs, ours)
    error, moved_bytes = judge.error, sum(spec.nbytes for spec in row.inputs) + ours.nbytes

    calls, failed_peers = {OURS: our_call}, {}
    for name in filter(peers.__contains__, row.peers):
        try:
            call, theirs = _first_call(row.peers[name], inputs)
            difference = judge.check_peer(theirs)
        except Exception as failure:
            failed_peers[name] = describe(failure)
            continue
        if difference is not None:
            raise WrongResult(f"differs from {name} by {difference:.1e} outside the sample")
        calls[name] = call
        del theirs
    del ours, judge

    timings = _time_in_turn(row, calls, rounds)
    for name in calls if row.weighs_memory else ():
        kind = row.peers.get(name, row.ours).arrays
        timings[name]["peak_bytes"] = arrays.peak_bytes(calls[name], kind)
    record = {**timings.pop(OURS), "error": error, "peers": timings, "failed_peers": failed_peers}
    if timings:
        record["peer"] = fastest = min(timings, key=lambda name: timings[name]["seconds"])
        record["ratio"] = timings[fastest]["seconds"] / record["seconds"]
    if row.streams_memory:
        record["copy_bytes_per_second"] = speed = clocks.copy_speed(row.device, row.threads)
        record["floor_ratio"] = record["seconds"] * speed / moved_bytes
    return record
