"""Offsets and counts that do not fit in 32 bits."""

import math

import numpy as np
import pytest
import scipy.fft

import ferrum_numba as fn
from ferrum_numba.core.layout import Layout
from tests.comparing import assert_close, in_double, noise, on_host

COMPLEX = np.dtype(np.complex64)
HARDWARE = [
    pytest.param("cpu", marks=pytest.mark.exhaustive),
    pytest.param("cuda", marks=pytest.mark.gpu),
]


def view(tensor, shape, strides, offset=0):
    return fn.Tensor(tensor._storage, Layout(shape, strides, tensor.dtype), tensor.device, offset)


def allocate(shape, place):
    device = fn.empty(0, device=place).device
    if device.memory_bytes < 2 * math.prod(shape) * COMPLEX.itemsize:
        pytest.skip(f"{device} has too little memory")
    return fn.empty(shape, dtype=COMPLEX, device=device)


def check_repeated_block(block, axis, elements, place):
    """Transforms copies of a block, then transforms the whole result back in place.

    The block's size is no power of two, so an offset that wraps lands on other values.
    """
    copies = elements // block.size + 2
    result, source = allocate((copies, *block.shape), place), fn.asarray(block, device=place)
    near_powers = [2**k // block.size + step for k in range(28, 33) for step in (0, 1)]
    inspected = sorted({0, copies - 1, *(index for index in near_powers if index < copies)})

    def assert_every_copy_is(exact):
        for index in inspected:
            assert_close(view(result, block.shape, block.strides, index * block.nbytes), exact)

    fn.fft.fft(view(source, result.shape, (0, *block.strides)), axis=axis, out=result)
    assert_every_copy_is(scipy.fft.fft(in_double(block), axis=axis))
    fn.fft.ifft(result, axis=axis, out=result)
    assert_every_copy_is(in_double(block))


@pytest.mark.parametrize("place", HARDWARE)
@pytest.mark.parametrize(
    ("shape", "axis"), [((61, 1009), -1), ((256, 250), -2), ((3, 2**18), -1)], ids=str
)
def test_more_than_2_to_the_31_bytes(shape, axis, place):
    check_repeated_block(noise(shape, COMPLEX), axis, 2**31 // COMPLEX.itemsize, place)


@pytest.mark.parametrize("place", HARDWARE[1:])
@pytest.mark.usefixtures("whole_card")
def test_more_than_2_to_the_32_elements(place):
    check_repeated_block(noise((61, 1024), COMPLEX), -1, 2**32, place)


@pytest.mark.parametrize("place", HARDWARE)
def test_a_few_elements_far_apart(place):
    """Lines more than 2**32 bytes apart, then lines that each span more than that."""
    buffer = allocate((2**29 + 2**20,), place)
    for shape, strides in [((2, 12), (2**32 + 64, 8)), ((6, 12), (8, (2**32 // 88 + 8) * 8))]:
        values, sparse = noise(shape, COMPLEX), view(buffer, shape, strides)
        fn.fft.fft(fn.asarray(values, device=place), out=sparse)
        assert_close(on_host(sparse), scipy.fft.fft(in_double(values)))
        assert_close(fn.fft.ifft(sparse), in_double(values))
