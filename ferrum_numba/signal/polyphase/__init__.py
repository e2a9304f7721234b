"""Resampling by FIR filters."""

__all__: list[str] = []
