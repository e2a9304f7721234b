"""The examples' architectures with seeded weights, and their forward passes in plain PyTorch."""

from __future__ import annotations

import importlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

Weights = dict[str, Any]

SMOL_LM_135M = {
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "vocab_size": 49152,
    "rms_norm_eps": 1e-5,
    "rope_theta": 100000,
    "tie_word_embeddings": True,
}
_STATISTICS = ("running_mean", "running_var", "weight", "bias")


def _seeded(shapes: dict[str, tuple[int, ...]]) -> Weights:
    """Each layer roughly keeps the size of its input."""
    random, weights = np.random.default_rng(0), {}
    for name, shape in shapes.items():
        noise = random.random(shape, np.float32) * 2 - 1
        if len(shape) > 1:
            weights[name] = noise * math.sqrt(3 / math.prod(shape[1:]))
        else:
            weights[name] = noise / 4 + name.endswith(("weight", "var"))
    return weights


def resnet_weights(widths: Sequence[int] = (64, 128, 256, 512), classes: int = 1000) -> Weights:
    shapes = {"fc.weight": (classes, widths[-1]), "fc.bias": (classes,)}

    def add(conv: str, norm: str, outputs: int, inputs: int, side: int) -> None:
        shapes[f"{conv}.weight"] = outputs, inputs, side, side
        shapes.update({f"{norm}.{name}": (outputs,) for name in _STATISTICS})

    add("conv1", "bn1", inputs := widths[0], 3, 7)
    for stage, width in enumerate(widths, 1):
        for block in (f"layer{stage}.0", f"layer{stage}.1"):
            add(f"{block}.conv1", f"{block}.bn1", width, inputs, 3)
            add(f"{block}.conv2", f"{block}.bn2", width, width, 3)
            if inputs != width:
                add(f"{block}.downsample.0", f"{block}.downsample.1", width, inputs, 1)
            inputs = width
    return _seeded(shapes)


def llama_weights(config: dict[str, Any]) -> Weights:
    hidden, inner = config["hidden_size"], config["intermediate_size"]
    keys = hidden // config["num_attention_heads"] * config["num_key_value_heads"]
    layer = {
        **dict.fromkeys(("input_layernorm", "post_attention_layernorm"), (hidden,)),
        **dict.fromkeys(("self_attn.q_proj", "self_attn.o_proj"), (hidden, hidden)),
        **dict.fromkeys(("self_attn.k_proj", "self_attn.v_proj"), (keys, hidden)),
        **dict.fromkeys(("mlp.gate_proj", "mlp.up_proj"), (inner, hidden)),
        "mlp.down_proj": (hidden, inner),
    }
    shapes = {"embed_tokens": (config["vocab_size"], hidden), "norm": (hidden,)}
    for number in range(config["num_hidden_layers"]):
        shapes |= {f"layers.{number}.{name}": shape for name, shape in layer.items()}
    return _seeded({f"model.{name}.weight": shape for name, shape in shapes.items()})


def in_torch(weights: Weights, like: Any) -> Weights:
    """In the dtype of `like`, and on its device."""
    torch = importlib.import_module("torch")
    return {name: torch.as_tensor(x).to(like.device).to(like.dtype) for name, x in weights.items()}


def torch_resnet(weights: Weights, images: Any) -> Any:
    f = importlib.import_module("torch.nn.functional")

    def layer(x: Any, conv: str, norm: str, stride: int = 1) -> Any:
        weight = weights[f"{conv}.weight"]
        x = f.conv2d(x, weight, None, stride, weight.shape[-1] // 2)
        return f.batch_norm(x, *(weights[f"{norm}.{name}"] for name in _STATISTICS))

    x = f.max_pool2d(layer(images, "conv1", "bn1", 2).relu_(), 3, 2, 1)
    for name in sorted(name[:8] for name in weights if name.endswith(".conv1.weight")):
        stride = 2 if f"{name}.downsample.0.weight" in weights else 1
        y = layer(x, f"{name}.conv1", f"{name}.bn1", stride).relu_()
        if stride > 1:
            x = layer(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        x = layer(y, f"{name}.conv2", f"{name}.bn2").add_(x).relu_()
    return f.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"])


class TorchLlama:
    """One sequence, with a cache and tables of sines that are made beforehand."""

    def __init__(self, config: dict[str, Any], weights: Weights, most_tokens: int) -> None:
        self.torch, self.config, self.weights = importlib.import_module("torch"), config, weights
        self.embeddings = weights["model.embed_tokens.weight"]
        self.width = width = config["hidden_size"] // config["num_attention_heads"]
        shape = config["num_hidden_layers"], 2, 1, config["num_key_value_heads"], most_tokens, width
        self.cache = [each.unbind() for each in self.embeddings.new_zeros(shape)]
        frequencies = float(config["rope_theta"]) ** (-np.arange(0, width, 2) / width)
        angles = np.tile(np.outer(np.arange(most_tokens), frequencies), 2)
        self.turns = in_torch({"cos": np.cos(angles), "sin": np.sin(angles)}, self.embeddings)

    def __call__(self, tokens: Any, start: int) -> Any:
        """The logits after a prompt, or after one token at `start`."""
        f, stop = self.torch.nn.functional, start + tokens.shape[1]
        cos, sin = (table[start:stop] for table in self.turns.values())

        def linear(x: Any, name: str) -> Any:
            return f.linear(x, self.weights[f"model.{name}.weight"])

        def norm(x: Any, name: str) -> Any:
            weight = self.weights[f"model.{name}.weight"]
            return f.rms_norm(x, weight.shape, weight, self.config["rms_norm_eps"])

        def turned(x: Any) -> Any:
            low, high = x.chunk(2, -1)
            return x * cos + self.torch.cat((-high, low), -1) * sin

        x = f.embedding(tokens, self.embeddings)
        for number, (keys, values) in enumerate(self.cache):
            y, name = norm(x, f"layers.{number}.input_layernorm"), f"layers.{number}"
            q, k, v = (
                linear(y, f"{name}.self_attn.{each}_proj")
                .unflatten(2, (-1, self.width))
                .transpose(1, 2)
                for each in "qkv"
            )
            keys[:, :, start:stop], values[:, :, start:stop] = turned(k), v
            seen = keys[:, :, :stop], values[:, :, :stop]
            y = f.scaled_dot_product_attention(
                turned(q), *seen, is_causal=not start, enable_gqa=True
            )
            x = x + linear(y.transpose(1, 2).flatten(2), f"{name}.self_attn.o_proj")
            y = norm(x, f"{name}.post_attention_layernorm")
            y = f.silu(linear(y, f"{name}.mlp.gate_proj")) * linear(y, f"{name}.mlp.up_proj")
            x = x + linear(y, f"{name}.mlp.down_proj")
        return f.linear(norm(x[:, -1], "norm"), self.embeddings)
