"""Planning a convolution on a GPU."""

from __future__ import annotations

from collections.abc import Iterator

from ferrum_numba.backends.cuda.device import Device
from ferrum_numba.backends.cuda.launch import gpu_plan
from ferrum_numba.backends.cuda.limits import Limits
from ferrum_numba.blas.cuda import planner as products
from ferrum_numba.blas.cuda.routes import Route
from ferrum_numba.core.errors import Unsupported
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.dnn.convolution.correlation import Correlation, correlations
from ferrum_numba.dnn.convolution.cuda import direct, implicit, patches, ways
from ferrum_numba.dnn.convolution.problem import Convolution

_LEAST_PRODUCT_ROWS = 512  # fewer would leave too much of each image's last tile empty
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


def route(problem: Correlation, limits: Limits) -> Route:
    product = problem.as_product(_LEAST_PRODUCT_ROWS)
    if product is None or problem.groups > 1:
        four = problem.in_four_axes()
        if found := patches.patches(four, limits):
            return direct.route_by(found[0], four)
    if product is not None:
        return products.route(product, limits)
    return implicit.route_by(ways.ranked(problem, limits)[0], problem, limits)


def plan(task: Task[Convolution]) -> Plan:
    assert isinstance(task.device, Device)
    limits = task.device.limits
    routes = [route(piece, limits) for each in correlations(task) for piece in _pieces(each)]
    return gpu_plan(
        task.device,
        "; ".join(dict.fromkeys(each.algorithm for each in routes)),
        [launch for each in routes for launch in each.launches],
        max(each.scratch_bytes for each in routes),
    )
