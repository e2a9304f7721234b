"""`out=` is returned, may have any layout, and may overlap an input."""

import numpy as np
import pytest

import ferrum_numba as fn
from tests.comparing import on
from tests.operations.calls import other_calls, usual_calls
from tests.operations.layouts import BROADCASTS, LAYOUTS, Placed, arranged, poisoned


def takes_out(operation):
    return operation.takes_out


USUAL, OTHERS = usual_calls(takes_out), other_calls(takes_out)


def check_out(call, layout, device):
    inputs, out = call.inputs(), poisoned(call.expected, device, LAYOUTS[layout])
    assert call(*[on(device, values) for values in inputs], out=out.array) is out.array
    call.check(out.read(), inputs)
    out.assert_surroundings_unchanged()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("call", USUAL)
def test_out(call, layout, device):
    check_out(call, layout, device)


@pytest.mark.parametrize("call", OTHERS)
def test_out_for_another_sample(call, device):
    check_out(call, "gaps", device)


@pytest.mark.parametrize("overlap", ["same-start", "shifted", "reversed"])
@pytest.mark.parametrize("call", USUAL + OTHERS)
def test_out_overlapping_an_input(call, overlap, device):
    """With the same start, `out` is exactly the input wherever their shapes and dtypes agree."""
    shape, dtype = call.expected.shape, call.expected.dtype
    strides, offset = LAYOUTS["reversed" if overlap == "reversed" else "contiguous"](shape, dtype)
    offset += 2 * dtype.itemsize if overlap == "shifted" else 0
    inputs = call.inputs()
    for position in range(len(inputs)):
        placed = [Placed(x, device, arranged, room=call.expected.nbytes) for x in inputs]
        out = placed[position].view(shape, dtype, strides, offset)
        assert call(*[each.array for each in placed], out=out) is out
        call.check(placed[position].read(out, offset), inputs)


@pytest.mark.parametrize("call", USUAL)
def test_out_in_the_other_byte_order(call):
    inputs = call.inputs()
    out = np.full(call.expected.shape, np.nan, call.expected.dtype.newbyteorder())
    assert call(*inputs, out=out) is out
    call.check(out.astype(call.expected.dtype), inputs)


@pytest.mark.parametrize("call", USUAL)
def test_an_unfit_out_is_refused_and_left_alone(call, device):
    arrays, like = [on(device, values) for values in call.inputs()], call.expected
    elsewhere = next(other for other in fn.devices() if other.type != device.type)
    for out, exception, message in [
        (poisoned(like[1:], device), ValueError, "out has shape"),
        *[(poisoned(np.empty(like.shape, bool), device), TypeError, "out has dtype bool")]
        * (like.dtype != bool),
        (poisoned(like, device, BROADCASTS["broadcast"]), ValueError, "elements overlap"),
        (poisoned(like, elsewhere), ValueError, f"out is on {elsewhere}"),
    ]:
        with pytest.raises(exception, match=message):
            call(*arrays, out=out.array)
        out.assert_unchanged()


@pytest.mark.parametrize("call", USUAL)
def test_out_must_be_a_writable_array(call):
    frozen = np.empty_like(call.expected)
    call(*call.inputs(), out=frozen)  # so that the refusal does not rest on a missing plan
    frozen.flags.writeable = False
    with pytest.raises(ValueError, match="out is read-only"):
        call(*call.inputs(), out=frozen)
    with pytest.raises(TypeError, match="out must be an array"):
        call(*call.inputs(), out=frozen.tolist())
