"""`sddmm`."""

from __future__ import annotations

from typing import Any

from ferrum_numba.sparse.base import as_sparse
from ferrum_numba.sparse.compressed import Compressed
from ferrum_numba.sparse.formats import csr_array
from ferrum_numba.sparse.kernels.dense import SDDMM
from ferrum_numba.sparse.kernels.routines import Request
from ferrum_numba.sparse.operands import plain, result_dtype, running_on
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.elementwise.fusion import fuse
from ferrum_numba.tensor.windows import as_tensor, strided


@fuse
def _blend(alpha: Any, product: Any, beta: Any, value: Any) -> Any:
    return alpha * product + beta * value


def sddmm(pattern: Any, a: Any, b: Any, *, alpha: float = 1.0, beta: float = 0.0) -> csr_array:
    """`alpha * (a @ b) + beta * pattern`, only where the sparse `pattern` stores an entry.

    With `beta=0` the pattern's values are not read. It is quickest if `b` is the transpose of a
    contiguous matrix, as in `sddmm(mask, q, k.T)`.

    >>> mask = fn.sparse.csr_array(np.eye(2), device="cpu")
    >>> sddmm(mask, [[1.0], [2.0]], [[3.0, 4.0]]).toarray().numpy()
    array([[3., 0.],
           [0., 8.]])
    """
    matrix, left, right = as_sparse(pattern, "pattern")._matrix(), strided(a), strided(b)
    alpha, beta = float(alpha), float(beta)
    depth = left.shape[-1:]
    if (left.shape, right.shape) != (
        (matrix.shape[0], *depth),
        (*depth, matrix.shape[1]),
    ) or not depth:
        raise ValueError(
            f"a has shape {left.shape} and b has shape {right.shape}; they must be matrices whose "
            f"product has the pattern's shape, {matrix.shape}"
        )
    dtype = result_dtype(result_dtype(matrix.dtype, "a", left.dtype), "b", right.dtype)
    device, _ = running_on(matrix.device, "a", left), running_on(matrix.device, "b", right)
    matrix = matrix.canonical()
    there = matrix.converted(matrix.dtype, device)
    factors = [plain(x, dtype, device) for x in (as_tensor(left), as_tensor(right).T)]
    arrays = *factors, there.pattern.rows(), there.pattern.indices
    values = Request(SDDMM, (device,), arrays)()
    if beta:
        _blend(alpha, values, beta, there.values, out=values)
    elif alpha != 1:
        xp.multiply(values, alpha, out=values)
    return csr_array._of_lines(Compressed(matrix.pattern, values.to_device(matrix.device)))
