"""The whole layer as steps, for a back end's choice of tile."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ferrum_numba.core.dispatch import COPY, call
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import WIDEST_ACCESS, Layout
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.dnn.experts import parts
from ferrum_numba.tensor import composite
from ferrum_numba.tensor.composite import Placeholder

INDEX = np.dtype(np.int64)


@dataclass(frozen=True)
class Layer:
    shape: tuple[int, ...]
    dtype: DType
    batch_axes: tuple[int, ...] = ()


def as_matrix(x: Placeholder) -> Placeholder:
    """With its leading axes as one: a view if it is contiguous and aligned, and else a copy."""
    if not x._layout.is_contiguous or x._layout.alignment < WIDEST_ACCESS:
        x = call(COPY, (), x, x.temporary(x.shape, x.dtype))
    matrix = Layout.contiguous((math.prod(x.shape[:-1]), x.shape[-1]), x.dtype)
    return x._view(matrix.shape, matrix.strides)


def plan_layer(task: Task[Layer], tile: int, spare_rows: int = 0) -> Plan:
    """Each expert's rows are padded to a multiple of `tile`. The padding is never set."""

    def work(*arrays: Placeholder) -> None:
        *activations, gate, up, down, out = arrays
        x, weights, experts = map(as_matrix, activations)
        count, slots = gate.shape[0], experts.size
        tiles = -(-(slots + min(count, slots) * (tile - 1) + spare_rows) // tile)
        rows, results = (x.temporary((tiles * tile, x.shape[1]), x.dtype) for _ in range(2))
        positions, places = x.temporary(experts.shape, INDEX), [x.temporary((count + 1,), INDEX)]
        if tile > 1:
            places.append(x.temporary((tiles,), np.dtype(np.int32)))
        parts.sort([experts], [positions, *places], tile)
        parts.spread([x, positions], [rows])
        parts.transform([rows, places[-1], gate, up, down], [results], (tile, slots))
        parts.mix([results, positions, weights], [as_matrix(out)])

    return composite.plan_steps(task, work)
