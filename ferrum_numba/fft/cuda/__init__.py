"""Transforms on the GPU."""
