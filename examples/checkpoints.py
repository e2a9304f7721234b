"""A model's files, by its name on the Hugging Face hub or from a folder."""

import json
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (teaches NumPy the name "bfloat16")


def find(model: str, name: str) -> Path:
    if Path(model).is_dir():
        return Path(model, name)
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(model, name))


def config_of(model: str) -> dict[str, Any]:
    return json.loads(find(model, "config.json").read_text(encoding="utf-8"))


def weights_of(model: str) -> dict[str, Any]:
    """NumPy arrays, by their names."""
    from safetensors.numpy import load_file

    return load_file(find(model, "model.safetensors"))
