"""Writing a folder or file so that it appears whole or not at all, and replaces nothing."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hushtab.errors import HushtabError


@contextmanager
def new_folder(path: str | os.PathLike[str], private: bool = False) -> Iterator[Path]:
    """Yield a hidden folder beside `path`, and rename it to `path` if the block succeeds.

    A `private` one is for its owner's eyes alone, and never goes inside a release.
    """
    target = Path(path).expanduser().resolve()
    staging = target.parent / f".hushtab-{uuid.uuid4().hex}"
    made_parents = [parent for parent in target.parents if not parent.exists()]
    try:
        require_usable(path, private)
        staging.mkdir(0o700 if private else 0o777, parents=True)
        yield staging
        for file in staging.rglob("*"):
            if file.is_file():
                with file.open("rb+") as written:
                    os.fsync(written.fileno())
        _require_free(target, path)
        if target.exists():
            target.rmdir()  # fails, as the rename does, if another writer has filled it since
        staging.rename(target)
    except OSError as error:
        raise HushtabError(
            f"Cannot write {path}: {error.strerror or error}. Choose another folder."
        ) from None
    finally:
        shutil.rmtree(staging, ignore_errors=True)
        for parent in made_parents:
            if parent.is_dir() and not any(parent.iterdir()):
                parent.rmdir()


@contextmanager
def new_file(path: Path) -> Iterator[Path]:
    """The same, for one file."""
    staging = path.parent / f".hushtab-{uuid.uuid4().hex}"
    taken = HushtabError(f"{path} already exists, and is never replaced. Choose a new name.")
    try:
        if os.path.lexists(path):
            raise taken
        staging.touch()
        yield staging
        try:
            os.link(staging, path)  # unlike a rename, this cannot replace a rival's file
        except OSError:
            if os.path.lexists(path):
                raise taken from None
            staging.rename(path)  # a file system with no links
    except OSError as error:
        raise HushtabError(f"Cannot write {path}: {error.strerror or error}.") from None
    finally:
        with suppress(OSError):
            staging.unlink()


def require_usable(path: str | os.PathLike[str], private: bool) -> None:
    target = Path(path).expanduser().resolve()
    _require_free(target, path)
    if private and any((parent / "release.json").exists() for parent in target.parents):
        raise HushtabError(
            f"{path} is inside a release folder, which is meant to be published. Choose a folder "
            "outside it."
        )


def _require_free(target: Path, shown: object) -> None:
    if target.exists() and not (target.is_dir() and not any(target.iterdir())):
        raise HushtabError(
            f"{shown} already exists, and hushtab never replaces anything. Choose a new folder."
        )
    if target == Path.cwd() or target.is_mount():
        raise HushtabError(f"{shown} cannot be renamed into place. Name a new folder inside it.")
