"""Fragments and descriptors, against NumPy. On a real GPU, this checks the expectations."""

import ml_dtypes
import numpy as np
import pytest

import ferrum_numba as fn
from ferrum_numba.backends.cuda import ptx, ptx_async, ptx_matrix
from ferrum_numba.jit.assembly import inline_ptx
from ferrum_numba.jit.values import constant
from tests.interpreter.faults import UnknownInstruction
from tests.interpreter.instructions.fragments import KINDS
from tests.interpreter.proofs.hopper import aligned_shared, load_boxes, map_of, needs, store_each
from tests.small_kernels import run

U32 = np.dtype(np.uint32)
GROUP, PLACE = np.divmod(np.arange(32)[:, None], 4)


def small_integers(shape, dtype, seed):
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(dtype)


def sum_type(kind):
    return {"f64": np.float64, "s8": np.int32}.get(kind, np.float32)


def load_each(array, count, dtype):
    """`count` registers for each thread, from its row of the array."""
    size = np.dtype(dtype).itemsize
    mine = array + size * count * ptx.thread_index()
    return [ptx.load_global(mine, size * i, dtype)[0] for i in range(count)]


def left_fragments(a):
    """A row for each lane, as the ISA's tables have it."""
    rows, i = len(a), np.arange(a.size // 32)
    packed = max(4 // a.itemsize, 1)
    register, within = np.divmod(i, packed)
    step, lower = np.divmod(register, rows // 8)
    return a[GROUP + 8 * lower, packed * (4 * step + PLACE) + within]


def sum_fragments(c):
    rows, i = len(c), np.arange(c.size // 32)
    block, lower = np.divmod(i // 2, rows // 8)
    return c[GROUP + 8 * lower, 8 * block + 2 * PLACE + i % 2]


def multiply(device, kind, a, b, c):
    """`c + a @ b.T`, as fragments. B's are those of an A with 8 rows."""
    shape, word = (*c.shape, a.shape[1]), np.dtype(np.float64) if kind == "f64" else U32
    held = [*(left_fragments(each).view(word) for each in (a, b)), sum_fragments(c)]
    layouts = [(each.shape[1], each.dtype) for each in held]

    def body(shared, *arrays):
        fragments = [load_each(x, *layout) for x, layout in zip(arrays, layouts, strict=True)]
        store_each(arrays[2], ptx_matrix.mma(shape, kind, *fragments))

    return run(device, body, *held, staged=True)


@pytest.mark.parametrize(
    ("kind", "m", "k", "architecture"),
    [
        *[("f16", 16, 8, 75), ("f16", 16, 16, 80), ("bf16", 16, 8, 80), ("bf16", 16, 16, 80)],
        *[("tf32", 16, 4, 80), ("tf32", 16, 8, 80), ("e4m3", 16, 32, 89), ("e5m2", 16, 32, 89)],
        *[("f64", 8, 4, 80), ("f64", 16, 4, 90), ("f64", 16, 8, 90), ("f64", 16, 16, 90)],
        *[("s8", 8, 16, 75), ("s8", 16, 16, 80), ("s8", 16, 32, 80)],
    ],
)
def test_mma(gpu, kind, m, k, architecture):
    needs(gpu, architecture)
    a, b = small_integers((m, k), KINDS[kind], 0), small_integers((8, k), KINDS[kind], 1)
    c = small_integers((m, 8), sum_type(kind), 2)
    wanted = c + a.astype(float) @ b.astype(float).T
    np.testing.assert_array_equal(multiply(gpu, kind, a, b, c), sum_fragments(wanted))


def test_sums_are_truncated_and_tf32_ignores_its_low_bits(gpu):
    needs(gpu, 80)
    a, b, c = (np.zeros(shape, np.float32) for shape in ((16, 8), (8, 8), (16, 8)))
    b[:, 0], c[:2] = 1, [[1], [-1]]
    a[:3, 0] = 0.75 * 2.0**-23, -0.75 * 2.0**-23, 1 + 2.0**-10 - 2.0**-23
    wanted = np.zeros_like(c)
    wanted[:3] = [[1], [-1], [1]]
    np.testing.assert_array_equal(multiply(gpu, "tf32", a, b, c), sum_fragments(wanted))


@pytest.mark.parametrize(
    ("index", "kind", "k", "match"), [(2, "f16", 16, "needs sm_80"), (1, "f64", 4, "needs sm_90")]
)
def test_an_older_card_lacks_the_shape(interpreted, index, kind, k, match):
    a, c = np.zeros((16, k), KINDS[kind]), np.zeros((16, 8), sum_type(kind))
    with pytest.raises(UnknownInstruction, match=match):
        multiply(fn.cuda.Device(index), kind, a, a[:8], c)


@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize("count", [1, 2, 4])
@pytest.mark.parametrize("stores", [False, True], ids=["ldmatrix", "stmatrix"])
def test_matrices_in_shared_memory(gpu, stores, count, transpose):
    needs(gpu, 90 if stores else 75)

    def body(shared, x, out):
        lane, words = ptx.thread_index(), load_each(x, count, U32)
        start = ptx.shared_address(shared)
        mine, row = start + 4 * count * lane, start + 16 * (lane ^ 5)
        if stores:
            names = ", ".join(f"${i + 1}" for i in range(count))
            opcode = f"stmatrix.sync.aligned.m8n8.x{count}{'.trans' * transpose}.shared.b16"
            inline_ptx(f"{opcode} [$0], {{{names}}};", [], row, *words)
            ptx.warp_barrier()
            store_each(out, ptx.load_shared(mine, 0, U32, count))
        else:
            ptx.store_shared(mine, 0, words)
            ptx.warp_barrier()
            store_each(out, ptx_matrix.load_matrices(row, 0, count, transpose))

    memory = np.arange(64 * count, dtype=np.uint16).reshape(count, 8, 8)
    tiles = memory[:, np.arange(8) ^ 5].swapaxes(1, 2 if transpose else 1)
    registers = np.concatenate([left_fragments(tile) for tile in tiles], 1)
    source, wanted = (registers, memory) if stores else (memory, registers)
    got = run(gpu, body, source, np.zeros_like(wanted), shared_bytes=512, staged=True)
    np.testing.assert_array_equal(got, wanted)


def test_conversions_for_tensor_cores(gpu):
    needs(gpu, 89)

    def body(shared, x, out):
        low, high = load_each(x, 2, np.float32)
        words = [ptx_matrix.pack_halves(kind, low, high) for kind in ("f16", "bf16")]
        for kind in ("e4m3", "e5m2"):
            text = f"cvt.rn.satfinite.{kind}x2.f32 $0, $2, $1;"
            (pair,) = inline_ptx(text, [np.dtype(np.uint16)], low, high)
            words += [pair.astype(U32), *inline_ptx(f"cvt.rn.f16x2.{kind}x2 $0, $1;", [U32], pair)]
        store_each(out, [*words, ptx_matrix.round_to_tf32(low)])

    x = np.random.default_rng(3).standard_normal((32, 2)).astype(np.float32)
    x[:4] = [[1 + 2.0**-11, 1e-6], [-1 - 2.0**-11, 500], [np.inf, -6e4], [1 + 2.0**-8, -0.0]]
    wanted = [x.astype(KINDS[kind]).view(U32) for kind in ("f16", "bf16")]
    for dtype in (KINDS["e4m3"], KINDS["e5m2"]):
        limit = float(ml_dtypes.finfo(dtype).max)
        narrow = x.clip(-limit, limit).astype(dtype)
        wanted += [narrow.view(np.uint16).astype(U32), narrow.astype(np.float16).view(U32)]
    fraction, exponent = np.frexp(x[:, :1].astype(float))
    away = np.ldexp(np.trunc(fraction * 2**11 + np.copysign(0.5, fraction)), exponent - 11)
    wanted.append(away.astype(np.float32).view(U32))
    got = run(gpu, body, x, np.zeros((32, 7), U32), staged=True)
    np.testing.assert_array_equal(got, np.concatenate(wanted, 1))


@pytest.mark.parametrize("kind", ["f16", "bf16"])
def test_pairs_of_halves_are_multiplied_and_added_with_one_rounding(kind, gpu):
    needs(gpu, 80)

    def body(shared, x, out):
        store_each(out, [ptx_matrix.multiply_add_halves(kind, *load_each(x, 3, U32))])

    x = np.random.default_rng(4).standard_normal((32, 3, 2)).astype(KINDS[kind])
    x[0] = [[ml_dtypes.finfo(x.dtype).smallest_subnormal, 0], [2**14, -1], [-0.0, -0.0]]
    a, b, c = x.astype(float).swapaxes(0, 1)
    got = run(gpu, body, x.view(U32)[..., 0], np.zeros((32, 1), U32), staged=True)
    np.testing.assert_array_equal(got, (a * b + c).astype(x.dtype, order="C").view(U32))


def by_warpgroup(device, kind, a, b, multiply_step, transposed):
    """`a @ b.T` as fragments, for 64 rows and 128 bytes of depth that tensor maps bring in.

    `multiply_step(step, a, b, sums, fragments)` is given the descriptors of a quarter of the depth.
    """
    stored = [
        np.ascontiguousarray(x.T if t else x) for x, t in zip((a, b), transposed, strict=True)
    ]
    maps = [map_of(slot, each, (len(each),)) for slot, each in enumerate(stored)]
    columns, total, nbytes = len(b), sum_type(kind), a.nbytes + b.nbytes

    def body(shared, _, __, held, out):
        tiles = aligned_shared(shared)
        boxes = [(0, 0, (0, 0))]
        boxes += [(8192 * (1 + i), 1, (64 * i, 0)) for i in range(stored[1].shape[1] * size // 128)]
        barrier = load_boxes(tiles, nbytes, boxes)
        ptx_async.wait_for_phase(barrier, constant(0, np.int32))
        fragments = load_each(held, 16, U32)
        sums = ptx_matrix.wgmma_fence([constant(7, total)] * (columns // 2))
        for step in range(4):
            descriptors = [
                ptx_matrix.matrix_descriptor(tiles + 8192 * i, 8192 if flag else 16, 1024)
                + step * (128 if flag else 2)
                for i, flag in enumerate(transposed)
            ]
            sums = multiply_step(step, *descriptors, sums, fragments[4 * step : 4 * step + 4])
        ptx_matrix.wgmma_commit()
        store_each(out, ptx_matrix.wgmma_wait(0, sums))

    size = a.itemsize
    held = np.concatenate([left_fragments(rows) for rows in np.split(a, 4)]).view(U32)
    arrays = *(each.view(np.uint8) for each in stored), held, np.zeros((128, columns // 2), total)
    shape = {"threads": 128, "shared_bytes": nbytes + 2048, "tensor_maps": maps}
    return run(device, body, *arrays, staged=True, **shape)


def check_warpgroup(device, kinds, columns, multiply_step, transposed=(False, False), sign=1):
    needs(device, "90a")
    depth = 128 // KINDS[kinds[0]].itemsize
    a = small_integers((64, depth), KINDS[kinds[0]], 4)
    b = small_integers((columns, depth), KINDS[kinds[1]], 5)
    wanted = sign * a.astype(float) @ b.astype(float).T
    np.testing.assert_array_equal(
        by_warpgroup(device, kinds[0], a, b, multiply_step, transposed),
        np.concatenate([sum_fragments(rows) for rows in np.split(wanted, 4)]),
    )


@pytest.mark.parametrize(
    ("kinds", "columns", "transposed"),
    [
        (("f16", "f16"), 8, (False, False)),
        (("bf16", "bf16"), 256, (False, False)),
        (("bf16", "bf16"), 24, (True, False)),
        (("f16", "f16"), 128, (False, True)),
        (("bf16", "bf16"), 64, (True, True)),
        (("tf32", "tf32"), 16, (False, False)),
        (("s8", "s8"), 16, (False, False)),
        (("e4m3", "e5m2"), 16, (False, False)),
    ],
)
def test_wgmma(gpu, kinds, columns, transposed):
    def multiply_step(step, a, b, sums, _):
        return ptx_matrix.wgmma(kinds, a, b, sums, step > 0, transposed)

    check_warpgroup(gpu, kinds, columns, multiply_step, transposed)


def test_wgmma_with_a_negated_and_in_registers(gpu):
    def multiply_step(step, _, b, sums, a):
        names = ", ".join(f"${i}" for i in range(32))
        opcode = "wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16"
        text = f"{opcode} {{{names}}}, {{$32, $33, $34, $35}}, $36, {min(step, 1)}, -1, 1, 1;"
        return inline_ptx(text, [], *a, b, updated=sums)

    check_warpgroup(gpu, ("f16", "f16"), 64, multiply_step, (False, True), sign=-1)
