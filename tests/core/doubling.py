"""An operation whose back end is NumPy, to test the way through a call without compiling."""

from dataclasses import dataclass

import numpy as np

from ferrum_numba.core import dispatch
from ferrum_numba.core.layout import numpy_view
from ferrum_numba.core.plans import Operation, Plan, Runner


@dataclass(frozen=True)
class Problem:
    shape: tuple
    dtype: np.dtype
    batch_axes: tuple = ()


DOUBLE = Operation("double", lambda x: Problem(x.shape, x.dtype))


def double(x, out=None):
    return dispatch.call(DOUBLE, (), x, out)


def plan_doubling(task):
    """One element at a time, so that an overlap that dispatch misses gives a wrong result."""

    def run(stream, source, target, scratch):
        x, y = numpy_view(source, task.inputs[0]), numpy_view(target, task.result)
        for position in np.ndindex(x.shape):
            y[position] = 2 * x[position]

    return Plan("loop", (run,), 24, lambda: Runner(run, table_bytes=100))
