"""The CUDA backend. Private: programs use the functions of `numbapool` itself."""

from numbapool.cuda.copy import copy
from numbapool.cuda.driver import wait
from numbapool.cuda.launch import prepare

__all__ = ["copy", "prepare", "wait"]
