"""Attention, its gradients, paged decoding and rotary embeddings, against PyTorch."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import ferrum_numba as fn
from benchmarks.domains.dnn_norms import on_cpu
from benchmarks.rows import Call, Form, Group, Input, Row, plain

TARGETS = Group("gpu/dnn-attention", "Attention on the GPU")
NEIGHBOURS = Group("gpu/dnn-attention-neighbours", "Attention, other shapes")
ON_CPU = Group("cpu/dnn-attention", "Attention against PyTorch", least_must=0.7)

_SHAPE = 4, 16, 4096, 128
_PAGE = 16
# Each peer tries these of PyTorch's kernels in turn.
_BACKENDS = {
    "torch": ("CUDNN_ATTENTION", "FLASH_ATTENTION", "EFFICIENT_ATTENTION", "MATH"),
    "torch.flash": ("FLASH_ATTENTION", "EFFICIENT_ATTENTION", "MATH"),
}


def _in_torch(*inputs: Any, backends: Sequence[str] = (), **options: Any) -> Any:
    torch = importlib.import_module("torch")
    attend = partial(torch.nn.functional.scaled_dot_product_attention, *inputs, **options)
    if not backends:
        return attend()
    kernels = importlib.import_module("torch.nn.attention")
    with kernels.sdpa_kernel([getattr(kernels.SDPBackend, x) for x in backends], set_priority=True):
        return attend()


def _row(case: str, inputs: Sequence[Input], ours: Form, theirs: Callable[..., Call]) -> Row:
    """`theirs` binds the inputs, and any `backends`."""
    peers = {name: Form("torch", partial(theirs, backends=x)) for name, x in _BACKENDS.items()}
    name = "-".join([case, "x".join(map(str, inputs[0].shape)), inputs[0].dtype])
    return Row(
        NEIGHBOURS, name, "cuda", tuple(inputs), ours, lambda *arrays: theirs(*arrays)(), peers,
        batched_inputs=len(inputs), streams_memory=False, checked_on_host=False,
    )  # fmt: skip


def _forward(
    shape: tuple[int, ...], dtype: str = "bfloat16", causal: bool = False,
    key_heads: int = 0, keys: int = 0, masked: bool = False,
) -> Row:  # fmt: skip
    batch, heads, queries, width = shape
    of_keys = Input((batch, key_heads or heads, keys or queries, width), dtype)
    inputs = [Input(shape, dtype), of_keys, of_keys]
    inputs += [Input((batch, 1, queries, keys or queries), dtype)] * masked
    options: dict[str, Any] = {"is_causal": causal, "enable_gqa": bool(key_heads)}
    ours = plain("torch", partial(fn.dnn.scaled_dot_product_attention, **options))
    case = "forward" + "-causal" * causal + "-grouped" * bool(key_heads) + "-masked" * masked
    case += f"-{keys}-keys" * bool(keys)
    return _row(case, inputs, ours, lambda *x, **more: partial(_in_torch, *x, **options, **more))


def _backward(shape: tuple[int, ...], dtype: str = "bfloat16", causal: bool = False) -> Row:
    """All three gradients are timed, and the keys' is checked."""

    def ours(grad_out: Any, *inputs: Any) -> Call:
        if isinstance(grad_out, fn.Tensor):  # a blank, for which only the plan is wanted
            saved = grad_out, fn.empty(shape[:-1], dtype="float32", device=grad_out.device)
        else:
            attend = fn.dnn.scaled_dot_product_attention
            saved = attend(*inputs, is_causal=causal, return_logsumexp=True)
        differentiate = fn.dnn.scaled_dot_product_attention_backward
        return lambda: differentiate(grad_out, *inputs, *saved, is_causal=causal)[1]

    def theirs(grad_out: Any, *inputs: Any, **options: Any) -> Call:
        leaves = [x.detach().requires_grad_() for x in inputs]
        out = _in_torch(*leaves, is_causal=causal, **options)
        grad = importlib.import_module("torch").autograd.grad
        return lambda: grad(out, leaves, grad_out, retain_graph=True)[1]

    inputs = [Input(shape, dtype)] * 4
    return _row("backward" + "-causal" * causal, inputs, Form("torch", ours), theirs)


