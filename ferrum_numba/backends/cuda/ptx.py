"""The PTX vocabulary: one function an instruction, for use in `@unrolled` code.

PTX text appears only here and in the `ptx_` modules. An access takes a register address and a
constant byte `offset`. `where` predicates it; a load that does not happen gives zeros.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ferrum_numba.jit.assembly import inline_ptx
from ferrum_numba.jit.control import Condition
from ferrum_numba.jit.values import Value, constant

_I16, _I32 = np.dtype(np.int16), np.dtype(np.int32)


def _special_register(name: str) -> Value:
    return inline_ptx(f"mov.u32 $0, %{name};", [_I32], pure=True)[0]


def thread_index() -> Value:
    """`%tid.x`."""
    return _special_register("tid.x")


def thread_number() -> Value:
    """A thread's place in a block of any shape, in the order in which warps are made."""
    row = _special_register("tid.z") * _special_register("ntid.y") + _special_register("tid.y")
    return row * block_width() + thread_index()


def block_threads() -> Value:
    """`%ntid.x * %ntid.y * %ntid.z`."""
    return _special_register("ntid.x") * _special_register("ntid.y") * _special_register("ntid.z")


def block_width() -> Value:
    """`%ntid.x`."""
    return _special_register("ntid.x")


def block_index() -> Value:
    """`%ctaid.x`."""
    return _special_register("ctaid.x")


def grid_blocks() -> Value:
    """`%nctaid.x`."""
    return _special_register("nctaid.x")


def rank_in_cluster() -> Value:
    """`%cluster_ctarank` (sm_90)."""
    return _special_register("cluster_ctarank")


def barrier() -> None:
    """`bar.sync`: all the block's threads arrive, and their shared accesses are ordered."""
    inline_ptx("bar.sync 0;", [])


def named_barrier(number: Value, threads: int, waits: bool = True) -> None:
    """`bar.sync` or `bar.arrive`: barrier 1 to 15 opens when so many threads have arrived."""
    inline_ptx(f"bar.{'sync' if waits else 'arrive'} $0, {threads};", [], number)


def warp_barrier() -> None:
    """`bar.warp.sync`: as `barrier`, for the 32 threads of a warp."""
    inline_ptx("bar.warp.sync 0xffffffff;", [])


def cluster_arrive(release: bool = True) -> None:
    """`barrier.cluster.arrive` (sm_90); with `release`, this thread's accesses are ordered."""
    inline_ptx(f"barrier.cluster.arrive{'' if release else '.relaxed'}.aligned;", [])


def cluster_arrive_done_with_shared() -> None:
    """`fence.acq_rel.cta` and a relaxed arrival: others may then overwrite this block's memory.

    A release to the cluster would also wait for global memory.
    """
    inline_ptx("fence.acq_rel.cta;", [])
    cluster_arrive(release=False)


def cluster_wait() -> None:
    """`barrier.cluster.wait` (sm_90): every thread of the cluster has arrived."""
    inline_ptx("barrier.cluster.wait.aligned;", [])


def is_shared(generic: Value) -> Value:
    """`isspacep.shared`."""
    text = "{.reg .pred p; isspacep.shared p, $1; selp.s32 $0, 1, 0, p;}"
    return inline_ptx(text, [_I32], generic, pure=True)[0] != 0


def shared_address(generic: Value) -> Value:
    """`cvta.to.shared`: the 32-bit address of a shared array, as shared accesses take it."""
    text = "{.reg .u64 wide; cvta.to.shared.u64 wide, $1; cvt.u32.u64 $0, wide;}"
    return inline_ptx(text, [_I32], generic, pure=True)[0]


def address_in_block(address: Value, rank: Value) -> Value:
    """`mapa` (sm_90): the same shared address in another block of the cluster."""
    return inline_ptx("mapa.shared::cluster.u32 $0, $1, $2;", [_I32], address, rank, pure=True)[0]


def permute_bytes(low: Value, high: Value, selector: Value) -> Value:
    """`prmt`: an int32 of the bytes of `low` (0 to 3) and `high` (4 to 7) that 4 nibbles name."""
    return inline_ptx("prmt.b32 $0, $1, $2, $3;", [_I32], low, high, selector, pure=True)[0]


