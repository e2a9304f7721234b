"""Sorting on the GPU: networks for rows that fit a block, and radix passes for longer ones."""
