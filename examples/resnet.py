"""Classify an image with ResNet-18: `python -m examples.resnet photo.jpg`.

Needs huggingface_hub, safetensors and pillow. Each convolution is fused with its batch norm, its
residual and its ReLU.
"""

import argparse
import re
from typing import Any

import numpy as np

import ferrum_numba as fn
from examples import checkpoints

MODEL = "timm/resnet18.a1_in1k"
LABELS = "microsoft/resnet-50"  # whose configuration names ImageNet's classes


def channels_last(x: fn.Tensor) -> fn.Tensor:
    return fn.permute_dims(fn.permute_dims(x, (0, 2, 3, 1)).copy(), (0, 3, 1, 2))


class ResNet:
    """Any ResNet of basic blocks, from weights that have timm's or torchvision's names."""

    def __init__(self, weights: dict[str, Any], device: Any = None) -> None:
        held = {name: fn.asarray(x, device=device) for name, x in weights.items()}
        self.weights = {name: channels_last(x) if x.ndim == 4 else x for name, x in held.items()}
        found = (re.fullmatch(r"layer(\d+)\.(\d+)\.conv1\.weight", name) for name in weights)
        self.blocks = sorted((int(each[1]), int(each[2])) for each in found if each)

    def _layer(self, x: Any, conv: str, norm: str, stride: int = 1, **fused: Any) -> Any:
        weight, names = self.weights[f"{conv}.weight"], "running_mean running_var weight bias"
        statistics = (self.weights[f"{norm}.{name}"] for name in names.split())
        padding = weight.shape[-1] // 2
        return fn.dnn.conv_bn_act(x, weight, *statistics, stride=stride, padding=padding, **fused)

    def _block(self, x: Any, name: str, stride: int) -> Any:
        y = self._layer(x, f"{name}.conv1", f"{name}.bn1", stride, activation="relu")
        if f"{name}.downsample.0.weight" in self.weights:
            x = self._layer(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return self._layer(y, f"{name}.conv2", f"{name}.bn2", residual=x, activation="relu")

    def __call__(self, images: fn.Tensor) -> fn.Tensor:
        """The logits of normalized images of shape (batch, 3, height, width)."""
        x = self._layer(channels_last(images), "conv1", "bn1", stride=2, activation="relu")
        x = fn.dnn.max_pool2d(x, 3, stride=2, padding=1)
        for stage, block in self.blocks:
            x = self._block(x, f"layer{stage}.{block}", 2 if stage > 1 and block == 0 else 1)
        features = fn.dnn.global_avg_pool(x)
        return fn.dnn.linear(features, self.weights["fc.weight"], self.weights["fc.bias"])


def prepared(pixels: Any, settings: dict[str, Any], device: Any = None) -> fn.Tensor:
    """A batch of one, from (height, width, 3) bytes: the middle, resized and normalized."""
    image = fn.permute_dims(fn.asarray(pixels, device=device).astype(np.float32), (2, 0, 1))
    side = max(1, round(min(image.shape[1:]) * settings["crop_pct"]))
    top, left = ((size - side) // 2 for size in image.shape[1:])
    middle = image[None, :, top : top + side, left : left + side]
    size, mode = settings["input_size"][1:], settings["interpolation"]
    resized = fn.dnn.interpolate(middle, size, mode=mode, antialias=True)
    mean, deviation = (
        fn.asarray(settings[name], dtype=np.float32, device=device)[:, None, None]
        for name in ("mean", "std")
    )
    return (resized / 255 - mean) / deviation


def main() -> None:
    from PIL import Image, ImageOps

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image")
    parser.add_argument("--model", default=MODEL, help="a name on the hub, or a folder")
    parser.add_argument("--labels", default=LABELS, help="the same, or '' for the classes' numbers")
    given = parser.parse_args()

    pixels = np.asarray(ImageOps.exif_transpose(Image.open(given.image)).convert("RGB"))
    images = prepared(pixels, checkpoints.config_of(given.model)["pretrained_cfg"])
    logits = ResNet(checkpoints.weights_of(given.model))(images)
    chances, classes = fn.top_k(fn.dnn.softmax(logits[0], dim=-1), 5)
    labels = checkpoints.config_of(given.labels)["id2label"] if given.labels else {}
    for chance, number in zip(chances.numpy(), classes.numpy(), strict=True):
        print(f"{chance:6.1%}  {labels.get(str(number), f'class {number}')}")


if __name__ == "__main__":
    main()
