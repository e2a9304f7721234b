"""Planning a walk on the GPU."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ferrum_numba.backends.cuda.division import Divisor
from ferrum_numba.backends.cuda.launch import Buffer, Launch, Resources, gpu_plan
from ferrum_numba.backends.cuda.limits import SECTOR
from ferrum_numba.core.device import Device
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import WIDEST_ACCESS
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.tensor.elementwise.walk import Formula, Mapped, Walk

_LEAST_TILED_SIZE = 16  # along a shorter axis, a warp spans the next one too
_SHARED_BYTES = 48 << 10  # what every card gives a block
_CHEAP = 20  # instructions an element, which is what a call such as `sin` counts as
_COSTLY = 100  # instructions an element, past which unrolling only lengthens the compile


class Access(NamedTuple):
    """How a thread reaches its group of consecutive elements in one operand.

    "flat": in one piece, at an address that needs no coordinates. "run": in one piece. "same": they
    are one element. "each": one by one. "tile": through shared memory. "scalar" and "index" are
    not in memory. `alignment` is that of every piece.
    """

    mode: str
    dtype: DType
    alignment: int


class Axis(NamedTuple):
    size: Any
    shift: Any
    strides: Any


class Constants(NamedTuple):
    """`grid` splits the number of an element, or of a tile, into a coordinate for each axis."""

    total: Any
    grid: Any
    axes: Any


@dataclass(frozen=True)
class MapKernel:
    """A thread takes `groups` groups of `width` elements, consecutive along the first axis.

    If `ragged`, a group may run on into the next row. With a `tile`, a block takes a square of
    that side from the first two axes.
    """

    formula: Formula
    accesses: tuple[Access, ...]
    computed: tuple[DType, ...]
    threads: int
    width: int
    groups: int
    rolled: bool
    wide: bool  # whether positions or offsets take 64 bits
    ragged: bool = False
    tile: int = 0

    def pitch(self, access: Access) -> int:
        """Of a tile, in bytes. An odd number of words, or of banks, spreads out a column."""
        return self.tile * access.dtype.itemsize + max(access.dtype.itemsize, 4)

    @property
    def tile_offsets(self) -> list[int]:
        """Where each operand's tile starts in shared memory, and where the last one ends."""
        sizes = [self.tile * self.pitch(a) * (a.mode == "tile") for a in self.accesses]
        return [sum(sizes[:count]) for count in range(len(sizes) + 1)]

    @property
    def resources(self) -> Resources:
        return Resources(self.threads, self.tile_offsets[-1], follows=True)

    def build(self) -> Any:
        from ferrum_numba.tensor.elementwise import gpu_kernels

        return (gpu_kernels.build_tiled if self.tile else gpu_kernels.build_direct)(self)


def _shift(walk: Walk, axis: int) -> int:
    return walk.shifts[axis] if walk.shifts else 0


def _whole_groups(walk: Walk, axis: int, width: int) -> bool:
    return walk.dimensions[axis].size % width == 0 == _shift(walk, axis) % width


def _access(walk: Walk, position: int, width: int, axis: int = 0, flat: bool = True) -> Access:
    role, dtype, _, alignment = walk.ports[position]
    if role != "array":
        return Access(role, dtype, 0)
    strides, sizes = walk.strides(position), [dimension.size for dimension in walk.dimensions]
    dense = [dtype.itemsize * math.prod(sizes[:count]) for count in range(len(sizes))]
    group_bytes = width * dtype.itemsize
    if flat and strides == dense and not (any(walk.shifts) and position < walk.inputs):
        return Access("flat", dtype, math.gcd(alignment, group_bytes))
    whole, step = _whole_groups(walk, axis, width), strides.pop(axis)
    if width > 1 and whole and step == dtype.itemsize:
        return Access("run", dtype, math.gcd(alignment, group_bytes, *strides))
    same = width > 1 and step == 0 and (whole or not any(strides))
    mode = "same" if same and position < walk.inputs else "each"
    return Access(mode, dtype, math.gcd(alignment, dtype.itemsize, step, *strides))


def _in_one_access(access: Access, width: int) -> bool:
    return access.mode in ("flat", "run") and access.alignment == width * access.dtype.itemsize


def _widest(walk: Walk) -> int:
    return max(walk.ports[position].dtype.itemsize for position in walk.arrays)


def _is_wide(walk: Walk) -> bool:
    reaches = [
        sum(abs(dimension.strides[position]) * dimension.size for dimension in walk.dimensions)
        for position in range(len(walk.ports))
    ]
    return max(*reaches, walk.size + (1 << 20)) >= 2**31


