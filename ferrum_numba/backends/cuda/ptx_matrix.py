"""The PTX vocabulary of the tensor cores: fragments, `mma` and `wgmma`.

Operands narrower than 32 bits travel packed in uint32 words. A kind is PTX's name for an operand's
type, such as "bf16" or "e4m3". Every lane of the warp (of four warps, for `wgmma`) makes each call.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ferrum_numba.backends.cuda.ptx import _operands
from ferrum_numba.jit.assembly import inline_ptx
from ferrum_numba.jit.values import Value, constant

_I32, _U32, _U64 = np.dtype(np.int32), np.dtype(np.uint32), np.dtype(np.uint64)
_SUM_KINDS = {"float32": "f32", "float64": "f64", "int32": "s32"}
_DEPTHS = {"f16": 16, "bf16": 16, "tf32": 8, "s8": 32, "e4m3": 32, "e5m2": 32}


def _vector(first: int, count: int) -> str:
    return _operands(first, count) if count > 1 else f"{{${first}}}"


def pack_halves(kind: str, low: Value, high: Value) -> Value:
    """`cvt.rn.f16x2` or `.bf16x2` (sm_80): two float32s rounded into one word."""
    return inline_ptx(f"cvt.rn.{kind}x2.f32 $0, $2, $1;", [_U32], low, high, pure=True)[0]


def unpack_halves(kind: str, word: Value) -> list[Value]:
    """`cvt.f32.f16`, or a shift for bfloat16: the inverse of `pack_halves`."""
    if kind == "bf16":
        return [(word << 16).view(np.float32), (word & 0xFFFF0000).view(np.float32)]
    text = (
        "{.reg .b16 low, high; mov.b32 {low, high}, $2; cvt.f32.f16 $0, low; cvt.f32.f16 $1, high;}"
    )
    return inline_ptx(text, [np.dtype(np.float32)] * 2, word, pure=True)


def widen_half(kind: str, half: Value) -> Value:
    """`cvt.f32.f16`, or a shift for bfloat16, of a uint16."""
    if kind == "bf16":
        return (half.astype(_U32) << 16).view(np.float32)
    return inline_ptx("cvt.f32.f16 $0, $1;", [np.dtype(np.float32)], half, pure=True)[0]


def multiply_add_halves(kind: str, a: Value, b: Value, c: Value) -> Value:
    """`fma.rn.f16x2` or `.bf16x2` (sm_80): `a * b + c` in each half of three words."""
    return inline_ptx(f"fma.rn.{kind}x2 $0, $1, $2, $3;", [_U32], a, b, c, pure=True)[0]


def round_to_tf32(x: Value) -> Value:
    """`cvt.rna.tf32` (sm_80): a word whose low 13 bits are zero. Tensor cores would truncate."""
    return inline_ptx("cvt.rna.tf32.f32 $0, $1;", [_U32], x, pure=True)[0]


def load_matrices(address: Value, offset: int, count: int, transpose: bool = False) -> list[Value]:
    """`ldmatrix`: 1, 2 or 4 matrices of 8 rows of 16 bytes, whose rows the lanes address in order.

    Lane l gets word l % 4 of row l // 4 of each, after transposing 16-bit elements if asked.
    """
    opcode = f"ldmatrix.sync.aligned.m8n8.x{count}{'.trans' if transpose else ''}.shared.b16"
    return inline_ptx(
        f"{opcode} {_vector(0, count)}, [${count}+{offset}];", [_U32] * count, address
    )


def store_matrices(address: Value, offset: int, words: Sequence[Value]) -> None:
    """`stmatrix` (sm_90): the inverse of `load_matrices`."""
    opcode = f"stmatrix.sync.aligned.m8n8.x{len(words)}.shared.b16"
    inline_ptx(f"{opcode} [$0+{offset}], {_vector(1, len(words))};", [], address, *words)


def mma(
    shape: tuple[int, int, int],
    kind: str,
    a: Sequence[Value],
    b: Sequence[Value],
    sums: Sequence[Value],
) -> list[Value]:
    """`mma.sync`: a warp's `sums + a @ b`, on fragments of the (m, n, k) `shape`."""
    count, total = len(sums), _SUM_KINDS[sums[0].dtype.name]
    opcode = "mma.sync.aligned.m{}n{}k{}.row.col".format(*shape)
    starts = np.cumsum([0, count, len(a), len(b)])
    operands = ", ".join(map(_vector, starts, (count, len(a), len(b), count)))
    text = f"{opcode}.{total}.{kind}.{kind}.{total} {operands};"
    return inline_ptx(text, [sums[0].dtype] * count, *a, *b, *sums)


