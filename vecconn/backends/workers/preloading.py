"""Lets forks inherit the import of an env's package, which is most of their start-up and memory.

Only a factory knows what it imports, and it runs in the workers. So the first worker names the
package as it begins to import it, and the parent imports it too before it forks the others.
"""

import contextlib
import importlib
import os
import sys
import time
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

from vecconn.backends.workers.channel import IMPORTING

# Only environment variables, such as MUJOCO_GL, affect how these load. A factory may prepare any
# other package's import in ways that cannot be seen.
_PACKAGES = [
    f"gymnasium.envs.{name}" for name in ("box2d", "classic_control", "mujoco", "toy_text")
]
_WAIT_SECONDS = 0.1


@contextlib.contextmanager
def announcing(words: memoryview) -> Iterator[None]:
    """In a worker, while its factories run."""
    variables = dict(os.environ)

    def find_spec(name: str, *_: Any) -> None:
        if name in _PACKAGES and dict(os.environ) == variables:
            words[IMPORTING] = _PACKAGES.index(name) + 1

    finder: Any = SimpleNamespace(find_spec=find_spec)
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)


def follow(words: memoryview, is_ready: Callable[[], bool]) -> None:
    """In the parent, once the first worker has started."""
    until = time.monotonic() + _WAIT_SECONDS
    while not (words[IMPORTING] or is_ready() or time.monotonic() > until):
        time.sleep(0.0002)
    if words[IMPORTING]:
        with contextlib.suppress(Exception):  # The worker reports it.
            importlib.import_module(_PACKAGES[words[IMPORTING] - 1])
