"""Estimating a kernel's time, and choosing the option for which it is least."""

from __future__ import annotations

import functools
import itertools
from dataclasses import replace
from typing import NamedTuple

from ferrum_numba.backends.cuda.limits import SECTOR, WARP, Limits, resident_blocks
from ferrum_numba.core import tuning
from ferrum_numba.fft.cuda.options import (
    Demand,
    Edge,
    Option,
    options,
    run_bytes,
)
from ferrum_numba.fft.cuda.specs import Order


class Model(NamedTuple):
    """Weights fitted by least squares to the logarithms of times measured on an H100.

    The unit is the time in which an SM's share of the memory's bandwidth moves a byte.
    """

    instruction: float = 3.81
    wavefront: float = 9.35
    strided_read: float = 8.78
    narrow_column: float = 10.9
    partial_write: float = 2.0
    partial_run: float = 28.0
    partial_column_write: float = 20.9
    long_thread: float = 0.0447
    overlap: float = 1.71
    overlap_growth: float = 0.507
    latency: float = 192.0
    barrier: float = 91.7
    serial: float = 11.3
    remote: float = 0.747
    cluster_wait: float = 0.256
    remote_partial: float = 0.326
    cached: float = 0.55
    chain_wait: float = 1000.0


MODEL = Model()
LAUNCH_TIME = 1e7  # in the model's unit: the 3 to 4 us in which an H100 moves this many bytes
_FEW_ELEMENTS = 1024  # what each SM is taken to get from a pass that does not fill the GPU
_COLD_STAGE = 2000.0  # a stage's wait for its twiddles, when no other block has fetched them
_BLOCK_START = 2600.0  # an SM starts a block every 80 ns, in which an H200's share moves this much
_CANDIDATES_FOR_A_PLANE = 16
_CHAIN_THREADS, _CHAIN_BLOCKS = (256, 512, 1024), (1, 2, 3, 4)


def _traffic(option: Option, edge: Edge, order: Order, writing: bool, model: Model) -> float:
    nbytes = option.tile.lines * option.core.size * edge.item
    if not nbytes:
        return 0.0
    run = run_bytes(edge, order, option.tile)
    ragged = not edge.aligned or run % SECTOR != 0
    if not edge.across:
        if not writing:
            return nbytes
        span = option.core.size // option.core.radices[-1]
        ragged = order not in ("flat", "spooled") and (ragged or span * edge.item % SECTOR != 0)
        return nbytes * (1 + ragged * min(model.partial_write, (model.partial_run / run) ** 2))
    if edge.neighbours <= option.tile.lines:
        return nbytes
    waste = ragged * model.partial_column_write if writing else model.strided_read
    return nbytes * (1 + waste / run + (model.narrow_column / run) ** 2)


