"""Shared memory and semaphores that have no name, so that a killed parent leaves nothing behind."""

import mmap
import os
import shutil
import sys
import tempfile
import uuid
from multiprocessing import reduction, util
from typing import Any

from vecconn.core import memory

# Elsewhere a deleted temporary file does as well: its pages are shared through the page cache.
DIRECTORY = "/dev/shm" if os.path.isdir("/dev/shm") else tempfile.gettempdir()


class SharedBlock:
    """Zeroed memory that can be sent to a running process. It lasts as long as any view of it."""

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
        self._file.truncate(size)
        if hasattr(os, "posix_fallocate"):  # Claim the pages now, or a later write could be fatal.
            os.posix_fallocate(self._file.fileno(), 0, size)
        self.buffer = mmap.mmap(self._file.fileno(), size)

    def send(self, connection: Any, process_id: int) -> None:
        if sys.platform == "win32":
            connection.send(self._tag)
        else:
            reduction.send_handle(connection, self._file.fileno(), process_id)

    def close(self) -> None:
        if sys.platform != "win32":
            self._file.close()


def receive_block(connection: Any, size: int) -> mmap.mmap:
    if sys.platform == "win32":
        return mmap.mmap(-1, size, connection.recv())
    with open(reduction.recv_handle(connection), "r+b") as file:
        return mmap.mmap(file.fileno(), size)


def unname(semaphore: Any) -> None:
    """Remove a semaphore's name, once the workers have opened it.

    multiprocessing would do so at exit, or with a warning if the parent is killed. It has no public
    way to do it sooner.
    """
    for finalizer in list(util._finalizer_registry.values()):  # type: ignore[attr-defined]
        if semaphore._semlock.name and finalizer._args == (semaphore._semlock.name,):
            finalizer()
