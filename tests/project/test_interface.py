"""The public names and their signatures, and the schemas of the operators in PyTorch.

A program written against a released name or argument keeps working. So these tables may gain
names, and optional arguments that move no other; nothing in them may go, move or change.
"""

import inspect

import pytest

import numbapool

SIGNATURES = {
    "adaptive_avg_pool": "(x, output_size, *, axes=None, layout=None, dtype=None, out=None)",
    "adaptive_avg_pool_backward": (
        "(grad, x, output_size, *, axes=None, layout=None, dtype=None, out=None)"
    ),
    "adaptive_max_pool": (
        "(x, output_size, *, axes=None, layout=None, return_indices=False, out=None)"
    ),
    "adaptive_max_pool_backward": (
        "(grad, x, output_size, *, axes=None, layout=None, indices=None, out=None)"
    ),
    "avg_pool": (
        "(x, window, stride=None, padding=0, dilation=1, *, axes=None, layout=None, "
        "ceil_mode=False, count_include_pad=False, divisor=None, nan_policy='propagate', "
        "min_count=1, dtype=None, out=None)"
    ),
    "avg_pool_backward": (
        "(grad, x, window, stride=None, padding=0, dilation=1, *, axes=None, layout=None, "
        "ceil_mode=False, count_include_pad=False, divisor=None, nan_policy='propagate', "
        "min_count=1, dtype=None, out=None)"
    ),
    "ball": "(radius)",
    "batch_to_space": "(y, block, crops=0, *, axes=None, layout=None, out=None)",
    "black_tophat": (
        "(x, footprint=None, *, size=None, weights=None, dilation=1, axes=None, layout=None, "
        "mode='ignore', cval=0, nan_policy='propagate', out=None)"
    ),
    "block_padding": "(shape, block, *, axes=None, layout=None)",
    "closing": (
        "(x, footprint=None, *, size=None, weights=None, dilation=1, axes=None, layout=None, "
        "mode='ignore', cval=0, nan_policy='propagate', out=None)"
    ),
    "depth_to_space": "(y, block, *, layout, order='dcr', out=None)",
    "dilate": (
        "(x, footprint=None, *, size=None, weights=None, dilation=1, axes=None, layout=None, "
        "stride=1, padding='same_lower', mode='ignore', cval=0, nan_policy='propagate', "
        "return_offsets=False, out=None)"
    ),
    "dilate_backward": (
        "(grad, x, footprint=None, *, size=None, weights=None, dilation=1, axes=None, "
        "layout=None, stride=1, padding='same_lower', nan_policy='propagate', offsets=None, "
        "out=None)"
    ),
    "dilate_backward_weights": (
        "(grad, x, footprint=None, *, size=None, weights=None, dilation=1, axes=None, "
        "layout=None, stride=1, padding='same_lower', nan_policy='propagate', offsets=None, "
        "out=None)"
    ),
    "disk": "(radius)",
    "erode": (
        "(x, footprint=None, *, size=None, weights=None, dilation=1, axes=None, layout=None, "
        "stride=1, padding='same_lower', mode='ignore', cval=0, nan_policy='propagate', "
        "return_offsets=False, out=None)"
    ),
    "erode_backward": (
        "(grad, x, footprint=None, *, size=None, weights=None, dilation=1, axes=None, "
        "layout=None, stride=1, padding='same_lower', nan_policy='propagate', offsets=None, "
        "out=None)"
    ),
    "erode_backward_weights": (
        "(grad, x, footprint=None, *, size=None, weights=None, dilation=1, axes=None, "
        "layout=None, stride=1, padding='same_lower', nan_policy='propagate', offsets=None, "
        "out=None)"
    ),
    "lp_pool": (
        "(x, window, stride=None, padding=0, dilation=1, *, axes=None, layout=None, "
        "ceil_mode=False, p, out=None)"
    ),
    "lp_pool_backward": (
        "(grad, x, window, stride=None, padding=0, dilation=1, *, axes=None, layout=None, "
        "ceil_mode=False, p, y=None, out=None)"
    ),
    "max_pool": (
        "(x, window, stride=None, padding=0, dilation=1, *, axes=None, layout=None, "
        "ceil_mode=False, nan_policy='propagate', return_indices=False, return_offsets=False, "
        "out=None)"
    ),
    "max_pool_backward": (
        "(grad, x, window, stride=None, padding=0, dilation=1, *, axes=None, layout=None, "
        "ceil_mode=False, nan_policy='propagate', indices=None, offsets=None, out=None)"
    ),
    "max_unpool": "(y, indices, shape, *, axes=None, layout=None, out=None)",
    "max_unpool_backward": "(grad, indices, *, axes=None, layout=None, out=None)",
    "min_pool": (
        "(x, window, stride=None, padding=0, dilation=1, *, axes=None, layout=None, "
        "ceil_mode=False, nan_policy='propagate', return_indices=False, return_offsets=False, "
        "out=None)"
    ),
    "min_pool_backward": (
        "(grad, x, window, stride=None, padding=0, dilation=1, *, axes=None, layout=None, "
        "ceil_mode=False, nan_policy='propagate', indices=None, offsets=None, out=None)"
    ),
    "morphological_gradient": (
        "(x, footprint=None, *, size=None, weights=None, dilation=1, axes=None, layout=None, "
        "mode='ignore', cval=0, nan_policy='propagate', out=None)"
    ),
    "opening": (
        "(x, footprint=None, *, size=None, weights=None, dilation=1, axes=None, layout=None, "
        "mode='ignore', cval=0, nan_policy='propagate', out=None)"
    ),
    "output_shape": (
        "(shape, window, stride=None, padding=0, dilation=1, *, axes=None, layout=None, "
        "ceil_mode=False)"
    ),
    "show_config": "()",
    "space_to_batch": "(x, block, padding=0, *, axes=None, layout=None, out=None)",
    "space_to_depth": "(x, block, *, layout, order='dcr', out=None)",
    "sum_pool": (
        "(x, window, stride=None, padding=0, dilation=1, *, axes=None, layout=None, "
        "ceil_mode=False, nan_policy='propagate', dtype=None, out=None)"
    ),
    "sum_pool_backward": (
        "(grad, x, window, stride=None, padding=0, dilation=1, *, axes=None, layout=None, "
        "ceil_mode=False, nan_policy='propagate', dtype=None, out=None)"
    ),
    "white_tophat": (
        "(x, footprint=None, *, size=None, weights=None, dilation=1, axes=None, layout=None, "
        "mode='ignore', cval=0, nan_policy='propagate', out=None)"
    ),
}

