"""The CUDA backend. Private: programs use the functions of `numbapool` itself."""

from numbapool.cuda.bin_launch import prepare_bins
from numbapool.cuda.driver import wait
from numbapool.cuda.launch import FLAGS_OVERFLOW, SLAB_CELLS, prepare, room_for
from numbapool.cuda.moves import prepare_copy, prepare_move
from numbapool.cuda.pairwise import prepare_pairwise
from numbapool.cuda.scatter import prepare_scatter
from numbapool.cuda.slab_launch import prepare_slabs
from numbapool.cuda.tally import prepare_tally
from numbapool.cuda.tiling import felt_overlap, long_from, overlapping_from
from numbapool.cuda.transfer import download, is_recording, prepare_upload
from numbapool.cuda.unpool import prepare_unpool

__all__ = [
    "FLAGS_OVERFLOW",
    "SLAB_CELLS",
    "download",
    "felt_overlap",
    "is_recording",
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
    "prepare_upload",
    "room_for",
    "wait",
]
