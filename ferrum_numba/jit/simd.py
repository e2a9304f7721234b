"""Vectors on the CPU: rearranging lanes, and memory access that touches only the lanes asked for.

A mask is a vector of staged bools. Where it is false nothing is accessed and a load gives zero.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numpy.typing import DTypeLike

from ferrum_numba.jit.bundles import Combine, each, leaves
from ferrum_numba.jit.control import clamped
from ferrum_numba.jit.loader import host_cpu
from ferrum_numba.jit.memory import decode_element, encode_element, load, store, stored_as
from ferrum_numba.jit.native import branch, call_intrinsic, pointer_to
from ferrum_numba.jit.trace import builder
from ferrum_numba.jit.values import BOOL, Value, constant, llvm_type, shuffle, vector

_ANY_ALIGNMENT = ir.IntType(32)(1)
_PERMUTATIONS = {8: ("avx2", "avx2.permd"), 16: ("avx512f", "avx512.permvar.si.512")}


def has_mask_registers() -> bool:
    """Elsewhere a masked access is many times slower than a plain one."""
    return "avx512f" in host_cpu()[1]


def constants(numbers: Sequence[Any], dtype: DTypeLike) -> Value:
    dtype = np.dtype(dtype)
    return Value(ir.Constant(llvm_type(dtype, len(numbers)), list(map(int, numbers))), dtype)


def lane_numbers(lanes: int) -> Value:
    return constants(range(lanes), np.int64)


def reinterpret(value: Value, dtype: DTypeLike) -> Value:
    """The same bits as more or fewer lanes of another dtype."""
    dtype = np.dtype(dtype)
    lanes = value.lanes * value.dtype.itemsize // dtype.itemsize
    return Value(builder().bitcast(value.ir, llvm_type(dtype, lanes)), dtype)


def _reduce(operation: str, mask: Value) -> Value:
    if mask.lanes == 1:
        return mask
    name = f"llvm.vector.reduce.{operation}.v{mask.lanes}i1"
    return Value(call_intrinsic(name, ir.IntType(1), mask.ir), BOOL)


def all_lanes(mask: Value) -> Value:
    return _reduce("and", mask)


def any_lane(mask: Value) -> Value:
    return _reduce("or", mask)


def folded(bundle: Any, combine: Combine = operator.add, lanes: int = 1) -> Any:
    """The lanes whose numbers are equal modulo `lanes`, combined as a tree."""
    while (half := leaves(bundle)[0].lanes // 2) >= lanes:
        halves = range(half), range(half, 2 * half)
        bundle = combine(*(each(partial(shuffle, picks), bundle) for picks in halves))
    return bundle


def joined(pieces: Sequence[Value]) -> Value:
    """A power of two of scalars or of equal vectors, end to end."""
    if len(pieces) == 1:
        return pieces[0]
    low, high = joined(pieces[: len(pieces) // 2]), joined(pieces[len(pieces) // 2 :])
    return shuffle(range(2 * low.lanes), low, high)


def looked_up(table: Sequence[float], index: Value) -> Value:
    """From 32 float32s held in two AVX-512 registers, by the low five bits of each int32 lane."""
    if index.lanes > 16:
        starts = range(0, index.lanes, 16)
        return joined([looked_up(table, shuffle(range(i, i + 16), index)) for i in starts])
    single = np.dtype(np.float32)
    kind = llvm_type(single, 16)
    low, high = (ir.Constant(kind, list(table[i : i + 16])) for i in (0, 16))
    filled = shuffle([i % index.lanes for i in range(16)], index)
    found = call_intrinsic("llvm.x86.avx512.vpermi2var.ps.512", kind, low, filled.ir, high)
    return shuffle(range(index.lanes), Value(found, single))


def times_two_to(x: Value, power: Value) -> Value:
    """`x * 2**power` with AVX-512, for floats that are whole numbers of any size."""
    width = 64 // x.dtype.itemsize
    name = f"llvm.x86.avx512.mask.scalef.p{'s' if width == 16 else 'd'}.512"
    every_lane, usual_rounding = ir.IntType(width)(-1), ir.IntType(32)(4)
    registers = []
    for start in range(0, x.lanes, width):
        a, b = (shuffle([(start + i) % x.lanes for i in range(width)], v).ir for v in (x, power))
        found = call_intrinsic(name, a.type, a, b, a, every_lane, usual_rounding)
        registers.append(Value(found, x.dtype))
    return shuffle(range(x.lanes), joined(registers))


def permuted(values: Value, picks: Value) -> Value:
    """Lane i is lane `picks[i]` of the values. AVX2 and AVX-512 do that in one instruction."""
    feature, name = _PERMUTATIONS.get(values.lanes, ("", ""))
    if feature in host_cpu()[1] and values.dtype.itemsize == 4 and picks.lanes == values.lanes:
        words = values.view(np.int32)  # LLVM does not see the pattern below in loaded picks
        found = call_intrinsic(f"llvm.x86.{name}", words.ir.type, words.ir, picks.astype("i4").ir)
        return Value(found, words.dtype).view(values.dtype)
    places = (picks.lane(i).ir for i in range(picks.lanes))
    return vector(Value(builder().extract_element(values.ir, at), values.dtype) for at in places)


def lane_bits(mask: Value) -> Value:
    """A uint64 with a bit for each lane."""
    bits = builder().bitcast(mask.ir, ir.IntType(mask.lanes))
    return Value(builder().zext(bits, ir.IntType(64)), np.dtype(np.uint64))


def count_bits(word: Value) -> Value:
    """An int64, from 64 bits."""
    return Value(builder().ctpop(word.ir), np.dtype(np.int64))


def count_lanes(mask: Value) -> Value:
    """How many are true, as an int64."""
    return count_bits(lane_bits(mask))


def interleave(even: Value, odd: Value) -> Value:
    return shuffle([i // 2 + even.lanes * (i % 2) for i in range(2 * even.lanes)], even, odd)


def deinterleave(pairs: Value) -> tuple[Value, Value]:
    return shuffle(range(0, pairs.lanes, 2), pairs), shuffle(range(1, pairs.lanes, 2), pairs)


def transposed(rows: Sequence[Value]) -> list[Value]:
    """The columns of a square of vectors.

    Lanes are exchanged within 16-byte blocks and then as whole blocks, which are the two kinds of
    shuffle that every vector unit does in one instruction.
    """
    width = len(rows)
    block = min(width, 16 // rows[0].dtype.itemsize)

    def zipped(vectors: Sequence[Value], unit: int, span: int) -> list[Value]:
        """Transpose `unit`-lane items within each `span` lanes, by repeated perfect shuffles."""
        count = len(vectors)
        halves = [
            [
                i
                - i % span
                + half
                + i % span // (2 * unit) * unit
                + i % unit
                + i // unit % 2 * width
                for i in range(width)
            ]
            for half in (0, span // 2)
        ]
        for _ in range(count.bit_length() - 1):
            pairs = zip(vectors[: count // 2], vectors[count // 2 :], strict=True)
            vectors = [shuffle(picks, a, b) for a, b in pairs for picks in halves]
        return list(vectors)

    within = [v for i in range(0, width, block) for v in zipped(rows[i : i + block], 1, block)]
    across = [zipped(within[i::block], block, width) for i in range(block)]
    return [across[i % block][i // block] for i in range(width)]


def _suffix(dtype: np.dtype[Any], lanes: int) -> str:
    return f"v{lanes}{'f' if dtype.kind == 'f' else 'i'}{8 * dtype.itemsize}"


def _read(name: str, pointers: Any, dtype: np.dtype[Any], mask: Value) -> Value:
    zeros = constant(0, dtype, mask.lanes).ir
    return Value(call_intrinsic(name, zeros.type, pointers, _ANY_ALIGNMENT, mask.ir, zeros), dtype)


def masked_load(address: Value, dtype: np.dtype[Any], mask: Value) -> Value:
    name = f"llvm.masked.load.{_suffix(dtype, mask.lanes)}.p0"
    return _read(name, pointer_to(llvm_type(dtype, mask.lanes), address), dtype, mask)


def masked_store(address: Value, value: Value, mask: Value) -> None:
    name = f"llvm.masked.store.{_suffix(value.dtype, mask.lanes)}.p0"
    pointer = pointer_to(value.ir.type, address)
    call_intrinsic(name, ir.VoidType(), value.ir, pointer, _ANY_ALIGNMENT, mask.ir)


def load_lanes(address: Value, dtype: np.dtype[Any], mask: Value) -> Value:
    """Consecutive elements, for a mask that is usually full."""
    if has_mask_registers():
        return masked_load(address, dtype, mask)
    return branch(
        all_lanes(mask),
        lambda: load(address, dtype, mask.lanes),
        lambda: masked_load(address, dtype, mask),
    )


def store_lanes(address: Value, value: Value, mask: Value) -> None:
    if has_mask_registers():
        return masked_store(address, value, mask)
    return branch(
        all_lanes(mask), lambda: store(address, value), lambda: masked_store(address, value, mask)
    )


def load_elements(address: Value, dtype: np.dtype[Any], lanes: int = 1) -> Any:
    """Consecutive elements of any dtype, as a Value or a Complex; half precision as float32."""
    if dtype.kind != "c":
        return decode_element([load(address, stored_as(dtype), lanes)], dtype)
    return decode_element(deinterleave(load(address, stored_as(dtype), 2 * lanes)), dtype)


def store_elements(address: Value, dtype: np.dtype[Any], number: Any) -> None:
    parts = encode_element(number, dtype)
    store(address, interleave(*parts) if dtype.kind == "c" else parts[0])


def first_lanes(count: Value, lanes: int, skipped: int = 0) -> Value:
    """The mask of those before `count`, for a vector that comes after `skipped` other lanes."""
    dtype = np.dtype(np.int16 if lanes > 16 else np.int32)
    numbers = constants(range(skipped, skipped + lanes), dtype)
    return numbers < clamped(count, 0, 1 << 14).astype(dtype)


def load_run(address: Value, dtype: np.dtype[Any], lanes: int, left: Value) -> Any:
    """`load_elements` of at most the `left` that there are, and then zeros."""
    part = stored_as(dtype)
    width = dtype.itemsize // part.itemsize
    parts = branch(
        left >= lanes,
        lambda: load(address, part, width * lanes),
        lambda: masked_load(address, part, first_lanes(left * width, width * lanes)),
    )
    return decode_element(deinterleave(parts) if width > 1 else [parts], dtype)


def store_run(address: Value, dtype: np.dtype[Any], number: Any, left: Value) -> None:
    """`store_elements` of at most the first `left`."""
    parts = encode_element(number, dtype)
    packed = interleave(*parts) if len(parts) > 1 else parts[0]
    branch(
        left >= parts[0].lanes,
        lambda: store(address, packed),
        lambda: masked_store(address, packed, first_lanes(left * len(parts), packed.lanes)),
    )


def stream(address: Value, value: Value) -> None:
    """Write whole, aligned cache lines without reading them first. A `fence` must follow."""
    emit = builder()
    written = emit.store(value.ir, pointer_to(value.ir.type, address), align=64)
    written.set_metadata("nontemporal", emit.module.add_metadata([ir.IntType(32)(1)]))


def _pointers(addresses: Value, dtype: np.dtype[Any]) -> Any:
    kind = ir.VectorType(llvm_type(dtype).as_pointer(), addresses.lanes)
    return builder().inttoptr(addresses.ir, kind)


def gather(addresses: Value, dtype: np.dtype[Any], mask: Value) -> Value:
    name = f"llvm.masked.gather.{_suffix(dtype, mask.lanes)}.v{mask.lanes}p0"
    return _read(name, _pointers(addresses, dtype), dtype, mask)


def scatter(addresses: Value, value: Value, mask: Value) -> None:
    name = f"llvm.masked.scatter.{_suffix(value.dtype, mask.lanes)}.v{mask.lanes}p0"
    pointers = _pointers(addresses, value.dtype)
    call_intrinsic(name, ir.VoidType(), value.ir, pointers, _ANY_ALIGNMENT, mask.ir)
