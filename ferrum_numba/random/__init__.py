"""Random numbers, following `numpy.random`, with the same stream on every device."""

__all__: list[str] = []
