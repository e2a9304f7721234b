"""fn.forge and fn.distributed."""

from tests.operations.records import elsewhere

RECORDS = [
    *elsewhere("forge/test_builder.py", "forge.KernelBuilder", "forge.CompileError", "forge.load"),
    *elsewhere("forge/test_launching.py", "forge.Kernel", "forge.Kernels"),
    *elsewhere("forge/test_precompile.py", "forge.precompile", "forge.record"),
    *elsewhere("distributed/test_fabric.py", "distributed.Fabric"),
    *elsewhere("distributed/test_shares.py", "distributed.Throughput"),
]
