"""Attention and its gradients, on each kernel."""

from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest

import ferrum_numba as fn
from tests.comparing import assert_close, in_double, noise, on, on_host
from tests.dnn import attention_models as models

attend = fn.dnn.scaled_dot_product_attention
differentiate = fn.dnn.scaled_dot_product_attention_backward


class Case(NamedTuple):
    dtype: str
    queries: int
    keys: int
    widths: tuple = (32, 32)
    heads: tuple = (2, 1)
    causal: bool = False
    mask: str | None = None
    scale: float | None = None

    def __str__(self):
        return "-".join(map(str, self)).replace(" ", "")

    @property
    def options(self):
        return {"is_causal": self.causal, "scale": self.scale, "enable_gqa": True}

    @property
    def cancelled(self):
        """The size of what cancels in one score's gradient, `p * (grad_out @ value - delta)`."""
        return (self.scale or self.widths[0] ** -0.5) * self.widths[1] ** 0.5 / self.keys

    def arrays(self):
        """The query, key and value, and any mask. Under a mask, every third query sees nothing."""
        (heads, key_heads), (width, value_width) = self.heads, self.widths
        shapes = (
            (1, heads, self.queries, width),
            (1, key_heads, self.keys, width),
            (1, key_heads, self.keys, value_width),
        )
        arrays = [noise(shape, self.dtype, seed) for seed, shape in enumerate(shapes)]
        if self.mask:
            arrays.append(noise((heads, self.queries, self.keys), self.mask, 3))
            arrays[3][:, ::3] = False if self.mask == "bool" else -np.inf
        return arrays


def assert_like(result, exact, terms, scale=0.0):
    """Not finite in the same way as the reference, and otherwise within rounding."""
    result, finite = on_host(result).copy(), np.isfinite(exact)
    np.testing.assert_array_equal(np.isfinite(in_double(result)), finite)
    result[~finite] = 0
    assert_close(result, np.where(finite, exact, 0), scale, terms)


def widened(arrays):
    return [x if x.dtype == bool else in_double(x) for x in arrays]


def check_forward(device, case, arrays):
    given = [on(device, x) for x in arrays]
    results = attend(*given, **case.options, return_logsumexp=True)
    exact = models.attention(*widened(arrays), **case.options, return_logsumexp=True)
    for result, wanted in zip(results, exact, strict=True):
        assert_like(result, wanted, case.keys + case.widths[0])
    return [on_host(x) for x in results]


def check_both(device, case, arrays):
    out, lse = check_forward(device, case, arrays)
    arguments = [noise(out.shape, case.dtype, 4), *arrays[:3], out, lse, *arrays[3:]]
    results = differentiate(*(on(device, x) for x in arguments), **case.options)
    exact = models.attention_backward(*widened(arguments), **case.options)
    for result, wanted in zip(results, exact, strict=True):
        assert_like(result, wanted, case.keys + case.queries + sum(case.widths), case.cancelled)
    return out, *map(on_host, results)


def exhaustive(*cases):
    return [pytest.param(case, marks=pytest.mark.exhaustive) for case in cases]


