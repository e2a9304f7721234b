"""Every record gives its reference's values, shape and dtype."""

import numpy as np
import pytest

import ferrum_numba as fn
from tests.comparing import on, on_host
from tests.operations.calls import Call, case, exhaustive, usual_calls
from tests.operations.table import OPERATIONS


def samples_in_every_dtype():
    """By default each sample runs once, and the records take the dtypes in turn."""
    for position, operation in enumerate(OPERATIONS):
        dtypes = operation.dtypes
        quick = {(0, dtypes[position % len(dtypes)]), (0, dtypes[1])}
        for index, sample in enumerate(operation.samples):
            for dtype in dtypes:
                call = Call(operation, sample, dtype)
                if dtype == dtypes[0] or (index, dtype) in quick:
                    yield case(call)
                elif index == 0 or dtype == dtypes[1]:
                    yield exhaustive(call)


@pytest.mark.parametrize("call", list(samples_in_every_dtype()))
def test_sample(call, device):
    call.run_and_check(device)


@pytest.mark.parametrize("call", usual_calls())
def test_same_bits_every_time(call, device):
    arrays = [on(device, values) for values in call.inputs()]
    fn.plan_cache.clear()
    first, from_the_cache = (on_host(call(*arrays)).tobytes() for _ in range(2))
    fn.plan_cache.clear()
    assert first == from_the_cache == on_host(call(*arrays)).tobytes()


@pytest.mark.parametrize("batch", [0, 1])
@pytest.mark.parametrize("call", usual_calls())
def test_small_batch(call, batch, device):
    Call(call.operation, call.sample.with_batch(batch)).run_and_check(device)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("call", usual_calls(lambda operation: not operation.hides_non_finite))
def test_a_value_that_is_not_finite_spoils_only_what_depends_on_it(call, value, device):
    data, *others = call.inputs()
    clean = on_host(call(*[on(device, values) for values in (data, *others)]))
    data[1].flat[0] = value
    with np.errstate(invalid="ignore"):
        finite = np.isfinite(call.reference(data, *others))
    result = on_host(call(*[on(device, values) for values in (data, *others)]))
    assert finite[0].all()
    assert not finite[1].all()
    np.testing.assert_array_equal(np.isfinite(result), finite)
    np.testing.assert_array_equal(result[finite], clean[finite])
