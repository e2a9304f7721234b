"""The models in examples/ against PyTorch: tiny ones with seeded weights, and the real ones."""

import runpy
import sys

import numpy as np
import pytest

import ferrum_numba as fn
from benchmarks import models
from examples import checkpoints, llama, resnet
from tests.comparing import noise, relative_error

TINY = models.SMOL_LM_135M | {
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "vocab_size": 64,
}


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def real_device(request):
    pytest.importorskip("huggingface_hub")
    return request.param


def check_resnet(torch, weights, images):
    logits = resnet.ResNet(weights, images.device)(images)
    wide = torch.from_numpy(images.numpy()).double()
    exact = models.torch_resnet(models.in_torch(weights, wide), wide).numpy()
    assert relative_error(logits.numpy(), exact) < 2e-6


def test_a_tiny_resnet(torch, device):
    images = fn.asarray(noise((2, 3, 16, 16), "float32"), device=device)
    check_resnet(torch, models.resnet_weights((8, 16), 10), images)


def test_a_tiny_llama_generates_across_a_page(torch, device):
    weights, tokens = models.llama_weights(TINY), [*range(llama.PAGE - 1)]
    theirs = models.TorchLlama(TINY, models.in_torch(weights, torch.zeros(0).double()), 32)
    for token, logits in llama.Llama(TINY, weights, "float32", device).generate(tokens[:], 3):
        exact = theirs(torch.tensor([tokens]), 0)[0].numpy()
        assert relative_error(logits.numpy(), exact) < 2e-6
        assert token == exact.argmax()
        tokens.append(token)


def test_sequences_share_a_pool_of_pages():
    model = llama.Llama(TINY, models.llama_weights(TINY), "float32", "cpu")
    tokens = fn.asarray(np.arange(40).reshape(2, 20), device="cpu")

    def logits(rows):
        cache = llama.PagedCache(model, len(rows), 32)
        cache.extend(20)
        with pytest.raises(ValueError, match="holds 32 tokens"):
            cache.extend(13)
        return model(rows, cache).numpy()

    assert relative_error(logits(tokens)[1:], logits(tokens[1:])) < 2e-6


@pytest.mark.models
def test_resnet_18(torch, real_device):
    from scipy.ndimage import gaussian_filter

    pixels = (128 + 900 * gaussian_filter(noise((300, 400, 3), "float64"), (4, 4, 0))).clip(0, 255)
    settings = checkpoints.config_of(resnet.MODEL)["pretrained_cfg"]
    images = resnet.prepared(pixels.astype(np.uint8), settings, real_device)
    assert images.shape == (1, 3, 224, 224)
    check_resnet(torch, checkpoints.weights_of(resnet.MODEL), images)


@pytest.mark.models
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-5), ("bfloat16", 0.1)])
def test_smol_lm(torch, real_device, dtype, tolerance):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    question = llama.CHAT.format("What is the capital of France?")
    prompt = AutoTokenizer.from_pretrained(llama.MODEL)(question).input_ids
    config, weights = checkpoints.config_of(llama.MODEL), checkpoints.weights_of(llama.MODEL)
    tokens, logits = zip(
        *llama.Llama(config, weights, dtype, real_device).generate(prompt, 20), strict=True
    )
    theirs = AutoModelForCausalLM.from_pretrained(llama.MODEL, dtype=torch.float32)
    with torch.no_grad():
        exact = theirs(torch.tensor([[*prompt, *tokens[:-1]]])).logits[0, -len(tokens) :].numpy()
    assert relative_error(fn.stack(logits).astype(np.float32).numpy(), exact) < tolerance
    assert dtype != "float32" or exact.argmax(-1).tolist() == [*tokens]


def output_of(module, monkeypatch, capsys, *arguments):
    monkeypatch.setattr(sys, "argv", [module.__file__, *map(str, arguments)])
    runpy.run_path(module.__file__, run_name="__main__")
    return capsys.readouterr().out


@pytest.mark.models
def test_the_programs(real_device, monkeypatch, capsys):
    from matplotlib import cbook

    monkeypatch.setenv("FERRUM_DEVICE", real_device)
    portrait = cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)
    assert "military uniform" in output_of(resnet, monkeypatch, capsys, portrait)
    folder = checkpoints.find(llama.MODEL, "tokenizer.json").parent
    question = "What is the capital of France?"
    assert "Paris" in output_of(llama, monkeypatch, capsys, question, "--model", folder)
