"""Streams of 32-bit words. Their state stays on the host, so drawing never waits for a GPU."""

from __future__ import annotations

import math
import operator
import threading
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

from ferrum_numba.backends.cuda.device import Device as Gpu
from ferrum_numba.core.device import Device
from ferrum_numba.core.dispatch import call, interceptor
from ferrum_numba.core.errors import CaptureError
from ferrum_numba.core.explain import is_explaining
from ferrum_numba.core.room import check_list
from ferrum_numba.core.scalars import WORD_MASK
from ferrum_numba.random.distributions import Distribution, Raw
from ferrum_numba.random.drawing import DRAW, fill_new
from ferrum_numba.random.philox import philox
from ferrum_numba.random.recurrences import STATE_WORDS, Mrg, Recurrence, Xorwow, skipping
from ferrum_numba.random.words import LOW_HALF, WORDS_PER_BLOCK
from ferrum_numba.tensor.creation import empty
from ferrum_numba.tensor.shapes import as_shape
from ferrum_numba.tensor.strided import Shape, Strided
from ferrum_numba.tensor.windows import Window

Seed = int | Sequence[int] | np.random.SeedSequence | None
Size = int | Sequence[int] | None
State = tuple[int, ...]

_WORD = np.dtype(np.uint32)


def refuse_capture(target: Strided) -> None:
    device = target.device
    if not isinstance(device, Gpu):
        return
    base = target._storage if isinstance(target, Window) else None
    stream = base.kind.stream(base.array, device) if base else device.stream_handle()
    if stream and device.do(device.driver.is_capturing, stream):
        raise CaptureError(
            "random numbers were drawn during a capture, so every replay would repeat them; "
            "draw them outside the graph and pass them in"
        )


def _bounded(name: str, number: Any, bits: int) -> int:
    if not 0 <= operator.index(number) < 1 << bits:
        raise ValueError(f"{name} must be in range(2**{bits}), got {number}")
    return int(number)


class BitGenerator:
    """What `Philox`, `MRG32k3a` and `XORWOW` share. A draw takes whole blocks of four words."""

    _recurrence: ClassVar[Recurrence | None] = None
    _steps_per_block = 1

    def __init__(self, seed: Seed = None) -> None:
        if not isinstance(seed, np.random.SeedSequence):
            seed = np.random.SeedSequence(seed)
        self.seed_seq, self._lock = seed, threading.Lock()
        self._state = self._seeded(self.seed_seq.generate_state(STATE_WORDS).tolist())

    def _seeded(self, words: list[int]) -> State:
        raise NotImplementedError

    def _spelled(self) -> dict[str, Any]:
        raise NotImplementedError

    def _parsed(self, spelled: dict[str, Any]) -> State:
        raise NotImplementedError

    def _advanced(self, delta: int) -> State:
        raise NotImplementedError

    def _packed(self, state: State) -> Sequence[int]:
        """Three times 64 bits, for a kernel."""
        raise NotImplementedError

    def _block_at(self, state: State) -> Sequence[int]:
        raise NotImplementedError

    @property
    def state(self) -> dict[str, Any]:
        """Where the stream stands, in Python's integers. Assign it to go back there."""
        return {"bit_generator": type(self).__name__, "state": self._spelled()}

    @state.setter
    def state(self, state: dict[str, Any]) -> None:
        if not isinstance(state, dict):
            raise TypeError(f"state must be a dict, got {type(state).__name__}")
        if (name := state.get("bit_generator")) != type(self).__name__:
            raise ValueError(f"state must be that of a {type(self).__name__}, got one of {name}")
        with self._lock:
            self._state = self._parsed(state["state"])

    def advance(self, delta: int) -> Self:
        """Skip ahead, in a time that grows only with the number of digits in `delta`."""
        if operator.index(delta) < 0:
            raise ValueError(f"delta must not be negative, got {delta}")
        with self._lock:
            self._state = self._advanced(int(delta))
        return self

    def spawn(self, n_children: int) -> list[Self]:
        """Independent streams, from children of `seed_seq`."""
        check_list("generators", n_children)
        with self._lock:
            return [type(self)(child) for child in self.seed_seq.spawn(n_children)]

    def random_raw(self, size: Size = None, *, device: Device | str | None = None) -> Any:
        """The next words as a uint32 Tensor, or one int. They are the same on every device."""
        shape = () if size is None else as_shape(size, "size")
        words = self._draw(empty(0, device=device), Raw(_WORD), shape)
        return words.item() if size is None else words

    def _skip(self, blocks: int) -> None:
        if not is_explaining():
            self._state = self._advanced(blocks * self._steps_per_block)

    def _key(self, target: Strided) -> tuple[np.uint64, np.uint64]:
        """The next block, as two times 64 bits."""
        refuse_capture(target)
        with self._lock:
            a, b, c, d = self._block_at(self._state)
            self._skip(1)
        return np.uint64(a | b << 32), np.uint64(c | d << 32)

    def _draw(
        self,
        like: Strided,
        distribution: Distribution,
        shape: Shape,
        parameters: tuple[int, ...] = (0, 0),
        out: Strided | None = None,
    ) -> Any:
        """A new Tensor beside the empty one `like`; or `out`, which is contiguous."""
        refuse_capture(like)
        options = self._recurrence, distribution, shape
        blocks = -(-math.prod(shape) // distribution.per_block)
        with self._lock:
            operands = *self._packed(self._state), *parameters
            if out is None and interceptor.get() is None:
                result = fill_new(like, options, *operands)
                self._state = self._advanced(blocks * self._steps_per_block)
            else:
                result = call(DRAW, options, like, out, *map(np.uint64, operands))
                self._skip(blocks)
        return result

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.seed_seq,), self.state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.state = state


