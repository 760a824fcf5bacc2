"""One call of every differentiable function, for the tests of autograd, `vmap` and compilers."""

from functools import partial

import numbapool as nb

NCHW = {"layout": "NCHW"}
SHAPE = (2, 4, 5, 6)
#: Neither it nor the weights' shape is symmetric, so that mirroring matters.
FOOTPRINT = [[1, 0, 1], [0, 1, 1]]
WEIGHTS = (4, 2, 3)


def _unpool(x):
    _, indices = nb.max_pool(x.detach(), 3, 1, "same", **NCHW, return_indices=True)
    return nb.max_unpool(x, indices, x.shape, **NCHW)


#: Each takes an `x` of `SHAPE`.
FLAT = {
    "max_pool": partial(nb.max_pool, window=3, stride=2, padding=1, ceil_mode=True, **NCHW),
    "min_pool": partial(nb.min_pool, window=(2, 3), stride=1, dilation=(2, 1), axes=(3, 2)),
    "avg_pool": partial(nb.avg_pool, window=3, stride=2, padding="same", **NCHW),
    "sum_pool": partial(nb.sum_pool, window=(1, 2, 3), stride=1, axes=(1, 2, 3)),
    "lp_pool": partial(nb.lp_pool, window=2, p=2, **NCHW),
    "adaptive_avg_pool": partial(nb.adaptive_avg_pool, output_size=(3, None), **NCHW),
    "adaptive_max_pool": partial(nb.adaptive_max_pool, output_size=(3, 4), **NCHW),
    "max_unpool": _unpool,
    "space_to_batch": partial(nb.space_to_batch, block=2, padding=((1, 0), (2, 2)), **NCHW),
    "batch_to_space": partial(nb.batch_to_space, block=2, crops=(0, 1), axes=3),
    "space_to_depth": partial(nb.space_to_depth, block=(1, 3), order="crd", **NCHW),
    "depth_to_space": partial(nb.depth_to_space, block=2, **NCHW),
    "dilate a box": partial(nb.dilate, size=3, stride=2, **NCHW),
}


def _weighted(function, **more):
    return lambda x, weights: function(x, FOOTPRINT, weights=weights, **NCHW, **more)


#: Each takes `x`, and weights of the shape `WEIGHTS`.
WEIGHTED = {
    "dilate": _weighted(nb.dilate, stride=(1, 2), dilation=(2, 1)),
    "erode": _weighted(nb.erode),
    "opening": _weighted(nb.opening),
    "closing": _weighted(nb.closing),
    "white_tophat": _weighted(nb.white_tophat),
    "black_tophat": _weighted(nb.black_tophat),
    "morphological_gradient": _weighted(nb.morphological_gradient),
}
CALLS = FLAT | WEIGHTED


def inputs(torch, name, device, batch=()):
    """Return leaves in float64, of which no two sums are close."""
    generator = torch.Generator().manual_seed(0)
    shapes = [SHAPE, WEIGHTS] if name in WEIGHTED else [SHAPE]
    return [
        torch.randn(*batch, *shape, generator=generator).double().to(device).requires_grad_()
        for shape in shapes
    ]


def saved_by(torch, function, *arguments):
    """Return the shape and dtype of each tensor that a call saves for its backward pass."""
    saved = []

    def pack(tensor):
        saved.append((tuple(tensor.shape), tensor.dtype))
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        function(*arguments)
    return saved
