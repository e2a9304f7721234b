"""Short-time transforms and spectral densities."""

__all__: list[str] = []
