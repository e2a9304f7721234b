from dataclasses import replace

import ferrum_numba as fn
from ferrum_numba.core import dispatch
from ferrum_numba.tensor.counting.nonzero import LOCATE


def transposed(x):
    return fn.Tensor(
        x._storage, replace(x._layout, shape=x.shape[::-1], strides=x.strides[::-1]), x.device
    )


def places_of_ones(x):
    """`nonzero` waits for its count, which a card that is only described cannot give."""
    starts = fn.arange(2, device=x.device) * x.size
    return dispatch.call(LOCATE, (x.shape, x.size, False), fn.ones_like(x), None, starts)


FAMILIES = {
    "elementwise": (fn.tanh, (100, 1000), "f4"),
    "tiled_elementwise": (
        lambda x: dispatch.call(dispatch.COPY, (), transposed(x)),
        (300, 200),
        "f4",
    ),
    "sort_network": (fn.argsort, (4096, 3), "f4"),
    **dict.fromkeys(("count_digits", "radix_pass"), (fn.sort, (2**20,), "f4")),
    **dict.fromkeys(
        ("best_of_groups", "gather_groups"),
        (lambda x: fn.top_k(x, 50000), (2**26,), "f4"),
    ),
    "reduce": (fn.var, (2**20,), "f4"),
    **dict.fromkeys(("fill_words", "scan"), (fn.cumprod, (2**20,), "f4")),
    "find_nonzero": (places_of_ones, (99,), "f4"),
    **dict.fromkeys(
        ("tally", "join_limbs"), (lambda x: fn.histogram(x, 9999, (0, 1), weights=x), (99,), "f4")
    ),
    "check_indices": (lambda x: x[x[:9].view("i4")], (1000,), "f4"),
    "move_indexed": (lambda x: x.__setitem__(x[:9].view("i4"), x[-9:].copy()), (1000,), "f4"),
    "add_through_mirror": (lambda x: fn.add.at(x[:9], x[9:].view("i4"), x[9:]), (10**6,), "f4"),
    "search_sorted": (lambda x: fn.searchsorted(x, x), (1000,), "f4"),
}
