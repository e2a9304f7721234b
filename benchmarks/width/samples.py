"""A record's usual sample at another size.

Most grow by themselves, once it is said what part their small sizes play. Those with indices, with
sizes among their arguments, or with a batch that their peer would not take are written out.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from benchmarks.width.sizes import Size
from tests.operations.records import Array, Sample, indices


def _growth(s: Size) -> dict[str, dict[int, int]]:
    """For each module of the table, what each of its sizes becomes."""
    lines = {3: 1, 4: s.rows, 6: s.n}
    middle = {3: 1, 6: s.rows, 12: s.n}
    return {
        "elementwise": {3: 1, 5: s.rows, 6: s.rows, 20: s.n, 36: s.n},
        "reductions": middle,
        "sorting": {3: 1, 2: s.rows, 100: s.n, 4: s.rows, 25: s.n},
        "indexing": lines,
        "rearranging": lines,
        "creation": lines,
        "fft": middle | {5: s.rows, 7: s.n // 2 + 1},
        "dnn_norms": middle,
        "linalg_factors": {3: 1, 6: s.side, 7: s.side, 4: s.side // 2},
        "spectra": {3: 1, 4: s.side // 2, 5: s.side // 2},
        "ndimage": {9: s.rows, 12: s.n},
        "polyphase": {3: s.rows, 50: s.n, 27: s.n // 2, 16: (s.n // 2 + 5) // 2},
        "recursive": {3: s.rows, 131: s.n},
        "spectral": {3: s.rows // 8, 330: 8 * s.n, 9: s.rows, 64: s.n},
        "signal_convolution": {3: s.rows, 12: s.n, 6: s.rows, 30: s.count},
    }


def grown(sample: Sample, module: str, size: Size) -> Sample:
    sizes = _growth(size).get(module, {})
    arguments, options = sample.holding(
        replace(array, shape=tuple(sizes.get(n, n) for n in array.shape)) for array in sample.arrays
    )
    return Sample(*arguments, **options)


def _fractions(shape: tuple[int, ...]) -> Array:
    return Array(shape, domain=lambda values: 0.5 + abs(values))


def _places(shape: tuple[int, ...], stop: int) -> Array:
    """The table's noise of integers is too narrow to reach all of a large array."""
    return Array(shape, "int64", lambda x: np.random.default_rng(0).integers(stop, size=x.shape))


