"""The CUDA backend. Private: programs use the functions of `numbapool` itself."""

from numbapool.cuda.copy import copy
from numbapool.cuda.difference import prepare_difference
from numbapool.cuda.driver import wait
from numbapool.cuda.launch import prepare
from numbapool.cuda.slab_launch import prepare_slabs
from numbapool.cuda.tally import prepare_tally
from numbapool.cuda.transfer import download, upload

__all__ = [
    "copy",
    "download",
    "prepare",
    "prepare_difference",
    "prepare_slabs",
    "prepare_tally",
    "upload",
    "wait",
]
