"""The CPU's kernels for statistics. All first stage cells in scratch memory, as keys."""