def _arrays(s: Size) -> dict[str, Sample]:
    x, flat, target = Array(s.matrix), (s.count,), Array(s.matrix, written=True)
    along = _places(s.matrix, s.n)
    everything = ("sum", "var", "max", "argmax", "cumsum", "sort", "argsort", "median")
    return {
        **{f"{name}:flat": Sample(flat) for name in everything},
        **dict.fromkeys(("zeros", "ones"), Sample([*s.matrix])),
        **dict.fromkeys(("eye", "identity", "tri"), Sample(2 * s.side)),
        **dict.fromkeys(("concat", "concatenate", "stack"), Sample([x, x], axis=-1)),
        **dict.fromkeys(("vstack", "hstack", "dstack"), Sample([x, x])),
        "full": Sample([*s.matrix], 2.5),
        **dict.fromkeys(("arange", "fft.fftfreq", "fft.rfftfreq"), Sample(s.count)),
        "linspace": Sample(0.1, 7.3, s.count),
        "column_stack": Sample([Array(flat)] * 3),
        "append": Sample(x, x, axis=-1),
        "roll": Sample(x, 2, axis=-1),
        "repeat": Sample(x, 2, axis=-1),
        "meshgrid": Sample((s.rows,), (s.n,)),
        "diag": Sample((2 * s.side,)),
        "pad": Sample(x, 2),
        "pad:reflect": Sample(x, 2, "reflect"),
        "pad:statistics": Sample(x, 2, "mean"),
        **dict.fromkeys(("array_equal", "allclose"), Sample(x, x)),
        "copyto": Sample(target, x),
        "take": Sample(x, _places((s.n,), min(s.matrix)), axis=-1),
        "take:flat": Sample(flat, _places(flat, s.count)),
        "take_along_axis": Sample(x, along, -1),
        "put_along_axis": Sample(target, along, 1.0, -1),
        "scatter_add": Sample(Array((s.n,), written=True), _places(flat, s.n), flat),
        "unravel_index": Sample(_places(flat, s.count), shape=s.matrix),
        "searchsorted": Sample(Array((s.n,), None, np.sort), flat),
        "isin": Sample(x, (s.n,)),
        "top_k": Sample(x, 5),
        "quantile": Sample(x, 0.3, axis=-1),
        "percentile": Sample(x, 30, axis=-1),
        "histogram": Sample(flat, 100),
        "signal.resample": Sample(x, s.n * 3 // 2, axis=1),
        "bincount": Sample(_places(flat, s.n)),
    }


def _without_edges(spectrum: Any) -> Any:
    """cuFFT's result is undefined unless these bins are those of a real signal."""
    return np.pad(spectrum[1:-1, 1:-1], 1)


def _spectra(s: Size) -> dict[str, Sample]:
    half = Sample(Array((s.rows, s.n // 2 + 1), domain=_without_edges))
    return {f"fft.{name}{rank}": half for name in ("irfft", "hfft") for rank in ("", "2", "n")}


def _products(s: Size) -> dict[str, Sample]:
    square, vector, flat = (s.side, s.side), (s.n,), (s.count,)
    wide, long = (2 * s.side, 2 * s.side), (2 * s.side,)
    solvable = Array(square, domain=lambda a: a / len(a) + 2 * np.eye(len(a)))
    tiny = (s.count // 16, 4, 4)
    return {
        **dict.fromkeys(("matmul", "dot", "inner", "blas.gemm"), Sample(square, square)),
        **dict.fromkeys(("matvec", "vecdot", "blas.gemv"), Sample(s.matrix, vector)),
        **dict.fromkeys(("vdot", "blas.dot", "blas.dotc"), Sample(flat, flat)),
        **dict.fromkeys(("outer", "blas.ger"), Sample((s.rows,), vector)),
        **dict.fromkeys(("blas.copy", "blas.nrm2", "blas.asum", "blas.iamax"), Sample(flat)),
        **dict.fromkeys(("blas.symv", "blas.hemv", "blas.trmv"), Sample(wide, long)),
        **dict.fromkeys(("blas.symm", "blas.hemm", "blas.syr2k"), Sample(square, square)),
        **dict.fromkeys(("blas.trmm", "blas.trsm"), Sample(solvable, square)),
        **dict.fromkeys(("blas.syrk", "blas.herk", "trace"), Sample(square)),
        "linalg.matmul": Sample(square, square),
        "linalg.tensordot": Sample(square, square, axes=1),
        **dict.fromkeys(("linalg.norm", "linalg.vector_norm"), Sample(s.matrix, axis=-1)),
        **dict.fromkeys(("linalg.trace", "linalg.diagonal"), Sample(square)),
        "linalg.matrix_transpose": Sample(s.matrix),
        "linalg.vecdot": Sample(s.matrix, vector),
        "linalg.outer": Sample((s.rows,), vector),
        "linalg.cross": Sample(*[(s.count // 3, 3)] * 2),
        "linalg.lstsq": Sample((s.side, s.side // 4), (s.side, 2)),
        "linalg.tensorsolve": Sample((s.side // 4, 4) * 2, (s.side // 4, 4)),
        "linalg.tensorinv": Sample((s.side // 4, 4) * 2),
        "linalg.multi_dot": Sample([Array(square)] * 3),
        "linalg.inv:tiny": Sample(Array(tiny, domain=lambda a: a / 4 + 2 * np.eye(4))),
        "matmul:tiny": Sample(tiny, tiny),
        "matmul:thin": Sample(s.matrix, (s.n, 6)),
        "vecmat": Sample((s.rows,), s.matrix),
        "tensordot": Sample((s.side, 8, s.side // 8), (8, s.side // 8, s.side)),
        "einsum": Sample("bij,bkj->bik", *[(s.batch, s.tokens, s.channels)] * 2),
        "blas.axpy": Sample(flat, flat, alpha=0.5),
        "blas.scal": Sample(flat, alpha=0.5),
        "blas.swap": Sample(*[Array(flat, written=True)] * 2),
        "blas.rot": Sample(flat, flat, c=0.6, s=0.8),
        "blas.syr": Sample(long),
        "blas.grouped_gemm": Sample(
            [Array(s.matrix), Array((s.tokens, s.n))], [Array((s.n, 64))] * 2
        ),
        "blas.trsv": Sample(replace(solvable, shape=wide), long),
    }


def _layers(s: Size) -> dict[str, Sample]:
    x, c, images = s.matrix, s.channels, s.images()
    heads, channel = (s.batch, 8, s.tokens, 64), (c,)
    running = Array(channel, written=True), replace(_fractions(channel), written=True)
    routes, expert = _places((s.rows, 2), 8), (8, s.tokens, s.n)
    samples = {
        "layer_norm": Sample(x, [s.n], (s.n,), (s.n,)),
        "rms_norm": Sample(x, [s.n], (s.n,), eps=1e-6),
        "group_norm": Sample(images, 1 if c % 2 else 2, channel, channel),
        "batch_norm": Sample(images, channel, _fractions(channel), channel, channel),
        "batch_norm:training": Sample(images, *running, training=True),
        "cross_entropy": Sample(x, indices((s.rows,), s.n)),
        "linear": Sample((s.side, s.side), (s.side, s.side), (s.side,)),
        "embedding": Sample(_places((s.rows,), s.rows), x),
        "scaled_dot_product_attention": Sample(heads, heads, heads),
        "scaled_dot_product_attention:causal": Sample(heads, heads, heads, is_causal=True),
        "scaled_dot_product_attention:decode": Sample((s.batch, 8, 1, 64), heads, heads),
        "interpolate": Sample(images, 2 * s.image, mode="bilinear"),
        "interpolate:nearest": Sample(images, 2 * s.image),
        "global_max_pool": Sample(images),
        "global_avg_pool": Sample(images),
        "conv2d:depthwise": Sample(images, (c, 1, 3, 3), padding=1, groups=c),
        "conv2d:pointwise": Sample(images, (c, c, 1, 1)),
        "scaled_dot_product_attention_backward": Sample(
            *[heads] * 5, Array(heads[:-1], "float32", lambda lse: 8 + abs(lse))
        ),
        "rotary_embedding": Sample(heads, indices((s.batch, s.tokens), 90)),
        "conv_bn_act": Sample(
            images, (c, c, 3, 3), channel, _fractions(channel), channel, channel, padding=1
        ),
        "moe_route": Sample((s.rows, s.channels), 2),
        "moe_permute": Sample(x, routes, 8),
        "moe_unpermute": Sample(x, _places((s.rows, 2), s.rows), (s.rows, 2)),
        "moe": Sample(x, (s.rows, 2), routes, expert, expert, (8, s.n, s.tokens)),
        "quantize": Sample(x, "int8", axis=0),
        "dequantize": Sample(Array(x, "int8"), (s.rows, 1)),
        "quantized_linear": Sample((s.batch, s.n), Array(x, "int8"), _fractions((s.rows, 1))),
        "conv2d:stem": Sample((s.batch, 3, *[4 * s.image] * 2), (c, 3, 7, 7), stride=2, padding=3),
    }
    for rank in (1, 2, 3):
        x, weight = s.images(rank), (c, c, *[3] * rank)
        samples[f"conv{rank}d"] = Sample(x, weight, channel, padding=1)
        samples[f"conv_transpose{rank}d"] = Sample(x, weight, channel, padding=1)
        for kind in ("max", "avg"):
            samples[f"{kind}_pool{rank}d"] = Sample(x, 3, 2, 1)
            samples[f"adaptive_{kind}_pool{rank}d"] = Sample(x, 7)
    return {f"dnn.{name}": sample for name, sample in samples.items()}


def written_out(size: Size) -> dict[str, Sample]:
    """By the record's name. What follows a colon adds a sample to the record before it."""
    return _arrays(size) | _spectra(size) | _products(size) | _layers(size)
