"""hushtab must run where it can write only to its output and the temporary folder."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import hushtab

SCRIPT = """
import importlib, pkgutil
import hushtab
from hushtab import audit

for module in pkgutil.walk_packages(hushtab.__path__, "hushtab."):
    if not module.name.endswith(("__main__", "spark")):
        importlib.import_module(module.name)
spec = hushtab.Spec.from_dict({
    "privacy": {"rho": 1e6},
    "columns": {"sex": {"values": ["F", "M"]}},
    "tables": [{"by": ["sex"]}],
})
out = hushtab.release(spec, "people.csv", "optimal")  # DuckDB and Numba
out.save("release")
audit.Risk([1, 2], [1, 2]).save("audit")  # Matplotlib
print(hushtab.__file__, *out.counts("sex").round(), sep="\\n")
"""


@pytest.mark.slow
def test_a_release_and_an_audit_need_no_writable_install_or_home(tmp_path):
    """A file stands where each cache folder would go, which stops root too."""
    package = tmp_path / "site/hushtab"
    shutil.copytree(
        Path(hushtab.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__")
    )
    for module in list(package.rglob("*.py")):
        (module.parent / "__pycache__").touch()
    (tmp_path / "home").touch()
    (tmp_path / "people.csv").write_text("sex\nF\nF\nM\n")
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("XDG_", "NUMBA_", "MPL"))
    }
    environment |= {"HOME": str(tmp_path / "home"), "PYTHONPATH": str(package.parent)}
    run = subprocess.run(
        [sys.executable, "-c", SCRIPT],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert run.stdout.splitlines() == [str(package / "__init__.py"), "2.0", "1.0"], run.stderr
    assert (tmp_path / "audit/audit.html").exists()
