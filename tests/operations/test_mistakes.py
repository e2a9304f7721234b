"""Bad input raises the model's exception, with a message that says what was wrong."""

import numpy as np
import pytest

from tests.operations.calls import Call, usual_calls
from tests.operations.table import OPERATIONS

MISTAKES = [
    pytest.param(call, mistake, id=repr(call))
    for operation in OPERATIONS
    for mistake in operation.mistakes
    if (call := Call(operation, mistake.sample, mistake.dtype))
]


@pytest.mark.parametrize(("call", "mistake"), MISTAKES)
def test_mistake(call, mistake, device):
    with pytest.raises(mistake.exception, match=mistake.message):
        call.on(device, call.inputs())
    if not mistake.only_ours:
        with pytest.raises(mistake.exception):
            call.reference(*call.inputs())


@pytest.mark.parametrize("dtype", ["U1", "datetime64[s]"])
@pytest.mark.parametrize("call", usual_calls(lambda call: call.arrays and not call.operation.exact))
def test_data_that_is_not_numbers(call, dtype):
    data, *others = call.inputs()
    with pytest.raises(TypeError, match="dtype"):
        call(np.zeros(data.shape, dtype), *others)
