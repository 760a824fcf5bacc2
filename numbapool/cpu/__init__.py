"""The CPU backend. Private: programs use the functions of `numbapool` itself."""

from numbapool.cpu.bin_launch import prepare_bins
from numbapool.cpu.copy import prepare_copy
from numbapool.cpu.floats import FLAGS_OVERFLOW, watched
from numbapool.cpu.launch import SLAB_CELLS, long_from, overlapping_from, prepare, room_for
from numbapool.cpu.move_launch import prepare_move
from numbapool.cpu.pairwise import prepare_pairwise
from numbapool.cpu.scatter import prepare_scatter
from numbapool.cpu.slab_launch import prepare_slabs
from numbapool.cpu.tally import prepare_tally
from numbapool.cpu.tiling import felt_overlap
from numbapool.cpu.unpool import prepare_unpool

__all__ = [
    "FLAGS_OVERFLOW",
    "SLAB_CELLS",
    "felt_overlap",
    "long_from",
    "overlapping_from",
    "prepare",
    "prepare_bins",
    "prepare_copy",
    "prepare_move",
    "prepare_pairwise",
    "prepare_scatter",
    "prepare_slabs",
    "prepare_tally",
    "prepare_unpool",
    "room_for",
    "watched",
]