def _kernel(
    walk: Walk, accesses: tuple[Access, ...], threads: int, width: int, groups: int, **options: Any
) -> MapKernel:
    rolled, wide = any(walk.shifts), _is_wide(walk)
    return MapKernel(
        walk.formula, accesses, walk.computed, threads, width, groups, rolled, wide, **options
    )


def _direct(walk: Walk) -> MapKernel:
    """Groups are as wide as the results can be stored; misaligned loads are merged by the L1."""
    results, width = range(walk.inputs, len(walk.ports)), WIDEST_ACCESS // _widest(walk)
    while width > 1 and not all(_in_one_access(_access(walk, p, width), width) for p in results):
        width //= 2
    threads, groups = 256, min(8, 32 // (width * _widest(walk)))
    if walk.formula.cost > _COSTLY:
        groups = max(1, 2 // width)
    elif all(walk.ports[p].dtype.itemsize * width == WIDEST_ACCESS for p in walk.arrays):
        # One group is quickest by 1%, but leaves the memory idle during arithmetic.
        threads, groups = (512, 1) if walk.formula.cost < _CHEAP else (128, 2)
    accesses = tuple(_access(walk, position, width) for position in range(len(walk.ports)))
    needs_coordinates = any(access.mode in ("each", "index") for access in accesses)
    ragged = needs_coordinates and not _whole_groups(walk, 0, width)
    return _kernel(walk, accesses, threads, width, groups, ragged=ragged)


def _tiled(walk: Walk, crossing: list[int]) -> MapKernel:
    """Elements narrower than a word travel in words where the arrays allow."""
    itemsizes = [walk.ports[position].dtype.itemsize for position in crossing]
    small = max(itemsizes) <= 4 and sum(itemsizes) <= 8 and walk.formula.cost <= _COSTLY
    tile, threads = (64, 512) if small else (32, 256)
    crossing = crossing[: _SHARED_BYTES // (tile * (tile + 4) * max(itemsizes))]
    axes = [int(position in crossing) for position in range(len(walk.ports))]

    def accesses(width: int) -> list[Access]:
        return [_access(walk, p, width, axis, flat=False) for p, axis in enumerate(axes)]

    width = max(1, 4 // _widest(walk))
    packed = [*crossing, *range(walk.inputs, len(walk.ports))]
    if not all(_in_one_access(accesses(width)[position], width) for position in packed):
        width = 1
    final = (a._replace(mode="tile") if p in crossing else a for p, a in enumerate(accesses(width)))
    return _kernel(walk, tuple(final), threads, width, tile**2 // (threads * width), tile=tile)


def _with_second(walk: Walk, axis: int) -> Walk:
    order = [0, axis, *(other for other in range(1, len(walk.dimensions)) if other != axis)]
    dimensions = tuple(walk.dimensions[each] for each in order)
    return replace(walk, dimensions=dimensions, shifts=tuple(_shift(walk, a) for a in order))


def launch_of(walk: Walk, kernel: MapKernel) -> Launch:
    sizes = [dimension.size for dimension in walk.dimensions]
    if kernel.tile:
        sizes[:2] = [-(-size // kernel.tile) for size in sizes[:2]]
        blocks = math.prod(sizes)
    else:
        blocks = -(-walk.size // (kernel.threads * kernel.groups * kernel.width))
    buffers = []
    for role, dtype, slot, _ in walk.ports:
        if role == "scalar" and dtype.itemsize > 8:
            buffers += [Buffer(slot, word=0), Buffer(slot, word=1)]
        elif role != "index":
            buffers.append(Buffer(slot))
    axes = tuple(Axis(d.size, _shift(walk, i), d.strides) for i, d in enumerate(walk.dimensions))
    constants = Constants(walk.size, tuple(map(Divisor.of, sizes)), axes)
    return Launch(kernel, blocks, tuple(buffers), constants, as_tuple=True)


def plan_walk(walk: Walk, device: Device, name: str) -> Plan:
    axis, crossing = walk.crossing(SECTOR, _LEAST_TILED_SIZE)
    if not crossing:
        return gpu_plan(device, name, [launch_of(walk, _direct(walk))])
    walk = _with_second(walk, axis)
    return gpu_plan(device, f"tiled {name}", [launch_of(walk, _tiled(walk, crossing))])


def plan(task: Task[Mapped]) -> Plan:
    return plan_walk(Walk.of(task), task.device, "elementwise")
