"""The CPU backend. Private: programs use the functions of `numbapool` itself."""

from numbapool.cpu.neighbourhoods.bitwise import BITWISE
from numbapool.cpu.neighbourhoods.histograms import HISTOGRAMS
from numbapool.cpu.neighbourhoods.network import NETWORK
from numbapool.cpu.neighbourhoods.ranks import RANKS
from numbapool.cpu.neighbourhoods.selection import SELECTION
from numbapool.cpu.runtime.floats import FLAGS_OVERFLOW, watched
from numbapool.cpu.scan import SCAN
from numbapool.cpu.scatter import SCATTER
from numbapool.cpu.segmented import SEGMENTED
from numbapool.cpu.slabs import SLABS
from numbapool.cpu.substitutes import SUBSTITUTES, same_bits
from numbapool.cpu.walk import WALK

#: The families that do passes over windows, from the most special to the general one.
#: The first five take statistics, and the others reductions and gradients.
FAMILIES = (NETWORK, HISTOGRAMS, BITWISE, RANKS, SELECTION, SCAN, SLABS, SCATTER, SEGMENTED, WALK)
#: From so many rows in a disk and in a ball, a mask is dilated faster by distances than in slabs.
BALL_ROWS = {2: 81, 3: 121}


def room_for(size: int) -> int:
    """Return the bytes for arrays between launches, given those of the input."""
    return 2**25  # So few stay in the cache, and need no fresh pages.
