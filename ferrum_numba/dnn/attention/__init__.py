"""Attention, its gradients, and decoding over a paged cache."""
