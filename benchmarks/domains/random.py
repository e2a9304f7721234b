"""Random numbers, against cuRAND and the others' own Philox on a GPU, and NumPy on the CPU."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

import ferrum_numba as fn
from benchmarks.rows import ArrayKind, Call, Form, Group, Input, Row

TARGETS = Group("gpu/random", "Random numbers on the GPU")
NEIGHBOURS = Group("gpu/random-neighbours", "Other random numbers on the GPU, with no target")
ON_CPU = Group("cpu/random", "Random numbers against NumPy and SciPy, one thread", mean_must=1.3)

_SOBOL_DIMENSIONS = 16


class Case(NamedTuple):
    """A method of NumPy's Generator, its arguments, and SciPy's distribution with its own."""

    method: str
    arguments: tuple[Any, ...]
    model: tuple[Any, ...]
    in_torch: Callable[[Any], Any]
    in_jax: tuple[Any, ...]


def _poisson_in_torch(lam: int, x: Any) -> Any:
    return sys.modules["torch"].poisson(x.new_full((1,), lam, dtype=float).expand(x.shape))


_CASES = {
    "uniform": Case("random", (), ("uniform",), lambda x: x.uniform_(), ("uniform",)),
    "normal": Case("standard_normal", (), ("norm",), lambda x: x.normal_(), ("normal",)),
    "exponential": Case(
        "standard_exponential", (), ("expon",), lambda x: x.exponential_(), ("exponential",)
    ),
    "lognormal": Case(
        "lognormal", (), ("lognorm", 1), lambda x: x.log_normal_(0, 1), ("lognormal", 1.0)
    ),
    "integers": Case("integers", (0, 1000), ("randint", 0, 1000), lambda x: x.random_(1000), ()),
    **{
        f"poisson-{lam}": Case(
            "poisson",
            (lam,),
            ("poisson", lam),
            partial(_poisson_in_torch, lam),
            ("poisson", lam),
        )
        for lam in (3, 100)
    },
}


def _cdf(model: tuple[Any, ...], values: Any) -> Any:
    from scipy import stats

    name, *arguments = model
    return getattr(stats, name).cdf(values, *arguments)


def _drawing(rng: Any, case: Case, size: int, dtype: str) -> Call:
    options = {"dtype": np.dtype(dtype).type} if dtype == "float32" else {}
    return partial(getattr(rng, case.method), *case.arguments, size=size, **options)


def _ours(arrays: ArrayKind, kind: Any, case: Case, size: int, dtype: str) -> Form:
    def bind(x: Any) -> Call:
        device = "cpu" if arrays == "numpy" else x.device
        draw = _drawing(fn.random.default_rng(kind(0), device=device), case, size, dtype)
        return (lambda: draw().numpy()) if arrays == "numpy" else draw

    return Form(arrays, bind)


def _gpu_peers(case: Case, size: int, dtype: str, kind: Any) -> dict[str, Form]:
    def in_jax(_: Any, generator: str = "rbg") -> Call:
        jax, (name, *arguments) = sys.modules["jax"], case.in_jax
        draw = getattr(jax.random, name)
        compiled = jax.jit(lambda key: draw(key, *arguments, shape=(size,), dtype=dtype))
        return partial(compiled, jax.random.key(0, impl=generator))

    def in_cupy(generator: str, _: Any) -> Call:
        random = sys.modules["cupy"].random
        return _drawing(random.Generator(getattr(random, generator)(0)), case, size, dtype)

    def in_curand(generator: str, _: Any) -> Call:
        method = {"random": "random_sample"}.get(case.method, case.method)
        code = getattr(import_module("cupy_backends.cuda.libs.curand"), f"CURAND_RNG_{generator}")
        state = sys.modules["cupy"].random.RandomState(0, code)
        return _drawing(state, case._replace(method=method), size, dtype)

    peers = {"torch": Form("torch", lambda x: lambda: case.in_torch(x.new_empty(size)))}
    if case.method != "lognormal":
        peers["cupy"] = Form("cupy", partial(in_cupy, "XORWOW"))  # its default
    if case.method != "integers":
        peers["cupy.RandomState"] = Form("cupy", partial(in_curand, "PSEUDO_DEFAULT"))
        peers["jax"] = Form("jax", in_jax)
    if case.method == "poisson":  # JAX has it only for its default generator
        peers["jax"] = Form("jax", partial(in_jax, generator="threefry2x32"))
    if kind is fn.random.MRG32k3a:
        peers["cupy.MRG32k3a"] = Form("cupy", partial(in_cupy, "MRG32k3a"))
        peers["cupy.RandomState.MRG32k3a"] = Form("cupy", partial(in_curand, "PSEUDO_MRG32K3A"))
    return peers


def _row(group: Group, name: str, dtype: str, size: int, kind: Any = fn.random.Philox) -> Row:
    case, on_cpu = _CASES[name], group is ON_CPU
    in_numpy = Form("numpy", lambda _: _drawing(np.random.default_rng(0), case, size, dtype))
    generator = "" if kind is fn.random.Philox else f"-{kind.__name__}"
    return Row(
        group,
        f"{name}-{size}-{dtype}{generator}",
        "cpu" if on_cpu else "cuda",
        (Input((1,), dtype),),
        _ours("numpy" if on_cpu else "tensor", kind, case, size, dtype),
        partial(_cdf, case.model),
        {"numpy": in_numpy} if on_cpu else _gpu_peers(case, size, dtype, kind),
        must=1.0 if group is TARGETS else None,
        clock="wall" if on_cpu else "events",
        streams_memory=not on_cpu,
        is_random=True,
    )


def _sobol(size: int) -> Row:
    def form(make: Callable[[], Any]) -> Form:
        def bind(_: Any) -> Call:
            points = make()
            return lambda: np.asarray(points.reset().random(size // _SOBOL_DIMENSIONS))

        return Form("numpy", bind)

    return replace(
        _row(ON_CPU, "uniform", "float64", size),
        case=f"sobol-{size}-float64",
        ours=form(lambda: fn.random.Sobol(_SOBOL_DIMENSIONS, rng=0, device="cpu")),
        peers={"scipy": form(lambda: _in_scipy(_SOBOL_DIMENSIONS))},
    )


def _in_scipy(dimensions: int) -> Any:
    from scipy.stats import qmc

    return qmc.Sobol(dimensions, rng=0)


def rows() -> Iterator[Row]:
    single = [(name, "float32") for name in ("uniform", "normal", "exponential")]
    double = [(name, "float64") for name in ("uniform", "normal", "exponential", "lognormal")]
    whole = [(name, "int64") for name in ("integers", "poisson-3", "poisson-100")]
    for case in single[:2]:
        yield _row(TARGETS, *case, 2**26)
        yield from (_row(NEIGHBOURS, *case, size) for size in (2**16, 3_000_001))
    yield from (_row(NEIGHBOURS, *case, 2**25) for case in single[2:] + double + whole)
    for case, size in itertools.product(single + double + whole, (2**13, 2**20)):
        yield _row(ON_CPU, *case, size)
    for kind in fn.random.MRG32k3a, fn.random.XORWOW:
        yield _row(NEIGHBOURS, "normal", "float32", 2**26, kind)
        yield _row(ON_CPU, "normal", "float32", 2**20, kind)
    yield _sobol(2**20)
