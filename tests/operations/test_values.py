"""Every record gives its reference's values, shape and dtype."""

import numpy as np
import pytest

import ferrum_numba as fn
from tests.comparing import on_host
from tests.operations.calls import Call, case, exhaustive, leaves, usual_calls
from tests.operations.table import OPERATIONS


def samples_in_every_dtype():
    """By default each sample runs once, and the records take the dtypes in turn."""
    for position, operation in enumerate(OPERATIONS):
        dtypes = operation.dtypes
        second = dtypes[:2][-1]
        quick = {(0, dtypes[position % len(dtypes)]), (0, second)}
        for index, sample in enumerate(operation.samples):
            for dtype in dtypes:
                call = Call(operation, sample, dtype)
                if dtype == dtypes[0] or (index, dtype) in quick:
                    yield case(call)
                elif index == 0 or dtype == second:
                    yield exhaustive(call)


@pytest.mark.parametrize("call", list(samples_in_every_dtype()))
def test_sample(call, device):
    call.run_and_check(device)


@pytest.mark.parametrize("operation", [each for each in OPERATIONS if not each.routine], ids=repr)
def test_what_it_adds_to_a_shared_engine(operation):
    """That is the same code on every device, so by default it runs on the CPU."""
    for sample in operation.samples:
        Call(operation, sample).run_and_check(fn.devices()[-1])


def arrays_from(call, device, inputs):
    pairs = zip(leaves(call.on(device, inputs)), leaves(call.reference(*inputs)), strict=True)
    return [(np.asarray(on_host(ours)), model) for ours, model in pairs if model is not None]


@pytest.mark.parametrize("call", usual_calls(lambda call: True))
def test_same_bits_every_time(call, device):
    def bits():
        return [ours.tobytes() for ours, _ in arrays_from(call, device, call.inputs())]

    fn.plan_cache.clear()
    first, from_the_cache = bits(), bits()
    fn.plan_cache.clear()
    assert first == from_the_cache == bits()


@pytest.mark.parametrize("size", [0, 1])
@pytest.mark.parametrize("call", usual_calls())
def test_short_first_axis(call, size, device):
    """Mostly a batch. Where the model refuses such an array, so must we."""
    short = Call(call.operation, call.sample.resized(size))
    try:
        short.reference(*short.inputs())
    except (IndexError, ValueError) as refusal:
        with pytest.raises(type(refusal)):
            short.on(device, short.inputs())
    else:
        short.run_and_check(device)


def shows_non_finite(call):
    takes_floats = call.arrays and "int" not in (call.arrays[0].dtype or call.dtype)
    return takes_floats and not call.operation.hides_non_finite


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("call", usual_calls(shows_non_finite))
def test_a_value_that_is_not_finite_spoils_only_what_depends_on_it(call, value, device):
    inputs = call.inputs()
    clean = arrays_from(call, device, inputs)
    inputs[0][1:].flat[0] = value
    with np.errstate(invalid="ignore"):
        spoiled = arrays_from(call, device, inputs)
    if call.operation.exact:
        for ours, model in spoiled:
            np.testing.assert_array_equal(ours, model)
        return
    assert not all(np.isfinite(model).all() for _, model in spoiled)
    for (ours, model), (before, _) in zip(spoiled, clean, strict=True):
        finite = np.isfinite(model)
        np.testing.assert_array_equal(np.isfinite(ours), finite)
        np.testing.assert_array_equal(ours[finite], before[finite])
