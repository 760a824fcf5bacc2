"""Lays out what the search found."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from typing import Any

from benchmarks import report
from benchmarks.rows import AS_FAST

LEGEND = (
    "Times in ms. floors: numbapool / floor. speed-up: fastest peer / numbapool. "
    "--draws repeats a call, given the same seed and threads."
)
Results = Sequence[dict[str, Any]]


def _kind(name: str, results: Results) -> dict[str, Any]:
    timed = [one for one in results if "failure" not in one]

    def median(figure: str) -> float | str:
        return statistics.median(one[figure] for one in timed) if timed else "-"

    return {
        "kind": name,
        "calls": len(results),
        "median floors": median("floors"),
        "median speed-up": median("speed_up"),
        "slower than the peer": sum(one["speed_up"] < AS_FAST for one in timed),
        "failed": len(results) - len(timed),
    }


def _calls(title: str, results: Results) -> list[dict[str, Any]]:
    return [
        {
            title: one["draw"],
            "ms": one["numbapool_ms"],
            "floors": one["floors"],
            "speed-up": one["speed_up"],
            "peer": one["peer"],
            "call": one["call"],
        }
        for one in results
    ]


def summary(results: Results) -> str:
    """Show each kind, every call that loses, the ten furthest from the floor, and all failures."""
    kinds = sorted({one["kind"] for one in results})
    timed = [one for one in results if "failure" not in one]
    slower = [one for one in timed if one["speed_up"] < AS_FAST]
    tables = [
        [_kind(kind, [one for one in results if one["kind"] == kind]) for kind in kinds],
        _calls("slower", sorted(slower, key=lambda one: (one["kind"], one["speed_up"]))),
        _calls("most floors", sorted(timed, key=lambda one: -one["floors"])[:10]),
    ]
    notes = [
        f"{one['draw']} failed: {one['failure']}: {one['call']}"
        for one in results
        if "failure" in one
    ] + [
        f"{one['draw']} left out {peer}: {reason}"
        for one in results
        for peer, reason in one["left_out"].items()
    ]
    return "\n\n".join([*map(report.figures, filter(None, tables)), "\n".join(notes)]).rstrip()
