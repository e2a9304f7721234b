"""Where the CPU keeps the states of reductions and scans that go down columns."""

from __future__ import annotations

from typing import Any

from ferrum_numba.jit.bundles import leaves, shaped_like
from ferrum_numba.jit.memory import load, store
from ferrum_numba.jit.native import stack_memory
from ferrum_numba.jit.values import Value
from ferrum_numba.tensor.reductions.passes import planes
from ferrum_numba.tensor.reductions.reducer import Reducer


class Running:
    """The states of a tile of columns, on the stack and in the first cache."""

    BYTES = 32 << 10

    def __init__(self, reducer: Reducer, lanes: int) -> None:
        self._reducer, self._lanes = reducer, lanes
        starts = planes(stack_memory(self.BYTES), self.capacity(reducer), reducer.fields)
        self._planes = list(zip(starts, reducer.fields, strict=False))

    @classmethod
    def capacity(cls, reducer: Reducer) -> int:
        return cls.BYTES // sum(field.itemsize for field in reducer.fields) & -64

    def get(self, column: Value) -> Any:
        values = (load(at + column * f.itemsize, f, self._lanes) for at, f in self._planes)
        return shaped_like(self._reducer.identity, values)

    def put(self, column: Value, state: Any) -> None:
        for (start, field), value in zip(self._planes, leaves(state), strict=True):
            store(start + column * field.itemsize, value)
