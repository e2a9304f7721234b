"""A pass as the planner states it, and its translation into a kernel and its constants."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ferrum_numba.backends.cuda.division import Divisor
from ferrum_numba.backends.cuda.launch import Buffer, Launch
from ferrum_numba.backends.cuda.limits import SECTOR
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Dimension, alignment_of, contiguous_strides
from ferrum_numba.core.plans import Table
from ferrum_numba.fft import recipes
from ferrum_numba.fft.cuda.cores import core_tables, rounded
from ferrum_numba.fft.cuda.options import Demand, Edge, Option, Pattern
from ferrum_numba.fft.cuda.specs import (
    Access,
    Constants,
    LinesKernel,
    Order,
    PlaneConstants,
    PlaneKernel,
    Side,
    Walk,
)
from ferrum_numba.fft.cuda.twiddles import turn_of
from ferrum_numba.fft.line import Extras
from ferrum_numba.fft.recipes import ComplexTransform, Recipe
from ferrum_numba.fft.roots import Roots
from ferrum_numba.fft.routing import Sweep, View

_NARROW_LINES, _NARROW_LENGTH = 2**31 - 2**12, 2**27  # the roots' order is up to 8 times a length
_FEW_ELEMENTS_PER_SM = 2048
_LONGEST_TABLE = 2**14  # of a recipe's roots, which longer transforms compute
PLAIN = ComplexTransform(inverse=False)


class Spacing(NamedTuple):
    """See `Walk`."""

    outer: int = 0
    inner: int = 0
    gap: int = 1


@dataclass(frozen=True)
class End:
    """One side of a pass: a view with its stride for each batch dimension, or None on chip."""

    view: View | None
    strides: tuple[int, ...]
    recipe: Recipe = PLAIN
    extras: Extras = field(default_factory=Extras)
    spacing: Spacing = field(default_factory=Spacing)
    offset: int = 0
    twiddled: bool = False
    chirped: bool = False

    def moved(self, nbytes: int) -> End:
        return replace(self, offset=self.offset + nbytes)


@dataclass(frozen=True)
class Pass:
    """FFTs of `size` elements over a batch of `sizes`, innermost first.

    In a long transform, a line has `columns` subsequences, and `column` says how far along them a
    step in each batch dimension goes.
    `response_table` takes the place of the response's view in the middle of a long convolution.
    """

    precision: DType
    n: int
    size: int
    sizes: tuple[int, ...]
    entry: End
    exit: End
    response: End
    available: int
    scale: float = 1.0
    filtering: bool = False
    columns: int = 1
    column: tuple[int, ...] = ()
    span: int = 1
    chirp: Table | None = None
    response_table: Table | None = None

    @property
    def lines(self) -> int:
        return math.prod(self.sizes)

    def with_ends(self, change: Callable[[End], End]) -> Pass:
        entry, exit, response = map(change, (self.entry, self.exit, self.response))
        return replace(self, entry=entry, exit=exit, response=response)

    @property
    def twinned(self) -> bool:
        """Whether each line comes with its mirror, for the paired scatter of a long transform."""
        return bool(self.column) and self.size > 1 and self.exit.recipe.paired


def whole_pass(sweep: Sweep, precision: DType, batch: tuple[Dimension, ...] | None = None) -> Pass:
    """A sweep as one pass, which is runnable only if a line fits on chip."""
    first, last = sweep.steps[0], sweep.steps[-1]
    batch = (sweep.batch if batch is None else batch) or (Dimension(1, (0, 0, 0)),)
    strides = list(zip(*((*dimension.strides, 0)[:3] for dimension in batch), strict=True))
    return Pass(
        precision,
        first.n,
        first.recipe.size(first.n),
        tuple(dimension.size for dimension in batch),
        End(sweep.source, strides[0], first.recipe, first.extras),
        End(sweep.target, strides[1], last.recipe, replace(last.extras, weighted=False)),
        End(sweep.response, strides[2]),
        sweep.source.length,
        math.prod(step.scale for step in sweep.steps),
        filtering=len(sweep.steps) > 1,
    )


def _between(p: Pass, end: End) -> int:
    """Bytes from a line to the next."""
    assert end.view is not None
    if p.column[:1] != (1,):
        return abs(end.strides[0])
    return abs(end.view.stride) * (end.spacing.inner if p.span > 1 else end.spacing.outer)


def _neighbours(p: Pass, end: End) -> int:
    """How many lines lie closer together than a line's own elements do; 0 if none."""
    assert end.view is not None
    along, between = abs(end.view.stride) * end.spacing.gap, _between(p, end)
    if p.sizes[0] == 1 or between >= along or along <= end.view.dtype.itemsize:
        return 0
    dense = p.sizes[0] < 32 and along == p.sizes[0] * between
    return p.sizes[0] if dense else 512


def _line_length(p: Pass, end: End, is_exit: bool) -> int:
    return end.recipe.output_length(p.n) if is_exit else end.recipe.input_length(p.n)


