"""The ordinary tests fail if a plausible fault is planted in a kernel. CUDA's are simulated."""

import ast
import os
import re
import subprocess
import sys
from typing import NamedTuple

import pytest

from tests.helpers.processes import ROOT, copy_to


class Fault(NamedTuple):
    #: The backend whose source has the fault, or None if it is in the code that they share.
    backend: str | None
    #: Code that occurs there once. Spaces and line breaks do not count.
    right: str
    wrong: str
    #: Words that choose the tests to run, as for `pytest -k`. A file and a colon may come first,
    #: which saves collecting the others.
    tests: str
    #: If the code occurs more than once: the name of a function around the one that is meant.
    within: str | None = None


WALKS, SLABS = "kind_of_walk", "kind_of_slab_kernel"
SEGMENTED = "kind_of_segmented_kernel or adaptive or (reference and segmented)"
MOVES = "kind_of_move or unpool or test_rearrange or (reference and moves)"
MORPHOLOGY = "test_morphology or (reference and (dilate or erode))"
MAXIMA = "reference and max_pool"
SCATTERS = f"scatter or {SLABS} or ({MAXIMA})"
STATISTICS = "kernels/test_variants.py: kernel_of_a_statistic"
NETWORKS = "operations/test_properties.py: median_pool and networks"
CORNERS = "kernels/test_corners.py"
CHUNKS, FLIPS = f"{CORNERS}: chunks", f"{CORNERS}: share_a_kernel"
VIEWS = "arguments/test_views.py: bits and walk"
POSTPONING = "runtime/test_postponing.py: trying_sizes"
PACKED = "kernels/test_packed.py: random_filters"
HISTOGRAMS, VOTES = "kernels/test_histograms.py: random_boxes", "kernels/test_votes.py: random"
BITWISE, FRONTS = "kernels/test_bitwise.py: bitwise", "ndimage/test_front.py: front"
VARIANCES = "operations/test_variance.py: last_bits or squares_leave"
FAULTS = {
    "a strip that ends one past its row is not trimmed": Fault(
        "cpu", "variant.tile.span > length)", "variant.tile.span > length + 1)", WALKS
    ),
    "a gradient gathers from the next row's windows": Fault(
        "cpu", "np.where(inside, part, 0) for", "part for", WALKS
    ),
    "a load reads one element past its array": Fault(
        "cpu", "size - count + 1 -", "size - count + 2 -", WALKS
    ),
    "a NaN is lost if it comes first": Fault(
        "cpu", "np.where(a == a, np", "np.where(b == b, np", "test_known_faults"
    ),
    "a ring keeps its old sums": Fault(
        "cpu",
        "store_sums(job, cell, place) clear_flag(job, place) clear_sums(job, place)",
        "store_sums(job, cell, place); clear_flag(job, place)",
        SCATTERS,
    ),
    "threads share a ring": Fault(
        "cpu", "_rings(band, depth, first * chunk)", "band * 0", f"{SCATTERS} or bits"
    ),
    "threads share their scratch memory": Fault(
        "cpu", "(band * pitch)", "(0 * pitch)", f"{SLABS} or bits"
    ),
    "the NaN of an earlier slab is forgotten": Fault(
        "cpu", "careful |= needs_care", "careful = needs_care", MORPHOLOGY
    ),
    "a row reuses the totals of other windows": Fault(
        "cpu", "rows != gathered:", "rows[1] != gathered[1]:", SEGMENTED
    ),
    "an index of -1 frees a cell that is taken": Fault(
        "cpu", "taken | named.astype(_MARKS)", "named.astype(_MARKS)", MOVES
    ),
    "an offset in the padding adds to a weight": Fault(
        "cpu", "(whole or on_a_cell(job, spot, step, offset))", "True", MORPHOLOGY
    ),
    "a register with one cell of padding is not masked": Fault(
        "cpu", "kind.strands + 1, 0)", "kind.strands + 2, 0)", MOVES
    ),
    "a scan of planes takes ignored columns for cells": Fault(
        "cpu", "choose(columns.holds_data, state,", "choose(True, state,", "several_tiles"
    ),
    "no barrier between the steps of a program": Fault(
        "cuda", "cuda.syncthreads()", "pass", SLABS, within="run_tiles"
    ),
    "no barrier before a block's next windows": Fault(
        "cuda", "if block < blocks:", "if block < 0:", SEGMENTED
    ),
    "a tie between layers goes to the later cell": Fault(
        "cuda", "variant.baked.depth.taps == 1", "True", f"ties or ({MAXIMA})"
    ),
    "a shifted strip takes the next row's first column": Fault(
        "cuda", "cell < job.grid.width", "cell <= job.grid.width", f"small_elements or {WALKS}"
    ),
    "the group after a row keeps its order": Fault(
        "cuda", "job.extras.borders[2].cells)", "job.grid.width.cells)", "small_elements"
    ),
    "the grid does not stride": Fault(
        "cuda",
        "number += cuda.gridsize(1)",
        "number = tiles",
        "test_known_faults",
        within="backward_kernel",
    ),
    "a scatter's result is not cleared": Fault(
        "cuda", "own.cells * size, device", "own.cells * size - 4, device", SCATTERS
    ),
    "a window in the first row looks above it": Fault(
        "cuda", "(chain.earlier > 0)", "(chain.earlier >= 0)", SCATTERS
    ),
    "a bin passes its gradient one cell too far": Fault(
        "cuda", "(tap < axis.taps)", "(tap <= axis.taps)", SEGMENTED
    ),
    "an index one too high is used": Fault(
        "cuda", "(index < sizes.limit)", "(index <= sizes.limit)", MOVES
    ),
    "the last chunks of a weight's sum are dropped": Fault(
        "cuda", "while chunks > _FAN_IN:", "while chunks > 2 * _FAN_IN:", "many_windows"
    ),
    "a copy shifts an index of -1": Fault(
        "cuda",
        "np.where(values < 0, values, values + rest[0])",
        "values + rest[0]",
        "does_nothing",
    ),
    "a scan takes ignored padding for a cell": Fault(
        None, "choose(holds_data, state,", "choose(position >= -1, state,", "scans"
    ),
    "a slower axis of a scan shows a cell in place of cval": Fault(
        None, "item.holds_cval | border", "border", "stages_of_a_scan"
    ),
    "a block takes a chunk too many": Fault(
        "cuda", "(shared + 1) * block", "shared * block", "from_chunks"
    ),
    "a piece that is shown several times loses one of them": Fault(
        None, "if times & 1:", "if times & 2:", "segmented and borders"
    ),
    "a range that wraps around holds a window twice": Fault(
        None, "np.minimum(stop, first + axis.windows)", "stop", "segmented and borders"
    ),
    "the copy of a cell passes it no gradient": Fault(
        None, "if outer_turn != 0 or middle_turn != 0:", "if outer_turn != 0:", "stencils"
    ),
    "the last cell that a mirror shows has no copy": Fault(
        None, 'max(before, after) + (span.mode == "mirror")', "max(before, after)", "test_borders"
    ),
    "a baked row keeps one copy's share for each tap": Fault(
        None, "if turn not in terms[result]", "", "read_a_border"
    ),
    "an even window is taken for its own mirror image": Fault(
        None, "self.before == self.after and symmetric", "symmetric", "shares_that_take"
    ),
    "absent inputs move a rank one past the middle": Fault(
        None, "seen < wanted", "seen <= wanted", "median_pool and networks"
    ),
    "a later value wins a tie": Fault(
        None, "votes > self.votes, key", "votes >= self.votes, key", "labels_stay_exact"
    ),
    "a sliding window forgets the NaN that leave": Fault(
        "cpu", "numbers += change(leaving, entering, nans)", "pass", "nan_its_windows"
    ),
    "a track counts a cell at its cursor as below it": Fault(
        "cuda", "(rank < 2 * first", "(rank <= 2 * first", "kernel_of_a_statistic"
    ),
    "a weight of 0 lets NaN through": Fault(
        None, "either(weights[tap] != 0,", "either(weights[tap] != np.inf,", "kernel_for_lines"
    ),
    "a run replaces sums that its neighbour has yet to read": Fault(
        "cuda",
        "at, run) cuda.syncthreads() if at < tile.runs: keep_run",
        "at, run)\n                        keep_run",
        "kernel_for_lines",
    ),
    "a ring keeps the rows of the last plane": Fault(
        "cpu", "or tile.sheet != sheet", "", "kernel_for_lines"
    ),
    "a strip takes both bounds from one lane": Fault(
        "cpu",
        "return row - reach + below, row + reach - above",
        "return row - reach + below, row - reach + below",
        "kernel_for_distances",
    ),
    "the later of two equally near sites wins": Fault(
        "cuda",
        "np.where(total < least, steps[turn], chosen) if",
        "np.where(total <= least, steps[turn], chosen) if",
        "test_distances",
    ),
    "positions in the padding overflow 32 bits": Fault(
        None, "size) + overshoot + products", "size)", "extreme_calls"
    ),
    "a network counts its first spare input": Fault(
        "cpu", "(bench.layout.taps <= tap)", "(bench.layout.taps < tap)", NETWORKS
    ),
    "a rim starts one window before its far end": Fault(
        "cuda", "step < self.gap_after", "step <= self.gap_after", STATISTICS
    ),
    "a rim's block takes the first window of the next": Fault(
        "cuda", "item < block.first_item", "item <= block.first_item", STATISTICS
    ),
    "a search keeps its last chunk for all of its cells": Fault(
        "cpu",
        "part.stop - part.first <= bench.shares.chunk",
        "True",
        CHUNKS,
    ),
    "a search in lanes counts taps beyond its window": Fault(
        "cpu", "done + _TOGETHER <= bench.layout.taps", "done < bench.layout.taps", STATISTICS
    ),
    "a team keeps its last chunk for all of its cells": Fault(
        "cuda", "shares.chunks == 1", "True", CHUNKS
    ),
    "two variances merge without their cross term": Fault(
        None, "step * (b[1] + moved)", "step * moved", "operations/test_variance.py: one_pass"
    ),
    "a ball erodes from padding that is true": Fault(
        None, "self.cval == largest", "self.cval", "operations/test_distances.py: a_ball_gives"
    ),
    "a broadcast where repeats single elements": Fault(
        None,
        "whole * stretch.divisor.astype(position.dtype)",
        "whole",
        "operations/test_stencils.py: where_is_the_full_one and walk",
    ),
    "ndimage centres an even window on its left": Fault(
        None,
        "length // 2 + operator",
        "(length - 1) // 2 + operator",
        "ndimage/test_module.py: differences",
    ),
    "a view that is upside down starts at its lowest row": Fault(
        None, "-sum(min(one, 0) for one in reaches)", "0", VIEWS
    ),
    "a mirrored row is read in place": Fault(
        None, "pitches[3] != 1", "abs(pitches[3]) != 1", VIEWS
    ),
    "a view ends before its last cell": Fault(
        None, "sum(map(abs, reaches)) + 1", "sum(map(abs, reaches))", VIEWS
    ),
    "axes with a gap between them are taken for one": Fault(
        None, "steps[a] != steps[b] * shape[b]", "False", f"{CORNERS}: a_gap"
    ),
    "a view's rows are taken to be aligned": Fault(
        "cuda", "math.gcd(*addresses, *strides)", "math.gcd(*addresses)", f"{CORNERS}: aligned"
    ),
    "the lines of a far view have 32-bit positions": Fault(
        "cuda",
        "beyond = rows * max(max(width.span[:2]) * stage.inner, abs(stage.pitches.row))"
        "size = max(stage.pitches.size, stage.cells, stage.results)",
        "beyond, size = rows * max(width.span[:2]) * stage.inner, max(stage.cells, stage.results)",
        "kernels/test_far_views.py: far_rows and lines",
    ),
    "a postponed call is replayed for ever": Fault(
        None, "if instead: never_replay()", "pass", POSTPONING
    ),
    "a window that comes back never gets its kernel": Fault(
        None, "_passes[kernel] += 1", "_passes[kernel] = 1", POSTPONING
    ),
    "a pass with negative zeros is postponed": Fault(
        "cpu",
        "min(initial=0) == bits.min",
        "min(initial=0) < bits.min",
        "runtime/test_postponing.py: zeros_and_nans",
    ),
    "slabs compare unsigned integers as signed ones": Fault(
        None, '"u": integers.SIGN', '"u": 0', FLIPS
    ),
    "slabs flip all bits of a float for its min": Fault(None, "turn and ranks.SIGN", "turn", FLIPS),
    "slabs take a true bool for its byte": Fault(
        None, "integers.SIGN | integers.BOOL", "integers.SIGN", FLIPS
    ),
    "a histogram's level moves on without losing a column": Fault(
        "cpu",
        "(_column(bench, level, column + taps) - _column(bench, level, column))",
        "_column(bench, level, column + taps)",
        HISTOGRAMS,
    ),
    "a histogram counts absent cells": Fault(
        "cpu", "np.where(mark != 0, _BINS, own)", "own", HISTOGRAMS
    ),
    "the last of equal votes wins": Fault(
        "cpu", "where(votes > most,", "where(votes >= most,", VOTES
    ),
    "absent cells vote": Fault("cpu", "np.where(present, numbers, _NOBODY)", "numbers", VOTES),
    "a bitwise search passes the greatest key": Fault(
        "cpu", "np.minimum(room, bit.astype(dtype))", "bit.astype(dtype)", BITWISE
    ),
    "a bitwise search counts too many taps in a byte": Fault(
        "cpu", "255 * _SUMS", "511 * _SUMS", BITWISE
    ),
    "a front spreads through the element mirrored": Fault(
        None, "(one.padding[0] - at) *", "(at - one.padding[0]) *", FRONTS
    ),
    "a front that outgrows its room loses steps": Fault(
        "cpu", "steps -= taken - int(progress[2])", "steps -= taken", FRONTS
    ),
    "sums of squares are never split": Fault(
        None, "if cells * largest <= 2**26.5:", "if True:", VARIANCES
    ),
    "float64 squares that overflow are not mended": Fault(
        None,
        "if call.overflows(work, arrays):",
        "if call.overflows(work, arrays) and False:",
        VARIANCES,
    ),
    "a small layer keeps the cells beside its rows": Fault(
        "cpu", "choose(inside, cells, padding(job, _LEFT_OUT)))", "cells)", SLABS, "copy_some"
    ),
    "weights repeat after each register": Fault(
        "cpu", "math.lcm(channels.tile, machine.lanes)", "machine.lanes", f"{SLABS} or {MORPHOLOGY}"
    ),
    "a packed bool of 128 is false": Fault("cuda", "0x7F7F7F7F | word)", "0x7F7F7F7F)", PACKED),
    "a packed thread at a row's end is taken to be inside": Fault(
        "cuda", "// group - variant.words", "// group - variant.words + 1", PACKED
    ),
    "a packed band stores the row before its first": Fault(
        "cuda", "(row >= 0) & (row < band.rows)", "(row >= -1) & (row < band.rows)", PACKED
    ),
}


