"""Running a test's own kernel through the library's launch path."""

import hashlib
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numba import from_dtype, types
from numba.cuda.extending import intrinsic

import ferrum_numba as fn
from ferrum_numba.backends.cuda.launch import Buffer, Launch, Resources, gpu_plan
from ferrum_numba.jit.gpu import cuda, unrolled

_SLOTS = 4


def _describe(thing):
    """A function's file, place and captured values: the disk cache knows only the package."""
    if not inspect.isfunction(thing):
        return repr(thing)
    code = thing.__code__
    source = hashlib.sha256(Path(code.co_filename).read_bytes()).hexdigest()
    captured = [_describe(cell.cell_contents) for cell in thing.__closure__ or ()]
    return f"{source} {next(code.co_lines())} {list(code.co_positions())[-1]} {captured}"


@dataclass(frozen=True)
class SmallKernel:
    description: str
    dtypes: tuple
    resources: Resources
    staged: bool
    body: Callable = field(repr=False, compare=False)

    def build(self):
        count, body = len(self.dtypes), self.body
        if self.staged:

            @unrolled
            def staged(*arguments) -> None:
                body(*arguments[: count + 1])

            @cuda.jit
            def staged_kernel(a, b, c, d, constants):
                staged(cuda.shared.array(0, np.uint8), a, b, c, d)

            return staged_kernel

        kind = types.Tuple([types.CPointer(from_dtype(dtype)) for dtype in self.dtypes])
        device_function = cuda.jit(body)

        @intrinsic
        def pointers(typing_context, addresses):
            def generate(context, builder, signature, arguments):
                items = [
                    builder.inttoptr(
                        builder.extract_value(arguments[0], i), context.get_value_type(t)
                    )
                    for i, t in enumerate(kind)
                ]
                return context.make_tuple(builder, kind, items)

            return kind(addresses), generate

        @cuda.jit
        def kernel(a, b, c, d, constants):
            device_function(*pointers((a, b, c, d)))

        return kernel


def launch_of(body, dtypes, *, blocks=1, threads=32, staged=False, tensor_maps=(), **needs):
    """An ordinary `body` takes a typed pointer for each array.

    A `staged` one takes the addresses of its dynamic shared memory and of each array.
    """
    resources = Resources(threads, **needs)
    kernel = SmallKernel(_describe(body), tuple(dtypes), resources, staged, body)
    buffers = tuple(Buffer(slot % len(dtypes)) for slot in range(_SLOTS))
    return Launch(kernel, blocks, buffers, (), tensor_maps=tuple(tensor_maps))


def load(device, body, dtypes, **shape):
    """A function of the arrays' addresses that queues the kernel on the current stream."""
    runner = gpu_plan(device, "test", [launch_of(body, dtypes, **shape)]).load()
    return lambda *addresses: runner.run(device.stream_handle(), *addresses)


def address_of(tensor):
    return tensor._pointer


def run(device, body, *arrays, **shape):
    """Copy the arrays to the GPU, run the kernel, and return the last array."""
    tensors = [fn.asarray(array, device=device) for array in arrays]
    queue = load(device, body, [array.dtype for array in arrays], **shape)
    queue(*map(address_of, tensors))
    return tensors[-1].numpy()
