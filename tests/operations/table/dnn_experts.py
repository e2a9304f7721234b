"""Mixture of experts."""

from hypothesis import strategies as st

from tests.dnn import expert_models as models
from tests.operations.records import Mistake, Operation, Sample, indices

_DTYPES = ("float32", "bfloat16", "float64")
_TOKENS, _CHOICES = st.integers(0, 5), st.integers(1, 2)


def _bad(exception, message, *arguments, dtype=None):
    return Mistake(Sample(*arguments), exception, message, dtype, only_ours=True)


def _layer(tokens=3, k=2, down=(4, 8, 6)):
    return (tokens, 8), (tokens, k), indices((tokens, k), 4), (4, 6, 8), (4, 6, 8), down


RECORDS = [
    Operation(
        "dnn.moe_route",
        models.route,
        _DTYPES,
        [Sample((3, 40), 2), Sample((2, 3, 5), 5, renormalize=False)],
        [
            _bad(ValueError, "k is 6; it must be 1 to 5", (3, 5), 6),
            _bad(NotImplementedError, "logits has dtype int32", (3, 5), 2, dtype="int32"),
        ],
        st.builds(Sample, st.tuples(_TOKENS, st.integers(2, 40)), _CHOICES, st.booleans()),
        hides_non_finite=True,
        routine=False,
    ),
    Operation(
        "dnn.moe_permute",
        models.permute,
        _DTYPES,
        [Sample((3, 8), indices((3, 2), 4), 4), Sample((2, 3, 0), indices((2, 3, 1), 4), 5)],
        [
            _bad(TypeError, "experts has dtype float32", (3, 8), (3, 2), 4),
            _bad(RuntimeError, "experts has shape", (3, 8), indices((4, 2), 4), 4),
            _bad(ValueError, "num_experts gives 0", (3, 8), indices((3, 2), 4), 0),
        ],
        st.builds(lambda n, k: Sample((n, 5), indices((n, k), 4), 4), _TOKENS, _CHOICES),
        exact=True,
        routine=False,
    ),
    Operation(
        "dnn.moe_unpermute",
        models.unpermute,
        _DTYPES,
        [Sample((3, 8), indices((3, 2), 1), (3, 2)), Sample((6, 5), indices((4, 3), 6), (4, 3))],
        [_bad(RuntimeError, "weights has shape", (6, 8), indices((3, 2), 6), (3, 1))],
        st.builds(lambda n, k: Sample((6, 5), indices((n, k), 6), (n, k)), _TOKENS, _CHOICES),
        hides_non_finite=True,
        routine=False,
    ),
    Operation(
        "dnn.moe",
        models.layer,
        _DTYPES,
        [Sample(*_layer())],
        [_bad(RuntimeError, "down has shape", *_layer(down=(4, 6, 8)))],
        st.builds(lambda n, k: Sample(*_layer(n, k)), _TOKENS, _CHOICES),
        terms=lambda x, *others: 4 * x.shape[-1],
        routine=False,
    ),
]
