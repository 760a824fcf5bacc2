"""Times numbapool beside its peers and the memory floor. Run ``python -m benchmarks --help``."""
