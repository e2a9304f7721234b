"""A record's sample in one dtype, with its inputs and its right result."""

import pkgutil
from functools import cached_property

import numpy as np
import pytest

from tests.comparing import assert_close, in_double, noise, on_host
from tests.operations.layouts import Placed, arranged
from tests.operations.table import OPERATIONS


def resolve(name):
    """The public object that a record names. What follows a colon tells two records apart."""
    return pkgutil.resolve_name(f"ferrum_numba:{name.partition(':')[0]}")


class Call:
    def __init__(self, operation, sample=None, dtype=None):
        self.operation = operation
        self.sample, self.dtype = sample or operation.samples[0], dtype or operation.dtypes[0]

    def __repr__(self):
        return f"{self.operation}({self.sample})-{self.dtype}"

    def __call__(self, *arrays, **options):
        return resolve(self.operation.name)(*arrays, **self.sample.options, **options)

    def inputs(self):
        shapes = enumerate(self.sample.shapes)
        return [self._noise(shape, self.dtype, seed) for seed, shape in shapes]

    def _noise(self, shape, dtype, seed):
        return np.asarray(self.operation.domain(noise(shape, dtype, seed)))

    def reference(self, *inputs):
        return self.operation.reference(*inputs, **self.sample.options)

    @cached_property
    def expected(self):
        """The model's own result, for its shape and dtype."""
        return self.reference(*self.inputs())

    def check(self, result, inputs):
        result, model = on_host(result), self.reference(*inputs)
        assert (result.shape, result.dtype) == (model.shape, model.dtype)
        if self.operation.exact:
            assert result.tobytes() == model.tobytes()
        else:
            assert_close(result, self.reference(*map(in_double, inputs)), self._scale(inputs))

    def _scale(self, inputs):
        """How large the result would be if nothing in it cancelled, as in a constant's DST."""
        if not self.expected.size:
            return 0.0
        fresh = [self._noise(array.shape, array.dtype, seed=99) for array in inputs]
        return np.sqrt(np.mean(np.abs(self.reference(*map(in_double, fresh))) ** 2))

    def run_and_check(self, device, layout=arranged):
        placed = [Placed(values, device, layout) for values in self.inputs()]
        result = self(*[each.array for each in placed])
        self.check(result, [each.values for each in placed])
        for each in placed:
            each.assert_unchanged()
        return result


def usual_calls(only=lambda operation: True):
    return [case(Call(each), name=repr(each)) for each in OPERATIONS if only(each)]


def case(call, *others, name=None):
    marks = [] if call.operation.routine else [pytest.mark.exhaustive]
    return pytest.param(call, *others, id=name or repr(call), marks=marks)


def exhaustive(call):
    return pytest.param(call, id=repr(call), marks=pytest.mark.exhaustive)


def other_calls(only=lambda operation: True):
    """Every other sample, in the first dtype."""
    return [
        exhaustive(Call(operation, sample))
        for operation in filter(only, OPERATIONS)
        for sample in operation.samples[1:]
    ]
