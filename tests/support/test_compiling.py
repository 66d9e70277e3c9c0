import os
import subprocess
import sys

import pytest

JOB = """
import numpy as np
from hushtab.kernel.cells.counting import add_counts
from hushtab.kernel.cells.layout import Layout, padded, plain_axes
from hushtab.support import progress
with progress.shown(lines_when_piped=True), progress.step("Counting"):
    add_counts(np.zeros((1, 5), np.uint8), Layout(plain_axes([2]), padded([[0]])), np.zeros(2, int))
"""


@pytest.mark.slow
def test_only_the_first_run_says_that_it_is_compiling(tmp_path):
    settings = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    first, second = (
        subprocess.run(
            [sys.executable, "-c", JOB], env=settings, capture_output=True, text=True, check=True
        ).stderr
        for _ in range(2)
    )
    assert "Compiling" in first
    assert "Compiling" not in second