TORCH_SIGNATURES = {
    "Dilation2d": (
        "(channels, size, stride=1, padding='same_lower', dilation=1, *, device=None, dtype=None)"
    ),
    "Erosion2d": (
        "(channels, size, stride=1, padding='same_lower', dilation=1, *, device=None, dtype=None)"
    ),
    "accelerated": "()",
    "replace_pooling": "(model)",
}

_X, _Y = "(Tensor x, str options) -> Tensor", "(Tensor y, str options) -> Tensor"
_X_WITH_WINNERS = "(Tensor x, str options) -> (Tensor, Tensor)"
_ELEMENT = "Tensor? footprint, Tensor? weights"
_MORPHOLOGY = f"(Tensor x, {_ELEMENT}, str options) -> Tensor"
_MORPHOLOGY_WITH_WINNERS = f"(Tensor x, {_ELEMENT}, str options) -> (Tensor, Tensor)"
_GRAD, _SHAPED = "(Tensor grad, Tensor? x", "SymInt[]? shape, int[]? order, str options) -> Tensor"
#: Saved programs hold these.
SCHEMAS = {
    "adaptive_avg_pool": _X,
    "adaptive_avg_pool_backward": f"{_GRAD}, {_SHAPED}",
    "adaptive_max_pool": _X,
    "adaptive_max_pool_backward": f"{_GRAD}, Tensor? indices, {_SHAPED}",
    "adaptive_max_pool_with_winners": _X_WITH_WINNERS,
    "avg_pool": _X,
    "avg_pool_backward": f"{_GRAD}, {_SHAPED}",
    "batch_to_space": _Y,
    "black_tophat": _MORPHOLOGY,
    "closing": _MORPHOLOGY,
    "depth_to_space": _Y,
    "dilate": _MORPHOLOGY,
    "dilate_backward": f"{_GRAD}, {_ELEMENT}, Tensor? offsets, {_SHAPED}",
    "dilate_backward_weights": f"{_GRAD}, {_ELEMENT}, Tensor? offsets, {_SHAPED}",
    "dilate_with_winners": _MORPHOLOGY_WITH_WINNERS,
    "erode": _MORPHOLOGY,
    "erode_backward": f"{_GRAD}, {_ELEMENT}, Tensor? offsets, {_SHAPED}",
    "erode_backward_weights": f"{_GRAD}, {_ELEMENT}, Tensor? offsets, {_SHAPED}",
    "erode_with_winners": _MORPHOLOGY_WITH_WINNERS,
    "lp_pool": _X,
    "lp_pool_backward": f"{_GRAD}, Tensor? y, {_SHAPED}",
    "max_pool": _X,
    "max_pool_backward": f"{_GRAD}, Tensor? indices, Tensor? offsets, {_SHAPED}",
    "max_pool_with_winners": _X_WITH_WINNERS,
    "max_unpool": f"(Tensor y, Tensor? indices, {_SHAPED}",
    "max_unpool_backward": "(Tensor grad, Tensor? indices, str options) -> Tensor",
    "min_pool": _X,
    "min_pool_backward": f"{_GRAD}, Tensor? indices, Tensor? offsets, {_SHAPED}",
    "min_pool_with_winners": _X_WITH_WINNERS,
    "morphological_gradient": _MORPHOLOGY,
    "opening": _MORPHOLOGY,
    "space_to_batch": _X,
    "space_to_depth": _X,
    "sum_pool": _X,
    "sum_pool_backward": f"{_GRAD}, {_SHAPED}",
    "white_tophat": _MORPHOLOGY,
}


