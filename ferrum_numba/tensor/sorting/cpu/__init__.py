"""Sorting on the CPU: networks on SIMD vectors, with quicksort and merges."""
