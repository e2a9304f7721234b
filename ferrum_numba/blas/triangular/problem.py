"""The operations on a triangle that have kernels of their own, as their planners see them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ferrum_numba.blas.product import Matrix
from ferrum_numba.core import registry
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Dimension, Layout, merge_dimensions
from ferrum_numba.core.plans import Operation, Task
from ferrum_numba.tensor.shapes import broadcast_strides
from ferrum_numba.tensor.strided import Strided
from ferrum_numba.tensor.views import matrix_transpose

_ROWS_IN_FIRST_CACHE = 96  # of the columns that a CPU has in hand
_ROWS_FOR_ONE_THREAD = 1024  # beyond which the product between two halves is worth sharing out
_MOST_CHAINS = 32
# Each chain reads the triangle. With more than this in all their columns, that outlasts the waits.
_CHAINED_BYTES = 1 << 17


class Triangle(NamedTuple):
    """How a square array is read. `mirror` is "symmetric" or "hermitian" if the rest is not 0."""

    lower: bool
    unit_diagonal: bool = False
    conjugate: bool = False
    mirror: str = ""

    @property
    def transposed(self) -> Triangle:
        return self._replace(lower=not self.lower)


def as_left_side(right: bool, triangle: Triangle, *matrices: Any) -> tuple[Any, ...]:
    """A product or a system with the triangle on the right is the transpose of one on the left."""
    if not right:
        return triangle, *matrices
    return triangle.transposed, *(x if x is None else matrix_transpose(x) for x in matrices)


@dataclass(frozen=True)
class OnTriangle:
    shape: tuple[int, ...]
    dtype: DType
    triangle: Triangle
    solves: bool = False
    batch_axes: tuple[int, ...] = ()


def _check(a: Layout, b: Layout, problem: OnTriangle) -> OnTriangle:
    return problem


# Solves by, or multiplies by, a triangle of at most `block_size` rows. `b` has the result's dtype.
BLOCK = Operation("triangular block", _check, ("a", "b"), in_place=True)
# The product of a triangle and one contiguous row `x`, as rows that add up to it.
SWEEP = Operation("triangular sweep", _check, ("a", "x"))
# Adds to a triangle of the result the outer product of two contiguous rows, which are proportional.
OUTER = Operation("triangular outer", _check, ("x", "y"), updates=True)

for _operation, _name in ((BLOCK, "plan_block"), (SWEEP, "plan_sweep"), (OUTER, "plan_outer")):
    registry.implement(
        _operation, cpu=f"{__package__}.cpu:{_name}", cuda=f"{__package__}.cuda:{_name}"
    )


def rows_in_registers(dtype: DType) -> int:
    """On a GPU. A larger triangle can only be solved, by a chain of blocks for each column."""
    return 1024 // dtype.itemsize


def block_size(out: Strided, solves: bool) -> int:
    """The most rows that `BLOCK` should be given."""
    n, columns = out.shape[-2:]
    if out.device.type == "cpu":
        return _ROWS_FOR_ONE_THREAD if solves and columns == 1 else _ROWS_IN_FIRST_CACHE
    least = rows_in_registers(out.dtype)
    if not solves or columns > _MOST_CHAINS:
        return least
    return n if columns == 1 else max(1, _CHAINED_BYTES * n // (out.nbytes * least)) * least


def sweep_tile(dtype: DType) -> int:
    """The side of the squares that a GPU's blocks take."""
    return 64 if dtype.itemsize <= 8 else 32


def matrices_of(task: Task[OnTriangle]) -> tuple[Sequence[int], list[Matrix]]:
    """The sizes of the batch, innermost first and at least one, and the inputs and the result."""
    return batch_and_matrices((*task.inputs, task.result), task.result.shape[:-2])


def batch_and_matrices(
    layouts: Sequence[Layout], batch: tuple[int, ...]
) -> tuple[Sequence[int], list[Matrix]]:
    """The same for any arrays, in the order of their slots, that broadcast to `batch`."""
    steps = [broadcast_strides(x.shape[:-2], x.strides[:-2], batch) for x in layouts]
    axes = merge_dimensions(reversed([*map(Dimension, batch, zip(*steps, strict=True))]))
    axes = axes or (Dimension(1, (0,) * len(layouts)),)
    matrices = []
    for slot, x in enumerate(layouts):
        down, across = (x.strides[axis] * (x.shape[axis] > 1) for axis in (-2, -1))
        strides = tuple(axis.strides[slot] for axis in axes)
        matrices.append(Matrix(slot, x.dtype, down, across, strides, x.alignment))
    return [axis.size for axis in axes], matrices


def runs_down(x: Matrix) -> bool:
    """Whether neighbours in memory are in one column."""
    return bool(x.down) and not 0 < abs(x.across) <= abs(x.down)


class Sweep(NamedTuple):
    """Each stored a[i, j] off the diagonal adds to `rows` y[i] and `columns` y[j].

    Those two are the sign that its imaginary part takes, or 0 if it adds nothing.
    """

    a: Matrix
    lower: bool
    rows: int
    columns: int

    @staticmethod
    def of(a: Matrix, triangle: Triangle) -> Sweep:
        """With rows that run along memory."""
        rows = -1 if triangle.conjugate else 1
        columns = {"": 0, "symmetric": rows, "hermitian": -rows}[triangle.mirror]
        if runs_down(a):
            return Sweep(a.transposed, not triangle.lower, columns, rows)
        return Sweep(a, triangle.lower, rows, columns)
