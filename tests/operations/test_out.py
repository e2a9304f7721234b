"""`out=` is returned, may have any layout, and may overlap an input."""

import itertools

import numpy as np
import pytest

import ferrum_numba as fn
from tests.comparing import on
from tests.operations.calls import other_calls, takes_out, usual_calls, write_into
from tests.operations.layouts import BROADCASTS, LAYOUTS, poison, poisoned

USUAL, OTHERS = usual_calls(takes_out), other_calls(takes_out)


def check_out(call, layout, device):
    inputs = call.inputs()
    outs = [poisoned(like, device, LAYOUTS[layout]) for like in call.expected]
    write_into([out.array for out in outs], call, [on(device, values) for values in inputs])
    call.check_each([out.read() for out in outs], inputs)
    for out in outs:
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
    inputs, layout = call.inputs(), LAYOUTS["reversed" if overlap == "reversed" else "contiguous"]
    for position, (which, like) in itertools.product(range(len(inputs)), enumerate(call.expected)):
        strides, offset = layout(like.shape, like.dtype)
        offset += 2 * like.itemsize if overlap == "shifted" else 0
        placed = call.placed(device, room=like.nbytes)
        outs = [on(device, poison(each)) for each in call.expected]
        outs[which] = placed[position].view(like.shape, like.dtype, strides, offset)
        write_into(outs, call, [each.array for each in placed])
        outs[which] = placed[position].read(outs[which], offset)
        call.check_each(outs, inputs)


@pytest.mark.parametrize("call", USUAL)
def test_out_in_the_other_byte_order(call):
    inputs = call.inputs()
    outs = [poison(like).view(like.dtype.newbyteorder()) for like in call.expected]
    write_into(outs, call, inputs)
    call.check_each([out.astype(out.dtype.newbyteorder()) for out in outs], inputs)


def unfit_outs(like, device):
    elsewhere = next(other for other in fn.devices() if other.type != device.type)
    wrong = like[1:] if like.ndim else np.empty(2, like.dtype)
    yield poisoned(wrong, device), ValueError, "out has shape"
    yield poisoned(like, elsewhere), ValueError, f"out is on {elsewhere}"
    if like.dtype != bool:
        yield poisoned(np.empty(like.shape, bool), device), TypeError, "out has dtype bool"
    if like.ndim:
        yield poisoned(like, device, BROADCASTS["broadcast"]), ValueError, "elements overlap"


@pytest.mark.parametrize("call", USUAL)
def test_an_unfit_out_is_refused_and_left_alone(call, device):
    arrays = [on(device, values) for values in call.inputs()]
    *fit, last = call.expected
    for unfit, exception, message in unfit_outs(last, device):
        outs = [*(poisoned(like, device) for like in fit), unfit]
        with pytest.raises(exception, match=message):
            write_into([out.array for out in outs], call, arrays)
        for out in outs:
            out.assert_unchanged()


@pytest.mark.parametrize("call", USUAL)
def test_out_must_be_a_writable_array(call):
    outs = [poison(like) for like in call.expected]
    write_into(outs, call, call.inputs())  # so that the refusal does not rest on a missing plan
    outs[0].flags.writeable = False
    with pytest.raises(ValueError, match="out is read-only"):
        write_into(outs, call, call.inputs())
    with pytest.raises(TypeError, match="out must be an array"):
        write_into([out.tolist() for out in outs], call, call.inputs())
