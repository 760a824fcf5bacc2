"""Blocks: a rearrangement's arguments in, one validated `Blocking` out."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from numbapool._base.checks import choice, integer, is_sequence, show
from numbapool._geometry.layout import Shape
from numbapool._geometry.parsing import check_not_empty, named_axes, pairs_of, pooled_axes, sizes_of

_ORDERS = ("dcr", "crd")


class Cut(NamedTuple):
    """An axis that is cut into blocks, with its padding or its crops."""

    axis: int
    block: int
    before: int
    after: int


class Blocking(NamedTuple):
    """How a *spatial* array corresponds to a *packed* one."""

    spatial: Shape
    packed: Shape
    #: In ascending order of their axes.
    cuts: tuple[Cut, ...]
    #: The axis that takes the places within a block, and whether they are its slower part.
    stack: int
    places_first: bool
    #: The axes that are cut, in the caller's order.
    named: tuple[int, ...]


def _cuts(shape: Shape, axes: tuple[int, ...], block: Any, edges: Any, name: str) -> list[Cut]:
    blocks, pairs = sizes_of(block, "block", len(axes)), pairs_of(edges, name, len(axes))
    cuts = [Cut(axis, size, *pair) for axis, size, pair in zip(axes, blocks, pairs, strict=True)]
    for axis in axes:
        check_not_empty(axis, shape[axis])
    if len(active := tuple(cut.axis for cut in cuts if sum(cut[1:]) > 1)) > 3:
        raise ValueError(f"at most three axes can be cut into blocks in one call, not {active}")
    return cuts


def _packed(shape: Shape, cuts: list[Cut], stack: int, way_out: str) -> Shape:
    lengths = list(shape)
    lengths[stack] *= math.prod(cut.block for cut in cuts)
    for axis, block, before, after in cuts:
        cells = shape[axis] + before + after
        lengths[axis] = cells // block
        if left_over := cells % block:
            padded = f", or {cells} with padding {before, after}" if before or after else ""
            raise ValueError(
                f"block {block} does not divide axis {axis}, which has length {shape[axis]}"
                f"{padded}; it needs {block - left_over} more. {way_out}"
            )
    return tuple(lengths)


def _spatial(shape: Shape, cuts: list[Cut], stack: int, noun: str) -> Shape:
    lengths, blocks = list(shape), tuple(cut.block for cut in cuts)
    lengths[stack] //= (places := math.prod(blocks))
    if shape[stack] % places:
        raise ValueError(
            f"the {noun}, axis {stack}, must have a multiple of the {places} cells in a block "
            f"of {blocks}, not length {shape[stack]}; "
            "give the block and the axes that the array was packed with"
        )
    for axis, block, before, after in cuts:
        lengths[axis] = shape[axis] * block - before - after
        if lengths[axis] < 1:
            raise ValueError(
                f"crops {before, after} leave nothing of axis {axis}, which has {shape[axis]} "
                f"blocks of {block}; together they must be below {shape[axis] * block}"
            )
    return tuple(lengths)


def batch_blocking(
    packs: bool, shape: Shape, block: Any, edges: Any, axes: Any, layout: Any
) -> Blocking:
    """Validate the arguments of `space_to_batch`, if it `packs`, or else of `batch_to_space`."""
    cut = named_axes(len(shape), axes, layout, "space_to_batch" if packs else "batch_to_space", 1)
    if 0 in cut or (layout and layout[0] not in "Nn"):
        where = f"layout={layout!r}" if layout else f"axes={show(axes)}"
        raise ValueError(
            f"axis 0 must be the batch, and is not cut into blocks, but {where} says otherwise; "
            "move the batch there, or add one as array[None] does"
        )
    name = "padding" if packs else "crops"
    if isinstance(edges, str):
        raise TypeError(
            f"{name} must be numbers or (before, after) pairs, not {show(edges)}; "
            "block_padding gives those that fit"
        )
    cuts = _cuts(shape, cut, block, edges, name)
    way_out = "block_padding(x.shape, block, ...) gives a padding that fits"
    spatial = shape if packs else _spatial(shape, cuts, 0, "batch")
    packed = _packed(shape, cuts, 0, way_out) if packs else shape
    return Blocking(spatial, packed, tuple(sorted(cuts)), 0, True, cut)


def depth_blocking(packs: bool, shape: Shape, block: Any, layout: Any, order: Any) -> Blocking:
    """Validate the arguments of `space_to_depth`, if it `packs`, or else of `depth_to_space`."""
    if layout is None:
        raise TypeError("layout must be a string such as 'NCHW', not None")
    cut = pooled_axes(len(shape), None, None, layout, "")
    stack = layout.upper().find("C")
    if stack < 0:
        raise ValueError(f"layout must have a C, the axis that takes the blocks, not be {layout!r}")
    places_first = choice(order, "order", _ORDERS, any_case=True) == "dcr"
    cuts = _cuts(shape, cut, block, 0, "padding")
    way_out = "Crop the array, or pad it by what block_padding(x.shape, block, layout=layout) gives"
    spatial = shape if packs else _spatial(shape, cuts, stack, "channels")
    packed = _packed(shape, cuts, stack, way_out) if packs else shape
    return Blocking(spatial, packed, tuple(sorted(cuts)), stack, places_first, cut)


def padding_for(shape: Shape, block: Any, axes: Any, layout: Any) -> tuple[tuple[int, int], ...]:
    """Return the least padding after each axis that makes its block divide it."""
    if not is_sequence(block):
        integer(block, "block")
    cut = pooled_axes(len(shape), block, axes, layout, "block")
    cuts = _cuts(shape, cut, block, 0, "padding")
    return tuple((0, -shape[one.axis] % one.block) for one in cuts)
