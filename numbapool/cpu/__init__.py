"""The CPU backend. Private: programs use the functions of `numbapool` itself."""

from numbapool.cpu.copy import copy
from numbapool.cpu.difference import prepare_difference
from numbapool.cpu.launch import prepare
from numbapool.cpu.slab_launch import prepare_slabs
from numbapool.cpu.tally import prepare_tally

__all__ = ["copy", "prepare", "prepare_difference", "prepare_slabs", "prepare_tally"]
