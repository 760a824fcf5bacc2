"""The GPU's kernels for statistics."""
