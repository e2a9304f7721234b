"""`Generator`: NumPy's distributions, as Tensors on a device."""

from __future__ import annotations

import array
import functools
import struct
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from ferrum_numba.core.device import Device
from ferrum_numba.core.dispatch import COPY, call
from ferrum_numba.core.dtypes import DType, as_dtype
from ferrum_numba.core.registry import as_device
from ferrum_numba.core.scalars import WORD_MASK
from ferrum_numba.random import formulas, parameters
from ferrum_numba.random.bit_generators import BitGenerator, Philox, Seed, Size
from ferrum_numba.random.distributions import (
    Continuous,
    Distribution,
    Exponential,
    Integers,
    LogNormal,
    Normal,
    Uniform,
)
from ferrum_numba.tensor.creation import empty
from ferrum_numba.tensor.shapes import as_shape
from ferrum_numba.tensor.strided import Strided
from ferrum_numba.tensor.windows import finish_writing, new_like, strided

_FLOATS = np.dtype(np.float32), np.dtype(np.float64)
_INT64 = np.dtype(np.int64)
Dtype = DTypeLike | None
Settled = tuple[Distribution, tuple[int, ...]]  # with parameters that are numbers, as 64 bits each


@functools.lru_cache(maxsize=64)
def _distribution(kind: Any, dtype: Any) -> Continuous:
    distribution = kind(as_dtype(np.float64 if dtype is None else dtype))
    if distribution.dtype not in _FLOATS:
        raise TypeError(f"dtype must be float32 or float64, got {distribution.dtype}")
    return distribution


@functools.lru_cache(maxsize=64)
def _between(kind: Any, dtype: Any, first: float, second: float) -> Settled:
    distribution = _distribution(kind, dtype)
    if kind is Uniform:
        parameters.check_range(first, second, distribution.dtype)
    numbers = array.array(distribution.dtype.char, (first, second))
    return distribution, struct.unpack("2I" if numbers.itemsize == 4 else "2Q", numbers)


@functools.lru_cache(maxsize=64)
def _integers(dtype: DType, low: int, last: int) -> Settled:
    parameters.check_bounds(low, last, dtype, True)
    return Integers(dtype, last - low >> 32 > 0), (low & WORD_MASK, last - low)


