"""Queueing a plan's launches from native code, which walks a table of them.

An entry of the table is a `_Header`, the `_Patch`es of its tensor maps and then of its addresses,
the offset of each parameter, and the bytes of its arguments. The table is only read: a call fills
in a copy of the arguments on its own stack, so any number of threads may run one plan.
"""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from ferrum_numba.backends.cuda.calls import KernelCall
from ferrum_numba.backends.cuda.tensor_maps import MAP_BYTES, TensorMap
from ferrum_numba.backends.runners import Run, pointer_words
from ferrum_numba.jit import native
from ferrum_numba.jit.control import loop, provided, while_loop
from ferrum_numba.jit.extension import (
    Frame,
    Stack,
    builtin,
    bytes_of,
    length_of,
    packed,
    set_word,
    staged,
    status_of,
    word,
)
from ferrum_numba.jit.values import Value, select

if TYPE_CHECKING:
    from ferrum_numba.backends.cuda.driver import Driver

_CONFIG = struct.Struct("7I2QQ")  # CUlaunchConfig: grid, block, shared bytes, stream, attributes
_CONFIG_WORDS, _STREAM_WORD = _CONFIG.size // 8, 4
_ATTRIBUTE = struct.Struct("Q3I52x")  # CUlaunchAttribute
_COOPERATIVE, _CLUSTER_DIMENSION, _PROGRAMMATIC_SERIALIZATION = 2, 4, 6
_BUFFER_POINTER, _BUFFER_SIZE, _END = 1, 2, 0  # of a launch's `extra`


class Entries(NamedTuple):
    """The addresses of the driver's functions."""

    cuCtxGetCurrent: Any
    cuStreamIsCapturing: Any
    cuTensorMapReplaceAddress: Any
    cuLaunchKernelEx: Any


class _Setting(NamedTuple):
    """`context` is the address of a word that holds the device's context."""

    context: Any
    slots: Any
    most_bytes: Any
    most_parameters: Any


class _Header(NamedTuple):
    """Without `parameters`, the arguments are passed as one buffer."""

    entry_bytes: Any
    function: Any
    maps: Any
    patches: Any
    parameters: Any
    argument_bytes: Any


class _Patch(NamedTuple):
    position: Any
    slot: Any
    offset: Any


def _read(record: Any, address: Value) -> tuple[Any, Value]:
    """A named tuple of words, and the address that follows it."""
    count = len(record._fields)
    return record(*(word(address, i) for i in range(count))), address + 8 * count


def _launch(
    entry: Value, driver: Entries, stream: Value, pointers: Value, arguments: Value, places: Value
) -> Value:
    header, template = _read(_Header, entry)
    config, extra = native.stack_memory(_CONFIG.size), Stack(5)
    for position in range(_CONFIG_WORDS):
        set_word(config, position, stream if position == _STREAM_WORD else word(template, position))
    patches, patch_bytes = template + _CONFIG.size, 8 * len(_Patch._fields)
    offsets = patches + patch_bytes * header.patches
    for at in loop(0, header.argument_bytes, 8):
        set_word(arguments + at, 0, word(offsets + at, header.parameters))
    status = native.Variable(staged(0))
    for turn in loop(0, header.patches):
        patch, _ = _read(_Patch, patches + patch_bytes * turn)
        place, address = arguments + patch.position, word(pointers, patch.slot) + patch.offset
        with provided(turn >= header.maps):
            set_word(place, 0, address)
        with provided((turn < header.maps) & (status.get() == 0)):
            status.set(status_of(driver.cuTensorMapReplaceAddress, place, address))
    for turn in loop(0, header.parameters):
        set_word(places, turn, arguments + word(offsets, turn))
    size = entry + 8 * _Header._fields.index("argument_bytes")
    extra.push(_BUFFER_POINTER, arguments, _BUFFER_SIZE, size, _END)
    apart = header.parameters > 0
    given = select(apart, places, 0), select(apart, 0, extra.address)
    with provided(status.get() == 0):
        status.set(status_of(driver.cuLaunchKernelEx, config, header.function, *given))
    return status.get()


