"""The error of float32 and complex64 products beside cuBLAS's. It needs a GPU and PyTorch."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

import ferrum_numba as fn

KINDS = ("normal", "positive", "ill-scaled", "cancelling")
Shape = tuple[int, int, int, int]  # batch, m, k, n


def operands(kind: str, shape: Shape, dtype: str) -> tuple[Any, Any]:
    import torch

    batch, m, k, n = shape
    draw = torch.rand if kind == "positive" else torch.randn
    a, b = (draw(batch, *x, dtype=getattr(torch, dtype), device="cuda") for x in ((m, k), (k, n)))
    if kind == "ill-scaled":
        a, b = (x * (6 * torch.randn_like(x.real)).exp() for x in (a, b))
    if kind == "cancelling":
        half = k // 2
        a[..., half : 2 * half], b[:, half : 2 * half] = a[..., :half], -b[:, :half]
        b *= 1 + 1e-4 * torch.randn_like(b.real)
    return a.squeeze(0), b.squeeze(0)


def ratios(kind: str, shape: Shape, dtype: str) -> tuple[float, float]:
    """Our largest and RMS error over cuBLAS's. Each entry's error is divided by |a| @ |b|."""
    import torch

    torch.manual_seed(0)
    a, b = operands(kind, shape, dtype)
    x, y = (z.to(torch.promote_types(z.dtype, torch.float64)) for z in (a, b))
    exact, scale = x @ y, x.abs() @ y.abs()
    ours, theirs = ((result - exact).abs() / scale for result in (fn.matmul(a, b), a @ b))
    return float(ours.max() / theirs.max()), float(ours.norm() / theirs.norm())


def shapes(count: int) -> Iterator[Shape]:
    """Log-uniform, with some in powers of two and some in batches."""
    random = np.random.default_rng(1)
    while count:
        powers = random.uniform([0, 4, 5, 4], [9, 13, 15, 13])
        batch, m, k, n = np.round(2 ** (powers.round() if count % 3 == 0 else powers)).astype(int)
        batch = batch if count % 4 == 0 else 1
        if batch * max(m * k, k * n, m * n) <= 2**26 and batch * m * k * n <= 2**37:
            yield int(batch), int(m), int(k), int(n)
            count -= 1


def main() -> None:
    worst: dict[tuple[str, str], dict[str, Any]] = defaultdict(lambda: defaultdict(lambda: (0, 0)))
    counts: dict[tuple[str, str], int] = defaultdict(int)
    for dtype, count in (("float32", 400), ("complex64", 100)):
        for shape in shapes(count):
            method = fn.explain(fn.matmul, *operands("normal", shape, dtype)).algorithm
            row = dtype, method.partition(",")[0]
            counts[row] += 1
            for kind in KINDS:
                found = ratios(kind, shape, dtype)
                worst[row][kind] = tuple(map(max, worst[row][kind], found))
                if max(found) > 1:
                    print(f"{dtype} {shape} {kind}, by {method}: {found[0]:.2f} / {found[1]:.2f}")
    print(f"| dtype | Method | Shapes | {' | '.join(KINDS)} |\n|{' --- |' * 2}{' --: |' * 5}")
    for row in sorted(worst):
        cells = ("{:.2f} / {:.2f}".format(*worst[row][kind]) for kind in KINDS)
        print(f"| {' | '.join([*row, str(counts[row]), *cells])} |")


if __name__ == "__main__":
    main()
