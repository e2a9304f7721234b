"""The exceptions that are the library's own."""


class DeviceError(RuntimeError):
    """A device cannot be used, or its driver reported a failure."""


class Unsupported(NotImplementedError):
    """A back end declines a problem; the message says why."""


class CaptureError(RuntimeError):
    """Something was asked for that a graph cannot record."""