def _paged(batch: int, heads: int, key_heads: int, width: int, keys: int) -> Row:
    """Each sequence's blocks are shuffled. PyTorch reads the same memory as one unpaged cache."""

    def shuffled(table: Any) -> None:
        table[...] = table.argsort(1) + table.new_tensor(range(batch))[:, None] * (keys // _PAGE)

    def ours(query: Any, key: Any, value: Any, table: Any, lengths: Any) -> Call:
        caches = (x.reshape((-1, _PAGE, key_heads, width)) for x in (key, value))
        return partial(fn.dnn.paged_attention, query, *caches, table, lengths)

    def theirs(query: Any, *others: Any, **options: Any) -> Call:
        caches = (x.transpose(1, 2) for x in others[:2])
        return partial(_in_torch, query, *caches, enable_gqa=True, **options)

    cache = Input((batch, keys, key_heads, width), "bfloat16")
    inputs = (
        Input((batch, heads, 1, width), "bfloat16"), cache, cache,
        Input((batch, keys // _PAGE), "int32", shuffled),
        Input((batch,), "int32", lambda lengths: lengths.fill_(keys)),
    )  # fmt: skip
    row = _row(f"paged-{keys}-keys", inputs, Form("torch", ours), theirs)
    return replace(row, streams_memory=True, clock="graph" if batch == 1 else "events")


def _rotary(shape: tuple[int, ...]) -> Row:
    """PyTorch is given its sines and cosines."""

    def theirs(x: Any, positions: Any, **_: Any) -> Call:
        torch = importlib.import_module("torch")
        steps = torch.arange(0, shape[-1], 2, device=x.device, dtype=torch.float64).repeat(2)
        angles = positions[:, None, :, None] * 10000.0 ** (-steps / shape[-1])
        cos, sin, half = angles.cos().to(x.dtype), angles.sin().to(x.dtype), shape[-1] // 2
        return lambda: x * cos + torch.cat([-x[..., half:], x[..., :half]], -1) * sin

    inputs = Input(shape, "bfloat16"), Input((shape[0], shape[2]), "int32")
    row = _row("rotary", inputs, plain("torch", fn.dnn.rotary_embedding), theirs)
    return replace(row, peers={"torch": row.peers["torch"]}, streams_memory=True)


def rows() -> Iterator[Row]:
    for causal in False, True:
        yield replace(_forward(_SHAPE, causal=causal), group=TARGETS, must=0.8)
        yield replace(_backward(_SHAPE, causal=causal), group=TARGETS, must=0.6)
    yield replace(_paged(64, 32, 8, 128, 4096), group=TARGETS)
    yield _forward((4, 16, 4000, 128), "float16")
    yield _forward((1, 32, 2048, 128), causal=True, key_heads=8)
    yield _forward((32, 16, 512, 128), causal=True)
    yield from (_forward((8, 16, 2048, width)) for width in (64, 80))
    yield _forward((4, 8, 2048, 256), causal=True)
    yield _forward((4, 16, 2048, 128), masked=True)
    yield _forward((256, 12, 197, 64), "float16")
    yield _forward((4096, 8, 49, 32), "float16")
    yield _forward((8, 32, 1, 128), key_heads=8, keys=8192)
    yield from (_forward((4, 16, 1024, width), "float32") for width in (64, 128))
    yield _backward((8, 16, 2048, 64), causal=True)
    yield _backward((4, 16, 1024, 64), "float32")
    yield from (_paged(1, 32, 8, 128, 32768), _paged(1, 9, 3, 64, 512))
    yield _rotary((4, 32, 4096, 128))
    for row in (
        _forward((2, 8, 1024, 64), "float32"),
        _forward((1, 8, 2048, 128), "float32", causal=True),
        _forward((8, 12, 197, 64), "float32"),
        _forward((2, 8, 512, 64), "float32", masked=True),
        _forward((1, 32, 1, 128), "float32", key_heads=8, keys=2048),
        _forward((4, 12, 1, 64), "float32", keys=1024),
    ):
        yield on_cpu(row, ON_CPU)