def launch_all(frame: Frame) -> None:
    table, wide, fail, prepare = frame.state(4)
    driver, rest = _read(Entries, bytes_of(table))
    setting, first = _read(_Setting, rest)
    frame.make_room(2)
    frame.require(1)
    stream, found = frame.low_bits(word(frame.arguments)), native.stack_memory(16)
    with provided(prepare != frame.none):
        set_word(found, 0, 0)
        set_word(found, 1, 0)
        is_ready = native.Variable(status_of(driver.cuCtxGetCurrent, found) == 0)
        is_ready.set(is_ready.get() & (word(found) == word(setting.context)))
        with provided(is_ready.get() & (stream != 0)):
            failure = status_of(driver.cuStreamIsCapturing, stream, found + 8)
            is_ready.set((failure | word(found, 1)) == 0)
        with provided(~is_ready.get()):
            frame.give(frame.call_on(prepare, frame.arguments, frame.count))
    frame.require(setting.slots + 1)
    pointers = pointer_words(frame, setting.slots, wide)
    arguments = native.stack_memory(setting.most_bytes + 8)
    places = native.stack_memory(8 * setting.most_parameters)
    entry, status = native.Variable(first), native.Variable(staged(0))
    end = bytes_of(table) + length_of(table)
    with frame.without_gil():  # a launch waits when the stream's queue is full
        for _ in while_loop(lambda: (entry.get() < end) & (status.get() == 0)):
            status.set(_launch(entry.get(), driver, stream, pointers, arguments, places))
            entry.set(entry.get() + word(entry.get()))
    with provided(status.get() != 0):
        frame.call(fail, frame.integer(status.get()))
    frame.give(frame.none)


@functools.cache
def _attributes(cluster: int, follows: bool, together: bool) -> tuple[Any, int]:
    wanted = [
        *[(_CLUSTER_DIMENSION, cluster, 1, 1)] * (cluster > 1),
        *[(_PROGRAMMATIC_SERIALIZATION, 1, 0, 0)] * follows,
        *[(_COOPERATIVE, 1, 0, 0)] * together,
    ]
    content = b"".join(_ATTRIBUTE.pack(*attribute) for attribute in wanted)
    return ctypes.create_string_buffer(content), len(wanted)


def _entry(
    call: KernelCall, high_slots: dict[int, int], encode: Callable[[TensorMap], bytes]
) -> bytes:
    maps, start = call.tensor_maps, MAP_BYTES * len(call.tensor_maps)
    arguments = b"".join(map(encode, maps)) + bytes(8 * len(call.buffers)) + call.constants
    positions = [*range(0, start, MAP_BYTES), *range(start, start + 8 * len(call.buffers), 8)]
    patches = [
        _Patch(position, high_slots[slot] if half else slot, offset)
        for position, (slot, offset, half) in zip(positions, call.all_buffers, strict=True)
    ]
    # Only the driver knows the padding before maps, and a graph takes no other cooperative launch.
    offsets = call.parameter_offsets if maps or call.together else []
    attributes, count = _attributes(call.cluster, call.follows, call.together)
    shape = call.blocks, 1, 1, call.threads, 1, 1, call.shared_bytes
    body = _CONFIG.pack(*shape, 0, ctypes.addressof(attributes) if count else 0, count)
    body += packed(*(number for patch in patches for number in patch), *offsets)
    body += arguments + bytes(-len(arguments) % 8)
    size = 8 * len(_Header._fields) + len(body)
    header = _Header(size, call.function, len(maps), len(patches), len(offsets), len(arguments))
    return packed(*header) + body


def launcher(
    calls: Sequence[KernelCall],
    driver: Entries,
    context: ctypes.c_int64,
    encode: Callable[[TensorMap], bytes],
    fail: Callable[[int], NoReturn],
    prepare: Callable[..., None],
) -> Run:
    """`run(stream, *pointers)`, which hands an error's status to `fail`.

    If the `context` is not current or the stream is being captured, it leaves the call to
    `prepare(launch, stream, *pointers)`, where `launch` is a runner that checks neither.
    """
    buffers = [buffer for call in calls for buffer in call.all_buffers]
    slots = 1 + max((buffer.slot for buffer in buffers), default=-1)
    wide = list(dict.fromkeys(buffer.slot for buffer in buffers if buffer.word))
    high_slots = {slot: position for position, slot in enumerate(wide, slots)}
    entries = [_entry(call, high_slots, encode) for call in calls]
    longest = max(map(len, entries), default=0)  # which has a word for each of its parameters
    setting = _Setting(ctypes.addressof(context), slots, longest, longest // 8)
    state = packed(*driver, *setting) + b"".join(entries), (64, *wide), fail
    launch = builtin(launch_all, *state, None)
    return builtin(launch_all, *state, functools.partial(prepare, launch), context)


def prepare_launch(
    driver: Driver, index: int, on_capture: Callable[[], None], launch: Run, *call: int
) -> None:
    """A launcher's `prepare`, once the first three arguments are given."""
    pushed, stream = driver.enter(index), call[0]
    try:
        if stream and driver.is_capturing(stream):
            on_capture()
        launch(*call)
    finally:
        if pushed:
            driver.leave()
