"""A call's arrays as planners see them: matrices over the heads and a merged batch."""

from __future__ import annotations

from collections.abc import Sequence

from ferrum_numba.blas.product import Matrix
from ferrum_numba.core.layout import Dimension, Layout, merge_dimensions
from ferrum_numba.core.plans import Task
from ferrum_numba.dnn.attention.problem import Attention
from ferrum_numba.tensor.strided import Shape


def steps_of(x: Layout) -> list[int]:
    return [stride * (size > 1) for size, stride in zip(x.shape, x.strides, strict=True)]


def cache_steps(x: Layout) -> list[int]:
    """With its blocks as the batch."""
    return [steps_of(x)[axis] for axis in (0, 2, 1, 3)]


def index_steps(x: Layout) -> list[int]:
    """Of a table or the lengths, as one row for each sequence."""
    return [steps_of(x)[0], 0, 0, steps_of(x)[-1]]


def stacked(
    batch: Shape | None, layouts: Sequence[Layout], strides: Sequence[Sequence[int]]
) -> tuple[list[int], list[Matrix]]:
    """The sizes of the batch, innermost first and at least one, and a matrix for each array.

    The `strides` end with those of the heads, the rows and the columns, and broadcast to the batch.
    Without one they have one more axis, which is kept. A matrix's batch starts with its heads.
    """
    sizes = (0,) if batch is None else batch
    padded = [[*[0] * (len(sizes) + 3), *steps][-len(sizes) - 3 :] for steps in strides]
    axes = merge_dimensions([*map(Dimension, sizes, zip(*padded, strict=True))][::-1])
    axes = axes or (Dimension(1, (0,) * len(layouts)),)
    matrices = []
    for slot, (x, (*_, head, down, across)) in enumerate(zip(layouts, padded, strict=True)):
        steps = head, *(axis.strides[slot] for axis in axes)
        matrices.append(Matrix(slot, x.dtype, down, across, steps, x.alignment))
    return [axis.size for axis in axes], matrices


def matrices_of(task: Task[Attention]) -> tuple[list[int], dict[str, Matrix]]:
    """As `stacked` gives them, by their names."""
    problem, layouts = task.problem, (*task.inputs, *task.results)
    ways = dict.fromkeys(("key", "value"), cache_steps if problem.page_size else steps_of)
    ways |= {"table": index_steps, "lengths": index_steps, "lse": lambda x: [*steps_of(x), 0]}
    strides = [ways.get(name, steps_of)(x) for name, x in zip(problem.names, layouts, strict=True)]
    batch, matrices = stacked(None if problem.page_size else problem.batch, layouts, strides)
    named = dict(zip(problem.names, matrices, strict=True))
    return [*problem.batch] if problem.page_size else batch, named
