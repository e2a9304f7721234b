"""Discrete wavelet transforms, following PyWavelets."""

__all__: list[str] = []
