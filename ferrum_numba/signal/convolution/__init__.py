"""Convolution and correlation, the analytic signal, and resampling by FFT."""

__all__: list[str] = []
