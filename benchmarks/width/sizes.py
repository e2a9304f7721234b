"""The sizes that a sample is grown to, by the part that each axis plays."""

from __future__ import annotations

import random
from collections.abc import Callable
from typing import NamedTuple


class Size(NamedTuple):
    """`rows` lines of `n`; matrices of `side`; a `batch` of images, or of sequences of `tokens`."""

    rows: int
    n: int
    side: int
    batch: int
    channels: int
    image: int
    tokens: int

    @property
    def matrix(self) -> tuple[int, int]:
        return self.rows, self.n

    @property
    def count(self) -> int:
        return self.rows * self.n

    def images(self, rank: int = 2) -> tuple[int, ...]:
        """About as many elements, whatever the number of axes."""
        edge = max(4, round(self.image ** (2 / rank)))
        return self.batch, self.channels, *[edge] * rank

    def changed(self, change: Callable[[int], int]) -> Size:
        return Size(*map(change, self))

    def odd(self) -> Size:
        return self.changed(lambda size: size - 1 | 1)

    def drawn(self, seed: int) -> Size:
        draw = random.Random(seed).uniform
        return self.changed(lambda size: round(size * 2 ** draw(-0.5, 0.5)))

    def with_short_lines(self) -> Size:
        return self._replace(rows=self.count // 6, n=6)


TINY = Size(rows=4, n=12, side=8, batch=2, channels=4, image=6, tokens=8)
LARGE = {
    "cpu": Size(rows=512, n=2048, side=512, batch=4, channels=64, image=56, tokens=256),
    "cuda": Size(rows=8192, n=2048, side=2048, batch=64, channels=64, image=56, tokens=1024),
}
