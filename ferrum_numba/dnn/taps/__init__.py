"""Pooling and interpolation: each result is made from a window of taps on its own channel."""
