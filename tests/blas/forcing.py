"""Making the GPU planner take a method that a small product would not get."""

import contextlib
from unittest import mock

import ferrum_numba as fn
from ferrum_numba.blas.cuda import methods, planner, tiny, vector
from ferrum_numba.blas.cuda.hopper import HopperTile


@contextlib.contextmanager
def only(wanted):
    """Of the methods for which `wanted` holds, the one that the model ranks first."""
    ranked = planner.ranked

    def chosen(product, limits):
        found = [method for method in ranked(product, limits) if wanted(method)]
        assert found, "no method is as wanted"
        return found

    fn.plan_cache.clear()
    with (
        mock.patch.object(planner, "ranked", chosen),
        mock.patch.object(tiny, "launches", return_value=None),
        mock.patch.object(vector, "launches", return_value=None),
        mock.patch.dict(methods.LEAST_FOR_PLANES, {3: (0, 1), 2: (0, 64)}),
        mock.patch.object(methods, "_least_parts", return_value=1),
    ):
        yield
    fn.plan_cache.clear()


def tiled(math, m=None, split=False, packs=None):
    return lambda method: (
        getattr(method.tile, "math", None) == math
        and m in (None, method.tile.m)
        and (method.parts > 1) == split
        and packs in (None, any(method.packs))
    )


def hopper(m, n, cluster=(1, 1), planes=1, split=False, swapped=False):
    return lambda method: (
        method.tile == HopperTile(m, n, *cluster)
        and method.tail is None
        and method.swapped == swapped
        and method.forms[0].planes == planes
        and (method.parts > 1) == split
    )
