"""The filters and morphology of `scipy.ndimage`."""

__all__: list[str] = []
