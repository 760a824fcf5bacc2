"""Compiling kernels, caching them, and the lanes that they are written in."""