def _edge(p: Pass, end: End, is_exit: bool) -> Edge:
    recipe = end.recipe
    pattern: Pattern = "plain"
    if not p.column and (recipe.paired if is_exit else recipe.paired_input):
        pattern = "paired"
    if not p.column and is_exit and isinstance(recipe, recipes.Type3 | recipes.Type4):
        pattern = "scattered"
    if end.view is None:
        return Edge(
            across=is_exit or _neighbours(p, p.exit) > 0, item=0, element=0, pattern=pattern
        )
    element = end.view.dtype.itemsize
    length = _line_length(p, end, is_exit)
    item = max(1, round(element * min(end.view.length / (p.size * p.columns), 2 << p.twinned)))
    neighbours = _neighbours(p, end)
    gapless = contiguous_strides((*p.sizes[::-1], length), element)[::-1]
    dense = (
        not p.column and end.view.length == length and (end.view.stride, *end.strides) == gapless
    )
    pitch = end.view.stride * end.spacing.gap if neighbours else _between(p, end)
    aligned = pitch % SECTOR == 0 and not (p.twinned and p.column[0])
    return Edge(neighbours > 0, item, element, neighbours, pattern, dense, aligned)


def demand_of(p: Pass, sm_count: int, lines: int = 0) -> Demand:
    return Demand(
        p.size,
        p.precision.itemsize,
        _edge(p, p.entry, is_exit=False),
        _edge(p, p.exit, is_exit=True),
        transforms=2 if p.filtering or p.twinned else 1,
        twiddled=p.entry.twiddled or p.exit.twiddled,
        lines=lines,
        few=p.lines * p.size <= sm_count * _FEW_ELEMENTS_PER_SM,
        twinned=p.twinned,
    )


def _access(p: Pass, end: End) -> Access | None:
    view = end.view
    if view is None:
        return None
    itemsize = view.dtype.itemsize
    contiguous = view.stride == itemsize
    widest = itemsize if view.dtype.kind == "c" or not contiguous else 2 * itemsize
    alignment = alignment_of(view.alignment, end.offset, 0 if contiguous else view.stride, widest)
    return Access(view.dtype, contiguous, alignment)


def _side(p: Pass, end: End, edge: Edge, order: Order, is_exit: bool) -> Side:
    access = _access(p, end)
    if access and edge.dense and order in ("flat", "spooled"):
        access = replace(access, pitch=_line_length(p, end, is_exit))
    if access and edge.across and not is_exit:
        access = replace(access, by_columns=True)
    return Side(end.recipe, end.extras, access, edge.across, order, end.twiddled, end.chirped)


def kernel_of(p: Pass, option: Option, follows: bool = False) -> LinesKernel:
    return LinesKernel(
        p.precision,
        None if p.column else p.n,
        option.core,
        option.tile,
        _side(p, p.entry, option.demand.entry, option.entry_order, is_exit=False),
        _side(p, p.exit, option.demand.exit, option.exit_order, is_exit=True),
        _access(p, p.response),
        p.filtering,
        wide=p.lines > _NARROW_LINES or max(p.n, p.available // 8) > _NARROW_LENGTH,
        follows=follows,
    )


def _roots(p: Pass, end: End) -> tuple[Any, ...]:
    wanted = end.recipe.roots(p.n)
    if p.column and p.n > _LONGEST_TABLE:
        return tuple(turn_of(roots, p.precision) for roots in wanted)
    return tuple(rounded(p.precision, Table(Roots.values, (roots,))) for roots in wanted)


def constants_of(p: Pass, kernel: LinesKernel) -> Constants:
    def walk(end: End) -> Walk:
        return Walk(end.strides, end.view.stride if end.view else 0, *end.spacing)

    twiddled = p.entry.twiddled or p.exit.twiddled
    return Constants(
        p.lines,
        tuple(map(Divisor.of, p.sizes)),
        walk(p.entry),
        walk(p.exit),
        walk(p.response),
        p.n,
        p.available,
        p.precision.type(p.scale),
        core_tables(kernel.core, p.precision, p.filtering),
        _roots(p, p.entry),
        _roots(p, p.exit),
        p.column,
        Divisor.of(p.span),
        turn_of(Roots(p.span * p.size, 0), p.precision) if twiddled else 0,
        p.chirp or 0,
        p.response_table or 0,
    )


def buffers_of(entry: End, exit: End, response: End) -> tuple[Buffer, ...]:
    ends = entry, exit, response
    return tuple(Buffer(end.view.slot, end.offset) if end.view else Buffer(0) for end in ends)


def launch_of(p: Pass, kernel: LinesKernel) -> Launch:
    blocks = -(-p.lines // kernel.tile.lines)
    return Launch(kernel, blocks, buffers_of(p.entry, p.exit, p.response), constants_of(p, kernel))


def plane_launch(
    passes: tuple[Pass, Pass], parts: tuple[Option, ...], cluster: int, follows: bool
) -> Launch:
    (rows, columns), (first, second) = passes, map(kernel_of, passes, parts, (follows, False))
    planes_rows = columns.size if columns.column else columns.available
    kernel = PlaneKernel(
        first, second, planes_rows, columns.lines * planes_rows // rows.lines, cluster
    )
    constants = PlaneConstants(constants_of(rows, first), constants_of(columns, second))
    blocks = -(-rows.lines // first.tile.lines)
    return Launch(kernel, blocks, buffers_of(rows.entry, columns.exit, rows.response), constants)
