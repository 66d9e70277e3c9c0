"""Compressed files, and zip archives that hold one data file."""

import bz2
import gzip
import io
import lzma
import re
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Any, cast

from hushtab import limits
from hushtab.errors import DataError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

SUFFIXES = (".gz", ".gzip", ".bgz", ".bz2", ".xz", ".zst", ".zstd", ".zip")

_FIRST_BYTES = {
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh[1-9]1AY",
    "xz": rb"\xfd7zXZ\x00",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
    "zip": rb"PK\x03\x04",
}
_DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "bz2": bz2.BZ2Decompressor,
    "xz": lambda: lzma.LZMADecompressor(lzma.FORMAT_XZ),
    "zstd": zstd.ZstdDecompressor,
}
_CHUNK = 1 << 16
_ZIP_END = b"PK\x05\x06"
_ZIP_END_BYTES = 22
_WORKBOOK_PARTS = {"[Content_Types].xml", "META-INF/manifest.xml", "mimetype"}
NOT_DATA = re.compile(
    r"(read.?me|licen[cs]e|code.?book|citation|changelog)\b.*|thumbs\.db|desktop\.ini"
    r"|.*\.(pdf|docx?|rtf|md|html?|xml|png|jpe?g|do|sps|sas|r|py|cbk|sas7bcat)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Container:
    """A file, and how it is packed: `kind` is None if it is not. A zip has a `member`."""

    path: Path
    kind: str | None = None
    member: str | None = None

    @property
    def inner_name(self) -> PurePosixPath:
        """Give the name that the file would have, unpacked."""
        name = PurePosixPath(self.member or self.path.name)
        return name.with_suffix("") if name.suffix.lower() in SUFFIXES else name

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Stream the unpacked bytes."""
        with self.path.open("rb") as packed:
            if self.kind is None:
                yield packed
                return
            with self._sound(), self._unpacking(packed, self.kind) as file:
                yield file

    def _unpacking(self, packed: IO[bytes], kind: str) -> IO[bytes]:
        if self.member is not None:
            return zipfile.ZipFile(packed).open(self.member)
        if kind == "gzip":
            return cast(IO[bytes], gzip.GzipFile(fileobj=packed))
        return io.BufferedReader(_Streams(packed, _DECOMPRESSORS[kind]), _CHUNK)

    @contextmanager
    def unpacked(self) -> Iterator[Path]:
        """Give a plain file, for a reader that must seek. Only this user can read the copy."""
        if self.kind is None:
            yield self.path
            return
        with tempfile.TemporaryDirectory(prefix="hushtab-") as folder:
            copy = Path(folder) / f"data{self.inner_name.suffix[:20]}"
            with self.open() as source, copy.open("wb") as target:
                while chunk := source.read(1 << 20):
                    target.write(chunk)
                    self.require_modest(target.tell())
            try:
                yield copy
            except DataError as error:
                raise DataError(str(error).replace(str(copy), str(self.path))) from None

    def require_modest(self, unpacked_bytes: int) -> None:
        """Refuse a file that unpacks to far more than any real data would."""
        is_large = unpacked_bytes > limits.FREE_EXPANSION
        if is_large and unpacked_bytes > limits.EXPANSION * self.path.stat().st_size:
            raise DataError(
                f"{self.path} unpacks to over {limits.EXPANSION} times its size, which is the "
                "limit. If you trust it, unpack it yourself."
            )

    @contextmanager
    def _sound(self) -> Iterator[None]:
        damage = (EOFError, OSError, zstd.ZstdError, lzma.LZMAError, zipfile.BadZipFile, zlib.error)
        try:
            yield
        except damage as error:
            raise DataError(
                f"{self.path} is a damaged {self.kind} file ({error}). Copy it again."
            ) from None
        except NotImplementedError as error:
            raise DataError(f"{self.path} cannot be unpacked ({error}). Unpack it first.") from None


class _Streams(io.RawIOBase):
    """Compressed streams, one after another, with any zeros that pad them.

    Python's own readers take bytes that start no stream for the end of the file, and say nothing.
    """

    def __init__(self, packed: IO[bytes], new_decompressor: Callable[[], Any]) -> None:
        self._packed = packed
        self._new_decompressor = new_decompressor
        self._decompressor = new_decompressor()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        unpacked = b""
        while not unpacked:
            chunk = b""
            if self._decompressor.eof:
                chunk = self._decompressor.unused_data
                while not (chunk := chunk.lstrip(b"\0")):
                    if not (chunk := self._packed.read(_CHUNK)):
                        return 0
                self._decompressor = self._new_decompressor()
            elif self._decompressor.needs_input and not (chunk := self._packed.read(_CHUNK)):
                raise EOFError("it ends within a stream")
            unpacked = self._decompressor.decompress(chunk, len(buffer))
        buffer[: len(unpacked)] = unpacked
        return len(unpacked)


def container_of(path: Path, has_header: bool) -> Container:
    """Find how a file is compressed, from its first bytes.

    A file with no header starts with someone's record, so it is checked only if its name says that
    it is compressed.
    """
    if not has_header and path.suffix.lower() not in SUFFIXES:
        return Container(path)
    with path.open("rb") as file:
        start = file.read(8)
    kind = next((kind for kind, mark in _FIRST_BYTES.items() if re.match(mark, start)), None)
    return _zip(path) if kind == "zip" else Container(path, kind)


def _zip(path: Path) -> Container:
    """Choose the one data file of an archive. A workbook is a zip too, but no container."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            comment = archive.comment
    except (zipfile.BadZipFile, NotImplementedError) as error:
        raise DataError(
            f"{path} is a damaged zip archive or workbook ({error}). Copy it again."
        ) from None
    if any(member.filename in _WORKBOOK_PARTS for member in members):
        Container(path).require_modest(sum(member.file_size for member in members))
        return Container(path)
    if members and not _is_one_archive(path, members, comment):
        raise DataError(
            f"{path} has bytes outside its zip archive, which may be rows. If files were joined "
            "to make it, give them separately."
        )
    seen = [member for member in members if not member.is_dir() and not _is_hidden(member.filename)]
    data = [
        member for member in seen if not NOT_DATA.fullmatch(PurePosixPath(member.filename).name)
    ]
    data = data or seen
    if len(data) != 1:
        listed = "".join(f", {member.filename!r}" for member in data[:5])
        raise DataError(
            f"{path} holds {len(data):,} data files{listed}. A zip must hold just one: unpack it, "
            "and name the files to read."
        )
    if data[0].flag_bits & 1:
        raise DataError(f"{path} has a password. Unpack it first.")
    container = Container(path, "zip", data[0].filename)
    container.require_modest(data[0].file_size)  # the library never gives more than is declared
    return container


def _is_one_archive(path: Path, members: list[zipfile.ZipInfo], comment: bytes) -> bool:
    """Say whether the archive fills its file. `zipfile` passes over bytes before and after it."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 2 * _CHUNK))
        tail = file.read()
    after = tail[tail.rfind(_ZIP_END) + _ZIP_END_BYTES + len(comment) :]
    return min(member.header_offset for member in members) == 0 and not after.strip(b"\0\r\n")


def _is_hidden(member: str) -> bool:
    return any(part.startswith((".", "__MACOSX")) for part in PurePosixPath(member).parts)
