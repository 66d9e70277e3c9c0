"""A command that cannot write its file gives one error, and leaves nothing behind."""

import subprocess
import sys

import pandas as pd
import pytest

import hushtab

resource = pytest.importorskip("resource")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    keys = {"columns": {"a": {"min": 0, "max": 50}}, "tables": [{"by": ["a"]}]}
    spec = hushtab.Spec.from_dict({"privacy": {"rho": 0.5}, **keys})
    path = tmp_path_factory.mktemp("full") / "out"
    hushtab.release(spec, pd.DataFrame({"a": [*range(51)] * 100})).save(path)
    return path


@pytest.mark.parametrize(
    "command",
    [
        "excel RELEASE --out a.xlsx",
        "synth RELEASE --out a.parquet",
        "synth RELEASE --out a.sav",
        "ledger create books --rho 1",
    ],
)
@pytest.mark.slow
def test_one_error_and_no_file(command, folder, tmp_path):
    words = [str(folder) if word == "RELEASE" else word for word in command.split()]
    done = subprocess.run(
        [sys.executable, "-B", "-m", "hushtab", *words],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=False,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
    )
    assert "Traceback" not in done.stderr
    assert done.returncode == 2
    assert done.stderr.count("Error: Cannot write") == 1
    assert not list(tmp_path.iterdir())
