"""The quantized linear layer on a GPU."""
