"""Arrays with any strides and alignment, on any device, in memory that can be inspected."""

import numpy as np
from hypothesis import strategies as st

import ferrum_numba as fn
from ferrum_numba.core.layout import Layout
from tests.comparing import on_host

POISON = 0xFF  # bytes of this make a NaN in every floating-point format
_MARGIN = 64


def arranged(shape, dtype, order=None, steps=None, padding=0, skip=0):
    """Strides, and the first element's offset in a buffer.

    `order` lists the axes from the innermost, and `steps` has each axis's step, as in a slice.
    Each axis is `padding` elements longer than it seems, and everything moves by `skip` bytes.
    """
    strides, span, offset = [0] * len(shape), dtype.itemsize, _MARGIN + skip
    for axis in reversed(range(len(shape))) if order is None else order:
        step = 1 if steps is None else steps[axis]
        strides[axis] = step * span
        offset -= min(0, strides[axis] * max(0, shape[axis] - 1))
        span *= max(1, abs(step) * shape[axis]) + padding
    return tuple(strides), offset


# Each maps a shape and dtype to strides and an offset.
LAYOUTS = {
    "contiguous": arranged,
    "transposed": lambda shape, dtype: arranged(shape, dtype, order=range(len(shape))),
    "reversed": lambda shape, dtype: arranged(shape, dtype, steps=[-1] * len(shape)),
    "gaps": lambda shape, dtype: arranged(shape, dtype, steps=[2] * len(shape), padding=1),
    "padded": lambda shape, dtype: arranged(shape, dtype, padding=1),
    "misaligned": lambda shape, dtype: arranged(shape, dtype, skip=dtype.alignment),
    "odd-address": lambda shape, dtype: arranged(shape, dtype, skip=1),
}
BROADCASTS = {
    "broadcast": lambda shape, dtype: arranged(shape, dtype, steps=[0, *[1] * len(shape)]),
    "constant": lambda shape, dtype: arranged(shape, dtype, steps=[0] * len(shape)),
}


@st.composite
def any_layout(draw, ndim, writable=False):
    order = draw(st.permutations(range(ndim)))
    steps = draw(st.tuples(*[st.sampled_from([1, -1, 2, -3] + [0] * (not writable))] * ndim))
    padding, skipped = draw(st.integers(0, 2)), draw(st.integers(0, 3))
    return lambda shape, dtype: arranged(
        shape, dtype, order, steps, padding, skipped * dtype.alignment
    )


class Placed:
    """`array` is a NumPy array on the CPU and a Tensor on a GPU, with poison all around it.

    `values` is what it held at first, which for a broadcast layout is not all that it was given.
    `room` adds bytes to the end of the buffer.
    """

    def __init__(self, values, device, layout=arranged, room=0):
        self.device = device
        self.strides, self.offset = layout(values.shape, values.dtype)
        _, end = Layout(values.shape, self.strides, values.dtype).extent
        self.original = np.full(self.offset + end + room + _MARGIN, POISON, np.uint8)
        self.values = np.ndarray(
            values.shape, values.dtype, self.original, self.offset, self.strides
        )
        self.values[...] = values
        self._buffer = fn.asarray(self.original, device=device, copy=True)
        self.array = self.view(values.shape, values.dtype, self.strides, self.offset)

    def view(self, shape, dtype, strides, offset):
        if self.device.type == "cpu":
            return np.ndarray(shape, dtype, self._buffer.numpy(), offset, strides)
        return fn.Tensor(self._buffer._storage, Layout(shape, strides, dtype), self.device, offset)

    def read(self, array=None, offset=None):
        """A view's present values, fetched without any kernel of ours."""
        array = self.array if array is None else array
        offset = self.offset if offset is None else offset
        return np.ndarray(array.shape, array.dtype, self._buffer.numpy(), offset, array.strides)

    def holds(self, array):
        """Whether `array` is a view of this memory."""
        if self.device.type == "cpu":
            return np.may_share_memory(on_host(array), self._buffer.numpy())
        return getattr(array, "_storage", None) is self._buffer._storage

    def assert_unchanged(self):
        assert np.array_equal(self._buffer.numpy(), self.original), "the array was written"

    def assert_surroundings_unchanged(self):
        now = self._buffer.numpy().copy()
        np.ndarray(self.values.shape, self.values.dtype, now, self.offset, self.strides)[...] = (
            self.values
        )
        assert np.array_equal(now, self.original), "memory around the array was written"


def poison(like):
    return np.full(like.nbytes, POISON, np.uint8).view(like.dtype).reshape(like.shape)


def poisoned(like, device, layout=arranged):
    """An output for the result `like`, full of NaN."""
    return Placed(poison(like), device, layout)
