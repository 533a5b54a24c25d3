"""Shared memory and semaphores that have no name, so that a killed parent leaves nothing behind."""

import mmap
import os
import shutil
import sys
import tempfile
import uuid
import weakref
from multiprocessing import reduction, util
from multiprocessing.connection import Connection
from typing import Any

from vecconn.core import memory

# Elsewhere a deleted temporary file does as well: its pages are shared through the page cache.
DIRECTORY = "/dev/shm" if os.path.isdir("/dev/shm") else tempfile.gettempdir()


class SharedBlock:
    """Zeroed memory for other processes. It lasts as long as this object, or any view of it.

    It can be an argument of a new process, or be sent to a running one.
    """

    def __init__(self, size: int) -> None:
        memory.require_memory(size)
        if sys.platform == "win32":
            self._tag = f"vecconn-{uuid.uuid4().hex}"
            self.buffer = mmap.mmap(-1, size, self._tag)
            return
        free = shutil.disk_usage(DIRECTORY).free
        if size > free:
            raise MemoryError(
                f"These envs need {memory.format_size(size)} of shared memory, but {DIRECTORY} has "
                f"{memory.format_size(free)} free. Enlarge it (in Docker, with --shm-size), "
                "or pass shared_memory=False."
            )
        self._file = tempfile.TemporaryFile(dir=DIRECTORY)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._file.truncate(size)
        if hasattr(os, "posix_fallocate"):  # Claim the pages now, or a later write could be fatal.
            os.posix_fallocate(self._file.fileno(), 0, size)
        self.buffer = mmap.mmap(self._file.fileno(), size)

    def __getstate__(self) -> tuple[Any, int]:
        if sys.platform == "win32":
            return self._tag, len(self.buffer)
        return reduction.DupFd(self._file.fileno()), len(self.buffer)

    def __setstate__(self, state: tuple[Any, int]) -> None:
        handle, size = state
        self.buffer = _mapped(handle if sys.platform == "win32" else handle.detach(), size)

    def send(self, connection: Connection, process_id: int) -> None:
        if sys.platform == "win32":
            connection.send(self._tag)
        else:
            reduction.send_handle(connection, self._file.fileno(), process_id)


def receive_block(connection: Connection, size: int) -> mmap.mmap:
    handle = connection.recv() if sys.platform == "win32" else reduction.recv_handle(connection)
    return _mapped(handle, size)


def _mapped(handle: Any, size: int) -> mmap.mmap:
    """From a tag on Windows, and elsewhere from a descriptor, which this closes."""
    if sys.platform == "win32":
        return mmap.mmap(-1, size, handle)
    with open(handle, "r+b") as file:
        return mmap.mmap(file.fileno(), size)


def unname(semaphore: Any) -> None:
    """Remove a semaphore's name, once the workers have opened it.

    multiprocessing would do so at exit, or with a warning if the parent is killed. It has no public
    way to do it sooner.
    """
    for finalizer in list(util._finalizer_registry.values()):  # type: ignore[attr-defined]
        if semaphore._semlock.name and finalizer._args == (semaphore._semlock.name,):
            finalizer()
