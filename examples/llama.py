"""Generate text with a Llama-style model: `python -m examples.llama "What is a GPU?"`.

Needs huggingface_hub, safetensors and tokenizers. Keys and values live in pages, and on a GPU each
new token takes one launch of a captured graph.
"""

import argparse
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import ferrum_numba as fn
from examples import checkpoints

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHAT = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
PAGE = 16  # tokens


class PagedCache:
    """Keys and values for a batch of sequences, which take pages from one pool as they grow."""

    def __init__(self, model: "Llama", batch: int, most_tokens: int) -> None:
        pages = -(-most_tokens // PAGE)
        shape = len(model.layers), 2, batch * pages, PAGE, model.key_heads, model.width
        self.pool = fn.empty(shape, dtype=model.dtype, device=model.device)
        self.table = fn.full((batch, pages), -1, dtype=np.int32, device=model.device)
        self.lengths = fn.zeros(batch, dtype=np.int32, device=model.device)
        self.length = 0

    def extend(self, tokens: int) -> None:
        """Make room for so many more in each sequence."""
        batch, pages = self.table.shape
        taken, needed = (-(-n // PAGE) for n in (self.length, self.length + tokens))
        if needed > pages:
            raise ValueError(f"the cache holds {pages * PAGE} tokens; make a larger one")
        if needed > taken:
            fresh = np.arange(taken * batch, needed * batch, dtype=np.int32)
            self.table[:, taken:needed] = fresh.reshape(-1, batch).T
        self.length += tokens
        self.lengths += tokens


class Llama:
    """From a configuration and weights as the transformers library saves them."""

    def __init__(
        self, config: dict[str, Any], weights: dict[str, Any], dtype: Any, device: Any = None
    ) -> None:
        for name in ("rope_scaling", "attention_bias", "mlp_bias"):
            if config.get(name):
                raise ValueError(f"the model has {name}, which this example leaves out")

        def held(prefix: str, *names: str) -> fn.Tensor:
            """Matrices that read the same input are stacked, and take one product."""
            parts = [fn.asarray(weights[f"{prefix}{name}.weight"], device=device) for name in names]
            return fn.concat(parts).astype(dtype, copy=False)

        self.config, self.embeddings = config, held("model.", "embed_tokens")
        self.dtype, self.device = self.embeddings.dtype, self.embeddings.device
        self.heads, self.key_heads = config["num_attention_heads"], config["num_key_value_heads"]
        self.width = config.get("head_dim") or config["hidden_size"] // self.heads
        self.layers = [
            {
                "attention norm": held(prefix, "input_layernorm"),
                "qkv": held(f"{prefix}self_attn.", "q_proj", "k_proj", "v_proj"),
                "mix": held(prefix, "self_attn.o_proj"),
                "mlp norm": held(prefix, "post_attention_layernorm"),
                "gate and up": held(f"{prefix}mlp.", "gate_proj", "up_proj"),
                "down": held(prefix, "mlp.down_proj"),
            }
            for prefix in map("model.layers.{}.".format, range(config["num_hidden_layers"]))
        ]
        self.last_norm = held("model.", "norm")
        self.head = self.embeddings if config["tie_word_embeddings"] else held("", "lm_head")

    def _norm(self, x: Any, weight: Any, stream: Any) -> tuple[Any, Any]:
        """The norm of the residual stream once `x` has joined it, and that stream."""
        arguments = x, weight.shape, weight, self.config["rms_norm_eps"]
        if stream is None:
            return fn.dnn.rms_norm(*arguments), x
        return fn.dnn.rms_norm(*arguments, residual=stream)

    def _attend(self, x: Any, weight: Any, positions: Any, pages: tuple[Any, ...]) -> Any:
        batch, tokens, _ = x.shape
        qkv = fn.dnn.linear(x, weight).reshape(batch, tokens, -1, self.width)
        qkv, turning = fn.permute_dims(qkv, (0, 2, 1, 3)), self.heads + self.key_heads
        turned = fn.dnn.rotary_embedding(
            qkv[:, :turning], positions, base=self.config["rope_theta"]
        )
        fn.dnn.update_paged_cache(turned[:, self.heads :], qkv[:, turning:], *pages)
        heard = fn.dnn.paged_attention(turned[:, : self.heads], *pages)
        return fn.permute_dims(heard, (0, 2, 1, 3)).reshape(batch, tokens, -1)

    def __call__(self, tokens: fn.Tensor, cache: PagedCache) -> fn.Tensor:
        """The logits after (batch, count) new tokens, for which the cache has been extended."""
        back = fn.arange(tokens.shape[1], 0, -1, dtype=np.int32, device=self.device)
        positions = cache.lengths[:, None] - back
        x, stream = fn.dnn.embedding(tokens, self.embeddings), None
        for number, layer in enumerate(self.layers):
            pages = cache.pool[number, 0], cache.pool[number, 1], cache.table, cache.lengths
            x, stream = self._norm(x, layer["attention norm"], stream)
            x = fn.dnn.linear(self._attend(x, layer["qkv"], positions, pages), layer["mix"])
            x, stream = self._norm(x, layer["mlp norm"], stream)
            gate, up = fn.split(fn.dnn.linear(x, layer["gate and up"]), 2, axis=-1)
            x = fn.dnn.linear(fn.dnn.swiglu(gate, up), layer["down"])
        x, _ = self._norm(x[:, -1], self.last_norm, stream[:, -1])
        return fn.dnn.linear(x, self.head)

    def decoder(self, cache: PagedCache) -> Any:
        """The same for one token a sequence, as a graph. It reads the cache anew at each call."""
        example = fn.zeros((cache.table.shape[0], 1), dtype=np.int64, device=self.device)
        return fn.capture(lambda tokens: self(tokens, cache), example)

    def generate(self, prompt: Sequence[int], most_tokens: int) -> Iterator[tuple[int, fn.Tensor]]:
        """The likeliest token at each step, with the logits that chose it."""
        cache = PagedCache(self, 1, len(prompt) + most_tokens)
        decode = self.decoder(cache)
        cache.extend(len(prompt))
        logits = self(fn.asarray([prompt], device=self.device), cache)
        for _ in range(most_tokens):
            token = fn.argmax(logits, axis=-1, keepdims=True)
            cache.extend(1)
            chosen, logits = logits[0], decode(token)
            yield token.item(), chosen


def main() -> None:
    from tokenizers import Tokenizer

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question")
    parser.add_argument("--model", default=MODEL, help="a name on the hub, or a folder")
    parser.add_argument("--tokens", type=int, default=100, help="the most to generate")
    parser.add_argument("--dtype", default="bfloat16", choices=["bfloat16", "float16", "float32"])
    given = parser.parse_args()

    config = checkpoints.config_of(given.model)
    tokenizer = Tokenizer.from_file(str(checkpoints.find(given.model, "tokenizer.json")))
    model = Llama(config, checkpoints.weights_of(given.model), given.dtype)
    answer = []
    for token, _ in model.generate(tokenizer.encode(CHAT.format(given.question)).ids, given.tokens):
        if token in np.ravel(config["eos_token_id"]):
            break
        answer.append(token)
    print(tokenizer.decode(answer))


if __name__ == "__main__":
    main()
