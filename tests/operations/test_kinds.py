"""Every record takes each library's arrays, and returns the same kind on the same device."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest

import ferrum_numba as fn
from ferrum_numba.tensor.windows import strided
from tests.comparing import on_host
from tests.operations.calls import is_array, leaves, other_calls, takes_out, usual_calls, write_into
from tests.operations.layouts import poison

NARROWINGS = {"int64": "int32", "uint64": "uint32", "float64": "float32", "complex128": "complex64"}


class Kind(NamedTuple):
    make: Callable
    read: Callable
    mutable: bool = True
    narrows: bool = False  # it holds every number in 32 bits


def read_only_kind():
    def make(values):
        return np.frombuffer(values.tobytes(), values.dtype).reshape(values.shape)

    return Kind(make, np.asarray, mutable=False)


def tensor_kind(device):
    return Kind(lambda values: fn.asarray(values, device=device), fn.Tensor.numpy)


def torch_kind(device):
    torch = pytest.importorskip("torch")
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("PyTorch is a CPU build")
    return Kind(lambda values: torch.from_numpy(values).to(device), lambda x: x.cpu().numpy())


def cupy_kind():
    cupy = pytest.importorskip("cupy")
    return Kind(cupy.asarray, cupy.asnumpy)


def numba_kind():
    from numba import cuda

    return Kind(cuda.to_device, lambda array: array.copy_to_host())


def jax_kind(platform):
    jax = pytest.importorskip("jax")
    if platform == "gpu" and jax.default_backend() != "gpu":
        pytest.skip("JAX is a CPU build")
    device = jax.devices(platform)[0]

    return Kind(lambda values: jax.device_put(values, device), np.asarray, False, narrows=True)


def on_a_real_gpu(name, *loader):
    return pytest.param(loader, id=name, marks=pytest.mark.gpu)


@pytest.fixture(
    params=[
        pytest.param((read_only_kind,), id="read-only"),
        pytest.param((tensor_kind, "cpu"), id="tensor-cpu"),
        pytest.param((tensor_kind, "cuda"), id="tensor-cuda"),
        pytest.param((torch_kind, "cpu"), id="torch-cpu"),
        pytest.param((jax_kind, "cpu"), id="jax-cpu"),
        on_a_real_gpu("torch-cuda", torch_kind, "cuda"),
        on_a_real_gpu("cupy", cupy_kind),
        on_a_real_gpu("numba", numba_kind),
        on_a_real_gpu("jax-gpu", jax_kind, "gpu"),
    ]
)
def kind(request):
    load, *arguments = request.param
    return load(*arguments)


def fits_32_bits(values):
    narrowed = values.astype(NARROWINGS.get(values.dtype.name, values.dtype))
    return narrowed.astype(values.dtype).tobytes() == values.tobytes()


def check_kind(call, result, like):
    for ours, model in zip(leaves(result), call.expected, strict=True):
        if is_array(model):
            found = np.ndarray if isinstance(ours, np.generic) else type(ours)
            assert found is (call.operation.returns or type(like))
            if not call.operation.returns:
                assert getattr(ours, "device", None) == getattr(like, "device", None)


def check_views(call, result, arrays, inputs):
    """A view with no negative stride, which every library can express, is at the same offset."""
    for ours, model in zip(leaves(result), leaves(call.reference(*inputs)), strict=True):
        for array, values in zip(arrays, inputs, strict=True):
            is_view = is_array(model) and np.may_share_memory(model, values)
            if is_view and min((0, *model.strides)) == 0:
                offset = strided(ours)._pointer - strided(array)._pointer
                assert offset == model.ctypes.data - values.ctypes.data


@pytest.mark.parametrize("call", usual_calls() + other_calls())
def test_kind(call, kind):
    def read(array, like):
        values = on_host(array) if call.operation.returns else np.asarray(kind.read(array))
        narrowed = kind.narrows and values.dtype.name == NARROWINGS.get(like.dtype.name)
        return values.astype(like.dtype) if narrowed else values

    inputs = call.inputs()
    if kind.narrows and not all(map(fits_32_bits, filter(is_array, [*inputs, *call.expected]))):
        pytest.skip("this kind cannot hold the values")
    for _ in range(2):  # the second call finds its plan, and takes a shorter way
        arrays = [kind.make(values) for values in call.spare(inputs)]
        if call.writes and not kind.mutable:
            with pytest.raises(ValueError, match=r"is (read-only|immutable)"):
                call(*arrays)
            return
        result = call(*arrays)
        check_kind(call, result, arrays[0])
        call.check(result, inputs, read)
        if kind.mutable and not call.writes and not call.operation.returns:
            check_views(call, result, arrays, inputs)
    if takes_out(call):
        outs = [kind.make(poison(like)) for like in call.expected]
        if kind.mutable:
            write_into(outs, call, arrays)
            call.check_each(outs, inputs, read)
        else:
            with pytest.raises(ValueError, match=r"out is (read-only|immutable)"):
                write_into(outs, call, arrays)


@pytest.mark.parametrize("call", usual_calls(lambda call: call.arrays and not call.writes))
def test_lists(call):
    inputs = [np.array(values.tolist()) for values in call.inputs()]
    result = call(*[values.tolist() for values in inputs])
    check_kind(call, result, inputs[0])
    call.check(result, inputs)


@pytest.mark.parametrize("call", usual_calls())
def test_offloaded(call, gpu):
    inputs = call.inputs()
    with fn.offload(gpu):
        result = call(*call.spare(inputs))
    check_kind(call, result, inputs[0])
    call.check(result, inputs)


@pytest.mark.parametrize("call", usual_calls(lambda call: len(call.arrays) > 1))
def test_arrays_on_two_devices_are_refused_or_uploaded(call, gpu):
    """Indices and values may be on the host. Nothing comes back to it unasked."""
    inputs = call.inputs()
    for moved in range(len(inputs)):
        arrays = call.spare(inputs)
        arrays[moved] = fn.asarray(arrays[moved], device=gpu)
        try:
            result = call(*arrays)
        except ValueError as refusal:
            assert "is on c" in str(refusal)  # noqa: PT017  (a result is as good)
        else:
            call.check(result, inputs)
            made = [each for each in leaves(result) if hasattr(each, "shape")]
            assert not made or any(each.device is gpu for each in made)
