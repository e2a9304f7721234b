"""What several records' `draws` and `mistakes` are made of."""

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

from tests.operations.records import Mistake, Sample

# One of each width and kind that a function that only moves data might treat differently.
MOVED = ("float32", "complex128", "uint8", "bfloat16")


def shapes(least_axes=0, most_axes=3, least_size=0):
    return array_shapes(min_dims=least_axes, max_dims=most_axes, min_side=least_size, max_side=5)


def axes(shape):
    return st.integers(-len(shape), len(shape) - 1)


def samples(make, *limits, **named_limits):
    """`make(draw, shape)` of a drawn shape."""
    return st.composite(lambda draw: make(draw, draw(shapes(*limits, **named_limits))))()


def bad_axis(*arguments, **options):
    """For a call that names axis 2 of a matrix."""
    message = "axis 2 is out of bounds"
    return Mistake(Sample(*arguments, **options), np.exceptions.AxisError, message)


def with_size(shape, axis, size):
    sizes = list(shape)
    sizes[axis] = size
    return tuple(sizes)