class Generator:
    """Draws from `bit_generator` into Tensors on `device`, as `numpy.random.Generator` does.

    Parameters are numbers, or arrays of any kind that broadcast to `size`. Without `size`, `out`
    or an array, a method waits for one Python number. `out` may be any kind of array on `device`.
    """

    def __init__(self, bit_generator: BitGenerator, *, device: Device | str | None = None) -> None:
        if not isinstance(bit_generator, BitGenerator):
            given = f"{type(bit_generator).__module__}.{type(bit_generator).__name__}"
            raise TypeError(
                f"bit_generator must be fn.random's Philox, MRG32k3a or XORWOW: {given}"
            )
        self.__setstate__({"bit_generator": bit_generator, "device": device})

    def __getstate__(self) -> dict[str, Any]:
        return {"bit_generator": self.bit_generator, "device": str(self.device)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.bit_generator, self.device = state["bit_generator"], as_device(state["device"])
        self._like = empty(0, device=self.device)

    def __repr__(self) -> str:
        return f"Generator({type(self.bit_generator).__name__}, device='{self.device}')"

    def spawn(self, n_children: int) -> list[Self]:
        """Independent generators on the same device."""
        children = self.bit_generator.spawn(n_children)
        return [type(self)(child, device=self.device) for child in children]

    def _target(self, size: Size, dtype: DType, out: Any, *given: Any) -> Strided:
        if out is None:
            return empty(parameters.shape_for(size, given), dtype, device=self.device)
        target = parameters.checked_out(out, size, dtype, self.device)
        parameters.shape_for(target.shape, given)
        return target

    @staticmethod
    def _returned(target: Any, size: Size, out: Any) -> Any:
        if out is not None:
            finish_writing(target)
            return out
        return target.item() if size is None and not target.shape else target

    def _drawn(self, settled: Settled, size: Size, out: Any) -> Any:
        (distribution, given), draw = settled, self.bit_generator._draw
        if out is None:
            if size is None:
                return draw(self._like, distribution, (), given).item()
            shape = (size,) if type(size) is int and size >= 0 else as_shape(size, "size")
            return draw(self._like, distribution, shape, given)
        target = parameters.checked_out(out, size, distribution.dtype, self.device)
        like = new_like(target, (0,), target.dtype)
        if target._layout.is_contiguous:
            draw(like, distribution, target.shape, given, target)
        else:
            dense = new_like(target, target.shape, target.dtype)
            call(COPY, (), draw(like, distribution, target.shape, given, dense), target)
        return self._returned(target, size, out)

    def _continuous(
        self, kind: Any, first: Any, second: Any, size: Size, dtype: Any, out: Any
    ) -> Any:
        if dtype is None and out is not None:
            dtype = strided(out).dtype
        if type(first) is float and type(second) is float:
            return self._drawn(_between(kind, dtype, first, second), size, out)
        distribution = _distribution(kind, dtype)
        first, second = parameters.moved(self.device, first, second)
        if kind is Uniform:
            parameters.check_range(first, second, distribution.dtype)
        target = self._target(size, distribution.dtype, out, first, second)
        standard = _between(Normal if kind is LogNormal else kind, target.dtype, 0.0, 1.0)
        x = self._drawn(standard, target.shape, target if out is None else None)
        call(formulas.SHAPE, (formulas.Shaped(distribution),), x, target, first, second)
        return self._returned(target, size, out)

    def _real(self, name: str, parameter: Any) -> Any:
        return parameters.real(name, parameter, self.device)

    def _spread(self, name: str, parameter: Any) -> Any:
        parameters.check_spread(name, spread := self._real(name, parameter))
        return spread

    def random(self, size: Size = None, dtype: Dtype = None, out: Any = None) -> Any:
        """Multiples of 2**-53, or of 2**-24 in float32, in [0, 1)."""
        return self._continuous(Uniform, 0.0, 1.0, size, dtype, out)

    def uniform(
        self,
        low: Any = 0.0,
        high: Any = 1.0,
        size: Size = None,
        *,
        dtype: Dtype = None,
        out: Any = None,
    ) -> Any:
        """In [low, high)."""
        bounds = self._real("low", low), self._real("high", high)
        return self._continuous(Uniform, *bounds, size, dtype, out)

    def standard_normal(self, size: Size = None, dtype: Dtype = None, out: Any = None) -> Any:
        """Of mean 0 and deviation 1."""
        return self._continuous(Normal, 0.0, 1.0, size, dtype, out)

    def normal(
        self,
        loc: Any = 0.0,
        scale: Any = 1.0,
        size: Size = None,
        *,
        dtype: Dtype = None,
        out: Any = None,
    ) -> Any:
        """Of mean `loc` and deviation `scale`."""
        moments = self._real("loc", loc), self._spread("scale", scale)
        return self._continuous(Normal, *moments, size, dtype, out)

    def lognormal(
        self,
        mean: Any = 0.0,
        sigma: Any = 1.0,
        size: Size = None,
        *,
        dtype: Dtype = None,
        out: Any = None,
    ) -> Any:
        """`exp(normal(mean, sigma))`."""
        moments = self._real("mean", mean), self._spread("sigma", sigma)
        return self._continuous(LogNormal, *moments, size, dtype, out)

    def standard_exponential(
        self, size: Size = None, dtype: Dtype = None, *, out: Any = None
    ) -> Any:
        """Of mean 1."""
        return self._continuous(Exponential, 0.0, 1.0, size, dtype, out)

    def exponential(
        self, scale: Any = 1.0, size: Size = None, *, dtype: Dtype = None, out: Any = None
    ) -> Any:
        """Of mean `scale`."""
        return self._continuous(Exponential, 0.0, self._spread("scale", scale), size, dtype, out)

    def integers(
        self,
        low: Any,
        high: Any = None,
        size: Size = None,
        dtype: DTypeLike = np.int64,
        endpoint: bool = False,
        *,
        out: Any = None,
    ) -> Any:
        """From `low` up to `high`, which `endpoint` includes; from 0 if there is only one bound."""
        dtype, endpoint = as_dtype(dtype), bool(endpoint)
        if dtype.kind not in "biu":
            raise TypeError(f"dtype must be an integer's or bool, got {dtype}")
        low, high = (0, low) if high is None else (low, high)
        low = parameters.whole("low", low, self.device)
        high = parameters.whole("high", high, self.device)
        if type(high) is int and not endpoint:  # 2**64 is no operand
            high, endpoint = high - 1, True
        if type(low) is int and type(high) is int:
            is_empty = size is not None and 0 in as_shape(size, "size")  # when any bounds will do
            bounds = (0, 0) if is_empty else (low, high)
            number = self._drawn(_integers(dtype, *bounds), size, out)
        else:
            low, high = parameters.moved(self.device, low, high)
            target = self._target(size, dtype, out, low, high)
            parameters.check_bounds(low, high, dtype, endpoint)
            key, counter = self.bit_generator._key(target)
            options = formulas.Bounded(endpoint), target.shape, dtype
            call(formulas.BOUNDED, options, key, target, counter, low, high)
            number = self._returned(target, size, out)
        return dtype.type(number) if isinstance(number, int) else number

    def poisson(self, lam: Any = 1.0, size: Size = None, *, out: Any = None) -> Any:
        """Counts of mean `lam`, as int64."""
        parameters.check_mean_count(lam := self._real("lam", lam))
        (lam,) = parameters.moved(self.device, lam)
        target = self._target(size, _INT64, out, lam)
        key, counter = self.bit_generator._key(target)
        options = formulas.Poisson(), target.shape, _INT64
        call(formulas.POISSON, options, key, target, counter, lam)
        return self._returned(target, size, out)


def default_rng(
    seed: Seed | BitGenerator | Generator = None, *, device: Device | str | None = None
) -> Generator:
    """A Generator over Philox, on `device` or else the default one.

    Given a BitGenerator or a Generator, it shares that one's stream.
    """
    if isinstance(seed, Generator):
        return seed if device is None else Generator(seed.bit_generator, device=device)
    return Generator(seed if isinstance(seed, BitGenerator) else Philox(seed), device=device)
