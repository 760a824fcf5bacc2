"""The CPU backend. Private: programs use the functions of `numbapool` itself."""

from numbapool.cpu.copy import copy
from numbapool.cpu.launch import prepare

__all__ = ["copy", "prepare"]
