"""Every record takes each library's arrays, and returns the same kind on the same device."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest

import ferrum_numba as fn
from tests.operations.calls import usual_calls


class Kind(NamedTuple):
    make: Callable
    read: Callable
    mutable: bool = True
    narrows: bool = False  # it holds indices and counts in 32 bits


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


@pytest.mark.parametrize("call", usual_calls())
def test_kind(call, kind):
    inputs = call.inputs()
    arrays = [kind.make(values) for values in inputs]
    for _ in range(2):  # the second call finds its plan, and takes a shorter way
        result = call(*arrays)
        assert type(result) is type(arrays[0])
        assert getattr(result, "device", None) == getattr(arrays[0], "device", None)
        widened = np.int64 if kind.narrows and call.expected.dtype == np.int64 else None
        call.check(np.asarray(kind.read(result), widened), inputs)
    if call.operation.takes_out:
        out = kind.make(np.full(call.expected.shape, np.nan, call.expected.dtype))
        if kind.mutable:
            assert call(*arrays, out=out) is out
            call.check(kind.read(out), inputs)
        else:
            with pytest.raises(ValueError, match=r"out is (read-only|immutable)"):
                call(*arrays, out=out)


@pytest.mark.parametrize("call", usual_calls())
def test_lists(call):
    inputs = [np.array(values.tolist()) for values in call.inputs()]
    result = call(*[values.tolist() for values in inputs])
    assert type(result) is np.ndarray
    call.check(result, inputs)
