"""Transforms on the CPU."""
