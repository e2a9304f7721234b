"""Planning a convolution on a GPU."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ferrum_numba.backends.cuda.device import Device
from ferrum_numba.backends.cuda.launch import gpu_plan
from ferrum_numba.backends.cuda.limits import Limits
from ferrum_numba.blas.cuda import planner as products
from ferrum_numba.blas.cuda.routes import Route, Scratch
from ferrum_numba.core.errors import Unsupported
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.dnn.convolution.correlation import Correlation, correlations
from ferrum_numba.dnn.convolution.cuda import direct, implicit, patches, sliding, strips, ways
from ferrum_numba.dnn.convolution.problem import Convolution

_LEAST_PRODUCT_ROWS = 512  # fewer would leave too much of each image's last tile empty
_PHASES_TOGETHER = 4
MOST_PLACES = 1 << 27  # pixels in a launch, and places along an axis, so that int32 holds them


def _pieces(problem: Correlation) -> Iterator[Correlation]:
    axes = problem.axes
    long = [i for i, axis in enumerate(axes) if axis.extent > MOST_PLACES]
    if problem.pixels <= MOST_PLACES and not long:
        yield problem
        return
    position = max(long or range(len(axes)), key=lambda i: axes[i].results)
    if (count := axes[position].results) == 1:
        raise Unsupported(f"a filter spans more than {MOST_PLACES} elements")
    for first, results in ((0, count // 2), (count // 2, count - count // 2)):
        yield from _pieces(problem.part(position, first, results).simplified())


def _implicitly(problems: Sequence[Correlation], scratch: Scratch, limits: Limits) -> Route:
    return implicit.route_by([(ways.ranked(x, limits)[0], x) for x in problems], scratch, limits)


def _special_route(problem: Correlation, limits: Limits) -> Route | None:
    """If something suits it better than an implicit product."""
    if strips.pays_for(problem, limits):
        launch, lowered = strips.in_strips(problem, scratch := Scratch(problem.scratch_slot))
        name, launches, nbytes = _implicitly([lowered], scratch, limits)
        return Route(f"{name}, in strips", (launch, *launches), nbytes)
    product = problem.as_product(_LEAST_PRODUCT_ROWS)
    if product is None or problem.groups > 1:
        four = problem.in_four_axes()
        if bands := sliding.bands(four, limits):
            return sliding.route_by(bands[0], four, limits)
        if found := patches.patches(four, limits):
            return direct.route_by(found[0], four)
    return None if product is None else products.route(product, limits)


def _routes(phases: Sequence[Correlation], limits: Limits) -> Iterator[Route]:
    """A few phases are packed together, since they mostly read the same image."""
    pieces, others = [piece for each in phases for piece in _pieces(each)], []
    for piece in pieces:
        if route := _special_route(piece, limits):
            yield route
        else:
            others.append(piece)
    count = _PHASES_TOGETHER if len(pieces) == len(phases) else 1
    for first in range(0, len(others), count):
        yield _implicitly(others[first : first + count], Scratch(others[0].scratch_slot), limits)


def plan(task: Task[Convolution]) -> Plan:
    assert isinstance(task.device, Device)
    routes = list(_routes(correlations(task), task.device.limits))
    return gpu_plan(
        task.device,
        "; ".join(dict.fromkeys(each.algorithm for each in routes)),
        [launch for each in routes for launch in each.launches],
        max(each.scratch_bytes for each in routes),
    )
