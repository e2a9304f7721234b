"""Products of small whole numbers, which are exact whatever the order of their sums."""

import numpy as np

import ferrum_numba as fn
from ferrum_numba.core.dtypes import dtype_named
from tests.comparing import in_double, noise
from tests.operations.layouts import BROADCASTS, LAYOUTS, Placed, arranged, poisoned


def _columns(shape, dtype):
    """A batch of column-major matrices."""
    *batch, rows, columns = range(len(shape))
    return arranged(shape, dtype, order=[rows, columns, *batch[::-1]])


PLACEMENTS = LAYOUTS | BROADCASTS | {"columns": _columns}


def whole(shape, dtype, seed=0):
    dtype = dtype_named(dtype)
    values = np.round(2 * noise(shape, complex if dtype.kind == "c" else float, seed))
    return np.asarray(np.abs(values) if dtype.kind == "u" else values).astype(dtype)


def check_product(device, a_shape, b_shape, dtype, layouts=(), algorithm="", **options):
    """`layouts` are those of a, b and out. An option that is a tuple is a term's shape."""
    a_layout, b_layout, out_layout = (PLACEMENTS[x] for x in (*layouts, *["contiguous"] * 3)[:3])
    a_dtype, b_dtype = dtype if isinstance(dtype, tuple) else (dtype, dtype)
    a = Placed(whole(a_shape, a_dtype, 1), device, a_layout)
    b = Placed(whole(b_shape, b_dtype, 2), device, b_layout)
    terms = {
        name: Placed(whole(shape, a_dtype, seed), device)
        for seed, (name, shape) in enumerate(options.items(), 3)
        if isinstance(shape, tuple)
    }
    known = options | {name: in_double(term.values) for name, term in terms.items()}
    exact = known.get("alpha", 1) * (in_double(a.values) @ in_double(b.values))
    exact = exact + known.get("beta", 0) * known.get("c", 0) + known.get("bias", 0)
    exact = np.maximum(exact, 0) if options.get("epilogue") == "relu" else exact
    options |= {name: term.array for name, term in terms.items()}
    result_dtype = np.result_type(a.values.dtype, b.values.dtype)
    expected = (exact.astype(np.int64) if result_dtype.kind in "iu" else exact).astype(result_dtype)
    out = poisoned(np.asarray(expected), device, out_layout)
    assert (
        algorithm in fn.explain(fn.blas.gemm, a.array, b.array, out=out.array, **options).algorithm
    )
    fn.blas.gemm(a.array, b.array, out=out.array, **options)
    np.testing.assert_array_equal(in_double(out.read()), in_double(expected))
    out.assert_surroundings_unchanged()
