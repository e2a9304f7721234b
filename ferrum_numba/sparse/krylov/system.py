"""What the solvers share: their arguments, their vectors and scalars, and when the host looks."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from ferrum_numba.blas.numpy_products import matmul
from ferrum_numba.core.explain import refuse_while_explaining
from ferrum_numba.jit.functions import FUNCTIONS
from ferrum_numba.jit.values import Value
from ferrum_numba.sparse.base import as_sparse, is_array, is_scipys, sparray
from ferrum_numba.sparse.incomplete import IncompleteFactors
from ferrum_numba.sparse.kernels.routines import Request
from ferrum_numba.sparse.krylov.steps import (
    FIRST_FREE,
    PADDING,
    SCALARS,
    Scalars,
    Step,
    operation_on,
)
from ferrum_numba.sparse.operands import REAL, of_kind, plain, result_dtype, running_on
from ferrum_numba.sparse.triangular import require_square
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor import staging
from ferrum_numba.tensor.assignment import assign
from ferrum_numba.tensor.strided import Strided
from ferrum_numba.tensor.tensor import Tensor
from ferrum_numba.tensor.windows import as_tensor, strided

Action = Callable[[], Any]

CONVERGED = 1  # a `status`; the others are SciPy's negative `info`
_FEWEST_UNSEEN, _MOST_UNSEEN = 4, 32
_STATUS, _ALPHA = SCALARS.index("status"), SCALARS.index("alpha")

sqrt, absolute = FUNCTIONS["sqrt"], FUNCTIONS["absolute"]


@dataclass(frozen=True)
class Residual(Step):
    vectors, sums = "r b product", 1

    def apply(self, s: Scalars, v: Any) -> Sequence[Value]:
        v.r = v.b - v.product
        return [v.r * v.r]

    def conclude(self, s: Scalars, *sums: Any) -> None:
        s.set(norm=sqrt(sums[0]), rho=sums[0])


def _as_operator(name: str, given: Any) -> Any:
    if is_scipys(given):
        return as_sparse(given, name)
    if not hasattr(given, "matvec") and is_array(given):
        return as_tensor(strided(given))
    if not (hasattr(given, "matvec") or callable(given)):
        raise TypeError(f"{name} must be a matrix, a function or have a matvec, got {given!r}")
    return given


class System:
    """`A @ x = b` with its work space, whose vectors are padded Tensors on the current stream."""

    def __init__(
        self, A: Any, b: Any, x0: Any, M: Any, rtol: float, atol: Any, maxiter: Any
    ) -> None:
        refuse_while_explaining("the number of iterations")
        if isinstance(atol, str) or atol is None or atol < 0:
            raise ValueError(f"atol is {atol!r}; it must be a real, non-negative number")
        self._A, self._like = _as_operator("A", A), strided(b)
        self._M = None if M is None else _as_operator("M", M)
        self.size = self._checked_size()
        self.maxiter = 10 * self.size if maxiter is None else operator.index(maxiter)
        given = self._like.dtype if self._like.dtype.kind in "fc" else REAL[1]
        self.dtype = result_dtype(REAL[0], "b", given if given.itemsize > 2 else REAL[1])
        if isinstance(dtype := getattr(self._A, "dtype", None), np.dtype):
            self.dtype = result_dtype(self.dtype, "A", dtype if dtype.kind in "fc" else REAL[1])
        self.device = running_on(self._like.device, "b", self._like)
        for each in (self._A, self._M):
            if isinstance(each, sparray | IncompleteFactors | Tensor):
                running_on(each.device, "b", self._like)
        self._x0, self._rtol, self._atol = x0, float(rtol), float(atol)

    def _checked_size(self) -> int:
        shapes = [getattr(each, "shape", None) for each in (self._A, self._M)]
        size = self._like.size if shapes[0] is None else (*shapes[0], 0)[0]
        require_square("A", (size, size) if shapes[0] is None else tuple(shapes[0]))
        if shapes[1] is not None and tuple(shapes[1]) != (size, size):
            raise ValueError(f"M has shape {shapes[1]}, but A has shape {(size, size)}")
        if self._like.shape not in ((size,), (size, 1)):
            raise ValueError(
                f"shapes of A {(size, size)} and b {self._like.shape} are incompatible"
            )
        return size

    def begin(self, extra_scalars: int = 0) -> bool:
        """Sets `x`, the residual `r` and the norms. False if `x` is already the result."""
        self._state = xp.zeros(FIRST_FREE + extra_scalars, self.dtype, device=self.device)
        self._named = self._state[: len(SCALARS)]
        self._host = self._named.numpy() if self.device.type == "cpu" else None
        self.b, self.x, self.r, self.work = self.vectors(4)
        self._take("b", self._like, self.b)
        if isinstance(self._x0, str):
            if self._x0 != "Mb":
                raise ValueError(f"x0 is {self._x0!r}; it must be an array, None or 'Mb'")
            self.preconditioner(self.b, self.x)()
        elif self._x0 is not None:
            self._take("x0", strided(self._x0), self.x)
        self._subtract = self.step(Residual(), self.r, self.b, self.work)
        self._subtract()
        self.b_norm = self.look().norm
        if self.b_norm == 0:
            self.x = self.b
            return False
        self._product = self.operator(self.x, self.work)
        self.tolerance = max(self._atol, self._rtol * self.b_norm)
        self.set(tolerance=self.tolerance)
        norm = self.b_norm if self._x0 is None else self.residual()
        return not norm < self.tolerance and self.maxiter > 0

    def residual(self) -> float:
        """Sets `r` from `x`, by way of `work`, and gives its norm."""
        self._product()
        self._subtract()
        return self.look().norm

    def vectors(self, count: int) -> list[Tensor]:
        length = self.size + (-self.size % PADDING if self.size else PADDING)
        return list(xp.zeros((count, length), self.dtype, device=self.device))

    def _take(self, name: str, given: Strided, vector: Tensor) -> None:
        if given.shape not in ((self.size,), (self.size, 1)):
            raise ValueError(f"{name} has shape {given.shape}, but A has {self.size} rows")
        result_dtype(self.dtype, name, given.dtype)
        if given.device is not self._like.device:
            raise ValueError(f"{name} is on {given.device} but b is on {self._like.device}")
        source = given._view((self.size,), given.strides[:1])
        if source.device is not self.device:
            source = plain(source, self.dtype, self.device)
        assign(vector[: self.size], source)

    def handed_out(self, vector: Tensor) -> Any:
        """A copy, of the kind of `b`."""
        return of_kind(self._like, vector[: self.size])

    def _applying(self, name: str, given: Any, x: Tensor, y: Tensor) -> Action:
        source, target = x[: self.size], y[: self.size]
        if given is None:
            return lambda: assign(y, x)
        if isinstance(given, sparray):
            return given._matrix().bound(source, target)
        if isinstance(given, IncompleteFactors):
            return given._bound(source, target)
        if isinstance(given, Tensor):
            matrix = xp.asarray(given, self.dtype, device=self.device)
            return lambda: matmul(matrix, source, out=target)
        function = getattr(given, "matvec", given)
        return lambda: self._take(f"the result of {name}", strided(function(self.handed_out(x))), y)

    def operator(self, x: Tensor, y: Tensor) -> Action:
        return self._applying("A", self._A, x, y)

    def preconditioner(self, x: Tensor, y: Tensor) -> Action:
        return self._applying("M", self._M, x, y)

    @property
    def is_preconditioned(self) -> bool:
        return self._M is not None

    def preconditioned(self, x: Tensor) -> tuple[Tensor, list[Action]]:
        """A vector for `M @ x` and the actions that set it, of which there are none without `M`."""
        if self._M is None:
            return x, []
        (y,) = self.vectors(1)
        return y, [self.preconditioner(x, y)]

    def step(self, step: Step, *vectors: Tensor) -> Action:
        options = step, self.device, self._state.size
        return Request(operation_on(step.vectors), options, vectors).bound(self._state)

    def look(self) -> Any:
        """The scalars by name, which waits for the GPU."""
        values = self._named.numpy() if self._host is None else self._host
        return SimpleNamespace(**dict(zip(SCALARS, values.tolist(), strict=True)))

    def _has_ended(self, even_if_lost: bool) -> bool:
        """After a move of length NaN, `x` is all NaN and no later iteration can change that."""
        values = self._named.numpy() if self._host is None else self._host
        return bool(values[_STATUS]) or (even_if_lost and math.isnan(values[_ALPHA]))

    def set(self, **scalars: float) -> None:
        for name, value in scalars.items():
            address = self._state._pointer + SCALARS.index(name) * self.dtype.itemsize
            staging.upload(np.array([value], self.dtype), address, self.device)

    def turns(self, count: int, watched: bool = False) -> Iterator[int]:
        """Up to `count`, ending some time after `status` is set, or at once if it is `watched`.

        A GPU is asked ever less often, so that at most a quarter of the turns are wasted.
        """
        always, due = watched or self._host is not None, _FEWEST_UNSEEN
        for turn in range(count):
            if turn and (always or turn == due):
                due += min(max(_FEWEST_UNSEEN, turn // 4), _MOST_UNSEEN)
                if self._has_ended(not watched):
                    return
            yield turn

    def iterate(self, actions: Sequence[Action], callback: Any) -> tuple[Any, int]:
        """As in SciPy, the tests between iterations are not made after the last."""
        for turn in self.turns(self.maxiter, callback is not None):
            if turn == self.maxiter - 1:
                self.set(is_last=1)
            for action in actions:
                action()
            if callback is not None and self.look().is_whole:
                callback(self.handed_out(self.x))
        status = int(self.look().status)
        return self.result(0 if status == CONVERGED else status or self.maxiter)

    def result(self, info: int) -> tuple[Any, int]:
        return self.handed_out(self.x), info
