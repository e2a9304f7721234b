"""Conjugate gradients, and their stabilized biconjugate form."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrum_numba.jit.control import where
from ferrum_numba.jit.values import Value
from ferrum_numba.sparse.krylov.steps import Scalars, Step
from ferrum_numba.sparse.krylov.system import CONVERGED, System, absolute, sqrt

_RHO_VANISHED, _STALLED = -10, -11


@dataclass(frozen=True)
class Weigh(Step):
    vectors, sums = "r z", 1

    def apply(self, s: Scalars, v: Any) -> Sequence[Value]:
        return [v.r * v.z]

    def conclude(self, s: Scalars, *sums: Any) -> None:
        s.set(rho=sums[0], beta=sums[0] / s.rho)


@dataclass(frozen=True)
class Turn(Step):
    vectors = "p z"

    def apply(self, s: Scalars, v: Any) -> Sequence[Value]:
        v.p = v.z + s.beta * v.p
        return []


@dataclass(frozen=True)
class Measure(Step):
    """The length of the move. With `may_stall`, a zero divisor ends the solve."""

    vectors, sums = "p q", 1
    may_stall: bool = False

    def apply(self, s: Scalars, v: Any) -> Sequence[Value]:
        return [v.p * v.q]

    def conclude(self, s: Scalars, *sums: Any) -> None:
        status = where(self.may_stall and sums[0] == 0, _STALLED, 0)
        s.set(alpha=s.rho / sums[0], status=status, is_whole=0)


@dataclass(frozen=True)
class Advance(Step):
    """Without a preconditioner it also does what `Weigh` would. BiCGSTAB's is `halfway`."""

    vectors, sums = "x r p q", 1
    weighs: bool = False
    halfway: bool = False

    def apply(self, s: Scalars, v: Any) -> Sequence[Value]:
        v.x, v.r = v.x + s.alpha * v.p, v.r - s.alpha * v.q
        return [v.r * v.r]

    def conclude(self, s: Scalars, *sums: Any) -> None:
        converged = (sqrt(sums[0]) < s.tolerance) & (self.halfway or s.is_last == 0)
        s.set(status=where(converged, CONVERGED, 0), is_whole=not self.halfway)
        if self.weighs:
            Weigh().conclude(s, *sums)


def cg(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callable[[Any], Any] | None = None,
) -> tuple[Any, int]:
    """Solve `A @ x = b` by conjugate gradients, for a symmetric positive definite `A`.

    Returns `x` and 0 once `norm(b - A @ x) < max(rtol * norm(b), atol)`, or else `x` and `maxiter`.
    `A`, and `M` which approximates its inverse, may each be a sparse or a dense matrix, an object
    with a `matvec`, or a function of a vector of the kind of `b`. `callback(x)` follows each
    iteration, and makes each wait for the GPU.

    >>> x, info = cg(np.array([[2.0, 1.0], [1.0, 2.0]]), np.array([3.0, 3.0]))
    >>> x, info
    (array([1., 1.]), 0)
    """
    system = System(A, b, x0, M, rtol, atol, maxiter)
    if not system.begin():
        return system.result(0)
    r, q, (p,) = system.r, system.work, system.vectors(1)
    z, actions = system.preconditioned(r)
    if actions:
        system.set(rho=math.inf)  # so that the first direction is z
        actions.append(system.step(Weigh(), r, z))
    actions += [
        system.step(Turn(), p, z),
        system.operator(p, q),
        system.step(Measure(), p, q),
        system.step(Advance(weighs=z is r), system.x, r, p, q),
    ]
    return system.iterate(actions, callback)


@dataclass(frozen=True)
class Steer(Step):
    vectors = "p r q"

    def apply(self, s: Scalars, v: Any) -> Sequence[Value]:
        v.p = (v.p - s.omega * v.q) * s.beta + v.r
        return []


@dataclass(frozen=True)
class Smooth(Step):
    vectors, sums = "t r", 2

    def apply(self, s: Scalars, v: Any) -> Sequence[Value]:
        return [v.t * v.r, v.t * v.t]

    def conclude(self, s: Scalars, *sums: Any) -> None:
        s.set(omega=sums[0] / sums[1])


@dataclass(frozen=True)
class Stabilize(Step):
    vectors, sums = "x r z t shadow", 2

    def apply(self, s: Scalars, v: Any) -> Sequence[Value]:
        v.x, v.r = v.x + s.omega * v.z, v.r - s.omega * v.t
        return [v.r * v.r, v.shadow * v.r]

    def conclude(self, s: Scalars, *sums: Any) -> None:
        squares, rho = sums
        tiny = _vanishing(rho.dtype)
        status = where(absolute(s.omega) < tiny, _STALLED, 0)
        status = where(absolute(rho) < tiny, _RHO_VANISHED, status)
        status = where(sqrt(squares) < s.tolerance, CONVERGED, status)
        beta = (rho / s.rho) * (s.alpha / s.omega)
        s.set(rho=rho, beta=beta, status=where(s.is_last == 0, status, 0), is_whole=1)


def _vanishing(dtype: np.dtype[Any]) -> float:
    return float(np.finfo(dtype).eps) ** 2


def bicgstab(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callable[[Any], Any] | None = None,
) -> tuple[Any, int]:
    """As `cg`, for any square `A`. As in SciPy, an `info` of -10 or -11 means a breakdown."""
    system = System(A, b, x0, M, rtol, atol, maxiter)
    if not system.begin():
        return system.result(0)
    if system.look().rho < _vanishing(system.dtype):
        return system.result(_RHO_VANISHED)
    x, r, t, (p, q), shadow = system.x, system.r, system.work, system.vectors(2), system.r.copy()
    (y, finding_y), (z, finding_z) = system.preconditioned(p), system.preconditioned(r)
    actions = [
        system.step(Steer(), p, r, q),
        *finding_y,
        system.operator(y, q),
        system.step(Measure(may_stall=True), shadow, q),
        system.step(Advance(halfway=True), x, r, y, q),
        *finding_z,
        system.operator(z, t),
        system.step(Smooth(), t, r),
        system.step(Stabilize(), x, r, z, t, shadow),
    ]
    return system.iterate(actions, callback)
