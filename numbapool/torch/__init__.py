"""PyTorch modules that run on numbapool.

The functions of `numbapool` take tensors, and are differentiable, without this import.
With it, their operators are in `torch.ops.numbapool`, where a saved program looks for them.
"""

from numbapool.torch import _operators  # noqa: F401
from numbapool.torch._accelerated import accelerated
from numbapool.torch.morphology import Dilation2d, Erosion2d
from numbapool.torch.pooling import replace_pooling

__all__ = ["Dilation2d", "Erosion2d", "accelerated", "replace_pooling"]
