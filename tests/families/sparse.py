from ferrum_numba.sparse.kernels.routines import Request
from ferrum_numba.sparse.kernels.stream import BY_STREAM


def by_stream(x):
    """No sparse array can be made on a card that is only described."""
    spans = x.view("i4")[:4].reshape(2, 2)
    return Request(BY_STREAM, (x.device, 9), (x, x, x.view("i4"), spans, spans, spans))()


FAMILIES = {"sparse_routine": (by_stream, (2048,), "f4")}
