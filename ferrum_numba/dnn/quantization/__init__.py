"""Narrow formats for weights and activations, and the linear layer that reads them."""
