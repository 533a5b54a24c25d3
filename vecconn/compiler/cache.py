"""Compiled code on disk, under keys that cover all that it depends on."""

import contextlib
import functools
import hashlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import llvmlite
import numpy as np
import platformdirs

from vecconn.compiler.native.machine import processor
from vecconn.core.archive import replacing

_DIGEST = 32
# Each edit of a class adds a kernel. Beyond this many, those used longest ago are deleted.
MOST_KERNELS = 500
# What an env's kernel is made of. Any other code that it reaches is read as a user's is.
COMPILER_FOLDERS = ("compiler", "core", "environment")


def directory() -> Path:
    return Path(os.environ.get("VECCONN_CACHE_DIR") or platformdirs.user_cache_dir("vecconn"))


@functools.cache
def _toolchain(folders: tuple[str, ...]) -> str:
    package, digest = Path(__file__).parent.parent, hashlib.sha256()
    for path in sorted(path for folder in folders for path in (package / folder).rglob("*.py")):
        digest.update(path.read_bytes())
    versions = sys.version, llvmlite.__version__, np.__version__
    return repr((digest.hexdigest(), versions, processor()))


def family_of(key: str, folders: tuple[str, ...] = COMPILER_FOLDERS) -> str:
    """The first half of an entry's name. It covers the sources in these folders of the package."""
    return hashlib.sha256((_toolchain(folders) + key).encode()).hexdigest()[:16]


def entries(family: str) -> Iterator[tuple[Path, bytes]]:
    """The sound entries of a family, the one used last first."""
    with contextlib.suppress(OSError):
        folder = directory()
        paths = [folder / name for name in os.listdir(folder) if name.startswith(family)]
        for path in sorted(paths, key=os.path.getmtime, reverse=True):
            stored = path.read_bytes()
            if hashlib.sha256(stored[_DIGEST:]).digest() == stored[:_DIGEST]:
                yield path, stored[_DIGEST:]


def note_use(path: Path) -> None:
    with contextlib.suppress(OSError):
        os.utime(path)


def load(family: str) -> bytes | None:
    """For a family that has one entry."""
    for path, data in entries(family):
        note_use(path)
        return data
    return None


def save(family: str, data: bytes, member: str = "0" * 16) -> None:
    """With nowhere to write, each process compiles for itself."""
    with contextlib.suppress(OSError):
        folder = directory()
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        with replacing(folder / f"{family}{member[:16]}.kernel") as file:
            file.write(hashlib.sha256(data).digest() + data)
        stored = sorted(folder.glob("[0-9a-f]" * 32 + ".kernel"), key=os.path.getmtime)
        for old in stored[:-MOST_KERNELS]:
            old.unlink(missing_ok=True)