def signature_of(function):
    """Write out the names, order, kinds and defaults of the arguments, without annotations."""
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([one.replace(annotation=one.empty) for one in parameters]))


def star_import(module):
    names = {}
    exec(f"from {module.__name__} import *", {}, names)
    return sorted(names)


@pytest.fixture
def modules():
    return pytest.importorskip("numbapool.torch")


def test_the_names():
    assert sorted(numbapool.__all__) == sorted(["__version__", *SIGNATURES])
    assert star_import(numbapool) == sorted(numbapool.__all__)


def test_the_names_for_pytorch(modules):
    assert sorted(modules.__all__) == sorted(TORCH_SIGNATURES)
    assert star_import(modules) == sorted(TORCH_SIGNATURES)


@pytest.mark.parametrize("name", SIGNATURES)
def test_a_signature(name):
    assert signature_of(getattr(numbapool, name)) == SIGNATURES[name]


@pytest.mark.parametrize("name", TORCH_SIGNATURES)
def test_a_signature_for_pytorch(modules, name):
    assert signature_of(getattr(modules, name)) == TORCH_SIGNATURES[name]


@pytest.mark.parametrize("name", ["Dilation2d", "Erosion2d"])
def test_the_methods_of_a_layer(modules, name):
    layer = getattr(modules, name)
    assert signature_of(layer.forward) == "(self, x)"
    assert signature_of(layer.reset_parameters) == "(self)"


def test_the_schemas_of_all_operators(modules, torch):
    registered = [
        one for one in torch._C._jit_get_all_schemas() if one.name.startswith("numbapool::")
    ]
    pinned = [f"numbapool::{name}{schema}" for name, schema in SCHEMAS.items()]
    assert sorted(map(str, registered)) == sorted(pinned)
