"""Mixture of experts: routing, sorting tokens by expert, and the layer."""
