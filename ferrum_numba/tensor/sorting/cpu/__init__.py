"""Sorting on the CPU: networks on SIMD vectors, then merges."""
