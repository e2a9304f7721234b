"""Checking a call to any transform, and stating it as one-dimensional steps."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.exceptions import AxisError

from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Operation
from ferrum_numba.fft import recipes
from ferrum_numba.fft.line import Extras, LineFunction
from ferrum_numba.fft.recipes import ComplexTransform, RealBackward, RealForward, Recipe
from ferrum_numba.fft.workers import worker_cap

Sizes = tuple[int | None, ...] | None
Axes = tuple[int, ...] | None

_NORMS = (None, "backward", "ortho", "forward")


class _TooShort(ValueError, RuntimeError):
    """A bad value for which SciPy raises RuntimeError."""


@dataclass(frozen=True)
class Step:
    """A transform of length `n` along one axis. `scale` includes the recipe's gain."""

    axis: int
    n: int
    recipe: Recipe
    scale: float
    extras: Extras = field(default_factory=Extras)


@dataclass(frozen=True)
class FftProblem:
    """`precision` is the real dtype of the arithmetic; `workers` caps the CPU's threads."""

    shape: tuple[int, ...]
    dtype: DType
    batch_axes: tuple[int, ...]
    steps: tuple[Step, ...]
    precision: DType
    workers: int | None = None
    device_axis_order: tuple[int, ...] | None = None


def complex_dtype(precision: DType) -> DType:
    return np.dtype(f"c{2 * precision.itemsize}")


@functools.lru_cache(maxsize=64)  # NumPy takes microseconds to spell a dtype's name
def working_precision(dtype: DType, name: str = "x") -> DType:
    if dtype.name in ("float16", "bfloat16", "float32", "complex64"):
        return np.dtype(np.float32)
    if dtype.name in ("float64", "complex128") or dtype.kind in "biu":
        return np.dtype(np.float64)
    raise TypeError(
        f"{name} has dtype {dtype}; convert it to float32, float64 or their complex forms"
    )


def resolve_axes(ndim: int, axes: Sequence[int]) -> tuple[int, ...]:
    if not all(-ndim <= axis < ndim for axis in axes):
        raise AxisError(f"axes exceeds dimensionality of input: got {axes} for {ndim} dimensions")
    resolved = tuple(axis % ndim for axis in axes)
    if len(set(resolved)) != len(resolved):
        raise ValueError(f"all axes must be unique, got {axes}")
    return resolved


def _lengths(x: Layout, sizes: Sizes, axes: Axes, half_spectrum: bool) -> dict[int, int]:
    """The transform's length along each axis, in the order of `axes`."""
    if axes is None:
        if sizes is not None and len(sizes) > x.ndim:
            raise ValueError(f"shape requires more axes than are present: s={sizes}, {x.ndim} axes")
        axes = tuple(range(x.ndim - len(x.shape if sizes is None else sizes), x.ndim))
    axes = resolve_axes(x.ndim, axes)
    if sizes is not None and len(sizes) != len(axes):
        raise ValueError(
            "when given, axes and shape arguments have to be of the same length; "
            f"got s={sizes} and axes={axes}"
        )
    lengths = {
        axis: x.shape[axis] if size is None else size
        for axis, size in zip(axes, sizes or [None] * len(axes), strict=True)
    }
    if half_spectrum and sizes is None and axes:
        lengths[axes[-1]] = 2 * (lengths[axes[-1]] - 1)
    if any(n < 1 for n in lengths.values()):
        raise ValueError(
            f"invalid number of data points ({list(lengths.values())}) specified; "
            "every transformed length must be at least 1"
        )
    return lengths


def _step(axis: int, n: int, recipe: Recipe, inverse: bool, norm: str | None, period: int) -> Step:
    divided = inverse != (norm == "forward")
    scale = 1 / math.sqrt(period) if norm == "ortho" else 1 / period if divided else 1.0
    return Step(axis, n, recipe, scale * recipe.gain)


def _fourier_steps(
    family: str, inverse: bool, norm: str | None, lengths: dict[int, int], order: Sequence[int]
) -> list[Step]:
    """`order` lists the axes from the innermost in memory; the real axis is the last one given."""
    real_axis = None if family == "c2c" else list(lengths)[-1]
    steps = [
        _step(axis, lengths[axis], ComplexTransform(inverse), inverse, norm, lengths[axis])
        for axis in order
        if axis != real_axis
    ]
    if real_axis is None:
        return steps
    n = lengths[real_axis]
    if family == "r2c":
        return [_step(real_axis, n, RealForward(n % 2 == 0, inverse), inverse, norm, n), *steps]
    return [*steps, _step(real_axis, n, RealBackward(n % 2 == 0, not inverse), inverse, norm, n)]


def _trigonometric_step(
    family: str, kind: int, inverse: bool, norm: str | None, orthogonalize: bool, axis: int, n: int
) -> Step:
    sine, even = family == "dst", n % 2 == 0
    recipe: Recipe
    if kind == 1:
        if n == 1 and not sine:
            raise _TooShort("a type 1 DCT needs at least 2 points along each transformed axis")
        recipe = recipes.Sine1(True) if sine else recipes.Cosine1(True, orthogonalize)
        return _step(axis, n, recipe, inverse, norm, recipe.period(n))
    if kind == 4:
        recipe = recipes.Type4(even, sine)
    else:
        recipe = (recipes.Type2 if (kind == 2) != inverse else recipes.Type3)(
            even, sine, orthogonalize
        )
    return _step(axis, n, recipe, inverse, norm, 2 * n)


def _innermost_first(x: Layout, axes: Sequence[int]) -> list[int]:
    return sorted(axes, key=lambda axis: (abs(x.strides[axis]), -axis))


