"""Planning a normalization on a GPU: which threads hold a set in their registers."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ferrum_numba.backends.cuda.device import Device
from ferrum_numba.backends.cuda.division import Divisor
from ferrum_numba.backends.cuda.launch import Buffer, Launch, Resources, gpu_plan
from ferrum_numba.backends.cuda.limits import (
    CACHE_LINE,
    MAX_THREADS,
    REGISTERS_PER_SM,
    SECTOR,
    WARP,
    Limits,
)
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.integers import power_of_two
from ferrum_numba.core.layout import WIDEST_ACCESS, Dimension, Layout, merge_dimensions
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.dnn.normalization import stepwise
from ferrum_numba.dnn.normalization.problem import FULL_SIZED, RESULTS, Normalization, Sets

MOST_WORDS = 32  # of a set, in a thread that has 64 registers
_USUAL_WORDS = 16
_USUAL_THREADS = 256
_LEAST_THREADS = 128
_MOST_COLUMNS = 4  # sets in a vector, each with registers for its sums and factors
_SMALL = 1 << 16  # elements, below which one launch beats any number of well-ordered ones


class Access(NamedTuple):
    """How an operand's vectors are reached.

    Its `mode` is "run" if a vector's elements are consecutive, "same" if they are one, and else
    "each". Its `walk` is "flat" if a set's vectors are consecutive, "fixed" if they are one, and
    else "strided".
    """

    name: str
    dtype: DType
    mode: str
    walk: str
    alignment: int


class Vectors(NamedTuple):
    """A vector has `run` elements from each of `columns` sets.

    `steps` has each operand's strides along those two. The dimensions count vectors.
    """

    run: int
    columns: int
    steps: tuple[tuple[int, int], ...]
    within: tuple[Dimension, ...]
    between: tuple[Dimension, ...]


class Crew(NamedTuple):
    """From the lowest bits of a thread's number: `near` threads share a set and `apart` take
    neighbouring ones, `far` more share each set, and the rest take further sets.

    A thread holds `slots` vectors, and the blocks of a `cluster` share the same sets.
    """

    near: int
    apart: int
    far: int
    threads: int
    cluster: int
    slots: int


class Axes(NamedTuple):
    total: Any
    sizes: tuple[Divisor, ...]
    strides: tuple[tuple[Any, ...], ...]  # of each operand

    @staticmethod
    def of(dimensions: Sequence[Dimension]) -> Axes:
        sizes = [dimension.size for dimension in dimensions]
        strides = zip(*(dimension.strides for dimension in dimensions), strict=True)
        return Axes(math.prod(sizes), tuple(map(Divisor.of, sizes)), tuple(strides))


class Constants(NamedTuple):
    """A thread stays at one place of `fixed`, and has its vectors along `walked`.

    The compiler cannot see that `zeros` are.
    """

    fixed: Axes
    walked: Axes
    steps: tuple[tuple[Any, Any], ...]
    share: Any
    eps: Any
    zeros: tuple[Any, Any]


@dataclass(frozen=True)
class NormalizeKernel:
    """With `whole`, every thread's vectors all exist."""

    rule: str
    accesses: tuple[Access, ...]
    run: int
    columns: int
    crew: Crew
    registers: int
    whole: bool
    packs_pairs: bool  # whether one instruction rounds two numbers to half precision
    follows: bool

    def access(self, name: str) -> Access | None:
        return next((each for each in self.accesses if each.name == name), None)

    @property
    def dtype(self) -> DType:
        return next(each.dtype for each in self.accesses if each.name == "result")

    @property
    def resources(self) -> Resources:
        crew = self.crew
        blocks = max(1, REGISTERS_PER_SM // (self.registers * crew.threads))
        return Resources(crew.threads, 0, blocks, crew.cluster, self.follows)

    def build(self) -> Any:
        from ferrum_numba.dnn.normalization.cuda_kernel import build

        return build(self)


def _words(sets: Sets, width: int) -> int:
    """The registers that a vector takes. Only half precision that stays so is held in pairs."""
    x, result = sets.operands["input"].dtype, sets.operands["result"].dtype
    is_as_loaded = x == result and not sets.is_turned
    return -(-width * (x.itemsize if is_as_loaded else max(4, x.itemsize, result.itemsize)) // 4)


def _split(dimensions: Sequence[Dimension], taken: int) -> tuple[Dimension, ...]:
    first, *others = dimensions
    rest = Dimension(first.size // taken, tuple(stride * taken for stride in first.strides))
    return merge_dimensions([rest, *others]) or (rest,)


def _access(vectors: Vectors, position: int, name: str, layout: Layout) -> Access:
    run, columns, size = vectors.run, vectors.columns, layout.dtype.itemsize
    steps = [s * (n > 1) for s, n in zip(vectors.steps[position], (run, columns), strict=True)]
    strides = [d.strides[position] for d in (*vectors.within, *vectors.between) if d.size > 1]
    if steps == [size * (run > 1), size * run * (columns > 1)]:
        mode, alignment = "run", math.gcd(layout.alignment, run * columns * size, *strides)
    else:
        mode = "each" if any(steps) else "same"
        alignment = math.gcd(layout.alignment, size, *steps, *strides)
    return Access(name, layout.dtype, mode, "strided", alignment)


def _choices_of_vectors(sets: Sets) -> Iterator[Vectors]:
    """The widest first."""
    along, across = sets.within[0], sets.between[0]
    steps = tuple(zip(along.strides, across.strides, strict=True))
    sizes = [x.dtype.itemsize for name, x in sets.operands.items() if name in FULL_SIZED]
    width = WIDEST_ACCESS // max(sizes)
    has_runs = (along.strides[0] == sizes[0]) != sets.is_turned
    while width:
        run = math.gcd(width, along.size) if has_runs else 1
        columns = width // run
        if columns <= _MOST_COLUMNS and across.size % columns == 0:
            within, between = _split(sets.within, run), _split(sets.between, columns)
            yield Vectors(run, columns, steps, within, between)
        width //= 2


def _accesses(sets: Sets, vectors: Vectors) -> list[Access]:
    return [_access(vectors, i, *named) for i, named in enumerate(sets.operands.items())]


def _choose_vectors(sets: Sets) -> Vectors:
    """Every operand but the parameters moves a vector in one access, or only the results do."""
    whole = RESULTS if sets.is_turned else FULL_SIZED

    def fits(vectors: Vectors) -> bool:
        width = vectors.run * vectors.columns
        return width == 1 or all(
            each.mode == "run" and each.alignment == width * each.dtype.itemsize
            for each in _accesses(sets, vectors)
            if each.name in whole
        )

    return next(filter(fits, _choices_of_vectors(sets)))


def _crew(
    near: int, apart: int, length: int, words: int, nbytes: int, cluster: int, can_double: bool
) -> Crew | None:
    """For `length` vectors of so many `words` and bytes, in at most `cluster` blocks.

    Where threads `can_double` their share, blocks stay smaller: on an H100 that is as quick for
    rows, and a tenth quicker for channels-last groups and for single half-precision elements.
    """
    side, most = near * apart, max(1, MOST_WORDS // words)
    usual = most if nbytes < 4 else max(1, _USUAL_WORDS // words)
    far = power_of_two(-(-length // usual))
    far = max(far, min(power_of_two(length // 2 + 1) // 2, CACHE_LINE // (side * nbytes)), 1)
    if side * far > _USUAL_THREADS:
        far = max(power_of_two(-(-length // most)), _USUAL_THREADS // side)
    elif side * far == 2 * WARP and 4 * length * side <= 3 * most * WARP:
        far //= 2  # a warp needs no barrier
    if side * far > cluster * (MAX_THREADS if can_double else MAX_THREADS // 2):
        return None
    if can_double and side * far > _USUAL_THREADS * (1 if nbytes < 4 else cluster):
        far //= 2
    cluster = min(cluster, max(1, side * far // _USUAL_THREADS))
    threads = max(side * far // cluster, _LEAST_THREADS)
    return Crew(near, apart, far // cluster, threads, cluster, -(-length // far))


def _sides(sets: Sets, vectors: Vectors, nbytes: int) -> Iterator[tuple[int, int]]:
    """Choices of `near` and `apart`, for sets that lie among each other in memory."""
    along, across = vectors.within[0], vectors.between[0]
    if sets.is_turned:  # a sector across the sets, which leaves most of a warp for the other way
        sector = SECTOR * vectors.run // nbytes
        yield 1, min(sector, power_of_two(across.size))
        return
    near = along.size if along.strides[0] == nbytes and len(vectors.within) > 1 else 1
    is_mingled = across.strides[0] == near * nbytes and across.size > 1 and along.size > 1
    if not is_mingled or near & near - 1 or near * max(nbytes, 4) >= CACHE_LINE:
        yield 1, 1
        return
    apart = min(power_of_two(across.size), CACHE_LINE // (near * nbytes), WARP // near)
    while apart:
        yield near, apart
        apart //= 2


def _is_scattered(sets: Sets, crew: Crew, vectors: Vectors) -> bool:
    """Whether a block would use only a small part of each sector of a large operand."""
    taken = min(vectors.between[0].size, crew.threads // (crew.near * crew.far))
    covered = [*vectors.within, Dimension(taken, vectors.between[0].strides)]

    def piece(position: int, nbytes: int) -> int:
        for stride, size in sorted((abs(d.strides[position]), d.size) for d in covered):
            nbytes *= size if stride <= 2 * nbytes else 1
        return nbytes

    return any(
        piece(position, vectors.run * vectors.columns * layout.dtype.itemsize) < SECTOR
        for position, (name, layout) in enumerate(sets.operands.items())
        if name in FULL_SIZED
    )


def choose_crew(sets: Sets, vectors: Vectors, limits: Limits) -> Crew | None:
    x, result = sets.operands["input"], sets.operands["result"]
    width, length = vectors.run * vectors.columns, math.prod(d.size for d in vectors.within)
    words = _words(sets, width)
    nbytes = width * x.dtype.itemsize
    can_double = (
        "residual" not in sets.operands and max(x.dtype.itemsize, result.dtype.itemsize) < 8
    )
    for near, apart in _sides(sets, vectors, nbytes):
        crew = _crew(near, apart, length // near, words, nbytes, limits.max_cluster, can_double)
        if crew and not (x.size > _SMALL and _is_scattered(sets, crew, vectors)):
            return crew
    return None


def _walk(access: Access, position: int, walked: Sequence[Dimension], width: int) -> Access:
    own = merge_dimensions(Dimension(d.size, (d.strides[position],)) for d in walked)
    strides = [dimension.strides[0] for dimension in own]
    if not any(strides):
        return access._replace(walk="fixed")
    return access._replace(walk="flat") if strides == [width * access.dtype.itemsize] else access


def _registers(sets: Sets, crew: Crew, width: int) -> int:
    result = sets.operands["result"]
    words = crew.slots * _words(sets, width) * (1 + ("sum" in sets.operands))
    if result.dtype.itemsize < 8 and words <= MOST_WORDS:
        return 64
    is_plain = len(sets.operands) == 2 and width == 1 and result.dtype.itemsize < 8
    return 80 if is_plain and words <= 50 else 128


def launch_of(task: Task[Normalization], sets: Sets, vectors: Vectors, crew: Crew) -> Launch:
    assert isinstance(task.device, Device)
    problem, limits, moved = task.problem, task.device.limits, int(crew.near > 1)
    fixed, walked = (*vectors.within[:moved], *vectors.between), vectors.within[moved:]
    width, real = vectors.run * vectors.columns, problem.working.type
    constants = Constants(
        Axes.of(fixed),
        Axes.of(walked),
        vectors.steps,
        real(1 / sets.length),
        real(problem.eps),
        (0, 0),
    )
    blocks = -(-constants.fixed.total // (crew.threads // crew.far)) * crew.cluster
    kernel = NormalizeKernel(
        problem.rule,
        tuple(_walk(each, i, walked, width) for i, each in enumerate(_accesses(sets, vectors))),
        vectors.run,
        vectors.columns,
        crew,
        _registers(sets, crew, width),
        constants.walked.total == crew.slots * crew.far * crew.cluster,
        limits.architecture >= 80 and problem.rough,
        limits.architecture >= 90 and crew.cluster == 1,
    )
    return Launch(kernel, blocks, tuple(map(Buffer, range(len(sets.operands)))), constants, True)


def plan_in_registers(task: Task[Normalization]) -> Plan | None:
    assert isinstance(task.device, Device)
    sets = Sets.of(task)
    vectors = _choose_vectors(sets)
    crew = choose_crew(sets, vectors, task.device.limits)
    if crew is None or sets.number * crew.near >= 2**31 - MAX_THREADS:
        return None
    sharing = crew.near * crew.apart * crew.far
    place = "a cluster" if crew.cluster > 1 else "a block" if sharing > WARP else "a warp"
    return gpu_plan(task.device, f"sets held by {place}", [launch_of(task, sets, vectors, crew)])


def plan(task: Task[Normalization]) -> Plan:
    return plan_in_registers(task) or stepwise.plan(task)
