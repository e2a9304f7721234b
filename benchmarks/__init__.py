"""`python -m benchmarks` measures; `python -m benchmarks.report` puts the results in the docs."""
