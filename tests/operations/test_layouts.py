"""Layout changes nothing but rounding, and inputs are never written."""

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from tests.operations.calls import Call, other_calls, usual_calls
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


@pytest.mark.parametrize("call", usual_calls())
def test_other_byte_order(call):
    inputs = call.inputs()
    swapped = [values.astype(values.dtype.newbyteorder()) for values in inputs]
    call.check(call(*swapped), inputs)
    assert all((before == after).all() for before, after in zip(inputs, swapped, strict=True))


def check_a_drawn_call(data, operation, device):
    sample = data.draw(operation.draws, label="sample")
    call = Call(operation, sample, data.draw(st.sampled_from(operation.dtypes), label="dtype"))
    placed = [Placed(x, device, data.draw(any_layout(x.ndim))) for x in call.inputs()]
    arrays = [each.array for each in placed]
    if operation.takes_out and data.draw(st.booleans(), label="out"):
        out = poisoned(call.expected, device, data.draw(any_layout(call.expected.ndim, True)))
        call(*arrays, out=out.array)
        out.assert_surroundings_unchanged()
        result = out.read()
    else:
        result = call(*arrays)
    call.check(result, [each.values for each in placed])
    for each in placed:
        each.assert_unchanged()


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