def larger_or_nan(a: Value, b: Value) -> Value:
    """`max.NaN` (sm_80) of float32s, which is NaN if either is."""
    return inline_ptx("max.NaN.f32 $0, $1, $2;", [a.dtype], a, b, pure=True)[0]


def mad(a: Value, b: Value, c: Value) -> Value:
    """`mad.lo.u32`: a * b + c, which the compiler cannot rearrange."""
    return inline_ptx("mad.lo.u32 $0, $1, $2, $3;", [a.dtype], a, b, c, pure=True)[0]


def replace_if(condition: Value, word: Value, other: Value, one: Value) -> Value:
    """A predicated `mul`: `other` if the condition holds, else `word`, in 32 bits.

    `one` is a 1 that the compiler cannot see. A select would share the integer unit with the
    comparisons, while the multiplier stood idle.
    """
    text = "{.reg .pred p; setp.ne.s32 p, $1, 0; mov.b32 $0, $2; @p mul.lo.s32 $0, $3, $4;}"
    return inline_ptx(text, [word.dtype], condition.astype(_I32), word, other, one, pure=True)[0]


def power_of_two(x: Value) -> Value:
    """`ex2.approx.ftz`: 2**x in float32, within two ulps. A subnormal result is zero."""
    return inline_ptx("ex2.approx.ftz.f32 $0, $1;", [x.dtype], x, pure=True)[0]


def reciprocal(x: Value) -> Value:
    """`rcp.approx.ftz`: 1 / x in float32, within an ulp. A subnormal result is zero."""
    return inline_ptx("rcp.approx.ftz.f32 $0, $1;", [x.dtype], x, pure=True)[0]


def reciprocal_root(x: Value) -> Value:
    """`rsqrt.approx`: 1 / sqrt(x), within two ulps. A subnormal float32 counts as zero."""
    kind = "ftz.f32" if x.dtype.itemsize == 4 else "f64"
    return inline_ptx(f"rsqrt.approx.{kind} $0, $1;", [x.dtype], x, pure=True)[0]


def square_root(x: Value) -> Value:
    """`sqrt.approx.ftz`: in float32, within an ulp. A subnormal counts as zero."""
    return inline_ptx("sqrt.approx.ftz.f32 $0, $1;", [x.dtype], x, pure=True)[0]


def wide_product(a: Value, b: Value) -> Value:
    """`mul.wide` of uint32s. Left to the compilers, it can become a product of 64 bits."""
    return inline_ptx("mul.wide.u32 $0, $1, $2;", [np.dtype(np.uint64)], a, b, pure=True)[0]


def larger_number(a: Value, b: Value) -> Value:
    """`max` of floats, which is NaN only if both are."""
    return inline_ptx(f"max.f{8 * a.dtype.itemsize} $0, $1, $2;", [a.dtype], a, b, pure=True)[0]


def smaller_number(a: Value, b: Value) -> Value:
    """`min` of floats, likewise."""
    return inline_ptx(f"min.f{8 * a.dtype.itemsize} $0, $1, $2;", [a.dtype], a, b, pure=True)[0]


def _operands(first: int, count: int) -> str:
    names = ", ".join(f"${first + i}" for i in range(count))
    return names if count == 1 else f"{{{names}}}"


def _suffix(dtype: np.dtype[Any], count: int) -> str:
    vector = f".v{count}" if count > 1 else ""
    return f"{vector}.{'f' if dtype.kind == 'f' else 'u'}{8 * dtype.itemsize}"


def _emit(
    text: str, outputs: list[np.dtype[Any]], inputs: list[Value], where: Condition
) -> list[Value]:
    if where is False:
        return [constant(0, dtype) for dtype in outputs]
    if where is not True:
        zeros = "".join(f"mov.b{8 * dtype.itemsize} ${i}, 0; " for i, dtype in enumerate(outputs))
        flag = f"${len(outputs) + len(inputs)}"
        text = f"{{.reg .pred p; setp.ne.s32 p, {flag}, 0; {zeros}@p {text}}}"
        inputs = [*inputs, where.astype(_I32)]
    return inline_ptx(text, outputs, *inputs)


