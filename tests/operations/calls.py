"""A record's sample in one dtype, with its inputs and its right results."""

from functools import cached_property

import numpy as np
import pytest

import ferrum_numba as fn
from ferrum_numba.core.dtypes import dtype_named
from tests.comparing import assert_close, in_double, noise, on, on_host
from tests.operations.layouts import Placed, arranged
from tests.operations.table import OPERATIONS


def leaves(result):
    """The one result, or each of several."""
    if isinstance(result, tuple | list):
        return [leaf for each in result for leaf in leaves(each)]
    return [result]


def is_array(model):
    return isinstance(model, np.ndarray | np.generic)


def _outline(result):
    if not isinstance(result, tuple | list):
        return None
    return isinstance(result, list), getattr(result, "_fields", ()), [*map(_outline, result)]


def _read(array, like):
    return on_host(array)


class Call:
    """Its methods take a flat list of arrays, one for each `Array` of the sample."""

    def __init__(self, operation, sample=None, dtype=None):
        self.operation = operation
        self.sample, self.dtype = sample or operation.samples[0], dtype or operation.dtypes[0]
        self.arrays = self.sample.arrays
        self.writes = any(array.written for array in self.arrays)

    def __repr__(self):
        return f"{self.operation}({self.sample})-{self.dtype}"

    def _apply(self, function, arrays, **extra):
        arguments, options = self.sample.holding(arrays)
        if not self.arrays and self.dtype:
            extra["dtype"] = dtype_named(self.dtype)
        result = function(*arguments, **options, **extra)
        written = [x for x, array in zip(arrays, self.arrays, strict=True) if array.written]
        return (result, *written) if written else result

    def __call__(self, *arrays, device=None, **options):
        """The function's result; then, if it writes to arguments, those."""
        place = {} if self.arrays else {"device": device}
        return self._apply(self.operation.function, arrays, **place, **options)

    def on(self, device, inputs, **options):
        return self(
            *[on(device, values) for values in self.spare(inputs)], device=device, **options
        )

    def reference(self, *inputs):
        return self._apply(self.operation.reference, self.spare(inputs))

    def spare(self, inputs):
        """With copies of those that a call writes to."""
        pairs = zip(inputs, self.arrays, strict=True)
        return [values.copy() if array.written else values for values, array in pairs]

    def inputs(self, seed=0):
        return [self._noise(array, seed + index) for index, array in enumerate(self.arrays)]

    def _noise(self, array, seed):
        values = noise(array.shape, array.dtype or self.dtype, seed)
        domain = array.domain or (np.asarray if array.dtype else self.operation.domain)
        return np.array(domain(values), values.dtype, order="C")

    def placed(self, device, layout=arranged, room=0):
        """The inputs in this layout, but for those that it would wrongly broadcast."""
        return [
            Placed(values, device, self._fitting(layout, values, array), room)
            for values, array in zip(self.inputs(), self.arrays, strict=True)
        ]

    @staticmethod
    def _fitting(layout, values, array):
        repeats = 0 in layout(values.shape, values.dtype)[0]
        return arranged if repeats and not array.may_repeat else layout

    @cached_property
    def expected(self):
        """The model's own results, for their shapes and dtypes."""
        return leaves(self.reference(*self.inputs()))

    def _precise(self, inputs):
        """The results from inputs in double precision. Indices and masks stay as they are."""
        widened = [
            values if array.dtype and values.dtype.kind in "biu" else in_double(values)
            for values, array in zip(inputs, self.arrays, strict=True)
        ]
        if self.arrays:
            return leaves(self.reference(*widened))
        return leaves(self.operation.reference(*self.sample.arguments, **self.sample.options))

    def _scale(self, position):
        """How large a result would be if nothing in it cancelled, as in a constant's DST."""
        seeds = range(99, 99 + 16 * (1 if self.expected[position].size >= 8 else 8), 16)
        fresh = np.concatenate([self._precise(self.inputs(s))[position].ravel() for s in seeds])
        return np.sqrt(np.mean(np.abs(fresh) ** 2)) if fresh.size else 0.0

    def check(self, result, inputs, read=_read):
        models = self.reference(*inputs)
        assert _outline(result) == _outline(models)
        self.check_each(leaves(result), inputs, read)

    def check_each(self, results, inputs, read=_read):
        models = leaves(self.reference(*inputs))
        for position, (result, model) in enumerate(zip(results, models, strict=True)):
            if not is_array(model):
                assert (type(result), result) == (type(model), model)
                continue
            result = read(result, model)
            assert (result.shape, result.dtype) == (model.shape, model.dtype)
            if self.operation.exact or model.dtype.kind in "biu":
                assert result.tobytes() == model.tobytes(), f"{result} should be {model}"
            elif model.size:
                arguments, options = self.sample.holding(inputs)
                terms = self.operation.terms(*arguments, **options)
                precise = self._precise(inputs)[position]
                assert_close(result, precise, self._scale(position), terms)

    def check_placed(self, result, placed, device):
        """The results' values, device and memory, and that nothing else was written."""
        inputs = [each.values for each in placed]
        self.check(result, inputs)
        models = leaves(self.reference(*inputs))
        for ours, model in zip(leaves(result), models, strict=True):
            if isinstance(ours, fn.Tensor) and (not self.arrays or not self.operation.returns):
                assert ours.device is device
            if isinstance(model, np.ndarray) and model.size and not self.writes:
                views = [np.may_share_memory(model, each.original) for each in placed]
                if not self.operation.returns:
                    assert [each.holds(ours) for each in placed] == views, "a view or a copy"
                writable = ours._writable if isinstance(ours, fn.Tensor) else ours.flags.writeable
                assert not model.ndim or writable == model.flags.writeable
        self.check_unchanged(placed)

    def check_unchanged(self, placed):
        for each, array in zip(placed, self.arrays, strict=True):
            each.assert_surroundings_unchanged() if array.written else each.assert_unchanged()

    def run_and_check(self, device, layout=arranged):
        placed = self.placed(device, layout)
        self.check_placed(self(*[each.array for each in placed], device=device), placed, device)


def has_arrays(call):
    return bool(call.arrays)


def takes_out(call):
    return call.operation.takes_out and not call.writes


def write_into(outs, call, arrays):
    """Several results take a tuple, and so does a list of one."""
    several = len(outs) > 1 or isinstance(call.reference(*call.inputs()), list)
    result = call(*arrays, out=tuple(outs) if several else outs[0])
    assert all(each is out for each, out in zip(leaves(result), outs, strict=True))


def usual_calls(only=has_arrays):
    calls = filter(only, map(Call, OPERATIONS))
    return [case(call, name=repr(call.operation)) for call in calls]


def case(call, name=None):
    marks = [] if call.operation.routine else [pytest.mark.exhaustive]
    return pytest.param(call, id=name or repr(call), marks=marks)


def exhaustive(call):
    return pytest.param(call, id=repr(call), marks=pytest.mark.exhaustive)


def other_calls(only=has_arrays):
    """Every other sample, in the first dtype."""
    calls = (Call(each, sample) for each in OPERATIONS for sample in each.samples[1:])
    return [exhaustive(call) for call in calls if only(call)]
