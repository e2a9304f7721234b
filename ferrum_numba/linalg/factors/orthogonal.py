"""NumPy's modes of QR, as steps of a composite."""

from __future__ import annotations

from typing import Any

from ferrum_numba.linalg.arguments import converted
from ferrum_numba.linalg.householder import OnlyTriangle, Orthogonalize, tiles_of_both
from ferrum_numba.linalg.onchip import Held, on_chip
from ferrum_numba.linalg.reflectors import factor_qr, factored, form_q
from ferrum_numba.linalg.sizes import is_small, members_for, prefers_panels
from ferrum_numba.linalg.steps import block, set_identity
from ferrum_numba.tensor.elementwise.fills import triu
from ferrum_numba.tensor.elementwise.functions import copyto
from ferrum_numba.tensor.views import matrix_transpose


def _factored(a: Any, r: Any) -> tuple[Any, Any]:
    packed, tau = factored(a, r.dtype)
    triu(block(packed, (0, r.shape[-2])), out=r)
    return packed, tau


def both_factors(a: Any, q: Any, r: Any) -> None:
    if not a.size:
        return set_identity(q)
    if not prefers_panels(q) and is_small(q, *tiles_of_both(a, q, r), alone=24):
        tiles = tiles_of_both(converted(a, q.dtype), q, r)
        return on_chip(Orthogonalize(), *tiles, members=members_for(a, max(a.shape[-2:])))
    form_q(*_factored(a, r), q)


def only_r(a: Any, r: Any) -> None:
    _, _, _, *work = tiles_of_both(a, r, r)
    if a.size and a.shape == r.shape and not prefers_panels(r) and is_small(r, Held(r), *work):
        tile, members = Held(converted(a, r.dtype), r), members_for(a, a.shape[-1])
        return on_chip(OnlyTriangle(), tile, *work, members=members)
    _factored(a, r)


def raw(a: Any, h: Any, tau: Any) -> None:
    packed = a.temporary(a.shape, h.dtype)
    factor_qr(a, packed, tau)
    copyto(matrix_transpose(h), packed)


def economic(a: Any, packed: Any) -> None:
    factor_qr(a, packed, packed.temporary((*a.shape[:-2], min(a.shape[-2:])), packed.dtype))
