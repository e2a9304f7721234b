"""Audio features, following librosa."""

__all__: list[str] = []
