"""Kernels written once for a GPU's warp and a CPU's vector: the steps of large decompositions."""
