"""Paths written as URLs. hushtab reads files on this machine, and fetches none."""

import re
from urllib.parse import urlsplit

from hushtab.errors import DataError

# One slash is enough, because `pathlib` makes s3:/bucket of s3://bucket.
_REMOTE = re.compile(
    r"(s3[an]?|r2|gc?s|az|azure|adl|abfss?|wasbs?|oss|oci|cos|(web)?hdfs|viewfs|dbfs|hf|https?"
    r"|s?ftps?|ssh|scp|smb|nfs|(web)?davs?):/",
    re.IGNORECASE,
)


def local_path(location: str) -> str:
    """Turn a file:// URL into its path, and refuse a remote file. Other text is unchanged."""
    if remote := _REMOTE.match(location):
        raise _not_local(f"at a {remote[1]}:// address")  # the rest may hold a token
    if not location.lower().startswith("file:/"):
        return location
    from urllib.request import url2pathname

    url = urlsplit(re.sub(r"[?#\[\]]", lambda mark: f"%{ord(mark[0]):X}", location))
    if url.netloc.lower() not in ("", "localhost") or url.path.startswith("//"):
        raise _not_local("at a file:// address that names a host (a local one starts file:///)")
    return url2pathname(url.path)


def _not_local(where: str) -> DataError:
    return DataError(
        f"The data is {where}, and hushtab reads only local files. Download or mount it and give "
        "its path, or load it in Python and pass the frame."
    )
