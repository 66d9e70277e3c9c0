import os
import subprocess
import sys

from hushtab.support.atomic import new_file, new_folder

KILLED = """
import os, sys
from hushtab.support.atomic import new_folder
with new_folder(sys.argv[1]) as staging:
    (staging / "part").touch()
    os._exit(1)
"""


def test_a_dead_runs_staging_is_cleared_and_a_live_ones_is_not(tmp_path):
    with new_folder(tmp_path / "live") as live:
        (live / "mine").touch()
        os.utime(live, (0, 0))
        subprocess.run([sys.executable, "-c", KILLED, tmp_path / "dead"], check=False)
        assert list(tmp_path.rglob("part"))
        with new_file(tmp_path / "next"):
            pass
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["live", "mine", "next"]


def test_with_no_lock_only_an_old_staging_folder_is_cleared(tmp_path):
    old, new, users = (tmp_path / f".hushtab-{end}" for end in ("a" * 32, "b" * 32, "notes"))
    for folder in (old, new, users):
        folder.mkdir()
    for folder in (old, users):
        os.utime(folder, (0, 0))
    with new_folder(tmp_path / "out"):
        pass
    assert set(tmp_path.iterdir()) == {new, users, tmp_path / "out"}
