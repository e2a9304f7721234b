"""The number theory of transform lengths."""

from __future__ import annotations

import functools
from collections.abc import Sequence


@functools.lru_cache(maxsize=4096)
def prime_factors(n: int) -> tuple[int, ...]:
    """In ascending order, with repeats."""
    factors, p = [], 2
    while p * p <= n:
        while n % p == 0:
            factors.append(p)
            n //= p
        p += 1 if p == 2 else 2
    return (*factors, n) if n > 1 else tuple(factors)


def largest_prime_factor(n: int) -> int:
    return max(prime_factors(n), default=1)


@functools.lru_cache(maxsize=4096)
def divisors(n: int) -> tuple[int, ...]:
    """In ascending order."""
    found = {1}
    for p in prime_factors(n):
        found |= {d * p for d in found}
    return tuple(sorted(found))


def smooth_lengths(low: int, high: int, primes: Sequence[int]) -> list[int]:
    """The products of `primes` from `low` to `high` inclusive, in ascending order."""
    products = [1]
    for p in primes:
        for product in products:  # the list grows as it is walked, which yields every power
            if product * p <= high:
                products.append(product * p)
    return sorted(product for product in products if product >= low)


def primitive_root(prime: int) -> int:
    """The least number whose powers give every nonzero residue."""
    orders = {(prime - 1) // p for p in prime_factors(prime - 1)}
    return next(g for g in range(1, prime) if all(pow(g, order, prime) != 1 for order in orders))
