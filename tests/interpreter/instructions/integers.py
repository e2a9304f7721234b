"""Integer and bit instructions."""

import numpy as np

from tests.interpreter.operands import S64, U32, U64, reader, unsigned, writer


def _plain(function):
    return lambda form: form.compute(function)


def _bits(value):
    return value.view(unsigned(value.itemsize))


def _wider(dtype):
    return np.dtype(f"{dtype.kind}{2 * dtype.itemsize}")


def _wide_product(a, b):
    return np.multiply(a, b, dtype=_wider(a.dtype))


def _high_product(a, b):
    if a.itemsize < 8:
        return (_wide_product(a, b) >> 8 * a.itemsize).astype(a.dtype)
    (a1, a0), (b1, b0) = (np.divmod(_bits(each), 2**32) for each in (a, b))
    middle = a1 * b0 + (a0 * b0 >> 32)
    high = (a1 * b1 + (middle >> 32) + (a0 * b1 + (middle & 0xFFFFFFFF) >> 32)).view(a.dtype)
    return high - (a < 0) * b - (b < 0) * a


_PRODUCTS = {"lo": np.multiply, "hi": _high_product, "wide": _wide_product}


def _mul(form):
    return form.compute(_PRODUCTS[form.take(*_PRODUCTS)])


def _sum(form):
    """add, sub and mad, and their forms that take (addc) or give (.cc) a carry."""
    part, dtype = form.take(*_PRODUCTS), form.types[0]
    takes_carry, gives_carry = form.opcode.endswith("c"), form.take("cc")
    combine = np.subtract if form.opcode.startswith("sub") else np.add
    if not takes_carry and not gives_carry:
        if not part:
            return form.compute(combine)
        product, addend = _PRODUCTS[part], _wider(dtype) if part == "wide" else dtype
        return form.compute(lambda a, b, c: product(a, b) + c, dtype, dtype, addend)
    write, reads = writer(form.operands[0]), [reader(each, dtype) for each in form.operands[1:]]

    def run(batch):
        *factors, b = (read(batch) for read in reads)
        a, b = _bits(_PRODUCTS[part](*factors) if part else factors[0]), _bits(b)
        carry = batch.carry & takes_carry
        total = combine(combine(a, b), carry)
        write(batch, total)
        if gives_carry:
            wrapped = total < a if combine is np.add else total > a
            batch.carry = np.where(batch.mask, wrapped | (carry & (total == a)), batch.carry)

    return run


def _divide(a, b):
    return (a - np.fmod(a, b)) // b


def _shift(function):
    """NumPy, like PTX, shifts every bit out when the count is the width or more."""
    return lambda form: form.compute(
        lambda a, count: function(a, np.minimum(count, 64).astype(a.dtype)), form.types[0], U32
    )


def _joined(low, high):
    return high.astype(U64) << 32 | low


def _funnel_shift(form):
    left, clamp = form.take("l", "r") == "l", form.take("clamp", "wrap") == "clamp"

    def shift(low, high, count):
        count = np.minimum(count, 32) if clamp else count & 31
        both = _joined(low, high)
        return (both << count >> 32 if left else both >> count).astype(U32)

    return form.compute(shift)


def _ones(count):
    return (np.uint64(1) << count.astype(U64)) - 1


def _extract_field(a, position, length):
    position, length = position & 0xFF, length & 0xFF
    if a.dtype.kind == "u":
        return (a.astype(U64) >> position & _ones(length)).astype(a.dtype)
    spare = 64 - np.minimum(length, 64).astype(S64)
    return (a.astype(S64) >> position << spare >> spare).astype(a.dtype)


def _insert_field(field, base, position, length):
    position = position & 0xFF
    mask = _ones(length & 0xFF) << position
    return (base & ~mask | field.astype(U64) << position & mask).astype(base.dtype)


def _permute_bytes(a, b, selectors):
    both, result = _joined(a, b), 0
    for place in range(4):
        selector = selectors >> 4 * place
        byte = both >> 8 * (selector & 7) & 0xFF
        result = result | np.where(selector & 8, (byte >> 7) * 0xFF, byte) << 8 * place
    return result.astype(U32)


def _bit_length(a):
    a = _bits(a)
    for shift in (1, 2, 4, 8, 16, 32):
        a = a | a >> shift
    return np.bitwise_count(a).astype(U32)


def _find_bit(form):
    from_top, top = form.take("shiftamt"), 8 * form.types[0].itemsize - 1

    def find(a):
        length = _bit_length(np.where(a < 0, ~a, a))
        return np.where(length > 0, top + 1 - length, length - 1) if from_top else length - 1

    return form.compute(find)


def _reverse_bits(a):
    return np.packbits(np.unpackbits(a.byteswap().view(np.uint8)), bitorder="little").view(a.dtype)


def _lookup(a, b, c, table):
    result = np.zeros(1, U32)
    for row in range(8):
        if table[0] >> row & 1:
            result = result | (a if row & 4 else ~a) & (b if row & 2 else ~b) & (
                c if row & 1 else ~c
            )
    return result


def _dot_product(form):
    """dp4a on bytes, and dp2a on halves of `a` and the low or high bytes of `b`."""
    count, first = int(form.opcode[2]), 2 * (form.take("lo", "hi") == "hi")

    def part(word, position, bits):
        return (word << 32 - bits * (position + 1) >> 32 - bits).view(U32)

    def dot(a, b, c):
        return sum((part(a, i, 32 // count) * part(b, first + i, 8) for i in range(count)), c)

    return form.compute(dot, *form.types, U32)


DECODERS = {
    **dict.fromkeys(("add", "addc", "sub", "subc", "mad", "madc"), _sum),
    "mul": _mul,
    **dict.fromkeys(("dp2a", "dp4a"), _dot_product),
    "div": _plain(_divide),
    "rem": _plain(np.fmod),
    "abs": _plain(np.abs),
    "neg": _plain(np.negative),
    "min": _plain(np.minimum),
    "max": _plain(np.maximum),
    "and": _plain(np.bitwise_and),
    "or": _plain(np.bitwise_or),
    "xor": _plain(np.bitwise_xor),
    "not": _plain(np.invert),
    "lop3": _plain(_lookup),
    "shl": _shift(np.left_shift),
    "shr": _shift(np.right_shift),
    "shf": _funnel_shift,
    "bfe": lambda form: form.compute(_extract_field, form.types[0], U32, U32),
    "bfi": lambda form: form.compute(_insert_field, *form.types * 2, U32, U32),
    "prmt": _plain(_permute_bytes),
    "popc": _plain(lambda a: np.bitwise_count(a).astype(U32)),
    "clz": _plain(lambda a: 8 * a.itemsize - _bit_length(a)),
    "bfind": _find_bit,
    "brev": _plain(_reverse_bits),
}