def _sources(backend):
    for path in sorted((ROOT / "numbapool").rglob("*.py")):
        package = path.relative_to(ROOT).parts[1]
        if backend == (package if package in ("cpu", "cuda") else None):
            yield path.relative_to(ROOT), path.read_text()


def _is_within(name, source, position):
    line = source.count("\n", 0, position) + 1
    return any(
        isinstance(node, ast.FunctionDef)
        and node.name == name
        and node.lineno <= line <= node.end_lineno
        for node in ast.walk(ast.parse(source))
    )


def planted(fault):
    """Return the file that a fault belongs in, and its source with the fault."""
    pattern = r"\s*".join(map(re.escape, re.findall(r"\w+|\S", fault.right)))
    places = [
        (path, source[: match.start()] + fault.wrong + source[match.end() :])
        for path, source in _sources(fault.backend)
        for match in re.finditer(pattern, source)
        if not fault.within or _is_within(fault.within, source, match.start())
    ]
    assert len(places) == 1, f"{fault} fits {[str(path) for path, _ in places]}"
    return places[0]


def test_every_fault_still_fits_the_source():
    for fault in FAULTS.values():
        path, source = planted(fault)
        compile(source, path, "exec")


def first_failure(folder, *selection):
    """Return the first test that fails or crashes its worker, if any does."""
    # With a GPU hidden, the scripts that tests start do as they would in CI.
    settings = {"NUMBA_ENABLE_CUDASIM": "1", "CUDA_VISIBLE_DEVICES": "", "NUMBA_NUM_THREADS": "4"}
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-xq", "-n1", "--tb=no", "-m", "not large", *selection],
        cwd=folder,
        env=os.environ | settings,
        capture_output=True,
        text=True,
    )
    failed = re.search(r"^FAILED (.*?)( - .*)?$", done.stdout, re.MULTILINE)
    assert failed or done.returncode == 0, done.stdout + done.stderr
    return failed and failed[1]


@pytest.mark.stress
@pytest.mark.parametrize("name", FAULTS)
def test_the_tests_notice(name, tmp_path):
    fault = FAULTS[name]
    copy_to(tmp_path, "numbapool", "tests", "docs", "pyproject.toml", "README.md")
    path, source = planted(fault)
    (tmp_path / path).write_text(source)
    other = "cpu" if fault.backend == "cuda" else "cuda"
    file, _, words = fault.tests.rpartition(": ")
    failed = first_failure(tmp_path, f"tests/{file}", "-k", f"({words}) and not {other}")
    assert failed
    print(failed)
    assert not first_failure(ROOT, failed), "it fails without the fault too"
