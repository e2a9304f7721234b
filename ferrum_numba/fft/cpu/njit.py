"""Teaching Numba the transforms that work inside `@njit`. Imported once Numba itself has been."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.extending import overload

from ferrum_numba.fft.complex_transforms import fft, ifft
from ferrum_numba.fft.real_transforms import irfft, rfft

TRANSFORMS = (fft, ifft, rfft, irfft)


def _typing(number: int) -> Callable[..., Any]:
    def choose(
        x: Any, n: Any = None, axis: Any = -1, norm: Any = None, overwrite_x: Any = False,
        workers: Any = None,
    ) -> Callable[..., Any]:  # fmt: skip
        from ferrum_numba.fft.cpu.njit_calls import implementation

        return implementation(number, x, n, axis, norm, workers)

    return choose


for _number, _function in enumerate(TRANSFORMS):
    overload(_function, strict=False, prefer_literal=True)(_typing(_number))

if global_compiler_lock.is_locked():  # `fn.fft` is being imported by the typing of its first use
    cpu_target.typing_context.refresh()
