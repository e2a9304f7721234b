"""Planning a matrix product on a GPU."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Sequence

from ferrum_numba.backends.cuda.device import Device
from ferrum_numba.backends.cuda.filling import fill
from ferrum_numba.backends.cuda.launch import Buffer, Launch, gpu_plan
from ferrum_numba.backends.cuda.limits import Limits
from ferrum_numba.blas.cuda import cost, hopper, tiled, tiny, vector
from ferrum_numba.blas.cuda.hopper import HopperTile
from ferrum_numba.blas.cuda.methods import Method, methods
from ferrum_numba.blas.cuda.operands import is_deep
from ferrum_numba.blas.cuda.packing import Form, pack
from ferrum_numba.blas.cuda.parts import in_parts
from ferrum_numba.blas.cuda.routes import Route, Scratch
from ferrum_numba.blas.problem import Gemm
from ferrum_numba.blas.product import Product
from ferrum_numba.core import device as core
from ferrum_numba.core import tuning
from ferrum_numba.core.plans import Plan, Task

_THREE_PLANES = (Form("bf16", 3),) * 2
_MOST_JOINED = 8  # products in a launch, whose parameters have room for 4 KiB
_SMALL_MICROSECONDS = 12


def _describe(method: Method) -> str:
    tile, kind = method.tile, "fma"
    if method.forms:
        kind = method.forms[0].kind + (
            f" x {planes}" if (planes := method.forms[0].planes) > 1 else ""
        )
    engine = "wgmma " if isinstance(tile, HopperTile) else "mma " if method.forms else ""
    packed = " and ".join(
        name
        for name, packs in zip("ba" if method.swapped else "ab", method.packs, strict=True)
        if packs
    )
    notes = [f"{packed} packed"] * bool(packed) + [f"k in {method.parts} parts"] * (
        method.parts > 1
    )
    notes += [f"the last rows in {method.tail.m} x {method.tail.n}"] if method.tail else []
    return ", ".join([f"{engine}{kind}", f"{tile.m} x {tile.n} tiles", *notes])


def _in_two_planes_or_three(
    product: Product, method: Method, scratch: Scratch, limits: Limits
) -> list[Launch]:
    """Both are queued, and the verdict of the first packing leaves one with nothing to do."""
    assert isinstance(method.tile, HopperTile)
    verdict = Buffer(scratch.slot, scratch.take(8))
    launches, start, ends = [fill(verdict, 8)], scratch.nbytes, []
    for forms in (method.forms or _THREE_PLANES, _THREE_PLANES):
        scratch.nbytes = start  # only one is used
        packed = pack(product, forms, scratch, limits, verdict)
        last = hopper.launch(packed, method.tile, forms, method.parts, limits, product, verdict)
        launches += [*packed.launches, last]
        ends.append(scratch.nbytes)
    scratch.nbytes = max(ends)
    return launches


def route_by(method: Method, product: Product, limits: Limits) -> Route:
    scratch, tile, forms = Scratch(product.scratch_slot), method.tile, method.forms
    product, summing = in_parts(product, method.parts, scratch, limits)
    product = product.transposed if method.swapped else product
    if forms and forms[0].planes == 2:
        launches = _in_two_planes_or_three(product, method, scratch, limits)
    else:
        a, b = (forms[i] if forms and method.packs[i] else None for i in range(2))
        packed = pack(product, (a, b), scratch, limits)
        launches = list(packed.launches)
        if isinstance(tile, HopperTile):
            assert forms is not None
            for rows, own in method.bands(product, limits):
                band = packed._replace(product=packed.product.rows(rows))
                launches.append(hopper.launch(band, own, forms, method.parts, limits, product))
        else:
            launches.append(tiled.launch(packed.product, tile, method.parts, limits, product))
    return Route(_describe(method), (*launches, *summing), scratch.nbytes)


def ranked(product: Product, limits: Limits) -> list[Method]:
    return sorted(methods(product, limits), key=cost.Estimate(product, limits).microseconds)


def _tuning_key(product: Product) -> str:
    """What the best method depends on, whichever call or slots the product came from."""
    matrices = product.a, product.b.transposed, product.out
    classes = [(x.dtype.name, is_deep(x), x.row_alignment, x.has_dense_rows) for x in matrices]
    sizes = product.m, product.n, product.k, product.count
    return f"{sizes} {classes} {product.precision} {product.triangle}"


def route(product: Product, limits: Limits) -> Route:
    """Its scratch starts at the beginning of the product's slot, and is free again afterwards."""
    special = tiny.launches(product, limits) or vector.launches(product, limits)
    if special is not None:
        return special
    method = tuning.choose("gemm", _tuning_key(product), ranked(product, limits), limits.name)
    return route_by(method, product, limits)


def plan(task: Task[Gemm]) -> Plan:
    assert isinstance(task.device, Device)
    return gpu_plan(task.device, *route(Product.of(task), task.device.limits))


def _one_tile_for_all(products: Sequence[Product], limits: Limits) -> list[Launch] | None:
    """Launches of the tiled kernel that each take many products, if that is quicker."""
    shared = [
        {way for way in ranked(product, limits) if way.is_one_tiled_launch} for product in products
    ]
    times = {
        way: cost.microseconds_together(way, products, limits) for way in set.intersection(*shared)
    }
    apart = sum(cost.microseconds(ranked(each, limits)[0], each, limits) for each in products)
    best = min(times, key=lambda way: (times[way], repr(way)), default=None)
    if best is None or times[best] > max(apart, cost.LAUNCH_MICROSECONDS * len(products)):
        return None
    alike = defaultdict(list)
    for product in products:
        (launch,) = route_by(best, product, limits).launches
        alike[launch.kernel, launch.signature].append(launch)
    return [
        tiled.joined(launches[start : start + _MOST_JOINED])
        for launches in alike.values()
        for start in range(0, len(launches), _MOST_JOINED)
    ]


def plan_group(products: Sequence[Product], device: core.Device) -> Plan:
    """Independent products, none of them empty. Those that would leave SMs idle share launches."""
    assert isinstance(device, Device)
    limits = device.limits
    is_small = [
        cost.microseconds(ranked(x, limits)[0], x, limits) < _SMALL_MICROSECONDS for x in products
    ]
    small = list(itertools.compress(products, is_small))
    joined = _one_tile_for_all(small, limits) if len(small) > 1 else None
    routes = [
        route(x, limits)
        for x, taken in zip(products, is_small, strict=True)
        if not (joined and taken)
    ]
    names = [f"{len(small)} products in {len(joined)} launches"] if joined else []
    return gpu_plan(
        device,
        "; ".join(names + [each.algorithm for each in routes]),
        [*(joined or ()), *(launch for each in routes for launch in each.launches)],
        max((each.scratch_bytes for each in routes), default=0),
    )
