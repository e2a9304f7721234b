"""Rounding sizes up, for planners."""

from __future__ import annotations


def ceil_div(count: int, divisor: int) -> int:
    return -(-count // divisor)


def round_up(count: int, multiple: int) -> int:
    return ceil_div(count, multiple) * multiple


def power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()
