"""Planning a group of products on a GPU: those that would leave SMs idle share launches."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Sequence

from ferrum_numba.backends.cuda.device import Device
from ferrum_numba.backends.cuda.launch import Launch, gpu_plan
from ferrum_numba.backends.cuda.limits import Limits
from ferrum_numba.blas.cuda import cost, tiled
from ferrum_numba.blas.cuda.planner import ranked, route, route_by
from ferrum_numba.blas.cuda.routes import Route
from ferrum_numba.blas.product import Product
from ferrum_numba.core import device as core
from ferrum_numba.core.plans import Plan

_MOST_JOINED = 8  # products in a launch, whose parameters have room for 4 KiB
_SMALL_MICROSECONDS = 12


def _microseconds_alone(product: Product, limits: Limits) -> float:
    return cost.microseconds(ranked(product, limits)[0], product, limits)


def _one_tile_for_all(products: Sequence[Product], limits: Limits) -> list[Launch] | None:
    """Launches of the tiled kernel that each take many products, if that is quicker."""
    shared = [
        {way for way in ranked(product, limits) if way.is_one_tiled_launch} for product in products
    ]
    times = {
        way: cost.microseconds_together(way, products, limits) for way in set.intersection(*shared)
    }
    apart = sum(_microseconds_alone(each, limits) for each in products)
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
    """Independent products, none of them empty."""
    assert isinstance(device, Device)
    limits = device.limits
    small = [x for x in products if _microseconds_alone(x, limits) < _SMALL_MICROSECONDS]
    joined = _one_tile_for_all(small, limits) if len(small) > 1 else None
    routes = [route(x, limits) for x in products if not (joined and x in small)]
    if joined:
        routes.append(Route(f"{len(small)} products in {len(joined)} launches", tuple(joined)))
    algorithms, launches, scratch = zip(*routes, strict=True)
    return gpu_plan(device, "; ".join(algorithms), [*itertools.chain(*launches)], max(scratch))
