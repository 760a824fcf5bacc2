"""Walks: a kernel visits each tap of a few neighbouring windows, or each window of a few cells."""
