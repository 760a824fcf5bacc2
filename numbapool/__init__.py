"""Fast pooling, with gradients, on NumPy arrays and on the GPU.

The names in `__all__` are the public interface; everything else may change.
"""

from numbapool import _fork, _source  # noqa: F401
from numbapool._config import __version__, show_config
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
    "lp_pool",
    "lp_pool_backward",
    "max_pool",
    "max_pool_backward",
    "min_pool",
    "min_pool_backward",
    "output_shape",
    "show_config",
    "sum_pool",
    "sum_pool_backward",
]