def _order_to_keep(x: Layout) -> tuple[int, ...] | None:
    """Of a permuted array's axes, outermost first."""
    axes = [axis for axis, size in enumerate(x.shape) if size > 1]
    order = _innermost_first(x, axes)[::-1]
    if order == axes or not all(x.strides[axis] for axis in axes):
        return None
    return (*(axis for axis in range(x.ndim) if axis not in axes), *order)


def _problem(x: Layout, steps: Sequence[Step], real: bool, workers: int | None) -> FftProblem:
    shape, marked = list(x.shape), []
    for step in steps:
        padded = shape[step.axis] < step.recipe.input_length(step.n)
        marked.append(replace(step, extras=replace(step.extras, padded=padded)))
        shape[step.axis] = step.recipe.output_length(step.n)
    precision = working_precision(x.dtype)
    dtype = precision if real else complex_dtype(precision)
    batch_axes = tuple(sorted(set(range(x.ndim)) - {step.axis for step in steps}))
    # Along several axes, transposing on the way would make every pass one along columns.
    order = _order_to_keep(x) if x.ndim - len(batch_axes) > 1 else None
    return FftProblem(
        tuple(shape), dtype, batch_axes, tuple(marked), precision, worker_cap(workers), order
    )


def check_transform(
    x: Layout,
    family: str,
    inverse: bool,
    sizes: Sizes,
    axes: Axes,
    norm: str | None,
    workers: int | None,
    centered: bool = False,
    kind: int = 0,
    orthogonalize: bool | None = None,
    prologue: LineFunction | None = None,
    epilogue: LineFunction | None = None,
) -> FftProblem:
    """`family` is "c2c", "r2c", "c2r", "dct" or "dst"; `kind` is the type of the last two."""
    trigonometric, complex_input = family in ("dct", "dst"), x.dtype.kind == "c"
    if norm not in _NORMS:
        raise ValueError(f'Invalid norm value {norm!r}, should be "backward", "ortho" or "forward"')
    if trigonometric and kind not in (1, 2, 3, 4):
        raise ValueError(f"invalid {family.upper()} type {kind}; use 1, 2, 3 or 4")
    if family == "r2c" and complex_input:
        raise TypeError(f"x must be a real sequence, got dtype {x.dtype}; use fft, or pass x.real")
    lengths = _lengths(x, sizes, axes, half_spectrum=family == "c2r")
    if not lengths:
        if family in ("r2c", "c2r"):
            raise ValueError("at least 1 axis must be transformed")
        return replace(_problem(x, [], True, workers), dtype=x.dtype)

    order = _innermost_first(x, list(lengths))
    if trigonometric:
        orthogonal = norm == "ortho" if orthogonalize is None else orthogonalize
        steps = [
            _trigonometric_step(family, kind, inverse, norm, orthogonal, axis, lengths[axis])
            for axis in order
        ]
    else:
        steps = _fourier_steps(family, inverse, norm, lengths, order)
    first = steps[0]
    if family == "c2c" and not complex_input and prologue is None and first.n % 2 == 0:
        halved = RealForward(even=True, conjugate=inverse, whole=True)
        steps[0] = replace(first, recipe=halved, scale=first.scale * halved.gain)
    extras = Extras(centered=centered, prologue=prologue, epilogue=epilogue)
    steps = [replace(step, extras=extras) for step in steps]

    real = family == "c2r" or (trigonometric and not complex_input)
    if prologue or epilogue:
        if trigonometric and complex_input:
            raise TypeError(
                f"a {family} with a prologue or epilogue needs real input, got {x.dtype}"
            )
        if prologue and prologue.returns_complex and steps[0].recipe.real_input:
            raise TypeError("prologue returns a complex value, but this transform takes real input")
        real = real if epilogue is None else not epilogue.returns_complex
    return _problem(x, steps, real, workers)


def check_filter(
    x: Layout, response: Layout, axes: Axes, real: bool, workers: int | None, sizes: Sizes = None
) -> FftProblem:
    """Forward steps, then inverse ones in reverse order; the first of those applies the weights.

    `sizes` pads or crops the input.
    """
    if real and x.dtype.kind == "c":
        raise TypeError(f"x has dtype {x.dtype}, but real=True needs real input")
    working_precision(response.dtype, "response")
    lengths = _lengths(x, sizes, axes, half_spectrum=False)
    if not lengths:
        raise ValueError("axes is empty; at least 1 axis must be transformed")
    # The contiguous axis goes in the middle, where the two transforms and the product fuse.
    order = _innermost_first(x, list(lengths))[::-1]
    forward = _fourier_steps("r2c" if real else "c2c", False, None, lengths, order)
    backward = _fourier_steps("c2r" if real else "c2c", True, None, lengths, order[::-1])
    backward[0] = replace(backward[0], extras=Extras(weighted=True))

    spectrum = _problem(x, forward, False, workers).shape
    aligned = (1,) * (x.ndim - response.ndim) + response.shape
    if len(aligned) > x.ndim or any(
        r not in (1, n) for r, n in zip(aligned, spectrum, strict=True)
    ):
        raise ValueError(
            f"response has shape {response.shape}, which does not broadcast to the "
            f"spectrum's shape {spectrum}"
        )
    problem = _problem(x, forward + backward, real, workers)
    return replace(problem, batch_axes=tuple(a for a in problem.batch_axes if aligned[a] == 1))


TRANSFORM = Operation("fft", check_transform, in_place=True)
FILTER = Operation(
    "spectral_filter", check_filter, ("x", "response"), design_inputs=("response",), in_place=True
)
