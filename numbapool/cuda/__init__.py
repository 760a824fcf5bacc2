"""The CUDA backend. Private: programs use the functions of `numbapool` itself."""

from numbapool._arrays.gpu import wait
from numbapool.cuda.neighbourhoods.network import NETWORK
from numbapool.cuda.neighbourhoods.ranks import RANKS
from numbapool.cuda.neighbourhoods.selection import SELECTION
from numbapool.cuda.packed import PACKED
from numbapool.cuda.runtime.transfer import download, is_recording, prepare_upload
from numbapool.cuda.scan import SCAN
from numbapool.cuda.scatter import SCATTER
from numbapool.cuda.segmented import SEGMENTED
from numbapool.cuda.slabs import SLABS
from numbapool.cuda.substitutes import SUBSTITUTES, same_bits
from numbapool.cuda.walk import WALK

#: The families that do passes over windows, from the most special to the general one.
#: The first three take statistics, and the others reductions and gradients.
FAMILIES = (NETWORK, RANKS, SELECTION, PACKED, SCAN, SLABS, SCATTER, SEGMENTED, WALK)
#: From so many rows in a disk and in a ball, a mask is dilated faster by distances than in slabs.
BALL_ROWS = {2: 21, 3: 81}
#: A GPU keeps no flag that says that a sum has overflowed.
FLAGS_OVERFLOW = False


def room_for(size: int) -> int:
    """Return the bytes for arrays between launches, given those of the input."""
    return max(size, 2**26)  # With smaller portions, a GPU would wait for the host.
