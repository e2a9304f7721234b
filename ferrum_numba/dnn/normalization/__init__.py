"""Softmax and the norms: each rescales sets of elements by statistics of the set."""
