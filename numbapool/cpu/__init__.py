"""The CPU backend. Private: programs use the functions of `numbapool` itself."""

from numbapool._base.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64
from numbapool._kernels.family import General
from numbapool.cpu.neighbourhoods.network import NETWORK
from numbapool.cpu.neighbourhoods.ranks import RANKS
from numbapool.cpu.neighbourhoods.selection import SELECTION
from numbapool.cpu.runtime.floats import FLAGS_OVERFLOW, watched
from numbapool.cpu.scan import SCAN
from numbapool.cpu.scatter import SCATTER
from numbapool.cpu.segmented import SEGMENTED
from numbapool.cpu.slabs import SLABS
from numbapool.cpu.walk import WALK

#: The families that do passes over windows, from the most special to the general one.
#: The first three take statistics, and the others reductions and gradients.
FAMILIES = (NETWORK, RANKS, SELECTION, SCAN, SLABS, SCATTER, SEGMENTED, WALK)
#: By the name of a family whose kernels have their windows baked in.
GENERAL = {NETWORK.name: General(RANKS, 2**23), WALK.name: General(SLABS, 2**28)}
#: The floats whose extremes and statistics have the same bits in both families, even for 0 and NaN.
ORDERED_FLOATS = FLOAT16, BFLOAT16, FLOAT32, FLOAT64
#: From so many rows in a disk and in a ball, a mask is dilated faster by distances than in slabs.
BALL_ROWS = {2: 81, 3: 121}


def room_for(size: int) -> int:
    """Return the bytes for arrays between launches, given those of the input."""
    return 2**25  # So few stay in the cache, and need no fresh pages.
