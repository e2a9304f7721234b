"""A convolution from its definition, and running one on arrays in any layout."""

import numpy as np

import ferrum_numba as fn
from tests.comparing import assert_close, in_double, noise, on_host
from tests.operations.layouts import Placed, arranged


def _each(value, rank):
    return np.broadcast_to(value, rank).tolist()


def _tap_slices(tap, counts, stride, dilation):
    axes = zip(tap, counts, stride, dilation, strict=True)
    return ..., *(slice(t * gap, t * gap + n * step, step) for t, n, step, gap in axes)


def _mixed(x, weight, groups, subscripts):
    """One tap's products. `x` has shape (N, C, ...)."""
    grouped = x.reshape(len(x), groups, x.shape[1] // groups, *x.shape[2:])
    mixed = np.einsum(subscripts, grouped, weight.reshape(groups, -1, weight.shape[1]))
    return mixed.reshape(len(x), groups * mixed.shape[2], *x.shape[2:])


def per_channel(vector, rank):
    return in_double(vector).reshape(-1, *[1] * rank)


def convolved(x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
    rank = weight.ndim - 2
    stride, dilation = _each(stride, rank), _each(dilation, rank)
    spans = (np.array(weight.shape[2:]) - 1) * dilation
    totals = spans if padding == "same" else 2 * np.array(_each(padding, rank))
    padded = np.pad(in_double(x), [(0, 0)] * 2 + [(n // 2, n - n // 2) for n in totals])
    counts = (padded.shape[2:] - spans - 1) // stride + 1
    total = 0 if bias is None else per_channel(bias, rank)
    for tap in np.ndindex(weight.shape[2:]):
        pixels = padded[_tap_slices(tap, counts, stride, dilation)]
        total = total + _mixed(pixels, in_double(weight[(..., *tap)]), groups, "ngc...,gfc->ngf...")
    return total.astype(x.dtype)


def spread(x, weight, bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1):
    """The transposed convolution."""
    rank = weight.ndim - 2
    stride, dilation, padding = (_each(each, rank) for each in (stride, dilation, padding))
    spans = (np.array(weight.shape[2:]) - 1) * dilation + 1
    sizes = (np.array(x.shape[2:]) - 1) * stride + spans + output_padding
    total = np.zeros((len(x), groups * weight.shape[1], *sizes))
    for tap in np.ndindex(weight.shape[2:]):
        products = _mixed(
            in_double(x), in_double(weight[(..., *tap)]), groups, "ngc...,gcf->ngf..."
        )
        total[_tap_slices(tap, x.shape[2:], stride, dilation)] += products
    total = total[(..., *(slice(cut, n - cut) for cut, n in zip(padding, sizes, strict=True)))]
    return (total if bias is None else total + per_channel(bias, rank)).astype(x.dtype)


def channels_last(shape, dtype):
    return arranged(shape, dtype, order=[1, *range(len(shape) - 1, 1, -1), 0])


def check(device, shape, weight_shape, dtype, layout=arranged, weight_layout=None, **options):
    """With a bias. It is transposed if it has an `output_padding`. It gives the algorithm."""
    name, reference, channels = "conv", convolved, weight_shape[0]
    if "output_padding" in options:
        name, reference = "conv_transpose", spread
        channels = weight_shape[1] * options.get("groups", 1)
    function = getattr(fn.dnn, f"{name}{len(shape) - 2}d")
    layouts = zip(
        (shape, weight_shape, (channels,)), (layout, weight_layout or layout, arranged), strict=True
    )
    placed = [Placed(noise(size, dtype, i), device, own) for i, (size, own) in enumerate(layouts)]
    arrays = [each.array for each in placed]
    result = on_host(function(*arrays, **options))
    assert result.dtype.name == dtype
    exact = reference(*(in_double(each.values) for each in placed), **options)
    assert_close(result, exact, terms=np.prod(weight_shape) // channels)
    return fn.explain(lambda *given: function(*given, **options), *arrays).algorithm
