"""Recursive (IIR) filters."""

__all__: list[str] = []