def mma_doubles(
    a: Sequence[Value], b: Sequence[Value], sums: Sequence[Value], architecture: int
) -> list[Value]:
    """`mma` of shape (16, 8, 8) in float64, which before sm_90 is four smaller ones."""
    if architecture >= 90:
        return mma((16, 8, 8), "f64", a, b, sums)
    halves = [list(sums[:2]), list(sums[2:])]
    for i in range(4):
        halves[i % 2] = mma((8, 8, 4), "f64", [a[i]], [b[i // 2]], halves[i % 2])
    return [*halves[0], *halves[1]]


def matrix_descriptor(address: Value, leading_bytes: int, stride_bytes: int) -> Value:
    """What `wgmma` takes for a tile of shared memory with the 128-byte swizzle.

    Adding n to it moves the tile's start by 16 n bytes.
    """
    fixed = 1 << 62 | stride_bytes >> 4 << 32 | leading_bytes >> 4 << 16
    return (address.view(_U32) >> 4 & 0x3FFF).astype(_U64) | fixed


def blank_sums(count: int) -> list[Value]:
    """No instruction: float32 registers for a `wgmma` that does not `keep` what they hold."""
    return inline_ptx("", [np.dtype(np.float32)] * count)


def wgmma_fence(sums: Sequence[Value]) -> list[Value]:
    """`wgmma.fence` (sm_90a): earlier writes to the sums come before the next `wgmma`."""
    return inline_ptx("wgmma.fence.sync.aligned;", [], updated=sums)


def wgmma(
    kinds: tuple[str, str],
    a: Value | Sequence[Value],
    b: Value,
    sums: Sequence[Value],
    keep: Value | bool = True,
    transposed: tuple[bool, bool] = (False, False),
) -> list[Value]:
    """`wgmma.mma_async` (sm_90a): start `sums * keep + a @ b` on 64 rows and 32 bytes of depth.

    `a` and `b` are descriptors. A 16-bit operand is `transposed` if its depth is not contiguous.
    `a` may also be a warp's four words, as `mma` takes them, which pass through `wgmma_fence`.
    """
    count, total, depth = len(sums), _SUM_KINDS[sums[0].dtype.name], _DEPTHS[kinds[0]]
    opcode = f"wgmma.mma_async.sync.aligned.m64n{2 * count}k{depth}.{total}.{'.'.join(kinds)}"
    signs = "" if total == "s32" else ", 1, 1"
    left = [a] if isinstance(a, Value) else a
    majors = "".join(f", {flag:d}" for flag in transposed[len(left) > 1 :]) if depth == 16 else ""
    first, at = _operands(count, len(left)), count + len(left)
    text = (
        f"{{.reg .pred p; setp.ne.s32 p, ${at + 1}, 0; "
        f"{opcode} {_vector(0, count)}, {first}, ${at}, p{signs}{majors};}}"
    )
    flag = keep.astype(_I32) if isinstance(keep, Value) else constant(keep, _I32)
    return inline_ptx(text, [], *left, b, flag, updated=sums)


def wgmma_commit() -> None:
    """`wgmma.commit_group` (sm_90a)."""
    inline_ptx("wgmma.commit_group.sync.aligned;", [])


def wgmma_wait(pending: int, sums: Sequence[Value] = ()) -> list[Value]:
    """`wgmma.wait_group` (sm_90a): all but the latest `pending` groups are done with the sums."""
    return inline_ptx(f"wgmma.wait_group.sync.aligned {pending};", [], updated=sums)


def set_registers(count: int, more: bool) -> None:
    """`setmaxnreg` (sm_90a): four warps give up registers, or wait to take `more`."""
    inline_ptx(f"setmaxnreg.{'inc' if more else 'dec'}.sync.aligned.u32 {count};", [])