def block_time(parts: tuple[Option, ...], cluster: int = 1, model: Model = MODEL) -> float:
    """The time for which a block occupies its SM, when it runs these passes one after another."""
    threads = max(part.tile.threads for part in parts)
    blocks = min(part.tile.blocks_per_sm for part in parts)
    first, last = parts[0], parts[-1]
    memory = _traffic(first, first.demand.entry, first.entry_order, False, model)
    memory += _traffic(last, last.demand.exit, last.exit_order, True, model)
    instructions = sum(part.work.instructions for part in parts)
    issue = instructions * -(-threads // WARP) * model.instruction
    on_chip = sum(part.work.wavefronts for part in parts) * model.wavefront
    if cluster > 1:
        ragged = first.tile.lines * 2 * first.demand.word % SECTOR != 0
        on_chip += memory * (model.remote + ragged * model.remote_partial)
        memory *= 1 + model.cluster_wait / blocks**2
    memory *= 1 + model.long_thread * first.core.size / first.tile.width / 32
    barriers = sum(part.work.barriers for part in parts) + 2 * (len(parts) - 1)
    serial = model.latency + model.barrier * barriers + model.serial * instructions
    if first.demand.threads:  # in a chain
        memory, serial = memory * model.cached, serial + model.chain_wait
    if first.demand.few:
        blocks_queued = max(1, _FEW_ELEMENTS / (first.tile.lines * first.core.size))
        return serial + barriers * _COLD_STAGE + blocks_queued * (issue + on_chip + memory / 2)
    # The more blocks share an SM, the better the arithmetic of one hides behind another's loads.
    power = 1 + model.overlap * blocks**model.overlap_growth
    terms = memory, issue, on_chip, (serial + (issue + on_chip) / 2) / blocks
    return max(_BLOCK_START, float(sum(term**power for term in terms) ** (1 / power)))


class Choice(NamedTuple):
    """`time` is an SM's for one element (16 is copy speed for complex64), or if `few`, in all."""

    parts: tuple[Option, ...]
    time: float


def _rate(parts: tuple[Option, ...], cluster: int = 1) -> Choice:
    elements = parts[0].tile.lines * parts[0].core.size
    return Choice(parts, block_time(parts, cluster) / (1 if parts[0].demand.few else elements))


@functools.lru_cache(maxsize=1024)
def _ranked(demand: Demand, limits: Limits) -> list[Choice]:
    choices = [_rate((option,)) for option in options(demand, limits)]
    return sorted(choices, key=lambda choice: choice.time)[:_CANDIDATES_FOR_A_PLANE]


def choose(demand: Demand, limits: Limits) -> Choice | None:
    """None if the pass does not fit on chip. A tuned option is no slower than the model's best."""
    choices = _ranked(demand, limits) or _ranked(demand._replace(lines=1), limits)
    if not choices:
        return None
    key = f"{demand} on sm_{limits.architecture}"
    parts = tuning.choose("fft", key, [choice.parts for choice in choices], limits.name)
    return Choice(parts, choices[0].time)


def choose_plane(first: Demand, second: Demand, cluster: int, limits: Limits) -> Choice | None:
    pairs = itertools.product(_ranked(first, limits), _ranked(second, limits))
    choices = [_rate(a.parts + b.parts, cluster) for a, b in pairs]
    return min(
        (c for c in choices if _fits_together(c.parts, limits)), key=lambda c: c.time, default=None
    )


class ChainChoice(NamedTuple):
    """Each pass's option, and its time as in `Choice`."""

    parts: tuple[Option, ...]
    times: tuple[float, ...]


@functools.lru_cache(maxsize=1024)
def _links(demand: Demand, limits: Limits) -> dict[int, Choice]:
    """The best option for each number of blocks on an SM."""
    best: dict[int, Choice] = {}
    for option in options(demand, limits):
        most = resident_blocks(demand.threads, option.work.registers, option.shared_bytes, limits)
        for blocks in _CHAIN_BLOCKS[:most]:
            choice = _rate((option._replace(tile=replace(option.tile, blocks_per_sm=blocks)),))
            best[blocks] = min(best.get(blocks, choice), choice, key=lambda each: each.time)
    return best


def choose_chain(demands: tuple[Demand, ...], limits: Limits) -> ChainChoice | None:
    """The passes share a kernel, and so the size of a block and its registers."""
    choices = {}
    for threads in _CHAIN_THREADS:
        links = [_links(demand._replace(threads=threads), limits) for demand in demands]
        for blocks in _CHAIN_BLOCKS[: min(map(len, links))]:
            parts = tuple(link[blocks].parts[0] for link in links)
            choices[parts] = tuple(link[blocks].time for link in links)
    if not choices:
        return None
    ranked = sorted(choices, key=lambda parts: sum(choices[parts]))
    key = f"a chain of {demands} on sm_{limits.architecture}"
    return ChainChoice(tuning.choose("fft", key, ranked, limits.name), choices[ranked[0]])


def _fits_together(parts: tuple[Option, ...], limits: Limits) -> bool:
    """One pass may need more threads and the other more registers."""
    resident = resident_blocks(
        max(part.tile.threads for part in parts),
        max(part.work.registers for part in parts),
        max(part.shared_bytes for part in parts),
        limits,
    )
    return resident >= min(part.tile.blocks_per_sm for part in parts)
