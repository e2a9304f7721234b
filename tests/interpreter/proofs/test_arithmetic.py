"""Each instruction against exact Python arithmetic. On a real GPU, this checks the expectations."""

import functools
import inspect
import math
from fractions import Fraction
from itertools import product

import numpy as np
import pytest

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.jit.assembly import inline_ptx
from ferrum_numba.jit.gpu import cuda
from tests.small_kernels import run

LANES = 1024
M32 = 2**32 - 1


@functools.cache
def operands(code):
    """Three rows, in which every triple of awkward values meets, and then random ones."""
    dtype, random = np.dtype(code), np.random.default_rng(0)
    if dtype.kind == "f":
        awkward = [0.0, -0.0, 1.0, -2.5, 0.5, np.inf, np.nan, np.finfo(dtype).tiny / 4]
        values = random.normal(size=(3, LANES)) * 2.0 ** random.integers(-12, 34, (3, LANES))
        values = values.astype(dtype)
        values[2, -200:] = -(values[0] * values[1])[-200:]  # an fma gives the product's error
    else:
        info = np.iinfo(dtype)
        awkward = [0, 1, 7, 32, 65, info.max, info.max // 2 + 1, info.min or info.max - 1]
        values = random.integers(info.min, info.max, (3, LANES), dtype, endpoint=True)
        values[1:, -200:] = random.integers(0, 40, (2, 200))
    values[:, :512] = np.array(list(product(awkward, repeat=3)), dtype).T
    return values


def truncated_quotient(a, b):
    return int(Fraction(a, b)) if b else None


def field(a, position, length, signed):
    position, length = position & 255, length & 255
    bits = a >> position & (1 << length) - 1
    return bits - (1 << length) if signed and length and bits >> length - 1 else bits


def insert(a, b, position):
    mask = 0x7FF << (position & 255)
    return b & ~mask | a << (position & 255) & mask


def permute(a, b, c):
    pool = (b << 32 | a).to_bytes(8, "little")
    picks = [(pool[c >> shift & 7], c >> shift & 8) for shift in (0, 4, 8, 12)]
    return int.from_bytes([255 * (byte >> 7) if sign else byte for byte, sign in picks], "little")


def dot_product(a_parts, b_parts, first=0):
    def dot(a, b, c):
        x, y = (np.uint32([word & M32]).view(code) for word, code in ((a, a_parts), (b, b_parts)))
        return c + int(x.astype(int) @ y[first:][: len(x)])

    return dot


def rounded(function, code, mode="rn"):
    """`function` on exact fractions, rounded once. NumPy gives zeros and non-finite values."""
    kind = np.dtype(code).type

    @functools.wraps(function)
    def reference(*values):
        if not all(map(math.isfinite, values)) or not (exact := function(*map(Fraction, values))):
            plain = function(*map(np.float64, values))
            return plain if mode == "rn" or plain != 0 else None
        near = kind(float(exact))
        if not np.isfinite(near):
            return near if mode == "rn" else None
        options = [near, np.nextafter(near, kind(np.inf)), np.nextafter(near, kind(-np.inf))]
        gap = {float(each): Fraction(float(each)) - exact for each in options if np.isfinite(each)}
        side = {"rn": 0, "rp": 1, "rm": -1, "rz": -1 if exact > 0 else 1}[mode]
        allowed = [each for each in gap if gap[each] * side >= 0]
        nearest = min(allowed, key=lambda each: (abs(gap[each]), kind(each).tobytes()[0] & 1))
        return nearest or None

    return reference


def to_integer(function, code):
    info = np.iinfo(code)
    return lambda a: None if a != a else min(max(function(a), info.min), info.max)


def fma(a, b, c):
    return a * b + c


def same(a):
    return a


def comparing(comparison):
    return f"{{.reg .pred p; setp.{comparison} p, $1, $2; selp.u32 $0, 1, 0, p;}}"


CARRY = "{.reg .u32 t; %s t, $1, $2; %s}"

# For each type of operand: the instruction, the result's type, and the result (None: undefined).
CASES = {
    "i4": [
        ("sub.s32", "i4", lambda a, b: a - b),
        ("mul.hi.s32", "i4", lambda a, b: a * b >> 32),
        ("mul.wide.s32", "i8", lambda a, b: a * b),
        ("mad.lo.s32", "i4", fma),
        ("dp4a.s32.s32", "i4", dot_product("i1", "i1")),
        ("dp2a.hi.s32.u32", "i4", dot_product("i2", "u1", 2)),
        ("div.s32", "i4", truncated_quotient),
        ("rem.s32", "i4", lambda a, b: a - b * truncated_quotient(a, b) if b else None),
        ("abs.s32", "i4", lambda a: abs(a)),
        ("min.s32", "i4", lambda a, b: min(a, b)),
        ("shr.s32", "i4", lambda a, b: a >> (b & M32)),
        ("bfe.s32", "i4", lambda a, b, c: field(a, b, c, True) if 0 <= b | c < 256 else None),
        ("bfind.s32", "i4", lambda a: (~a if a < 0 else a).bit_length() - 1),
        ("cvt.s64.s32", "i8", same),
        ("cvt.s32.s8", "i4", lambda a: (a + 128) % 256 - 128),
        ("cvt.sat.s16.s32", "i2", to_integer(int, "i2")),
        ("cvt.rn.f32.s32", "f4", rounded(same, "f4")),
        (comparing("lt.s32"), "u4", lambda a, b: a < b),
    ],
    "u4": [
        ("mul.hi.u32", "u4", lambda a, b: a * b >> 32),
        ("mul.wide.u32", "u8", lambda a, b: a * b),
        ("dp2a.lo.u32.u32", "u4", dot_product("u2", "u1")),
        ("div.u32", "u4", truncated_quotient),
        ("max.u32", "u4", lambda a, b: max(a, b)),
        ("shl.b32", "u4", lambda a, b: a << min(b, 32)),
        ("shr.u32", "u4", lambda a, b: a >> b),
        ("shf.l.wrap.b32", "u4", lambda a, b, c: (b << 32 | a) << (c & 31) >> 32),
        ("shf.r.clamp.b32", "u4", lambda a, b, c: (b << 32 | a) >> min(c, 32)),
        ("bfe.u32", "u4", lambda a, b, c: field(a, b, c, False) if b | c < 256 else None),
        ("bfi.b32 $0, $1, $2, $3, 11;", "u4", lambda a, b, c: insert(a, b, c) if c < 256 else None),
        ("prmt.b32", "u4", permute),
        ("lop3.b32 $0, $1, $2, $3, 0xCA;", "u4", lambda a, b, c: a & b | ~a & c),
        ("popc.b32", "u4", lambda a: a.bit_count()),
        ("clz.b32", "u4", lambda a: 32 - a.bit_length()),
        ("bfind.shiftamt.u32", "u4", lambda a: 32 - a.bit_length() if a else -1),
        ("brev.b32", "u4", lambda a: int(f"{a:032b}"[::-1], 2)),
        ("mov.b64 $0, {$1, $2};", "u8", lambda a, b: b << 32 | a),
        (CARRY % ("add.cc.u32", "addc.u32 $0, $3, 0;"), "u4", lambda a, b, c: c + (a + b >> 32)),
        (CARRY % ("sub.cc.u32", "subc.u32 $0, $3, 0;"), "u4", lambda a, b, c: c - (a < b)),
        (
            "{.reg .u32 t; mad.lo.cc.u32 t, $1, $2, $3; madc.hi.u32 $0, $1, $2, 0;}",
            "u4",
            lambda a, b, c: a * b + c >> 32,
        ),
        (comparing("hs.u32"), "u4", lambda a, b: a >= b),
    ],
    "i8": [
        ("mul.lo.s64", "i8", lambda a, b: a * b),
        ("mul.hi.s64", "i8", lambda a, b: a * b >> 64),
        ("mul.hi.u64", "u8", lambda a, b: (a % 2**64) * (b % 2**64) >> 64),
        ("div.s64", "i8", truncated_quotient),
        ("rem.u64", "u8", lambda a, b: (a % 2**64) % (b % 2**64) if b else None),
        ("clz.b64", "u4", lambda a: 64 - (a % 2**64).bit_length()),
        ("{.reg .b32 t; mov.b64 {t, $0}, $1;}", "u4", lambda a: a >> 32),
        ("cvt.rn.f32.s64", "f4", rounded(same, "f4")),
        ("cvt.rz.f64.s64", "f8", rounded(same, "f8", "rz")),
    ],
    "f4": [
        *[(f"fma.{mode}.f32", "f4", rounded(fma, "f4", mode)) for mode in ("rn", "rz", "rm")],
        ("add.rp.f32", "f4", rounded(lambda a, b: a + b, "f4", "rp")),
        ("mul.rz.f32", "f4", rounded(lambda a, b: a * b, "f4", "rz")),
        (
            "add.rn.sat.f32",
            "f4",
            lambda a, b: min(a + b, 1) if a + b > 0 else 0 if a != a else None,
        ),
        ("mul.ftz.f32 $0, $1, 0f41000000;", "f4", lambda a: 8 * a * (not abs(a) < 2**-126)),
        ("div.rn.f32", "f4", lambda a, b: np.float32(a) / np.float32(b)),
        ("sqrt.rn.f32", "f4", lambda a: np.sqrt(np.float32(a))),
        ("min.f32", "f4", lambda a, b: np.fmin(a, b) if a or b else None),
        ("copysign.f32", "f4", lambda a, b: math.copysign(b, a)),
        ("cvt.rni.f32.f32", "f4", lambda a: np.rint(a)),
        ("cvt.rzi.s32.f32", "i4", to_integer(np.trunc, "i4")),
        ("cvt.rmi.u32.f32", "u4", to_integer(np.floor, "u4")),
        ("cvt.rn.f16.f32", "u2", lambda a: None if a != a else np.float16(a).view("u2")),
        ("cvt.f64.f32", "f8", same),
        (comparing("ne.f32"), "u4", lambda a, b: a < b or a > b),
        (comparing("ltu.f32"), "u4", lambda a, b: not a >= b),
        (comparing("nan.f32"), "u4", lambda a, b: a != a or b != b),
    ],
    "f8": [
        ("fma.rn.f64", "f8", lambda a, b, c: None if 0 < abs(a * b) < 1e-290 else FMA64(a, b, c)),
        ("add.rz.f64", "f8", rounded(lambda a, b: a + b, "f8", "rz")),
        ("cvt.rn.f32.f64", "f4", same),
        ("cvt.rp.f32.f64", "f4", rounded(same, "f4", "rp")),
        ("cvt.rni.s64.f64", "i8", to_integer(np.rint, "i8")),
    ],
}
FMA64 = rounded(fma, "f8")


def arity(reference):
    return len(inspect.signature(reference).parameters)


@functools.cache
def results(device, code):
    """One kernel runs all the instructions for a type of operand."""
    dtype = np.dtype(code)
    texts = []
    for instruction, result, reference in CASES[code]:
        count = arity(reference)
        numbered = ", ".join(f"${i}" for i in range(count + 1))
        texts.append(
            (instruction if "$" in instruction else f"{instruction} {numbered};", result, count)
        )

    def body(shared, x, out):
        lane = ptx.thread_index() + 256 * ptx.block_index()
        mine = x + lane * dtype.itemsize
        rows = [ptx.load_global(mine, row * LANES * dtype.itemsize, dtype)[0] for row in range(3)]
        for row, (text, result, count) in enumerate(texts):
            value = inline_ptx(text, [np.dtype(result)], *rows[:count])
            ptx.store_global(out + 8 * lane, 8 * LANES * row, value)

    out = np.zeros((len(texts), LANES), np.uint64)
    out = run(device, body, operands(code), out, blocks=LANES // 256, threads=256, staged=True)
    return {case[0]: row for case, row in zip(CASES[code], out, strict=True)}


@pytest.mark.parametrize(
    ("code", "instruction", "result", "reference"),
    [pytest.param(code, *case, id=case[0]) for code in CASES for case in CASES[code]],
)
@np.errstate(all="ignore")
def test_instruction(gpu, code, instruction, result, reference):
    dtype, inputs = np.dtype(result), operands(code)[: arity(reference)]
    wanted = [reference(*values) for values in inputs.T.tolist()]
    defined = np.array([value is not None for value in wanted])
    wanted = [value for value in wanted if value is not None]
    if dtype.kind != "f":
        wanted = np.array([int(value) % 2**64 for value in wanted], np.uint64)
    wanted = np.array(wanted).astype(dtype)
    got = results(gpu, code)[instruction].astype(f"u{dtype.itemsize}").view(dtype)[defined]
    assert defined.sum() > 200
    np.testing.assert_array_equal(got, wanted)
    np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(wanted[got == 0]))


def test_fma_rounds_once_at_a_false_tie(gpu):
    """In float64 the sum lands exactly between two float32s, but the true sum is above."""

    def body(x):
        x[0] = cuda.fma(x[0], x[1], x[2])

    x = np.array([1 + 2.0**-12, 1 + 2.0**-12, 2.0**-80], np.float32)
    assert run(gpu, body, x, threads=1)[0] == np.float32(1 + 2.0**-11 + 2.0**-23)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@np.errstate(all="ignore")
def test_libdevice(gpu, dtype):
    def body(x, out):
        i = cuda.grid(1)
        a = x[i]
        results = math.sin(a), math.cos(a), math.exp(-a), math.log(a), math.pow(a, x[0])
        for j, value in enumerate((*results, math.sqrt(a), math.tanh(a), math.atan2(a, x[0]))):
            out[8 * i + j] = value

    x = np.r_[0.7, np.geomspace(1e-3, 1e15, 127)].astype(dtype)  # far enough for the slow reduction
    got = run(gpu, body, x, np.zeros((128, 8), dtype), blocks=2, threads=64)
    a = x.astype(np.float64)
    wanted = [np.sin(a), np.cos(a), np.exp(-a), np.log(a), a ** a[0]]
    wanted = np.stack([*wanted, np.sqrt(a), np.tanh(a), np.arctan2(a, a[0])], 1).astype(dtype)
    np.testing.assert_array_max_ulp(got, wanted, 4)  # CUDA's bound for the worst of these, powf
