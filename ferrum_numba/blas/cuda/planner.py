"""Planning a matrix product on a GPU."""

from __future__ import annotations

from collections.abc import Sequence

from ferrum_numba.backends.cuda.device import Device
from ferrum_numba.backends.cuda.filling import fill
from ferrum_numba.backends.cuda.launch import Buffer, Launch, gpu_plan
from ferrum_numba.backends.cuda.limits import Limits
from ferrum_numba.blas.cuda import cost, hopper, tiled, tiny, vector
from ferrum_numba.blas.cuda.hopper import HopperTile
from ferrum_numba.blas.cuda.methods import Method, methods
from ferrum_numba.blas.cuda.packing import Form, pack
from ferrum_numba.blas.cuda.parts import in_parts
from ferrum_numba.blas.cuda.routes import Route, Scratch
from ferrum_numba.blas.problem import Gemm
from ferrum_numba.blas.product import Product
from ferrum_numba.core import device as core
from ferrum_numba.core.plans import Plan, Task

_THREE_PLANES = (Form("bf16", 3),) * 2
_MOST_JOINED = 16  # products in a launch, whose parameters have room for 4 KiB


def _describe(method: Method) -> str:
    tile, kind = method.tile, "fma"
    if method.forms:
        kind = method.forms[0].kind + (
            f" x {planes}" if (planes := method.forms[0].planes) > 1 else ""
        )
    engine = "wgmma " if isinstance(tile, HopperTile) else "mma " if method.forms else ""
    packed = " and ".join(name for name, packs in zip("ab", method.packs, strict=True) if packs)
    notes = [f"{packed} packed"] * bool(packed) + [f"k in {method.parts} parts"] * (
        method.parts > 1
    )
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
    if forms and forms[0].planes == 2:
        launches = _in_two_planes_or_three(product, method, scratch, limits)
    else:
        a, b = (forms[i] if forms and method.packs[i] else None for i in range(2))
        packed = pack(product, (a, b), scratch, limits)
        if isinstance(tile, HopperTile):
            assert forms is not None
            last = hopper.launch(packed, tile, forms, method.parts, limits, product)
        else:
            last = tiled.launch(packed.product, tile, method.parts, limits, product)
        launches = [*packed.launches, last]
    return Route(_describe(method), (*launches, *summing), scratch.nbytes)


def ranked(product: Product, limits: Limits) -> list[Method]:
    return sorted(methods(product, limits), key=lambda way: cost.microseconds(way, product, limits))


def route(product: Product, limits: Limits) -> Route:
    """Its scratch starts at the beginning of the product's slot, and is free again afterwards."""
    special = tiny.launches(product, limits) or vector.launches(product, limits)
    return special or route_by(ranked(product, limits)[0], product, limits)


def plan(task: Task[Gemm]) -> Plan:
    assert isinstance(task.device, Device)
    return gpu_plan(task.device, *route(Product.of(task), task.device.limits))


def plan_group(products: Sequence[Product], device: core.Device) -> Plan:
    """Independent products, none of them empty. Those that leave the GPU idle share launches."""
    assert isinstance(device, Device)
    routes = [route(product, device.limits) for product in products]
    launches = [launch for each in routes for launch in each.launches]
    return gpu_plan(device, "grouped", launches, max(each.scratch_bytes for each in routes))