def _load(
    opcode: str, address: Value, offset: int, dtype: DTypeLike, count: int, where: Condition
) -> list[Value]:
    dtype = np.dtype(dtype)
    register = _I16 if dtype.itemsize == 1 else dtype  # PTX has no 8-bit registers
    text = f"{opcode}{_suffix(dtype, count)} {_operands(0, count)}, [${count}+{offset}];"
    return [part.astype(dtype) for part in _emit(text, [register] * count, [address], where)]


def _store(
    opcode: str, address: Value, offset: int, parts: Sequence[Value], where: Condition
) -> None:
    dtype, count = parts[0].dtype, len(parts)
    registers = [part.astype(_I16) if dtype.itemsize == 1 else part for part in parts]
    text = f"{opcode}{_suffix(dtype, count)} [$0+{offset}], {_operands(1, count)};"
    _emit(text, [], [address, *registers], where)


def load_global(
    address: Value, offset: int, dtype: DTypeLike, count: int = 1, where: Condition = True
) -> list[Value]:
    """`ld.global`: 1, 2 or 4 consecutive elements, aligned to their total size."""
    return _load("ld.global", address, offset, dtype, count, where)


def load_with_cache_line(
    address: Value, offset: int, dtype: DTypeLike, count: int = 1, where: Condition = True
) -> list[Value]:
    """`ld.global.L2::128B`: as `load_global`, and the rest of the 128 bytes comes into L2."""
    return _load("ld.global.L2::128B", address, offset, dtype, count, where)


def load_once(
    address: Value, offset: int, dtype: DTypeLike, count: int = 1, where: Condition = True
) -> list[Value]:
    """`ld.global.cs`: as `load_global`, and what it reads is the first to leave the caches."""
    return _load("ld.global.cs", address, offset, dtype, count, where)


def load_once_with_cache_line(
    address: Value, offset: int, dtype: DTypeLike, count: int = 1, where: Condition = True
) -> list[Value]:
    """`ld.global.cs.L2::128B`: both of the above."""
    return _load("ld.global.cs.L2::128B", address, offset, dtype, count, where)


def load_table(
    address: Value, offset: int, dtype: DTypeLike, count: int = 1, where: Condition = True
) -> list[Value]:
    """`ld.global.nc`: as `load_global`, for memory that nothing writes during the launch."""
    return _load("ld.global.nc", address, offset, dtype, count, where)


def prefetch(address: Value, where: Condition = True) -> None:
    """`prefetch.global.L2`: start fetching a cache line, and do not wait for it."""
    _emit("prefetch.global.L2 [$0];", [], [address], where)


def load_shared(
    address: Value, offset: int, dtype: DTypeLike, count: int = 1, where: Condition = True
) -> list[Value]:
    """`ld.shared`."""
    return _load("ld.shared", address, offset, dtype, count, where)


def load_cluster(
    address: Value, offset: int, dtype: DTypeLike, count: int = 1, where: Condition = True
) -> list[Value]:
    """`ld.shared::cluster` (sm_90), at an address from `address_in_block`."""
    return _load("ld.shared::cluster", address, offset, dtype, count, where)


def store_global(
    address: Value, offset: int, parts: Sequence[Value], where: Condition = True
) -> None:
    """`st.global`: 1, 2 or 4 consecutive elements, aligned to their total size."""
    _store("st.global", address, offset, parts, where)


def store_once(
    address: Value, offset: int, parts: Sequence[Value], where: Condition = True
) -> None:
    """`st.global.cs`: as `store_global`, and what it writes is the first to leave the caches."""
    _store("st.global.cs", address, offset, parts, where)


def store_shared(
    address: Value, offset: int, parts: Sequence[Value], where: Condition = True
) -> None:
    """`st.shared`."""
    _store("st.shared", address, offset, parts, where)


def store_cluster(
    address: Value, offset: int, parts: Sequence[Value], where: Condition = True
) -> None:
    """`st.shared::cluster` (sm_90), at an address from `address_in_block`."""
    _store("st.shared::cluster", address, offset, parts, where)
