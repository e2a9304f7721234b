"""Layout changes nothing but rounding, and inputs are never written."""

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from tests.comparing import on_host
from tests.operations.calls import Call, other_calls, takes_out, usual_calls, write_into
from tests.operations.layouts import BROADCASTS, LAYOUTS, Placed, any_layout, poisoned
from tests.operations.table import OPERATIONS

VIEWS = {name: layout for name, layout in (LAYOUTS | BROADCASTS).items() if name != "contiguous"}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("call", usual_calls())
def test_view(call, view, device):
    call.run_and_check(device, VIEWS[view])


@pytest.mark.parametrize("view", ["transposed", "reversed", "broadcast", "misaligned"])
@pytest.mark.parametrize("call", other_calls())
def test_view_of_another_sample(call, view, device):
    call.run_and_check(device, VIEWS[view])


def in_native_order(array):
    return array.astype(array.dtype.newbyteorder("="))


@pytest.mark.parametrize("call", usual_calls())
def test_other_byte_order(call):
    inputs = call.inputs()
    swapped = [values.astype(values.dtype.newbyteorder()) for values in inputs]
    call.check(call(*swapped), inputs, lambda result, like: in_native_order(on_host(result)))
    for before, after, array in zip(inputs, swapped, call.arrays, strict=True):
        assert array.written or before.tobytes() == in_native_order(after).tobytes()


def check_a_drawn_call(data, operation, device):
    sample = data.draw(operation.draws, label="sample")
    call = Call(operation, sample, data.draw(st.sampled_from(operation.dtypes), label="dtype"))
    placed = [
        Placed(x, device, data.draw(any_layout(x.ndim, writable=not array.may_repeat)))
        for x, array in zip(call.inputs(), call.arrays, strict=True)
    ]
    arrays = [each.array for each in placed]
    if takes_out(call) and data.draw(st.booleans(), label="out"):
        outs = [poisoned(x, device, data.draw(any_layout(x.ndim, True))) for x in call.expected]
        write_into([out.array for out in outs], call, arrays)
        call.check_each([out.read() for out in outs], [each.values for each in placed])
        call.check_unchanged(placed)
        for out in outs:
            out.assert_surroundings_unchanged()
    else:
        call.check_placed(call(*arrays, device=device), placed, device)


@settings(max_examples=25)
@given(st.data(), st.sampled_from([each for each in OPERATIONS if each.routine]))
def test_drawn_shapes_axes_and_strides(device, data, operation):
    check_a_drawn_call(data, operation, device)


@pytest.mark.exhaustive
@pytest.mark.parametrize("operation", OPERATIONS, ids=repr)
def test_more_drawn_calls(operation, device):
    @seed(operation.name)
    @settings(max_examples=10)
    @given(st.data())
    def check(data):
        check_a_drawn_call(data, operation, device)

    check()