class Philox(BitGenerator):
    """Philox4x32-10. Block i is that of `counter + i`, and `advance` adds to the counter.

    A 64-bit `key` stands in for the seed, and the 128-bit `counter` starts at 0.
    """

    def __init__(
        self, seed: Seed = None, counter: int | None = None, key: int | None = None
    ) -> None:
        if seed is not None and key is not None:
            raise ValueError("seed and key were both given; pass one of them")
        super().__init__(seed if key is None else _bounded("key", key, 64))
        key = self._state[0] if key is None else key
        self._state = self._parsed({"key": key, "counter": counter or 0})

    def _seeded(self, words: list[int]) -> State:
        return words[0] | words[1] << 32, 0

    def _spelled(self) -> dict[str, Any]:
        key, counter = self._state
        return {"key": key, "counter": counter}

    def _parsed(self, spelled: dict[str, Any]) -> State:
        return _bounded("key", spelled["key"], 64), _bounded("counter", spelled["counter"], 128)

    def _advanced(self, delta: int) -> State:
        return self._state[0], self._state[1] + delta & (1 << 128) - 1

    def _packed(self, state: State) -> Sequence[int]:
        return state[0], state[1] & WORD_MASK, state[1] >> 64

    def _block_at(self, state: State) -> Sequence[int]:
        return philox(*self._packed(state))


class _Recurrent(BitGenerator):
    _recurrence: ClassVar[Recurrence]
    _steps_per_block = WORDS_PER_BLOCK

    def _check(self, words: State) -> None:
        raise NotImplementedError

    def _spelled(self) -> dict[str, Any]:
        return {"words": list(self._state)}

    def _parsed(self, spelled: dict[str, Any]) -> State:
        words = tuple(_bounded("each word", word, 32) for word in spelled["words"])
        if len(words) != STATE_WORDS:
            raise ValueError(f"the state must have {STATE_WORDS} words, got {len(words)}")
        self._check(words)
        return words

    def _advanced(self, delta: int) -> State:
        return tuple(skipping(self._recurrence, delta)(self._state))

    def _packed(self, state: State) -> Sequence[int]:
        return [state[i] | state[i + 1] << 32 for i in range(0, STATE_WORDS, 2)]

    def _block_at(self, state: State) -> Sequence[int]:
        return self._recurrence.block(state)[1]


class MRG32k3a(_Recurrent):
    """L'Ecuyer's generator, whose words run from 1 to 2**32 - 209. `advance` counts words."""

    _recurrence = Mrg()

    def _seeded(self, words: list[int]) -> State:
        return tuple(1 + word % (Mrg.MODULI[i // 3] - 1) for i, word in enumerate(words))

    def _check(self, words: State) -> None:
        for half, modulus in zip((words[:3], words[3:]), Mrg.MODULI, strict=True):
            if not 0 < max(half) < modulus:
                raise ValueError(f"the words {half} must be below {modulus}, and not all zero")


class XORWOW(_Recurrent):
    """Marsaglia's generator, whose state is his x, y, z, w, v and d. `advance` counts words."""

    _recurrence = Xorwow()

    def _seeded(self, words: list[int]) -> State:
        return tuple(words) if any(words[:5]) else (LOW_HALF, *words[1:])

    def _check(self, words: State) -> None:
        if not any(words[:5]):
            raise ValueError("the first five words must not all be zero")
