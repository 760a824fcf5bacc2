"""Fast pooling and morphology, with gradients, on NumPy arrays and on the GPU.

The names in `__all__` are the public interface; everything else may change.
"""

from numbapool import _fork, _source  # noqa: F401
from numbapool._config import __version__, show_config
from numbapool.morphology import (
    ball,
    black_tophat,
    closing,
    dilate,
    dilate_backward,
    dilate_backward_weights,
    disk,
    erode,
    erode_backward,
    erode_backward_weights,
    morphological_gradient,
    opening,
    white_tophat,
)
from numbapool.pooling import (
    avg_pool,
    avg_pool_backward,
    lp_pool,
    lp_pool_backward,
    max_pool,
    max_pool_backward,
    min_pool,
    min_pool_backward,
    output_shape,
    sum_pool,
    sum_pool_backward,
)

__all__ = [
    "__version__",
    "avg_pool",
    "avg_pool_backward",
    "ball",
    "black_tophat",
    "closing",
    "dilate",
    "dilate_backward",
    "dilate_backward_weights",
    "disk",
    "erode",
    "erode_backward",
    "erode_backward_weights",
    "lp_pool",
    "lp_pool_backward",
    "max_pool",
    "max_pool_backward",
    "min_pool",
    "min_pool_backward",
    "morphological_gradient",
    "opening",
    "output_shape",
    "show_config",
    "sum_pool",
    "sum_pool_backward",
    "white_tophat",
]
