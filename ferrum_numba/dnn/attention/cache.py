"""Writing new keys and values into a paged cache."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ferrum_numba.blas.product import Matrix
from ferrum_numba.core import registry
from ferrum_numba.core.dispatch import Operand, call
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Operation, Task
from ferrum_numba.dnn.attention.matrices import cache_steps, index_steps, stacked, steps_of
from ferrum_numba.dnn.attention.problem import check_caches, check_floats, check_table
from ferrum_numba.dnn.operands import require_shape
from ferrum_numba.tensor.strided import Shape


@dataclass(frozen=True)
class Update:
    shape: Shape
    dtype: DType
    other_results: tuple[Layout, ...]
    batch_axes: tuple[int, ...] = ()


def matrices_of_update(task: Task[Update]) -> list[Matrix]:
    """The new keys and values, the table, the lengths, and the two caches."""
    strides = [*map(steps_of, task.inputs[:2]), *map(index_steps, task.inputs[2:])]
    strides += map(cache_steps, task.results)
    return stacked(None, (*task.inputs, *task.results), strides)[1]


def _check(key: Layout, value: Layout, table: Layout, lengths: Layout, *described: Any) -> Update:
    key_cache, value_cache = (kind.interpret(description)[0] for kind, description in described)
    dtype = check_floats(key=key, value=value, key_cache=key_cache, value_cache=value_cache)
    check_caches(key_cache, value_cache)
    if key.ndim != 4:
        raise RuntimeError(f"key has shape {key.shape}; it must be (batch, heads, tokens, width)")
    batch, _, tokens, _ = key.shape
    for name, x, cache in ("key", key, key_cache), ("value", value, value_cache):
        require_shape(name, x, (batch, cache.shape[2], tokens, cache.shape[3]))
    check_table(table, lengths, batch)
    return Update(key_cache.shape, dtype, (Layout.contiguous(value_cache.shape, dtype),))


_UPDATE = Operation(
    "paged cache update", _check, ("key", "value", "block_table", "lengths"), updates=True
)
registry.implement(_UPDATE, **{x: f"{__package__}.{x}.tokens:plan_update" for x in ("cpu", "cuda")})


def update_paged_cache(
    key: Any, value: Any, key_cache: Any, value_cache: Any, block_table: Any, lengths: Any
) -> None:
    """Store each sequence's latest keys and values, which are (batch, key heads, tokens, width).

    The other arguments are those of the `paged_attention` that follows, so `lengths` already counts
    these tokens. A token is skipped if it has no place: before a sequence's start, beyond the
    table, or in a block that the cache does not have.
    """
    caches = key_cache, value_cache
    described = tuple((x.kind, x.key) for x in map(Operand.of, caches))
    call(_UPDATE, described, key, caches, value, block_table, lengths)
