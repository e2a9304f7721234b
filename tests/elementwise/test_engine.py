"""The engine's layout classes, on both back ends."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

import ferrum_numba as fn
from ferrum_numba.backends.cpu import pool
from ferrum_numba.backends.cuda.launch import gpu_plan
from ferrum_numba.core import dispatch
from ferrum_numba.tensor.creation import view_as_tensor
from ferrum_numba.tensor.elementwise import cpu, numbers
from ferrum_numba.tensor.elementwise.walk import Mapped, mapping
from tests.comparing import noise, on, on_host
from tests.tensor.test_copy import view_on


def whole(x):
    return x


# The shape of an array and the view of it, for each operand, and the GPU kernel's modes.
CASES = {
    "flat with a tail": ([((4099,), whole)] * 2, "flat flat"),
    "fewer than a group": ([((3,), whole)] * 2, "flat flat"),
    "misaligned": ([((2051,), lambda x: x[1:]), ((2051,), lambda x: x[:-1])], "flat flat"),
    "row": ([((37, 48), whole), ((48,), whole)], "flat run"),
    "column": ([((37, 48), whole), ((37, 1), whole)], "flat same"),
    "outer": ([((5, 1, 32), whole), ((7, 1), whole)], "run same"),
    "odd rows": ([((37, 51), whole), ((51,), whole)], "flat each"),
    "short rows": ([((1001, 3), whole), ((3,), whole)], "flat each"),
    "0-d": ([((1030,), whole), ((1,), lambda x: x.reshape(()))], "flat same"),
    "alternate": ([((255,), lambda x: x[::2]), ((256,), lambda x: x[1::2])], "each each"),
    "steps": ([((9, 4200), lambda x: x[::-2, ::3]), ((1400,), np.flip)], None),
    "transposed": ([((2, 72, 132), lambda x: x.swapaxes(1, 2)), ((2, 132, 72), whole)], None),
    "both transposed": ([((70, 37), np.transpose), ((70, 37), lambda x: x[::-1].T)], "flat each"),
}


def operands(case, dtype, device):
    bases = [noise(shape, dtype, seed) for seed, (shape, _) in enumerate(CASES[case][0])]
    pairs = list(zip(bases, (take for _, take in CASES[case][0]), strict=True))
    return [take(base) for base, take in pairs], [view_on(device, *pair) for pair in pairs]


def kernel_of(*call, **options):
    return fn.explain(*call, **options).plans[0].launches[0].kernel


@pytest.mark.parametrize(
    "dtype",
    [
        "float32",
        "uint8",
        *(pytest.param(d, marks=pytest.mark.exhaustive) for d in ("bfloat16", "c8", "c16", "i8")),
    ],
)
@pytest.mark.parametrize("case", CASES)
def test_layout_class(case, dtype, device):
    host, arrays = operands(case, dtype, device)
    np.testing.assert_array_equal(fn.subtract(*arrays).numpy(), np.subtract(*host), strict=True)
    if device.type == "cuda" and CASES[case][1] and dtype != "c16":  # its groups have one element
        modes = [access.mode for access in kernel_of(fn.subtract, *arrays).accesses]
        assert " ".join(modes[:2]) == CASES[case][1]


@pytest.mark.parametrize(
    "kind", ["numpy", "torch", "tensor", pytest.param("cupy", marks=pytest.mark.gpu)]
)
def test_a_result_keeps_the_order_of_its_inputs(kind, gpu):
    x = noise((5, 1, 7, 4), "float32")
    library = fn if kind == "tensor" else pytest.importorskip(kind)
    array = fn.permute_dims(library.asarray(x), (2, 1, 3, 0))
    wanted = x.transpose(2, 1, 3, 0) - 1
    result = view_as_tensor(fn.subtract(array, 1))
    assert np.delete(result.strides, 1).tolist() == np.delete(wanted.strides, 1).tolist()
    np.testing.assert_array_equal(result.numpy(), wanted)


def test_two_inputs_go_through_tiles_into_a_contiguous_output(device):
    host, arrays = operands("both transposed", "float32", device)
    out = fn.empty(host[0].shape, dtype="float32", device=device)
    np.testing.assert_array_equal(fn.subtract(*arrays, out=out).numpy(), np.subtract(*host))


@pytest.mark.parametrize("case", ["odd rows", "transposed"])
def test_counting_in_64_bits(case, gpu):
    host, arrays = operands(case, "float32", gpu)
    (launch,) = fn.explain(fn.subtract, *arrays).plans[0].launches
    out = fn.empty(np.subtract(*host).shape, dtype="float32", device=gpu)
    wide = replace(launch, kernel=replace(launch.kernel, wide=True))
    gpu_plan(gpu, "wide", [wide]).load().run(0, *(x._pointer for x in (*arrays, out)))
    np.testing.assert_array_equal(out.numpy(), np.subtract(*host))


def test_offsets_past_31_bits_are_counted_in_64(gpu):
    near, far = (fn.empty((2, 8), dtype="uint8", device=gpu) for _ in range(2))
    far.strides = (2**31, 1)
    assert [kernel_of(fn.add, x, 1).wide for x in (near, far)] == [False, True]


@pytest.mark.gpu
@pytest.mark.usefixtures("whole_card")
def test_more_elements_than_32_bits_count(gpu):
    rows = fn.astype(fn.arange(2**16 + 1, device=gpu), "uint8")
    table = fn.add(fn.expand_dims(rows, 1), fn.full(2**16, 3, "uint8", device=gpu))
    fn.add(table, table, out=table)
    last_column = fn.as_strided(table, (2**16 + 1,), (2**16,), 2**16 - 1).numpy()
    np.testing.assert_array_equal(last_column, (np.arange(2**16 + 1).astype("u1") + 3) * 2)


@pytest.mark.parametrize("case", ["row", "transposed"])
def test_no_traffic_is_wasted(case, gpu, interpreted):
    x = noise((64, 128), "float32")
    first = view_on(gpu, x.T.copy(), np.transpose) if case == "transposed" else on(gpu, x)
    with interpreted.profile() as reports:
        fn.subtract(first, on(gpu, x if case == "transposed" else x[0]))
    (traffic,) = reports
    assert traffic.global_sectors == {"load": 2 * x.nbytes // 32, "store": x.nbytes // 32}
    assert traffic.bank_conflicts.total() == 0


@pytest.mark.parametrize("case", ["flat with a tail", "short rows", "transposed"])
def test_threads_share_the_tiles(case, monkeypatch):
    monkeypatch.setattr(pool, "thread_count", lambda: 3)
    monkeypatch.setattr(cpu, "_WORK_PER_THREAD", 1)
    monkeypatch.setattr(cpu, "_DIRECT_TILE", 100)
    fn.plan_cache.clear()
    host, _ = operands(case, "float32", "cpu")
    assert fn.explain(fn.subtract, *host).plans[0].launches[0].threads == 3
    np.testing.assert_array_equal(fn.subtract(*host), np.subtract(*host))


def test_any_input_may_be_the_output_without_a_copy(device, monkeypatch):
    a, b = noise((37, 48), "float32"), noise((48,), "float32", 1)
    x, row = fn.asarray(a, device=device, copy=True), fn.asarray(b, device=device)
    monkeypatch.setattr(dispatch, "COPY", None)
    for _ in range(3):
        assert fn.subtract(row, x, out=x) is x
        a = b - a
    np.testing.assert_array_equal(x.numpy(), a)


def test_an_input_that_is_a_part_of_the_output(device):
    a = noise((37, 48), "float32")
    x = fn.asarray(a, device=device, copy=True)
    for _ in range(2):
        fn.subtract(x, fn.unstack(x)[0], out=x)
        a = a - a[0]
        fn.subtract(x, fn.flip(x), out=x)
        a = a - np.flip(a)
    np.testing.assert_array_equal(x.numpy(), a)


def test_out_may_be_larger_and_of_another_dtype_of_the_kind(device):
    x, out = noise(48, "float32"), fn.empty((3, 48), dtype="float64", device=device)
    fn.multiply(fn.asarray(x, device=device), 0.1, out=out)
    np.testing.assert_array_equal(out.numpy(), np.multiply(x, 0.1, out=np.empty((3, 48))))


@dataclass(frozen=True)
class Reversed:
    """Reads an addressed input at a position that follows from an index."""

    size: int
    cost = 5

    def __call__(self, address, index):
        position = self.size - 1 - index
        return [numbers.fetch(address + 8 * position, np.dtype("c8"), 8, position >= 0)]


def test_a_formula_may_fetch_by_coordinates(device):
    def check(x):
        return Mapped((6, 7), x.dtype, Reversed(x.size), indices=((7, 1),), addressed=(0,))

    x = noise(40, "complex64")
    result = dispatch.call(mapping(check, "x", pointwise=False), (), on(device, x))
    np.testing.assert_array_equal(on_host(result), np.append(x[::-1], [0, 0]).reshape(6, 7))
