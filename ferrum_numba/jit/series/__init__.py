"""Elementary functions of whole CPU vectors, for which the C library takes a call a lane.

Each reduces its argument to a short interval and sums a polynomial there, to within 3 ulp. A lane's
result never depends on the other lanes.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from ferrum_numba.jit.series import circular, exponentials, gaussian, logarithms, powers
from ferrum_numba.jit.series.pieces import LN_2, LN_10, ONE
from ferrum_numba.jit.values import Value

SERIES: dict[str, Callable[[Value], Value]] = {
    "exp": exponentials.exp,
    "exp2": exponentials.exp2,
    "expm1": exponentials.expm1,
    "sinh": exponentials.sinh,
    "cosh": exponentials.cosh,
    "tanh": exponentials.tanh,
    "log": partial(logarithms.log, ln_base=ONE),
    "log2": partial(logarithms.log, ln_base=LN_2),
    "log10": partial(logarithms.log, ln_base=LN_10),
    "log1p": logarithms.log1p,
    "arcsinh": logarithms.arcsinh,
    "arccosh": logarithms.arccosh,
    "arctanh": logarithms.arctanh,
    "sin": partial(circular.sine, quarter_turns=0),
    "cos": partial(circular.sine, quarter_turns=1),
    "tan": circular.tan,
    "arcsin": circular.arcsin,
    "arccos": circular.arccos,
    "arctan": circular.arctan,
    "cbrt": powers.cbrt,
}
ROUGHER_SERIES: dict[str, Callable[[Value], Value]] = {"erfc": gaussian.erfc}  # within 5 ulp
BINARY_SERIES: dict[str, Callable[[Value, Value], Value]] = {
    "arctan2": circular.arctan2,
    "power": powers.power,
}
