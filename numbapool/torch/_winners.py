"""Turns positions and labels into coordinates, with which PyTorch can index a tensor."""

from __future__ import annotations

import torch

from numbapool._geometry.border import cycle
from numbapool._geometry.window import Span, Window


def shown_cells(span: Span, positions: torch.Tensor) -> torch.Tensor:
    """Return the cells that positions on a padded axis show. Where none is, it is the nearest."""
    if span.mode in ("wrap", "reflect", "mirror"):
        period, turn = cycle(span.mode, span.cells)
        positions = positions % torch.full_like(positions, period)
        positions = torch.where(positions < span.cells, positions, turn - positions)
    return positions.clamp(0, span.cells - 1)


def _has_data(span: Span, positions: torch.Tensor, with_cval: bool) -> torch.Tensor:
    padded = span.repeats_cells or (with_cval and span.mode == "constant")
    low, high = (-span.before, span.cells + span.after) if padded else (0, span.cells)
    return (positions >= low) & (positions < high)


def _tap_on(span: Span, first: torch.Tensor, cell: torch.Tensor) -> torch.Tensor:
    """Return the first tap that shows a cell, if there is one."""
    if not span.repeats_cells:
        return (cell - first) // span.dilation
    positions = first[..., None] + torch.arange(span.taps, device=cell.device) * span.dilation
    return (shown_cells(span, positions) == cell[..., None]).byte().argmax(-1)


def winners_of(
    window: Window, kind: str, labels: torch.Tensor, with_cval: bool
) -> tuple[list[torch.Tensor], list[torch.Tensor], torch.Tensor]:
    """Return each winner's cell and tap along each axis, and whether its window has that cell.

    The coordinates broadcast to the shape of the labels, and are always in range. Constant padding
    has a tap but no cell, and counts only `with_cval`.
    """
    rest = labels.long()
    found = rest >= 0
    cells: list[torch.Tensor] = []
    taps: list[torch.Tensor] = []
    for later, span in enumerate(reversed(window.spans)):
        cell = at = torch.arange(span.windows, device=labels.device).view(-1, *[1] * later)
        tap = at.new_zeros(1)
        if labels.ndim - 1 - later in window.pooled:
            first, count = at * span.stride - span.before, span.taps
            if span.adaptive:
                first = at * span.cells // span.windows
                count = -(-(at + 1) * span.cells // span.windows) - first  # type: ignore[assignment]
            base = span.taps if kind == "offsets" else span.cells
            digit, rest = rest % base, rest // base
            tap = digit if kind == "offsets" else _tap_on(span, first, digit)
            position = first + tap * span.dilation
            found = found & (tap >= 0) & (tap < count) & _has_data(span, position, with_cval)
            cell, tap = shown_cells(span, position), tap.clamp(0, span.taps - 1)
            if kind == "indices":
                found = found & (cell == digit)
        cells.insert(0, cell)
        taps.insert(0, tap)
    return cells, taps, found & (rest == 0)
