"""Blocks: a rearrangement's arguments in, one validated `Blocking` out."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from numbapool._base.checks import choice, integer, is_sequence, show
from numbapool._geometry.layout import Shape
from numbapool._geometry.parsing import check_not_empty, named_axes, pairs_of, pooled_axes, sizes_of

_ORDERS = ("dcr", "crd")


class Cut(NamedTuple):
    """An axis that is cut into blocks, after `before` cells of padding."""

    axis: int
    block: int
    before: int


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


class _Given(NamedTuple):
    """The axes, and each one's block and its padding or crops."""

    axes: tuple[int, ...]
    blocks: list[int]
    pairs: list[tuple[int, int]]

    @classmethod
    def checked(
        cls, shape: Shape, axes: tuple[int, ...], block: Any, edges: Any, name: str
    ) -> _Given:
        given = cls(axes, sizes_of(block, "block", len(axes)), pairs_of(edges, name, len(axes)))
        for axis in axes:
            check_not_empty(axis, shape[axis])
        active = tuple(
            axis for axis, size, pair in zip(*given, strict=True) if size + sum(pair) > 1
        )
        if len(active) > 3:
            raise ValueError(f"at most three axes can be cut into blocks in one call, not {active}")
        return given

    @property
    def cuts(self) -> tuple[Cut, ...]:
        return tuple(
            sorted(Cut(axis, size, pair[0]) for axis, size, pair in zip(*self, strict=True))
        )

    def packed(self, shape: Shape, stack: int, way_out: str) -> Shape:
        lengths = list(shape)
        lengths[stack] *= math.prod(self.blocks)
        for axis, block, pair in zip(*self, strict=True):
            cells = shape[axis] + sum(pair)
            lengths[axis] = cells // block
            if left_over := cells % block:
                padded = f", or {cells} with padding {pair}" if any(pair) else ""
                raise ValueError(
                    f"block {block} does not divide axis {axis}, which has length {shape[axis]}"
                    f"{padded}; it needs {block - left_over} more. {way_out}"
                )
        return tuple(lengths)

    def spatial(self, shape: Shape, stack: int, noun: str) -> Shape:
        lengths, places = list(shape), math.prod(self.blocks)
        lengths[stack] //= places
        if shape[stack] % places:
            raise ValueError(
                f"the {noun}, axis {stack}, must have a multiple of the {places} cells in a block "
                f"of {tuple(self.blocks)}, not length {shape[stack]}; "
                "give the block and the axes that the array was packed with"
            )
        for axis, block, pair in zip(*self, strict=True):
            lengths[axis] = shape[axis] * block - sum(pair)
            if lengths[axis] < 1:
                raise ValueError(
                    f"crops {pair} leave nothing of axis {axis}, which has {shape[axis]} blocks "
                    f"of {block}; together they must be below {shape[axis] * block}"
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
    given = _Given.checked(shape, cut, block, edges, name)
    if not packs:
        return Blocking(given.spatial(shape, 0, "batch"), shape, given.cuts, 0, True, cut)
    way_out = "block_padding(x.shape, block, ...) gives a padding that fits"
    return Blocking(shape, given.packed(shape, 0, way_out), given.cuts, 0, True, cut)


def depth_blocking(packs: bool, shape: Shape, block: Any, layout: Any, order: Any) -> Blocking:
    """Validate the arguments of `space_to_depth`, if it `packs`, or else of `depth_to_space`."""
    if layout is None:
        raise TypeError("layout must be a string such as 'NCHW', not None")
    cut = pooled_axes(len(shape), None, None, layout, "")
    stack = layout.upper().find("C")
    if stack < 0:
        raise ValueError(f"layout must have a C, the axis that takes the blocks, not be {layout!r}")
    places_first = choice(order, "order", _ORDERS, any_case=True) == "dcr"
    given = _Given.checked(shape, cut, block, 0, "padding")
    if not packs:
        return Blocking(
            given.spatial(shape, stack, "channels"), shape, given.cuts, stack, places_first, cut
        )
    way_out = "Crop the array, or pad it by what block_padding(x.shape, block, layout=layout) gives"
    return Blocking(
        shape, given.packed(shape, stack, way_out), given.cuts, stack, places_first, cut
    )


def padding_for(shape: Shape, block: Any, axes: Any, layout: Any) -> tuple[tuple[int, int], ...]:
    """Return the least padding after each axis that makes its block divide it."""
    if not is_sequence(block):
        integer(block, "block")
    cut = pooled_axes(len(shape), block, axes, layout, "block")
    given = _Given.checked(shape, cut, block, 0, "padding")
    return tuple((0, -shape[axis] % size) for axis, size in zip(cut, given.blocks, strict=True))
