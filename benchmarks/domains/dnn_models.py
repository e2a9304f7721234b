"""The models in examples/, with seeded weights, against the same in plain PyTorch."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import ferrum_numba as fn
from benchmarks import models
from benchmarks.rows import Call, Form, Group, Input, Row
from examples.llama import Llama, PagedCache
from examples.resnet import ResNet

MODELS = Group("gpu/dnn-models", "ResNet-18 at batch 64, and a step of decoding at batch 1")

_CONFIG = models.SMOL_LM_135M
_TOKENS = np.random.default_rng(0).integers(_CONFIG["vocab_size"], size=(1, 256))
_EMBEDDINGS = "model.embed_tokens.weight"
_resnet_weights = functools.cache(models.resnet_weights)
_llama_weights = functools.cache(partial(models.llama_weights, _CONFIG))


def _our_resnet(images: Any) -> Call:
    return partial(ResNet(_resnet_weights(), images.device), images)


def _their_resnet(images: Any, channels_last: bool = False) -> Call:
    torch = importlib.import_module("torch")
    order = torch.channels_last if channels_last else torch.contiguous_format
    weights = models.in_torch(_resnet_weights(), images)
    weights |= {
        name: x.contiguous(memory_format=order) for name, x in weights.items() if x.ndim == 4
    }

    def call() -> Any:
        tuned = images.dtype == torch.float32
        with torch.backends.cudnn.flags(enabled=True, benchmark=tuned, allow_tf32=False):
            return models.torch_resnet(weights, images.contiguous(memory_format=order))

    return call


def _our_step(embeddings: Any) -> Call:
    """The last token's, over and over."""
    weights = _llama_weights() | {_EMBEDDINGS: embeddings}
    model = Llama(_CONFIG, weights, embeddings.dtype, embeddings.device)
    cache = PagedCache(model, *_TOKENS.shape)
    decode, tokens = model.decoder(cache), fn.asarray(_TOKENS, device=model.device)
    for position in range(_TOKENS.size):
        cache.extend(1)
        step = partial(decode, tokens[:, position : position + 1])
        step()
    return step


def _their_step(embeddings: Any) -> Call:
    weights = models.in_torch(_llama_weights() | {_EMBEDDINGS: embeddings}, embeddings)
    model = models.TorchLlama(_CONFIG, weights, _TOKENS.size)
    tokens = model.torch.as_tensor(_TOKENS, device=embeddings.device)
    model(tokens[:, :-1], 0)
    return partial(model, tokens[:, -1:], _TOKENS.size - 1)


def _their_graph(embeddings: Any) -> Call:
    torch, step = importlib.import_module("torch"), _their_step(embeddings)
    step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        logits = step()

    def replay(weights_and_cache: Any = step) -> Any:
        graph.replay()
        return logits

    return replay


def rows() -> Iterator[Row]:
    traits = {"streams_memory": False, "checked_on_host": False}
    for name, last in (("nchw", False), ("channels-last", True)):
        yield Row(
            MODELS, f"resnet18-float32-against-{name}", "cuda",
            (Input((64, 3, 224, 224), "float32"),), Form("tensor", _our_resnet),
            lambda images: _their_resnet(images)(),
            {"torch": Form("torch", partial(_their_resnet, channels_last=last))}, 1.5, **traits,
        )  # fmt: skip
    table = Input((_CONFIG["vocab_size"], _CONFIG["hidden_size"]), "bfloat16")
    for name, peer, must in (("eager", _their_step, 3.0), ("graph", _their_graph, None)):
        yield Row(
            MODELS, f"decode-135m-bfloat16-against-{name}", "cuda", (table,),
            Form("tensor", _our_step), lambda embeddings: _their_step(embeddings)(),
            {"torch": Form("torch", peer)}, must, clock="wall", batched=False, explainable=False,
            **traits,
        )  # fmt: skip
