"""Chooses the backend and the kernel family, allocates, and runs."""