CAUSAL = Case("bfloat16", 330, 300, (64, 64), causal=True)
MASKED = Case("float32", 40, 50, (16, 8), mask="bool")
CASES = [
    Case("float64", 1, 700, (64, 64)),
    CAUSAL,
    MASKED,
    *exhaustive(
        Case("bfloat16", 256, 384, (128, 128), (2, 2)),
        Case("float16", 130, 270, (128, 128), (4, 2), causal=True),
        Case("float16", 200, 131, (80, 40), mask="float16"),
        Case("bfloat16", 140, 150, (192, 128), mask="bool", causal=True),
        Case("bfloat16", 129, 100, (256, 256), (1, 1), scale=-0.05),
        Case("float16", 3, 700, (64, 64), (4, 1), mask="float32"),
        Case("float16", 70, 20, (7, 33), causal=True),
        Case("bfloat16", 140, 400, (128, 128), mask="bool"),
        Case("float16", 140, 264, (64, 64), mask="float16", causal=True),
        Case("bfloat16", 70, 200, (256, 256), (1, 1), mask="float32"),
        Case("bfloat16", 70, 208, (192, 64), (1, 1), mask="bool"),
        Case("float16", 380, 270, (40, 64), causal=True),
        Case("float16", 90, 140, (20, 20)),
        Case("float32", 1, 300, (128, 128)),
        Case("float32", 70, 70, (256, 256), (1, 1), causal=True),
        Case("float32", 20, 9, (300, 260), scale=0.0, mask="float32"),
        Case("float64", 33, 70, (5, 40), causal=True, mask="bool"),
        Case("float64", 70, 130, (128, 64), mask="float64"),
        Case("float64", 9, 20, (130, 16)),
    ),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_results_and_gradients(device, case):
    check_both(device, case, case.arrays())


@pytest.mark.exhaustive
@pytest.mark.parametrize("case", CASES, ids=str)
def test_results_and_gradients_on_each_architecture(any_gpu, case):
    check_both(any_gpu, case, case.arrays())


@pytest.mark.parametrize("case", [CAUSAL, MASKED], ids=str)
def test_a_hidden_key_has_no_effect(device, case):
    """The last keys are hidden from all, and the one before them from some."""
    case = case._replace(queries=66, keys=72, heads=(1, 1)) if case.causal else case
    query, key, value, *masks = arrays = case.arrays()
    for mask in masks:
        mask[..., -6:] = False
    key[..., -6::2, 1], value[..., -5::2, 2] = np.nan, np.nan
    key[..., -5, 3], value[..., -6, 0] = np.inf, -np.inf
    assert all(np.isfinite(in_double(x)).all() for x in check_both(device, case, arrays))
    value[..., -9, 4] = np.nan
    out, _ = check_forward(device, case, arrays)
    assert 0 < np.isnan(in_double(out)).sum() < query[..., 0].size


FEW_ROWS = Case("float32", 2, 150, (37, 83), mask="bool")


@pytest.mark.parametrize(
    "case",
    [
        FEW_ROWS,
        *exhaustive(
            Case("bfloat16", 2, 70, (64, 64), causal=True),
            Case("float16", 2, 97, (8, 130), (2, 2), mask="bool", causal=True),
            Case("float64", 2, 129, (21, 40), (1, 1), mask="bool"),
        ),
    ],
    ids=str,
)
def test_few_rows_on_the_cpu_ignore_hidden_keys_and_strides(case):
    cpu = fn.asarray(np.zeros(1), device="cpu").device
    _, key, value, *masks = arrays = case.arrays()
    for mask in masks:
        mask[..., 1::7] = False
    hidden = slice(1, None, 7) if masks else slice(case.queries, None)
    key[..., hidden, 1], value[..., hidden, ::5] = np.nan, np.nan
    out, _ = check_forward(cpu, case, arrays)
    assert np.isfinite(in_double(out)).all()
    strided, _ = check_forward(cpu, case, [np.asfortranarray(x) for x in arrays])
    np.testing.assert_array_equal(in_double(strided), in_double(out))


def test_a_mask_that_is_copied_in_bulk(gpu):
    case = Case("bfloat16", 130, 400, (16, 16), mask="bool")
    check_forward(gpu, case, case.arrays())


def test_the_oldest_tensor_cores(any_gpu):
    case = Case("float16", 20, 300, (16, 16), (2, 2))
    check_forward(any_gpu, case, case.arrays())


def test_many_tiles_for_each_block_and_the_same_bits(gpu):
    """Causal tiles then go in pairs, with one left over."""
    case = CAUSAL._replace(heads=(gpu.limits.sm_count, gpu.limits.sm_count // 2))
    first, second = (check_both(gpu, case, case.arrays()) for _ in range(2))
    assert [x.tobytes() for x in first] == [x.tobytes() for x in second]


@pytest.mark.parametrize("case", [CAUSAL, *exhaustive(MASKED._replace(queries=70))], ids=str)
def test_rows_that_cannot_be_read_in_bulk(device, case):
    query, key, value, *masks = arrays = case.arrays()
    given = [
        on(device, np.ascontiguousarray(query.swapaxes(-1, -2))).mT,
        on(device, np.concatenate([key[..., :1], key], -1))[..., 1:],
        on(device, value[:, :, ::-1].copy())[:, :, ::-1],
    ]
    result = attend(*given, *(on(device, x) for x in masks), **case.options)
    assert_like(result, models.attention(*widened(arrays), **case.options), case.keys)


def test_the_lowest_float_as_a_mask_weighs_keys_equally(device):
    """As in PyTorch: it is a number, which swallows the scores, and it hides nothing."""
    query, key, value = Case("bfloat16", 2, 300, (16, 16), (1, 1)).arrays()
    mask = np.full((2, 300), ml_dtypes.finfo(query.dtype).min, query.dtype)
    mask[1, :70] = 0
    result = attend(*(on(device, x) for x in (query, key, value, mask)))
    assert_close(result[0, 0, 0], in_double(value).mean(2)[0, 0])
    assert_close(result, models.attention(*widened([query, key, value, mask])))


def test_huge_scores_pick_the_best_key(device):
    query, key, value = CAUSAL._replace(queries=66, heads=(1, 1)).arrays()
    query[:, :, ::9] *= query.dtype.type(2.0**40)
    result = attend(*(on(device, x) for x in (query, key, value)), **CAUSAL.options)
    assert_close(result, models.attention(*widened([query, key, value]), **CAUSAL.options))


@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_batch_beyond_the_limits_of_a_grid(place):
    x = noise((65536, 8, 4, 8), "float32")
    result = on_host(attend(*[fn.asarray(x, device=place)] * 3))
    assert_close(result[::-4095], models.attention(*[in_double(x[::-4095])] * 3))


def test_memory_is_linear_in_the_sequence(device):
    x = fn.empty((1, 2, 2**16, 64), dtype="bfloat16", device=device)
    assert fn.explain(attend, x, x, x, is_causal=True).scratch_bytes < x.nbytes // 4
    lse = fn.empty(x.shape[:-1], dtype="float32", device=device)
    assert fn.explain(differentiate, x, x, x, x, x, lse).scratch_bytes < x.nbytes // 4


def test_tokens_before_heads_in_memory_stay_so(device):
    x = fn.permute_dims(fn.asarray(noise((2, 9, 3, 16), "float32"), device=device), (0, 2, 1, 3))
    for result in attend(x, x, x), fn.dnn.rotary_embedding(x, fn.arange(9, device=device)):
        assert result.strides == x.strides


@pytest.mark.parametrize("seed", [0, *exhaustive(*range(1, 40))])
def test_a_drawn_call_matches_pytorch(device, seed):
    torch = pytest.importorskip("torch")
    pick = np.random.default_rng(seed).choice
    mask = pick([None, "bool", "float32"])
    case = Case(
        "float32", *pick([2, 7, 65, 130], 2), tuple(pick([8, 16], 2)), (4, pick([1, 2, 4])),
        mask is None and seed % 2 == 0, mask, pick([None, 0.3]),
    )  # fmt: skip
    arrays = case.arrays()
    tensors = [torch.from_numpy(x).requires_grad_(i < 3) for i, x in enumerate(widened(arrays))]
    out = torch.nn.functional.scaled_dot_product_attention(*tensors, **case.options)
    grad_out = torch.from_numpy(in_double(noise(out.shape, "float32", 4)))
    exact = out.detach(), *torch.autograd.grad(out, tensors[:3], grad_out)
    for ours, theirs in zip(check_both(device, case, arrays), exact, strict=True):
        assert_close(ours, theirs.numpy(), case.cancelled, case.keys + case.queries)
