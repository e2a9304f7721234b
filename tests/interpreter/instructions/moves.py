"""Moves, comparisons, selections and conversions."""

import ml_dtypes
import numpy as np

from tests.interpreter.faults import UnknownInstruction
from tests.interpreter.instructions.floats import MODES, flush, saturate
from tests.interpreter.instructions.fragments import KINDS
from tests.interpreter.instructions.rounding import exact_sum, round_to
from tests.interpreter.operands import F32, F64, PREDICATE, U32, is_float, reader, unsigned, writer

_ORDERED = {
    "eq": np.equal,
    "ne": lambda a, b: (a < b) | (a > b),
    **dict.fromkeys(("lt", "lo"), np.less),
    **dict.fromkeys(("le", "ls"), np.less_equal),
    **dict.fromkeys(("gt", "hi"), np.greater),
    **dict.fromkeys(("ge", "hs"), np.greater_equal),
    "num": lambda a, b: (a == a) & (b == b),
}
_OPPOSITES = {"equ": "ne", "neu": "eq", "ltu": "ge", "leu": "gt", "gtu": "le", "geu": "lt"}
_OPPOSITES["nan"] = "num"
_LOGIC = {"and": np.logical_and, "or": np.logical_or, "xor": np.logical_xor}
_TO_INTEGER = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}
_PAIRS = {"f16x2": 80, "bf16x2": 80, "e4m3x2": 89, "e5m2x2": 89}  # and their first architectures


def _mov(form):
    (target, source), size = form.operands, form.types[0].itemsize
    if isinstance(source, list):
        write, part = writer(target), unsigned(size // len(source))
        reads = [reader(each, part) for each in source]

        def pack(batch):
            parts = np.broadcast_arrays(*[read(batch) for read in reads])
            write(batch, np.stack(parts, 1).view(unsigned(size)).ravel())

        return pack
    if isinstance(target, list):
        read, part = reader(source, unsigned(size)), unsigned(size // len(target))
        writes = [writer(each) for each in target]

        def unpack(batch):
            whole = read(batch)
            for place, write in enumerate(writes):
                write(batch, (whole >> 8 * part.itemsize * place).astype(part))

        return unpack
    return form.compute(lambda value: value)


def _comparison(form):
    name, flushes = form.take(*_ORDERED, *_OPPOSITES), form.take("ftz")
    ordered = _ORDERED.get(_OPPOSITES.get(name, name))

    def compare(a, b):
        holds = ordered(flush(a), flush(b)) if flushes else ordered(a, b)
        return ~holds if name in _OPPOSITES else holds

    return compare


def _setp(form):
    compare, logic = _comparison(form), _LOGIC.get(form.take(*_LOGIC))
    if isinstance(form.operands[0], list):
        raise UnknownInstruction("a second result is not supported")
    if logic:
        return form.compute(lambda a, b, c: logic(compare(a, b), c), *form.types * 2, PREDICATE)
    return form.compute(compare)


def _set(form):
    compare, dtype = _comparison(form), form.types[0]
    true = np.array(1 if is_float(dtype) else -1).astype(dtype)
    return form.compute(lambda a, b: compare(a, b) * true)


def _selp(form):
    return form.compute(lambda a, b, pick: np.where(pick, a, b), *form.types * 2, PREDICATE)


def _float_to_integer(value, dtype):
    """Out of range saturates. NaN gives 0 from float32 to 32 bits or fewer, else the top bit."""
    limits = np.iinfo(dtype)
    nan = 1 << limits.bits - 1 if 8 in (value.itemsize, dtype.itemsize) else 0
    value = value.astype(F64)
    inside = np.maximum(value, limits.min).astype(dtype)
    clamped = np.where(value >= float(limits.max), dtype.type(limits.max), inside)
    return np.where(value == value, clamped, np.array(nan, np.uint64).astype(dtype))


def _as_exact_pair(value):
    if is_float(value.dtype) or value.itemsize < 8:
        return value.astype(F64), 0.0
    low = value & 0xFFFFFFFF
    return exact_sum((value - low).astype(F64), low.astype(F64))


def _to_tf32(form):
    form.require(80)
    form.ignore("rna")
    return form.compute(
        lambda x: np.where(x == x, x.view(U32) + 0x1000, U32.type(0x7FFFFFFF)) & 0xFFFFE000
    )


def _convert_pair(form, names):
    """From two float32s, of which the first goes in the upper half, or from a pair of float8s."""
    form.require(max(_PAIRS[name] for name in names))
    form.ignore("rn")
    target, *packed = (KINDS[name.removesuffix("x2")] for name in names)
    limit = float(ml_dtypes.finfo(target).max) if form.take("satfinite") else np.inf

    def narrow(pairs):
        return pairs.clip(-limit, limit).astype(target).view(unsigned(2 * target.itemsize)).ravel()

    if packed:
        return form.compute(lambda pair: narrow(pair.view(packed[0]).astype(F32)), unsigned(2))
    return form.compute(lambda high, low: narrow(np.stack(np.broadcast_arrays(low, high), 1)))


def _cvt(form):
    if form.take("tf32"):
        return _to_tf32(form)
    if names := form.take_kinds(_PAIRS):
        return _convert_pair(form, names)
    if len(form.types) != 2:
        raise UnknownInstruction("this conversion is not supported")
    target, source = form.types
    stages = [flush] if form.take("ftz") and is_float(source) else []
    if whole := form.take(*_TO_INTEGER):
        stages.append(_TO_INTEGER[whole])
    if is_float(target):
        mode = form.take(*MODES) or "rn"
        stages.append(lambda value: round_to(target, *_as_exact_pair(value), mode))
        stages += [saturate] if form.take("sat") else []
    elif is_float(source):
        form.ignore("sat")
        stages.append(lambda value: _float_to_integer(value, target))
    else:
        if form.take("sat"):
            low = max(np.iinfo(target).min, np.iinfo(source).min)
            high = min(np.iinfo(target).max, np.iinfo(source).max)
            stages.append(lambda value: value.clip(low, high))
        stages.append(lambda value: value.astype(target))

    def convert(value):
        for stage in stages:
            value = stage(value)
        return value

    return form.compute(convert)


DECODERS = {"mov": _mov, "setp": _setp, "set": _set, "selp": _selp, "cvt": _cvt}
