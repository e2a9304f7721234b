"""The functions of `torch.nn.functional`, for inference, on any kind of array."""

__all__: list[str] = []
