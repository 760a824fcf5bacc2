"""Small helpers that know nothing of windows or kernels."""
