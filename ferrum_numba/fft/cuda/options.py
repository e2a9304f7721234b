"""The legal ways to run one pass, each with a count of the work that it takes."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

from ferrum_numba.backends.cuda.limits import (
    CACHE_LINE,
    MAX_THREADS,
    SECTOR,
    SHARED_RESERVED,
    WARP,
    Limits,
    resident_blocks,
)
from ferrum_numba.fft.cuda.specs import Core, Order, Tile
from ferrum_numba.fft.cuda.twiddles import fetched_powers
from ferrum_numba.fft.factors import divisors, largest_prime_factor, prime_factors, smooth_lengths

# By the size of a real. A butterfly's inputs and outputs must fit in a thread's 255 registers.
LARGEST_RADIX = {4: 32, 8: 32}
LARGEST_PRIME_RADIX = {4: 61, 8: 31}
_MAX_REGISTERS = 255
_SHORTLISTED = 40
_PADDED_LENGTHS = 6  # convolution lengths tried for Bluestein

Pattern = Literal["plain", "paired", "scattered"]


class Edge(NamedTuple):
    """One side of a pass.

    `item` is the bytes moved for each element of the FFT, 0 for shared memory, and `element` the
    size of the array's own. Across, `neighbours` lines lie side by side. `dense` lines follow each
    other without a gap, and `aligned` runs start on a sector.
    """

    across: bool
    item: int
    element: int
    neighbours: int = 32
    pattern: Pattern = "plain"
    dense: bool = False
    aligned: bool = True


class Demand(NamedTuple):
    """A pass to be run. `few` says that the GPU will not be filled.

    `lines` fixes a block's lines, or else `threads` asks for as many as so many threads can take.
    If it is `twinned`, its two transforms are of different data, and threads hold both.
    """

    size: int
    word: int
    entry: Edge
    exit: Edge
    transforms: int = 1
    twiddled: bool = False
    lines: int = 0
    few: bool = False
    threads: int = 0
    twinned: bool = False


class Work(NamedTuple):
    """For a block: each thread's instructions, and wavefronts through L1 and shared memory."""

    instructions: float
    wavefronts: float
    barriers: int
    registers: int


class Option(NamedTuple):
    demand: Demand
    core: Core
    tile: Tile
    entry_order: Order
    exit_order: Order
    work: Work

    @property
    def shared_bytes(self) -> int:
        return self.tile.lines * self.tile.capacity * 2 * self.demand.word


