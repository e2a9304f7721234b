"""fn and fn.cuda."""

from tests.operations.records import elsewhere

RECORDS = [
    *elsewhere("core/test_registry.py", "Backend", "DeviceError", "Unsupported", "plan_cache"),
    *elsewhere("core/test_registry.py", "default_device", "devices", "cuda.Device"),
    *elsewhere("core/test_dispatch.py", "explain"),
    *elsewhere("tensor/test_tensor.py", "Tensor"),
    *elsewhere("tensor/test_graphs.py", "capture", "CaptureError"),
    *elsewhere("tensor/test_autotune.py", "autotune"),
    *elsewhere("tensor/test_offload.py", "offload"),
    *elsewhere("backends/test_streams.py", "cuda.Event", "cuda.Stream"),
]
