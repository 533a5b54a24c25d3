"""Versioned files of arrays and JSON. They hold no pickle and are replaced atomically."""

import json
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import IO, Any

import numpy as np

FilePath = str | os.PathLike[str]
_HEADER = "header.json"
# Windows cannot replace a file that any program has open, so a reader is waited for.
_PATIENCE_SECONDS, _RETRY_SECONDS = 3.0, 0.02


class FileInUseError(PermissionError):
    """A file could not be replaced. What was to replace it has been kept beside it."""


def _replace(source: str, path: FilePath) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            os.replace(source, path)
            return
        except PermissionError as error:
            if time.monotonic() > deadline:
                os.replace(source, beside := _beside(path))
                raise FileInUseError(
                    f"{path} cannot be replaced; another program may have it open. The new "
                    f"version is {beside}. Close that program, and rename it."
                ) from error
        time.sleep(_RETRY_SECONDS)


def _beside(path: FilePath) -> str:
    stem, suffix = os.path.splitext(path)
    return f"{stem}.new{suffix}"


@contextmanager
def replacing(path: FilePath) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once it is written whole."""
    partial = os.path.join(os.path.dirname(path), f".{os.urandom(16).hex()}.partial")
    try:
        with open(partial, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        _replace(partial, path)
    finally:
        with suppress(FileNotFoundError):
            os.remove(partial)


def write(
    path: FilePath, kind: str, version: int, header: dict[str, Any], arrays: Mapping[str, Any]
) -> None:
    text = json.dumps({"format": f"vecconn {kind}", "version": version, **header})
    with replacing(path) as file:
        entries = {_HEADER: np.frombuffer(text.encode(), np.uint8), **arrays}
        np.savez(file, allow_pickle=False, **entries)


def read(path: FilePath, kind: str, version: int) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    import zipfile

    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as entries:
                arrays = dict(entries)
            header = json.loads(arrays.pop(_HEADER).tobytes())
            found, written = header.pop("format"), int(header.pop("version"))
        except (zipfile.BadZipFile, ValueError, KeyError, EOFError, OSError, RuntimeError) as error:
            raise ValueError(
                f"{path} is damaged or is not a vecconn {kind} ({error}). Use another copy of it."
            ) from None
    if found != f"vecconn {kind}":
        raise ValueError(f"{path} is a {found}, not a vecconn {kind}.")
    if written > version:
        raise ValueError(
            f"{path} has format version {written}, from a newer vecconn; this one reads up to "
            f"version {version}. Upgrade vecconn."
        )
    return header, arrays


def flatten(sections: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """Several sets of arrays as one, named `section/name`."""
    return {
        f"{title}/{name}": a for title, arrays in sections.items() for name, a in arrays.items()
    }


def section(arrays: Mapping[str, Any], title: str) -> dict[str, Any]:
    """One of the sets that `flatten` joined."""
    prefix = f"{title}/"
    return {name.removeprefix(prefix): a for name, a in arrays.items() if name.startswith(prefix)}
