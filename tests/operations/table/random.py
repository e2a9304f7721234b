"""fn.random, whose results are methods' and have no reference values."""

from tests.operations.records import elsewhere

RECORDS = [
    *elsewhere("random/test_streams.py", "random.BitGenerator", "random.Philox"),
    *elsewhere("random/test_streams.py", "random.MRG32k3a", "random.XORWOW"),
    *elsewhere(
        "random/test_streams.py", "cuda.philox", "cuda.philox_normal", "cuda.philox_uniform"
    ),
    *elsewhere("random/test_generator.py", "random.Generator", "random.default_rng"),
    *elsewhere("random/test_sobol.py", "random.Sobol"),
]
