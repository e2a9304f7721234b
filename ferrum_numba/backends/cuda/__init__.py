"""The CUDA back end: the driver seam, devices, streams, memory, launch and PTX."""
