"""NumPy's array methods, each of which is a function of the namespace."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numpy.typing import DTypeLike

from ferrum_numba.core import dispatch
from ferrum_numba.core.device import Device
from ferrum_numba.core.dtypes import as_dtype
from ferrum_numba.core.registry import as_device
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.operators import Operators


def _method(name: str) -> Callable[..., Any]:
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        return getattr(xp, name)(self, *args, **kwargs)

    method.__name__, method.__doc__ = name, f"`ferrum_numba.{name}` of this Tensor."
    return method


def _packed(args: tuple[Any, ...]) -> Any:
    """`x.reshape(2, 3)` is `x.reshape((2, 3))`."""
    return args[0] if len(args) == 1 else args


class Methods(Operators):
    __slots__ = ()

    sum, prod, mean, var, std = map(_method, ("sum", "prod", "mean", "var", "std"))
    max, min, argmax, argmin = map(_method, ("max", "min", "argmax", "argmin"))
    any, all, cumsum, cumprod = map(_method, ("any", "all", "cumsum", "cumprod"))
    argsort, searchsorted, nonzero = map(_method, ("argsort", "searchsorted", "nonzero"))
    clip, round, conj, conjugate = map(_method, ("clip", "round", "conj", "conjugate"))
    dot, trace, diagonal, take, repeat = map(
        _method, ("dot", "trace", "diagonal", "take", "repeat")
    )
    ravel, squeeze, swapaxes = map(_method, ("ravel", "squeeze", "swapaxes"))

    @property
    def T(self) -> Any:
        """A view with the axes reversed."""
        return self._view(self.shape[::-1], self.strides[::-1])

    @property
    def mT(self) -> Any:
        """A view with the last two axes exchanged."""
        return xp.matrix_transpose(self)

    @property
    def real(self) -> Any:
        """A view of the real parts."""
        return xp.real(self)

    @real.setter
    def real(self, values: Any) -> None:
        self.real[...] = values

    @property
    def imag(self) -> Any:
        """A view of the imaginary parts; for a real Tensor, read-only zeros."""
        return xp.imag(self)

    @imag.setter
    def imag(self, values: Any) -> None:
        self.imag[...] = values

    def reshape(self, *shape: Any, copy: bool | None = None) -> Any:
        return xp.reshape(self, _packed(shape), copy=copy)

    def transpose(self, *axes: Any) -> Any:
        return xp.transpose(self, _packed(axes) if axes else None)

    def astype(self, dtype: DTypeLike, *, copy: bool = True) -> Any:
        return xp.astype(self, dtype, copy=copy)

    def view(self, dtype: DTypeLike | None = None) -> Any:
        """The same bytes as another dtype, whose size may differ if the last axis is contiguous."""
        wanted = self.dtype if dtype is None else as_dtype(dtype)
        if wanted.itemsize == self.itemsize:
            return self._view(self.shape, self.strides, 0, wanted)
        dense = self.ndim and (self.shape[-1] <= 1 or self.strides[-1] == self.itemsize)
        if not dense or self.shape[-1] * self.itemsize % wanted.itemsize:
            raise ValueError(
                f"a view as {wanted} needs a contiguous last axis of whole elements, "
                f"got {self.dtype} of shape {self.shape} and strides {self.strides}"
            )
        shape = *self.shape[:-1], self.shape[-1] * self.itemsize // wanted.itemsize
        return self._view(shape, (*self.strides[:-1], wanted.itemsize), 0, wanted)

    def copy(self) -> Any:
        """A contiguous copy on the same device."""
        return dispatch.call(dispatch.COPY, (), self)

    __copy__ = copy

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self.copy()

    def flatten(self) -> Any:
        """A copy with one axis."""
        return xp.reshape(self, -1, copy=True)

    def fill(self, value: Any) -> None:
        self[...] = value

    def sort(self, axis: int = -1, **options: Any) -> None:
        """Sort in place."""
        self[...] = xp.sort(self, axis=axis, **options)

    def to_device(self, device: Device | str, /, *, stream: Any = None) -> Any:
        """This Tensor if it is on `device`, else a copy there, made on an `fn.cuda.Stream`."""
        if stream is None:
            return xp.asarray(self, device=as_device(device))
        if not hasattr(stream, "__enter__"):
            raise ValueError(f"stream must be an fn.cuda.Stream or None, got {stream!r}")
        with stream:
            return self.to_device(device)

    def item(self, *position: Any) -> Any:
        """The only element, or the one at a flat or a full position, as a Python number."""
        where = _packed(position)
        if position:
            flat = self.ndim != 1 and not isinstance(where, tuple)
            return (xp.take(self, where) if flat else self[where]).item()
        return self._only_value("an item", ValueError)

    def tolist(self: Any) -> Any:
        return self.numpy().tolist()

    def tobytes(self: Any) -> bytes:
        return self.numpy().tobytes()
