"""Every record on inputs that its samples lack: lazy flags, half precision, and empty axes."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

import ferrum_numba as fn
from tests.comparing import in_double, on_host
from tests.operations.calls import Call, exhaustive, is_array, leaves
from tests.operations.records import Sample
from tests.operations.table import OPERATIONS

CPU = fn.devices()[-1]
CALLS = [call for call in map(Call, OPERATIONS) if call.arrays]
REFUSALS = TypeError, ValueError, RuntimeError, IndexError


def in_first_dtype_of(kind):
    for call in CALLS:
        dtypes = (each for each in call.operation.dtypes if each.startswith(kind))
        if dtype := next(dtypes, None):
            yield Call(call.operation, dtype=dtype)


@pytest.mark.parametrize(
    "call", [exhaustive(call) for kind in ("float", "complex") for call in in_first_dtype_of(kind)]
)
def test_pytorch_lazy_flags(call):
    torch = pytest.importorskip("torch")

    def flagged(values):
        if values.dtype.kind == "c":
            return torch.from_numpy(np.array(values.conj())).conj()
        if values.dtype.kind == "f":
            return torch._neg_view(torch.from_numpy(np.array(-values)))
        return torch.from_numpy(values.copy())

    def read(array, like):
        is_torch = isinstance(array, torch.Tensor)
        return array.resolve_conj().resolve_neg().numpy() if is_torch else fn.asnumpy(array)

    inputs = call.inputs()
    call.check(call(*map(flagged, inputs)), inputs, read)


@pytest.mark.parametrize(
    "call",
    [
        exhaustive(Call(call.operation, dtype=half))
        for call in in_first_dtype_of("float")
        for half in ("float16", "bfloat16")
        if half not in call.operation.dtypes and not call.operation.exact
    ],
)
def test_half_precision_is_refused_or_right(call):
    """Where the model has no such dtype, or another result's dtype for it."""
    inputs = call.inputs()
    try:
        results = leaves(call.on(CPU, inputs))
    except REFUSALS as refusal:
        assert call.dtype in str(refusal)  # noqa: PT017  (a result is as good)
        return
    eps = float(ml_dtypes.finfo(inputs[0].dtype if not call.arrays[0].dtype else "f2").eps)
    for ours, exact in zip(results, call._precise(inputs), strict=True):
        if is_array(exact) and exact.size:
            error = np.abs(in_double(np.asarray(on_host(ours))) - exact).max()
            assert error <= 4 * eps * np.abs(exact).max()


def with_an_empty_axis(call):
    """`test_values.py` empties the first."""
    first = call.arrays[0].shape[:1]
    for size in sorted({size for array in call.arrays for size in array.shape} - {*first}):
        arguments, options = call.sample.holding(
            replace(array, shape=tuple(0 if each == size else each for each in array.shape))
            for array in call.arrays
        )
        yield Call(call.operation, Sample(*arguments, **options))


def check_pytorch_refuses(call, inputs):
    """The references of `dnn` take more than their model does. Our additions have none."""
    torch = pytest.importorskip("torch")
    if model := getattr(torch.nn.functional, call.operation.name[4:].partition(":")[0], None):
        arguments, options = call.sample.holding(map(torch.from_numpy, inputs))
        with pytest.raises(REFUSALS):
            model(*arguments, **options)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "call", [exhaustive(each) for call in CALLS for each in with_an_empty_axis(call)]
)
def test_an_empty_axis(call, device):
    try:
        inputs, models = call.inputs(), call.expected
    except Exception:
        pytest.skip("the reference, or the sample's domain, has no such case")
    try:
        results = leaves(call.on(device, inputs))
    except (RuntimeError, ValueError):
        if not call.operation.name.startswith("dnn."):
            raise
        return check_pytorch_refuses(call, inputs)
    for ours, model in zip(results, models, strict=True):
        if is_array(model):  # a mean of nothing is NaN, which `call.check` never passes
            np.testing.assert_allclose(on_host(ours), model, rtol=1e-4, atol=1e-5, strict=True)
