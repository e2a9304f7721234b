"""The steps that each back end implements. But for the experts' matrices, arrays are contiguous.

A slot is one of a token's choices. Its position is its row among those sorted by expert. A slot
whose expert does not exist comes after all the others, and its position is that row's complement.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ferrum_numba.core import registry
from ferrum_numba.core.dispatch import call
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Operation

MOST_EXPERTS = 8192  # whose counts fit in a block's shared memory


@dataclass(frozen=True)
class Part:
    shape: tuple[int, ...]
    dtype: DType
    other_results: tuple[Layout, ...]
    setting: Any
    batch_axes: tuple[int, ...] = ()


@dataclass(frozen=True)
class Step:
    """Of a composite. `setting` reaches the planner as it is."""

    operation: Operation

    def __call__(self, inputs: list[Any], results: list[Any], setting: Any = None) -> None:
        first, *others = (result._layout for result in results)
        part = Part(first.shape, first.dtype, tuple(others), setting)
        call(self.operation, (part,), inputs[0], tuple(results), *inputs[1:])


def _step(name: str, *inputs: str) -> Step:
    operation = Operation(f"experts_{name}", lambda *arguments: arguments[-1], inputs)
    planners = {each: f"{__package__}.{each}:plan_{name}" for each in ("cpu", "cuda")}
    registry.implement(operation, **planners)
    return Step(operation)


# To the weights and experts of the best. The setting is whether to renormalize.
choose = _step("choosing", "logits")
# To positions, to offsets, and on a GPU to each tile's owner or -1. The setting is a tile's rows.
sort = _step("sorting", "experts")
# To the rows, each of which is its slot's token.
spread = _step("spreading", "input", "positions")
# To each token's weighted sum of its rows.
mix = _step("mixing", "rows", "positions", "weights")
# To each row through its expert. `places` are the owners on a GPU, and the offsets on the CPU.
transform = _step("transforming", "rows", "places", "gate", "up", "down")
