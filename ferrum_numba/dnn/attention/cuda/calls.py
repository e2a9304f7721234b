"""The arrays of one launch, as its kernel is specialised on them and is passed them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ferrum_numba.backends.cuda.division import Divisor
from ferrum_numba.backends.cuda.launch import Buffer, Launch
from ferrum_numba.backends.cuda.limits import Limits
from ferrum_numba.blas.cuda.operands import Steps
from ferrum_numba.blas.product import Matrix
from ferrum_numba.core.errors import Unsupported
from ferrum_numba.core.integers import ceil_div, round_up
from ferrum_numba.core.layout import WIDEST_ACCESS
from ferrum_numba.core.promotion import computed_as, is_half
from ferrum_numba.dnn.attention.cuda import specs
from ferrum_numba.dnn.attention.cuda.specs import Constants, Form, Setting
from ferrum_numba.dnn.attention.problem import OF_VALUES, Attention

_MOST_ROWS = 2**30
_OF_ROWS = "query", "key", "grad_query", "grad_key", *OF_VALUES


@dataclass(frozen=True)
class Call:
    """The arrays of a launch, and the gradients that it `wants`."""

    problem: Attention
    batch: Sequence[int]
    arrays: dict[str, Matrix]
    limits: Limits
    pages: int
    wants: tuple[str, ...] = ()
    split: bool = False

    def _form(self, name: str, x: Matrix) -> Form:
        if name in _OF_ROWS:
            width = self.problem.widths[name in OF_VALUES]
            return Form.of(name, x, width, WIDEST_ACCESS // x.dtype.itemsize)
        in_pairs = (
            name == "mask" and "grad_key" not in self.wants and "grad_value" not in self.wants
        )
        return Form.of(name, x, self.problem.keys, 2 if in_pairs else 1)

    @property
    def setting(self) -> Setting:
        problem, mask = self.problem, self.arrays.get("mask")
        adds = mask is not None and mask.dtype.kind != "b"
        a, b = (round_up(max(width, 1), 16) for width in problem.widths)
        return Setting(
            tuple(self._form(*each) for each in self.arrays.items()), (a, b), self.wants,
            problem.causal, is_half(problem.dtype) and 2**-60 < problem.scale < 2**60 and not adds,
            self.split, self.limits.architecture,
        )  # fmt: skip

    @property
    def own_side(self) -> tuple[int, int]:
        """The resident rows of a head, and the heads."""
        problem = self.problem
        by_key = self.setting.by_key
        return (problem.keys, problem.key_heads) if by_key else (problem.queries, problem.heads)

    def launch(self, kernel: specs.Kernel, tiles: int, heads: int, per_block: int = 1) -> Launch:
        problem, grid = self.problem, (tiles, heads, *self.batch)
        total = math.prod(grid)
        if max(total, problem.keys, problem.queries * problem.group, self.pages) > _MOST_ROWS:
            raise Unsupported(f"attention takes at most {_MOST_ROWS} tokens, tiles or blocks")
        if max(problem.widths) > _MOST_ROWS:
            raise ValueError(f"heads must be at most {_MOST_ROWS} wide, got {problem.widths}")
        constants = Constants(
            tuple(map(Steps.of, self.arrays.values())),
            tuple(Divisor.of(max(size, 1)) for size in grid),
            np.int32(total), np.int32(problem.queries), np.int32(problem.keys),
            (np.int32(problem.widths[0]), np.int32(problem.widths[1])),
            Divisor.of(problem.group), Divisor.of(problem.page_size or 1), np.int32(self.pages),
            computed_as(problem.dtype).type(problem.scale), np.int32(0),
        )  # fmt: skip
        buffers = tuple(Buffer(x.slot, x.offset) for x in self.arrays.values())
        return Launch(kernel, ceil_div(total, per_block), buffers, constants, as_tuple=True)


def widest(problem: Attention) -> int:
    """Columns whose sums fit a warp's registers."""
    return 1024 // computed_as(problem.dtype).itemsize


def has_tensor_cores(call: Call) -> bool:
    problem = call.problem
    oldest = 75 if problem.dtype == np.float16 else 80
    filled = min(problem.queries, problem.keys, *problem.widths) > 0
    return filled and call.limits.architecture >= oldest and max(problem.widths) <= widest(problem)
