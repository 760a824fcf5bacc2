"""The ordinary tests fail if a plausible fault is planted in a kernel. CUDA's are simulated."""

import os
import re
import subprocess
import sys
from typing import NamedTuple

import pytest

from tests.helpers.processes import ROOT, copy_to


class Fault(NamedTuple):
    path: str
    right: str
    wrong: str
    #: Words that choose the tests to run, as for `pytest -k`.
    tests: str


WALKS, SLABS = "kind_of_walk", "kind_of_slab_kernel"
BINS, MOVES = (
    "kind_of_segmented_kernel or test_adaptive",
    "kind_of_move or test_unpool or test_rearrange",
)
MORPHOLOGY, SCATTERS = "test_morphology", "scatter or kind_of_slab_kernel or test_max_and_min"
FAULTS = {
    "a strip that ends one past its row is not trimmed": Fault(
        "cpu/bands.py", "variant.tile.span > length)", "variant.tile.span > length + 1)", WALKS
    ),
    "a gradient gathers from the next row's windows": Fault(
        "cpu/backward.py", "np.where(inside, part, 0) for", "part for", WALKS
    ),
    "a load reads one element past its array": Fault(
        "cpu/memory.py", "size - count + 1 -", "size - count + 2 -", WALKS
    ),
    "a NaN is lost if it comes first": Fault(
        "cpu/emitters.py", "np.where(a == a, np", "np.where(b == b, np", "test_known_faults"
    ),
    "a ring keeps its old sums": Fault(
        "cpu/scatter.py",
        "                    clear_sums(job, place)\n                else",
        "                else",
        SCATTERS,
    ),
    "threads share a ring": Fault(
        "cpu/scatter.py", "_rings(band, depth, first * chunk)", "band * 0", f"{SCATTERS} or bits"
    ),
    "threads share a slab": Fault(
        "cpu/slabs.py", "band * scratch_cells)", "0 * scratch_cells)", f"{SLABS} or bits"
    ),
    "the NaN of an earlier slab is forgotten": Fault(
        "cpu/slabs.py", "careful |= needs_care", "careful = needs_care", MORPHOLOGY
    ),
    "a row reuses the totals of other windows": Fault(
        "cpu/bin_gradients.py", "rows != gathered:", "rows[1] != gathered[1]:", BINS
    ),
    "an index of -1 frees a cell that is taken": Fault(
        "cpu/unpool.py", "taken | named.astype(_MARKS)", "named.astype(_MARKS)", MOVES
    ),
    "an offset in the padding adds to a weight": Fault(
        "cpu/tally.py", "(whole or on_a_cell(job, spot, step, offset))", "True", MORPHOLOGY
    ),
    "a register with one cell of padding is not masked": Fault(
        "cpu/moves.py", "kind.strands + 1, 0)", "kind.strands + 2, 0)", MOVES
    ),
    "no barrier between the steps of a program": Fault(
        "cuda/slabs.py", "                cuda.syncthreads()\n", "", SLABS
    ),
    "no barrier before a block's next bins": Fault(
        "cuda/bins.py", "if block < blocks:", "if block < 0:", BINS
    ),
    "a tie between layers goes to the later cell": Fault(
        "cuda/forward.py", "variant.baked.depth.taps == 1", "True", "ties or test_max_and_min"
    ),
    "a shifted strip takes the next row's first column": Fault(
        "cuda/strips.py", "cell < shape[3])", "cell <= shape[3])", f"small_elements or {WALKS}"
    ),
    "the grid does not stride": Fault(
        "cuda/backward.py", "number += cuda.gridsize(1)", "number = tiles", "test_known_faults"
    ),
    "a scatter's result is not cleared": Fault(
        "cuda/scatter.py", "clear(addresses[3], size,", "clear(addresses[3], size - 4,", SCATTERS
    ),
    "a window in the first row looks above it": Fault(
        "cuda/scatter.py", "(chain.earlier > 0)", "(chain.earlier >= 0)", SCATTERS
    ),
    "a bin passes its gradient one cell too far": Fault(
        "cuda/bin_gradients.py", "(tap < axis.taps)", "(tap <= axis.taps)", BINS
    ),
    "an index one too high is used": Fault(
        "cuda/unpool.py", "(index < sizes.limit)", "(index <= sizes.limit)", MOVES
    ),
    "the last chunks of a weight's sum are dropped": Fault(
        "cuda/tally.py", "while chunks > _FAN_IN:", "while chunks > 2 * _FAN_IN:", "many_windows"
    ),
    "a copy shifts an index of -1": Fault(
        "cuda/moves.py",
        "np.where(values < 0, values, values + rest[0])",
        "values + rest[0]",
        "does_nothing",
    ),
    "positions in the padding overflow 32 bits": Fault(
        "_variant.py", "pitch + overshoot + products <", "pitch <", "extreme_calls"
    ),
}


def planted(fault):
    source = (ROOT / "numbapool" / fault.path).read_text()
    assert source.count(fault.right) == 1, fault
    return source.replace(fault.right, fault.wrong)


def test_every_fault_still_fits_the_source():
    for fault in FAULTS.values():
        compile(planted(fault), fault.path, "exec")


def first_failure(folder, *selection):
    """Return the first test that fails or crashes its worker, if any does."""
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-xq", "-n1", "--tb=no", "-m", "not large", *selection],
        cwd=folder,
        env=os.environ | {"NUMBA_ENABLE_CUDASIM": "1", "NUMBA_NUM_THREADS": "4"},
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
    (tmp_path / "numbapool" / fault.path).write_text(planted(fault))
    other = "cpu" if fault.path.startswith("cuda") else "cuda"
    failed = first_failure(tmp_path, "-k", f"({fault.tests}) and not {other}")
    assert failed
    assert not first_failure(ROOT, failed), "it fails without the fault too"
