"""Planning a matrix product on a GPU."""

from __future__ import annotations

from collections.abc import Hashable
from itertools import takewhile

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
from ferrum_numba.blas.reuse import planned_kernels
from ferrum_numba.core import tuning
from ferrum_numba.core.plans import Plan, Task

_THREE_PLANES = (Form("bf16", 3),) * 2
_SPARE_MICROSECONDS, _SPARE_SHARE = 1.0, 0.05  # that a step may lose, to compile no kernel for it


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
    return Route(method.describe(), (*launches, *summing), scratch.nbytes)


def ranked(product: Product, limits: Limits) -> list[Method]:
    return sorted(methods(product, limits), key=cost.Estimate(product, limits).microseconds)


def _tuning_key(product: Product) -> str:
    """What the best method depends on, whichever call or slots the product came from."""
    matrices = product.a, product.b.transposed, product.out
    classes = [(x.dtype.name, is_deep(x), x.row_alignment, x.has_dense_rows) for x in matrices]
    sizes = product.m, product.n, product.k, product.count
    return f"{sizes} {classes} {product.precision} {product.triangle}"


def _kernels(route: Route) -> set[Hashable]:
    return {launch.kernel for launch in route.launches}


def _most_familiar(
    ways: list[Method], product: Product, limits: Limits, planned: set[Hashable]
) -> Route:
    """Of those nearly as quick as the first, the one with the fewest kernels not yet `planned`."""
    time, routes = cost.Estimate(product, limits).microseconds, []
    most = time(ways[0]) * (1 + _SPARE_SHARE) + _SPARE_MICROSECONDS
    for way in takewhile(lambda way: time(way) <= most, ways):
        routes.append(route_by(way, product, limits))
        if not planned or _kernels(routes[-1]) <= planned:
            break
    chosen = min(routes, key=lambda each: len(_kernels(each) - planned))
    planned |= _kernels(chosen)
    return chosen


def route(product: Product, limits: Limits) -> Route:
    """Its scratch starts at the beginning of the product's slot, and is free again afterwards."""
    special = tiny.launches(product, limits) or vector.launches(product, limits)
    if special is not None:
        return special
    ways, planned = ranked(product, limits), planned_kernels.get()
    method = tuning.choose("gemm", _tuning_key(product), ways, limits.name)
    if planned is None or method is not ways[0]:
        return route_by(method, product, limits)
    return _most_familiar(ways, product, limits, planned)


def plan(task: Task[Gemm]) -> Plan:
    assert isinstance(task.device, Device)
    return gpu_plan(task.device, *route(Product.of(task), task.device.limits))
