"""Splitting a product along k: partial sums go to scratch, and are added in a fixed order."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ferrum_numba.backends.cuda.division import Divisor
from ferrum_numba.backends.cuda.launch import Launch, Resources
from ferrum_numba.backends.cuda.limits import Limits
from ferrum_numba.blas.cuda.operands import (
    Access,
    Ending,
    Steps,
    Targets,
    buffers_of,
    ending_buffers,
)
from ferrum_numba.blas.cuda.routes import Scratch
from ferrum_numba.blas.finishing import Finish
from ferrum_numba.blas.product import Product
from ferrum_numba.core.integers import ceil_div

THREADS = 256
LOADS = 4  # in flight for each thread


class Constants(NamedTuple):
    """`sizes` are the runs in a row, the rows and the batch. 2**`group` threads share a run."""

    runs: Any
    sizes: tuple[Divisor, ...]
    parts: Any
    group: Any
    sums: Steps
    targets: Targets


@dataclass(frozen=True)
class SumPartsKernel:
    ending: Ending
    sums: Access
    follows: bool

    @property
    def resources(self) -> Resources:
        return Resources(THREADS, follows=self.follows)

    def build(self) -> Any:
        from ferrum_numba.blas.cuda.parts_kernel import build

        return build(self)


def in_parts(
    product: Product, parts: int, scratch: Scratch, limits: Limits
) -> tuple[Product, tuple[Launch, ...]]:
    """The product whose `out` takes the partial sums, and the launch that finishes them.

    That `out` has one more batch stride, which is from one part to the next. One part needs
    neither scratch nor a launch. The result must have fewer than 2**31 elements.
    """
    if parts == 1:
        return product, ()
    sums = scratch.matrix(product.accumulator, product.m, product.n, (*product.batch, parts))
    ending = Ending.of(product)
    across = product.n // ending.out.run
    runs, group = across * product.m * product.count, 0
    while runs << group < THREADS * limits.sm_count and LOADS << group < parts and 1 << group < 64:
        group += 1
    sizes = tuple(map(Divisor.of, (across, product.m, *product.batch)))
    launch = Launch(
        SumPartsKernel(ending, Access.of(sums, ending.out.run), limits.architecture >= 90),
        ceil_div(runs << group, THREADS),
        (*buffers_of(sums), *ending_buffers(product)),
        Constants(runs, sizes, parts, group, Steps.of(sums), Targets.of(product)),
        as_tuple=True,
    )
    partial = replace(product, out=sums, terms={}, finish=Finish(product.accumulator), folds=())
    return partial, (launch,)
