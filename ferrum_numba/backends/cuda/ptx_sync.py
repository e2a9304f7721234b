"""The PTX vocabulary by which threads cooperate: shuffles, votes, atomics and fences.

`members` is the mask of the lanes that take part, all of which must make the same call. Accesses
take an address, an offset and `where` as in `ptx`; the address of shared memory has 32 bits, and
that is how they tell it from global memory.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import DTypeLike

from ferrum_numba.backends.cuda.limits import WARP
from ferrum_numba.backends.cuda.ptx import _emit, _load, _special_register, _store
from ferrum_numba.jit.assembly import inline_ptx
from ferrum_numba.jit.control import Condition
from ferrum_numba.jit.values import Value, constant

ALL_LANES = 0xFFFFFFFF
Update = Literal["add", "min", "max", "and", "or", "xor", "exch"]

_I32, _U32 = np.dtype(np.int32), np.dtype(np.uint32)


def _word(number: Value | int) -> Value:
    return number.astype(_U32) if isinstance(number, Value) else constant(number, _U32)


def lane_index() -> Value:
    """`%laneid`."""
    return _special_register("laneid")


def lanes_below() -> Value:
    """`%lanemask_lt`: a uint32 with the bits of the lanes before this one."""
    return _special_register("lanemask_lt").view(_U32)


def shuffle(
    mode: Literal["up", "down", "bfly", "idx"],
    word: Value,
    lane: Value | int,
    width: int = WARP,
    members: Value | int = ALL_LANES,
) -> Value:
    """`shfl.sync`: 32 bits from `lane`, or from that far up, down or across in a group of `width`.

    A lane whose source is outside its group keeps its own word.
    """
    bounds = (WARP - width) << 8 | (0 if mode == "up" else WARP - 1)
    text = f"shfl.sync.{mode}.b32 $0, $1, $2, {bounds}, $3;"
    return inline_ptx(text, [word.dtype], word, _word(lane), _word(members))[0]


def ballot(condition: Value, members: Value | int = ALL_LANES) -> Value:
    """`vote.sync.ballot`: a uint32 with the bits of the lanes whose condition holds."""
    text = "{.reg .pred p; setp.ne.u32 p, $1, 0; vote.sync.ballot.b32 $0, p, $2;}"
    return inline_ptx(text, [_U32], _word(condition), _word(members))[0]


def extreme(which: Literal["min", "max"], word: Value) -> Value:
    """`redux.sync` (sm_80): the least or the largest of a whole warp's 32-bit integers."""
    text = f"redux.sync.{which}.{'s' if word.dtype.kind == 'i' else 'u'}32 $0, $1, {ALL_LANES};"
    return inline_ptx(text, [word.dtype], word)[0]


def agreeing(word: Value, bit: int, minus_one: Value) -> Value:
    """`vote.sync.ballot`, inverted where the `bit` is clear: the lanes that agree on it.

    `minus_one` must be hidden from the compiler, to keep the inversion off the busy integer unit.
    """
    text = (
        f"{{.reg .pred p; .reg .b32 held; and.b32 held, $1, {bit}; setp.ne.u32 p, held, 0; "
        f"vote.sync.ballot.b32 $0, p, {ALL_LANES}; @!p mad.lo.s32 $0, $0, $2, $2;}}"
    )
    return inline_ptx(text, [_U32], word, minus_one)[0]


def match_any(word: Value, members: Value | int = ALL_LANES) -> Value:
    """`match.any.sync`: a uint32 with the bits of the lanes that hold the same 32 or 64 bits."""
    text = f"match.any.sync.b{8 * word.dtype.itemsize} $0, $1, $2;"
    return inline_ptx(text, [_U32], word, _word(members))[0]


def count_bits(word: Value) -> Value:
    """`popc`: an int32, from 32 or 64 bits."""
    return inline_ptx(f"popc.b{8 * word.dtype.itemsize} $0, $1;", [_I32], word, pure=True)[0]


def leading_zeros(word: Value) -> Value:
    """`clz`: an int32, from 32 or 64 bits."""
    return inline_ptx(f"clz.b{8 * word.dtype.itemsize} $0, $1;", [_I32], word, pure=True)[0]


def _update(update: str, address: Value, dtype: np.dtype[np.generic]) -> str:
    if update in ("min", "max") and dtype.kind == "i":
        kind = "s"
    elif update in ("add", "min", "max"):
        kind = "f" if dtype.kind == "f" else "u"
    else:
        kind = "b"
    space = "shared" if address.dtype.itemsize == 4 else "global"
    return f"{space}.{update}.{kind}{8 * dtype.itemsize}"


def atomic(
    update: Update, address: Value, offset: int, value: Value, where: Condition = True
) -> Value:
    """`atom`: update 32 or 64 bits and give what they held. Floats have only "add" and "exch"."""
    text = f"atom.{_update(update, address, value.dtype)} $0, [$1+{offset}], $2;"
    return _emit(text, [value.dtype], [address, value], where)[0]


def accumulate(
    update: Update, address: Value, offset: int, value: Value, where: Condition = True
) -> None:
    """`red`: as `atomic`, without waiting for the old value."""
    text = f"red.{_update(update, address, value.dtype)} [$0+{offset}], $1;"
    _emit(text, [], [address, value], where)


def add_floats(
    address: Value, offset: int, parts: Sequence[Value], where: Condition = True
) -> None:
    """`red.global.add.v2` or `.v4` (sm_90): to consecutive float32s, aligned as a whole."""
    _store("red.global.add", address, offset, parts, where)


def compare_and_swap(
    address: Value, offset: int, expected: Value, value: Value, where: Condition = True
) -> Value:
    """`atom.cas`: store 16, 32 or 64 bits if `expected` is there, and give what was there."""
    text = f"atom.{_update('cas', address, value.dtype)} $0, [$1+{offset}], $2, $3;"
    return _emit(text, [value.dtype], [address, expected, value], where)[0]


def fence() -> None:
    """`fence.acq_rel.gpu`: the whole GPU sees this thread's earlier accesses before later ones."""
    inline_ptx("fence.acq_rel.gpu;", [])


def load_volatile(
    address: Value, offset: int, dtype: DTypeLike, count: int = 1, where: Condition = True
) -> list[Value]:
    """`ld.relaxed.gpu.global`: what other blocks have stored by now. Each element comes whole."""
    return _load("ld.relaxed.gpu.global", address, offset, dtype, count, where)


def store_volatile(
    address: Value, offset: int, parts: Sequence[Value], where: Condition = True
) -> None:
    """`st.relaxed.gpu.global`, for `load_volatile` to find."""
    _store("st.relaxed.gpu.global", address, offset, parts, where)


def store_for_host(address: Value, value: Value, where: Condition = True) -> None:
    """`st.relaxed.sys.global`, for a host that polls its pinned memory while the kernel runs."""
    _store("st.relaxed.sys.global", address, 0, [value], where)


def load_acquire(address: Value, offset: int, dtype: DTypeLike, where: Condition = True) -> Value:
    """`ld.acquire.gpu.global`: later reads see what came before the matching `store_release`."""
    return _load("ld.acquire.gpu.global", address, offset, dtype, 1, where)[0]


def store_release(address: Value, offset: int, value: Value, where: Condition = True) -> None:
    """`st.release.gpu.global`: a flag that is seen only after this thread's earlier writes."""
    _store("st.release.gpu.global", address, offset, [value], where)


def add_release(address: Value, offset: int, value: Value, where: Condition = True) -> None:
    """`red.release.gpu.global.add`: a count that is seen only after what came before it."""
    _store("red.release.gpu.global.add", address, offset, [value], where)