@functools.cache
def butterfly_instructions(radix: int) -> float:
    """Follows the recursion of `butterflies.dft`, with multiplies fused into adds."""
    primes = prime_factors(radix)
    if radix <= 2:
        return 4 * (radix - 1)
    if len(primes) == 1:
        return (radix - 1) * (radix + 4)
    p = primes[0] ** primes.count(primes[0])
    if p == radix and primes[0] == 2:
        return 3.6 * radix * len(primes) - 5 * radix + 7
    twiddles = 0
    if p == radix:
        p, twiddles = primes[0], 4 * (primes[0] - 1) * (radix // primes[0] - 1)
    q = radix // p
    return p * butterfly_instructions(q) + q * butterfly_instructions(p) + twiddles


@functools.cache
def _twiddle_loads(radix: int) -> int:
    return len(fetched_powers(radix))


@functools.lru_cache(maxsize=4096)
def _factorings(n: int, word: int, ceiling: int) -> tuple[tuple[int, ...], ...]:
    """Descending radices, with a stage more than needed, or two where registers run short."""
    found = [
        (radix, *rest)
        for radix in divisors(n)[1:]
        if radix <= min(ceiling, LARGEST_RADIX[word])
        or (radix <= ceiling and len(divisors(radix)) == 2)
        for rest in (_factorings(n // radix, word, radix) if radix < n else [()])
    ]
    fewest = min(map(len, found), default=0)
    return tuple(radices for radices in found if len(radices) <= fewest + 1 + (n > 16384))


def _cores(size: int, word: int, longest: int) -> Iterator[Core]:
    def factorings(n: int) -> tuple[tuple[int, ...], ...]:
        return _factorings(n, word, LARGEST_PRIME_RADIX[word]) if n <= longest else ()

    yield from (
        Core(size, "stockham", radices) for radices in (factorings(size) if size > 1 else [(1,)])
    )
    if largest_prime_factor(size) <= 31:  # a direct butterfly is cheaper than a convolution
        return
    if len(prime_factors(size)) == 1 and largest_prime_factor(size - 1) <= 31:
        yield from (Core(size, "rader", radices) for radices in factorings(size - 1))
    lengths = smooth_lengths(2 * size - 2, min(4 * size, longest), (2, 3, 5, 7))
    lengths.sort(key=lambda m: m * (10 + sum(map(_prime_weight, prime_factors(m)))))
    for padded in lengths[:_PADDED_LENGTHS]:
        yield from (Core(size, "bluestein", radices) for radices in factorings(padded))


def _prime_weight(prime: int) -> float:
    return 2.0 if prime == 2 else butterfly_instructions(prime) / prime + 1


@functools.lru_cache(maxsize=4096)
def _widths(core: Core, word: int) -> set[int]:
    """Threads for a line such that some stage leaves none of them idle."""
    length = math.prod(core.radices)
    most_held = max(40 * 4 // word, *core.radices)
    return {
        width
        for radix in core.radices
        for rounds in range(1, most_held // radix + 1)
        for width in [-(-length // radix // rounds)]
        if _held(core.radices, width) <= most_held
    }


@functools.lru_cache(maxsize=4096)
def _held(radices: tuple[int, ...], width: int) -> int:
    """The most elements that a thread holds in any stage."""
    length = math.prod(radices)
    return max(-(-length // radix // width) * radix for radix in radices)


def _line_counts(demand: Demand, width: int) -> set[int]:
    if demand.lines:
        return {demand.lines}
    across = demand.entry.across or demand.exit.across
    if demand.threads:
        most = demand.threads // width
        return {1 << most.bit_length() >> 1 if across else most} - {0}
    if across:
        counts = {1 << k for k in range(2 * demand.few, 9)}
        return {
            n for n in counts if 64 <= n * width <= MAX_THREADS and (n <= 32 or n * width <= 256)
        }
    return {max(1, threads // width) for threads in (64, 128, 256)}


def _orders(edge: Edge, core: Core, width: int, radix: int, is_exit: bool) -> tuple[Order, ...]:
    if edge.pattern == "paired" and not is_exit:
        return ("natural",) if edge.across or not edge.item or width >= 16 else ("natural", "flat")
    if edge.across or not edge.item:
        return ("direct",)
    if edge.pattern == "scattered":
        return ("spooled",)
    regular: Order = "natural" if core.method == "rader" else "direct"
    run = min(width, math.prod(core.radices) // radix) * edge.item
    if run < 2 * SECTOR:
        return ("flat",)
    return (regular,) if run >= 2 * CACHE_LINE else (regular, "flat")


def run_bytes(edge: Edge, order: Order, tile: Tile) -> int:
    """How many consecutive bytes neighbouring threads touch in one access."""
    if edge.across:
        return min(tile.lines, WARP) * edge.element
    return (WARP if order in ("flat", "spooled") else min(tile.width, WARP)) * edge.item


@functools.lru_cache(maxsize=4096)
def _stage_work(radices: tuple[int, ...], width: int) -> tuple[float, int]:
    """A thread's arithmetic instructions and memory accesses in one FFT."""
    length, arithmetic, accesses = math.prod(radices), 0.0, 0
    for stage, radix in enumerate(radices):
        rounds, loads = -(-length // radix // width), _twiddle_loads(radix)
        arithmetic += rounds * butterfly_instructions(radix)
        if stage:
            arithmetic += rounds * (4 * (2 * radix - 2 - loads) + 8)
            accesses += rounds * (2 * radix + loads)
    return arithmetic, accesses


@functools.lru_cache(maxsize=4096)
def _registers(core: Core, width: int, word: int, transforms: int) -> int:
    """What ptxas needs to avoid spilling. Rounds of one stage keep their twiddles between them."""
    length, twiddled = math.prod(core.radices), core.radices[transforms == 1 :]
    kept = max([radix for radix in twiddled if length // radix > width], default=0)
    reals = 2 * _held(core.radices, width) + max(min(max(core.radices), 24) // 2, 3 * kept // 2)
    return (
        reals * word // 4
        + (24 if word == 4 else 32)
        + {"stockham": 0, "bluestein": 8, "rader": 16}[core.method]
    )


def _count_work(demand: Demand, core: Core, tile: Tile, orders: tuple[Order, Order]) -> Work:
    width, word = tile.width, demand.word
    convolving = core.method != "stockham"
    transforms = demand.transforms * (2 if convolving else 1)
    held = _held(core.radices, width)
    arithmetic, accesses = _stage_work(core.radices, width)
    arithmetic, accesses = transforms * arithmetic, transforms * accesses
    trades = transforms * (len(core.radices) - 1)
    share = -(-core.size // width)  # elements of the line for a thread
    if convolving:
        tables = demand.transforms * (held + 2 * share)
        arithmetic, accesses = arithmetic + 4 * tables, accesses + tables
    arithmetic += share * (2 + 17 * demand.twiddled + 5 * (demand.transforms - 1))
    arithmetic += share * 50 * demand.twinned
    requests, addresses = 0.0, 0
    for edge, order in zip((demand.entry, demand.exit), orders, strict=True):
        regrouped = order != "direct" or edge.pattern == "paired"
        trades += regrouped
        accesses += share * (2 * regrouped + (4 if regrouped and core.method == "rader" else 0))
        flat = order in ("flat", "spooled")
        arithmetic += share * (flat * (3 if edge.dense else 9) + 8 * (edge.pattern != "plain"))
        addresses = max(addresses, flat * share * (1 if edge.dense else 2))
        if edge.item:
            run = run_bytes(edge, order, tile)
            requests += (
                share * WARP * edge.item / run * (1 + (run - edge.element) / CACHE_LINE / 1.5)
            )
        else:
            accesses += share
    warps, twin = -(-tile.threads // WARP), demand.twinned * held * word // 2
    return Work(
        instructions=arithmetic * word / 4 + accesses + 2 * share + 40,
        wavefronts=warps * (accesses * word / 2 + requests),
        barriers=trades,
        registers=_registers(core, width, word, transforms) + addresses + twin,
    )


def _fit(demand: Demand, core: Core, tile: Tile, work: Work, limits: Limits) -> Tile | None:
    """Give the tile as much padding as does not cost it a resident block."""
    on_chip = work.barriers or not (demand.entry.item and demand.exit.item) or demand.transforms > 1
    length, line_bytes = max(core.size, math.prod(core.radices)), tile.lines * 2 * demand.word
    least, most = length + length // 32 + 2, length + length // 8 + min(16, length // 2) + 2
    least, most = (least, most) if on_chip else (0, 0)
    blocks = resident_blocks(tile.threads, work.registers, least * line_bytes, limits)
    if (
        not blocks
        or work.registers > _MAX_REGISTERS
        or least * line_bytes > limits.shared_per_block
    ):
        return None
    room = min(limits.shared_per_block, limits.shared_per_sm // blocks - SHARED_RESERVED)
    return Tile(tile.lines, tile.width, min(most, room // line_bytes), blocks)


def _shortlist(demand: Demand, limits: Limits) -> list[tuple[Core, int]]:
    """Cores and widths that can fit in a block, those that take the least work first."""
    across = demand.entry.across or demand.exit.across
    longest = limits.shared_per_block // (2 * demand.word * max(1, demand.lines))
    lines = demand.lines or (4 if across else 1)
    ranked = []
    for core in _cores(demand.size, demand.word, longest):
        convolving = core.method != "stockham"
        for width in _widths(core, demand.word):
            registers = _registers(core, width, demand.word, demand.transforms * (1 + convolving))
            if width <= MAX_THREADS and resident_blocks(width, registers, 0, limits):
                cramped = lines * width > MAX_THREADS or not resident_blocks(
                    lines * width, registers, 0, limits
                )
                arithmetic, accesses = _stage_work(core.radices, width)
                ranked.append(
                    (cramped, (1 + convolving) * width * (arithmetic + 4 * accesses), core, width)
                )
    ranked.sort(key=lambda entry: (*entry[:2], entry[3]))
    return [entry[2:] for entry in ranked[:_SHORTLISTED]]


def options(demand: Demand, limits: Limits) -> Iterator[Option]:
    for core, width in _shortlist(demand, limits):
        last = core.radices[-1 if core.method == "stockham" and demand.transforms == 1 else 0]
        entries = _orders(demand.entry, core, width, core.radices[0], is_exit=False)
        exits = _orders(demand.exit, core, width, last, is_exit=True)
        for lines in sorted(_line_counts(demand, width)):
            bare = Tile(lines, width, 0, 1)
            for orders in itertools.product(entries, exits) if bare.threads <= MAX_THREADS else ():
                work = _count_work(demand, core, bare, orders)
                if tile := _fit(demand, core, bare, work, limits):
                    yield Option(demand, core, tile, *orders, work)
