import ferrum_numba as fn
from ferrum_numba.sparse.kernels.routines import Request
from ferrum_numba.sparse.kernels.stream import BY_STREAM


def by_stream(x):
    """No sparse array can be made on a card that is only described, so `x` is a column."""
    columns = fn.full_like(x, -(2**31), "i4")  # the sign bit ends a row
    spans = fn.zeros_like(columns[:4].reshape(2, 2))
    return Request(BY_STREAM, (x.device, x.size), (x, x, columns, spans, spans, spans))()


FAMILIES = {"sparse_routine": (by_stream, (2048,), "f4")}
