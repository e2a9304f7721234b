"""`offload`: calls on host arrays take a round trip through a GPU.

The round trip is a plan for a task on the CPU, so kinds, `out=` and overlap are handled as usual.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda.device import Device
from ferrum_numba.core import device as core
from ferrum_numba.core import dispatch
from ferrum_numba.core.layout import Layout, contiguous_strides, numpy_view
from ferrum_numba.core.plans import Operation, Plan, Runner, Task
from ferrum_numba.core.registry import as_device
from ferrum_numba.core.scalars import Scalar
from ferrum_numba.tensor import staging
from ferrum_numba.tensor.staging import Array, Lane, Piece
from ferrum_numba.tensor.tensor import from_host

_SHORTEST_RUN_BYTES = 512  # a host thread copies shorter runs at a fraction of its speed
_BOUNDARY = 256  # of the buffers within one allocation


def _axes_by_stride(layout: Layout) -> list[int]:
    """Outermost first. An array is uploaded in this order, so the host never transposes it."""
    return sorted(range(layout.ndim), key=lambda axis: -abs(layout.strides[axis] or 1 << 63))


def _cuts(task: Task[Any]) -> dict[int, int]:
    source, target = task.inputs[0], task.result
    least = {}
    for axis in _axes_by_stride(source):
        if axis in task.problem.batch_axes:
            steps = abs(source.strides[axis]), abs(target.strides[axis])
            least[axis] = -(-_SHORTEST_RUN_BYTES // min(filter(None, steps), default=1))
    nbytes = max(source.nbytes, target.nbytes)
    return staging.piece_counts(target.shape, nbytes, least, staging.CHUNK_BYTES)


class _Part:
    """The pieces of one shape: their plan on the GPU, and where its buffers lie."""

    def __init__(
        self, operation: Operation, task: Task[Any], device: Device, counts: dict[int, int]
    ) -> None:
        (whole, *others), problem = task.inputs, task.problem
        shape, result_shape = (
            tuple(counts.get(axis, size) for axis, size in enumerate(layout.shape))
            for layout in (whole, task.result)
        )
        self.order = _axes_by_stride(whole)
        dense = contiguous_strides([shape[axis] for axis in self.order], whole.dtype.itemsize)
        strides = tuple(stride for _, stride in sorted(zip(self.order, dense, strict=True)))
        source = Layout(shape, strides, whole.dtype)
        target = Layout.contiguous(result_shape, task.result.dtype)
        inputs = (source, *map(_dense, others))
        piece = Task(replace(problem, shape=result_shape), inputs, target, device)
        self.backend, self.plan = dispatch.plan_task(operation, piece)
        self.fits_a_lane = max(source.nbytes, target.nbytes) <= staging.CHUNK_BYTES
        sizes = source.nbytes, target.nbytes, self.plan.scratch_bytes
        *self._ends, self.nbytes = itertools.accumulate(n + -n % _BOUNDARY for n in sizes)

    def pointers(self, memory: int, others: Sequence[int]) -> list[int]:
        target, scratch = (memory + end for end in self._ends)
        return [memory, *others, target, *([scratch] if self.plan.scratch_bytes else [])]


class _Whole:
    """A call that cannot be cut: every operand goes over as it is, and scalars stay by value."""

    def __init__(self, operation: Operation, task: Task[Any], device: Device) -> None:
        self.task, self.device = task, device
        inputs = tuple(x if isinstance(x, Scalar) else _dense(x) for x in task.inputs)
        first, *others = map(_dense, task.results)
        there = Task(task.problem, inputs, first, device, other_results=tuple(others))
        self.backend, self.plan = dispatch.plan_task(operation, there)

    def load(self) -> Runner:
        runner, task, device = self.plan.load(), self.task, self.device

        def run(_: int, *pointers: int) -> None:
            sent = {
                position: from_host(numpy_view(pointers[position], layout), device)
                for position, layout in enumerate(task.inputs)
                if not isinstance(layout, Scalar)
            }
            sizes = [result.nbytes for result in task.results]
            made = [device.allocate(n) for n in (*sizes, *filter(None, [self.plan.scratch_bytes]))]
            inputs = [
                sent[i]._pointer if i in sent else pointers[i] for i in range(len(task.inputs))
            ]
            runner.run(device.stream_handle(), *inputs, *(memory.pointer for memory in made))
            for memory, result, pointer in zip(
                made, task.results, pointers[len(inputs) :], strict=False
            ):
                staging.download(memory.pointer, numpy_view(pointer, result), device)

        return Runner(run, runner.table_bytes)


def _dense(layout: Layout) -> Layout:
    return Layout.contiguous(layout.shape, layout.dtype)


class _RoundTrip:
    """Pieces that fit a lane are each sent, run and received by one thread, several at once.

    Larger ones go one after another, and their transfers are shared out instead.
    """

    def __init__(self, operation: Operation, task: Task[Any], device: Device) -> None:
        self.task, self.device = task, device
        counts, shape = _cuts(task), task.result.shape
        self.pieces = staging.cut(shape, counts)
        self.parts: dict[tuple[int, ...], _Part] = {}
        self.launches: list[Any] = []
        for piece in self.pieces:
            sizes = np.broadcast_to(0, shape)[piece].shape
            if sizes not in self.parts:
                self.parts[sizes] = _Part(operation, task, device, {a: sizes[a] for a in counts})
            self.launches += self.parts[sizes].plan.launches
        self.largest = max(self.parts.values(), key=lambda part: part.nbytes)
        self.by_lanes = all(part.fits_a_lane for part in self.parts.values())

    def load(self) -> Runner:
        runners = {shape: part.plan.load() for shape, part in self.parts.items()}
        layouts, device = (*self.task.inputs, self.task.result), self.device

        def run(_: int, *pointers: int) -> None:
            source, *others, target = map(numpy_view, pointers, layouts)
            uploaded = [from_host(other, device) for other in others]
            addresses = [tensor._pointer for tensor in uploaded]

            def through(pieces: Iterator[Piece], send: Any, receive: Any) -> None:
                memory = device.allocate(self.largest.nbytes)
                for piece in pieces:
                    read, written = source[piece], target[piece]
                    part = self.parts[written.shape]
                    buffers = part.pointers(memory.pointer, addresses)
                    send(read.transpose(part.order), memory.pointer)
                    runners[written.shape].run(device.stream_handle(), *buffers)
                    receive(buffers[len(others) + 1], written)

            def on_a_lane(lane: Lane, pieces: Iterator[Piece]) -> None:
                through(pieces, lane.send, lane.receive)

            if self.by_lanes:
                staging.share_out(device, self.pieces, on_a_lane)
            else:
                through(iter(self.pieces), self._upload, self._download)

        return Runner(run, sum(runner.table_bytes for runner in runners.values()))

    def _upload(self, array: Array, pointer: int) -> None:
        staging.upload(array, pointer, self.device)

    def _download(self, pointer: int, array: Array) -> None:
        staging.download(pointer, array, self.device)


@dataclass(frozen=True)
class _Offloading:
    device: Device

    def __call__(self, operation: Operation, task: Task[Any]) -> tuple[str, Plan]:
        no_data = all(isinstance(layout, Scalar) for layout in task.inputs)
        stays = operation is dispatch.COPY or no_data or not any(x.size for x in task.results)
        if task.device.type != "cpu" or stays or operation.updates:
            return dispatch.plan_task(operation, task)
        if operation.scalars or task.other_results or task.result.ndim != task.inputs[0].ndim:
            whole = _Whole(operation, task, self.device)
            algorithm = f"{whole.plan.algorithm}, offloaded"
            return whole.backend, Plan(algorithm, whole.plan.launches, 0, whole.load)
        trip = _RoundTrip(operation, task, self.device)
        algorithm = f"{trip.largest.plan.algorithm}, offloaded"
        if len(trip.pieces) > 1:
            algorithm += f" in {len(trip.pieces)} pieces"
        return trip.largest.backend, Plan(algorithm, tuple(trip.launches), 0, trip.load)


@contextlib.contextmanager
def offload(device: core.Device | str | None = None) -> Iterator[None]:
    """Within this context, this thread's calls on host arrays run on `device` or the default one.

    They return the kind they were given, honour `out=`, and wait for the result. Large arrays move
    through pinned memory in overlapped pieces, cut along a batch axis, so a batch need not fit on
    the GPU. Calls on GPU arrays are not affected, nor is any call if the device is the CPU.

    >>> with offload():
    ...     fn.fft.fft(np.ones(2))
    array([2.+0.j, 0.+0.j])
    """
    chosen, intercept = as_device(device), dispatch.interceptor.get()
    planning: dispatch.Planning = dispatch.plan_task
    if isinstance(chosen, Device):
        planning, intercept = _Offloading(chosen), intercept or dispatch.execute
    elif chosen.type != "cpu":
        raise ValueError(f"device is {chosen}; offload needs 'cpu', 'cuda' or 'cuda:N'")
    outer_planning, outer = dispatch.planning.set(planning), dispatch.interceptor.set(intercept)
    try:
        yield
    finally:
        dispatch.interceptor.reset(outer)
        dispatch.planning.reset(outer_planning)
