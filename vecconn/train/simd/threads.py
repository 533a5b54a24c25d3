"""The threads that share a kernel's tasks."""

import concurrent.futures
from collections.abc import Sequence
from typing import Self

from vecconn.train.simd.kernels import Call


class Threads:
    """The caller is one of `count`. The others start when first needed, and sleep between runs."""

    def __init__(self, count: int = 1) -> None:
        self.count = count
        self._helpers = concurrent.futures.ThreadPoolExecutor(count, "vecconn")

    def run(self, call: Call, tasks: Sequence[int], rounds: int = 1) -> None:
        count = max(min(self.count, max(tasks)), 1)
        call.prepare(tasks, rounds, count)
        helping = []
        try:
            for thread in range(1, count):
                helping.append(self._helpers.submit(call.work, thread))
            call.work(0)
        finally:
            for helper in helping:
                if not helper.cancel():
                    helper.result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._helpers.shutdown()


ALONE = Threads()
