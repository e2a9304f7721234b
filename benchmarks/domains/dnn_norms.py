"""Softmax, the norms, cross entropy and the activations, against PyTorch."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any
from unittest import mock

import ferrum_numba as fn
from benchmarks.rows import Call, Form, Group, Input, Row, compiled, plain
from ferrum_numba.backends.cpu import pool
from ferrum_numba.backends.cpu.pool import thread_count

TARGETS = Group("gpu/dnn-norms", "Softmax and norms on the GPU")
NEIGHBOURS = Group("gpu/dnn-norms-neighbours", "Softmax, norms and activations, other shapes")
OTHERS_ON_CPU = Group("cpu/dnn-norms-neighbours", "Other norms and activations against PyTorch")

Layer = Callable[..., Any]  # of a module like `torch.nn.functional`, and the inputs
_ACTIVATIONS = (64, 128, 56, 56)


def _in_torch(layer: Layer, *inputs: Any) -> Any:
    return layer(importlib.import_module("torch.nn.functional"), *inputs)


def _row(case: str, layer: Layer, *inputs: Input, **traits: Any) -> Row:
    theirs, ours = partial(_in_torch, layer), plain("torch", partial(layer, fn.dnn))
    case = "-".join([case, "x".join(map(str, inputs[0].shape)), inputs[0].dtype])
    peers = {"torch": plain("torch", theirs)}
    return Row(
        NEIGHBOURS, case, "cuda", inputs, ours, theirs, peers, checked_on_host=False, **traits
    )


def _softmax(shape: tuple[int, ...], dtype: str, dim: int = -1, name: str = "softmax") -> Row:
    case = name if dim == -1 else f"{name}-dim-{dim}"
    return _row(case, lambda f, x: getattr(f, name)(x, dim), Input(shape, dtype))


def _layer_norm(shape: tuple[int, int], dtype: str) -> Row:
    parameters = [Input(shape[1:], dtype)] * 2
    return _row(
        "layer_norm",
        lambda f, x, weight, bias: f.layer_norm(x, shape[1:], weight, bias),
        Input(shape, dtype),
        *parameters,
    )


def _rms_norm(shape: tuple[int, int], dtype: str) -> Row:
    inputs = Input(shape, dtype), Input(shape[1:], dtype)
    return _row("rms_norm", lambda f, x, weight: f.rms_norm(x, shape[1:], weight, 1e-6), *inputs)


def _of_images(
    case: str, layer: Layer, shape: tuple[int, ...], dtype: str, last: bool, **traits: Any
) -> Row:
    """`layer` takes a weight and a bias. Channels-last images are stored, and returned, as NHWC."""

    def turned(f: Any, x: Any, *parameters: Any) -> Any:
        there, back = (0, 3, 1, 2), (0, 2, 3, 1)
        permute = fn.permute_dims if isinstance(x, fn.Tensor) else type(x).permute
        return permute(layer(f, permute(x, there), *parameters), back)

    x = Input((shape[0], *shape[2:], shape[1]) if last else shape, dtype)
    parameters = [Input(shape[1:2], dtype)] * 2
    return _row(case + "-nhwc" * last, turned if last else layer, x, *parameters, **traits)


def _group_norm(shape: tuple[int, ...], dtype: str, last: bool) -> Row:
    return _of_images("group_norm", lambda f, x, *p: f.group_norm(x, 32, *p), shape, dtype, last)


def _batch_norm(shape: tuple[int, ...], dtype: str, last: bool, training: bool) -> Row:
    def layer(f: Any, x: Any, weight: Any, bias: Any) -> Any:
        running = (None, None) if training else (bias, weight)
        return f.batch_norm(x, *running, weight, bias, training, eps=8.0)

    return _of_images(
        "batch_norm" + "-training" * training, layer, shape, dtype, last, batched=False
    )


def _cross_entropy(shape: tuple[int, int], dtype: str) -> Row:
    def below_classes(target: Any) -> None:
        target %= shape[1]

    def layer(f: Any, x: Any, target: Any) -> Any:
        target = target.long() if hasattr(target, "long") else target
        return f.cross_entropy(x, target, reduction="none")

    inputs = Input(shape, dtype), Input(shape[:1], "int64", below_classes)
    return _row("cross_entropy", layer, *inputs, batched_inputs=2, explainable=False)


def _activation(name: str, shape: tuple[int, ...], dtype: str) -> Row:
    return _row(name, lambda f, x: getattr(f, name)(x), Input(shape, dtype))


def _targets() -> Iterator[Row]:
    musts = {128: (0.97, 0.97), 4096: (1.5, 1.0), 131072: (1.3, 1.25)}
    rows = [(_group_norm(_ACTIVATIONS, "float16", True), 1.5)]
    for n, pair in musts.items():
        shape = 2**27 // n, n
        rows += zip(
            (_softmax(shape, "bfloat16"), _layer_norm(shape, "bfloat16")), pair, strict=True
        )
    for row, must in rows:
        peers = {**row.peers, "torch.compile": compiled(row.reference)}
        yield replace(row, group=TARGETS, peers=peers, must=must, floor_suffices=True)


def _neighbours() -> Iterator[Row]:
    for n in (10, 197, 1000, 4097, 16384, 50257):
        yield _softmax((2**26 // n, n), "bfloat16")
    yield from (_softmax((2**26 // n, n), "float32") for n in (1024, 131072, 2**20))
    yield _softmax((2**13, 2**13), "float32", name="log_softmax")
    yield from (_softmax(shape, "float32", 1) for shape in ((16, 21, 512, 256), (64, 1024, 1024)))
    yield from (_layer_norm((2**26 // n, n), "float16") for n in (768, 5120, 32768))
    yield from (_layer_norm((2**16, 1024), "float32"), _rms_norm((2**14, 4096), "bfloat16"))
    yield _group_norm(_ACTIVATIONS, "float16", False)
    yield from (
        _group_norm(shape, "float16", True) for shape in ((16, 320, 64, 64), (16, 512, 64, 64))
    )
    for training in (False, True):
        yield _batch_norm(_ACTIVATIONS, "float16", True, training)
        yield _batch_norm(_ACTIVATIONS, "float32", False, training)
    yield _cross_entropy((2048, 50257), "bfloat16")
    yield from (_activation(name, (2**13, 2**13), "bfloat16") for name in ("relu", "gelu", "silu"))


def on_cpu(row: Row, group: Group, threads: int | None = None) -> Row:
    """Both sides take the same PyTorch tensors, and all the threads unless told how many."""
    count = threads or thread_count()

    def on_tensors(form: Form) -> Form:
        def bind(*inputs: Any) -> Call:
            torch = importlib.import_module("torch")
            torch.set_num_threads(count)
            call = form.bind(*map(torch.from_numpy, inputs))
            return lambda: call().numpy()

        return Form("numpy", bind)

    theirs = on_tensors(plain("torch", row.reference))

    def ours(*inputs: Any) -> Call:
        call = on_tensors(row.ours).bind(*inputs)
        if threads:
            with mock.patch.object(pool, "thread_count", return_value=threads):
                call()  # the plan, which is kept, has the threads
        return call

    return replace(
        row,
        group=group,
        device="cpu",
        ours=Form("numpy", ours),
        reference=lambda *inputs: theirs.bind(*inputs)(),
        peers={"torch": theirs},
        clock="wall",
        threads=count,
        explainable=False,
    )


def rows() -> Iterator[Row]:
    yield from _targets()
    yield from _neighbours()
    sizes = (2**18, 128), (2**18, 768), (2**22, 128), (2**22, 4096), (2**22, 131072)
    for threads, label in ((1, "one thread"), (thread_count(), "all threads")):
        title = f"Softmax and layer_norm against PyTorch, {label}"
        group = Group(f"cpu/dnn-norms/{label.replace(' ', '-')}", title, least_must=1.5)
        for size, n in sizes:
            for row in (_softmax, _layer_norm):
                yield on_cpu(row((size // n, n), "float32"), group, threads)
    images = (8, 128, 56, 56)
    for row in (
        _softmax((8, 21, 128, 128), "float32", 1),
        _rms_norm((1024, 1024), "float32"),
        *(_group_norm(images, "float32", last) for last in (False, True)),
        *(_batch_norm(images, "float32", False, training) for training in (False, True)),
        _batch_norm(images, "float32", True, False),
        _cross_entropy((256, 10000), "float32"),
        *(_activation(name, (1024, 1024), "float32") for name in ("gelu", "silu")),
    ):
        yield on_cpu(row, OTHERS_ON_CPU)
