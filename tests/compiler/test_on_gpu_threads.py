"""The judge's cases on a GPU. The tests run a slice of them, and this file as a script runs all."""

import collections
import concurrent.futures
import multiprocessing
from unittest import mock

import judge
import pytest
import test_numpy
import test_python
from programs import Author

import vecconn
from vecconn.compiler.gpu import limits

torch = pytest.importorskip("torch")
from vecconn.backends.compiled.cuda import device as devices  # noqa: E402
from vecconn.backends.compiled.cuda.batch import DeviceBatch  # noqa: E402
from vecconn.compiler.gpu.grid import RESULTS  # noqa: E402

CASES = [
    judge.as_function(f"G = s.grid\n{case}")
    for module in (test_python, test_numpy)
    for name, cases in vars(module).items()
    if name.isupper() and name != "LAYOUTS"
    for case in cases
]


class OnGpu(judge.Compiled):
    """The cases keep results of any size, which a GPU can hold if it is given the room."""

    for_gpu = True

    def __init__(self, source):
        strict = limits.refusals

        def lenient(*arguments):
            return [each for each in strict(*arguments) if "size is not fixed" not in each.cause]

        with mock.patch.object(limits, "refusals", lenient):
            super().__init__([source], level=1)
        self.batch = DeviceBatch(self.backend, devices.Device("cuda"), extra_memory=2**18)

    def step(self):
        self.batch.upload()
        mirror = self.batch.mirror
        self.batch.step([0], mirror.frame, None, [mirror.tensors[name] for name in RESULTS])
        error = self.batch.take_failure()
        mirror.download()
        if error is not None:
            raise error

    def run(self, inputs):
        """An error that goes without its message may be of a subclass with the same name."""
        outcome = super().run(inputs)
        if outcome.error and outcome.error.__name__ == outcome.error.__base__.__name__:
            return outcome._replace(error=outcome.error.__base__)
        return outcome


def verdict(source):
    try:
        return judge.disagreement(source, OnGpu(source), 0) or "right"
    except vecconn.CompileError:
        return "refused"


def test_a_gpu_does_what_python_does(device):
    verdicts = collections.Counter(map(verdict, CASES[::20]))
    assert verdicts.keys() <= {"right", "refused"}
    assert verdicts["right"] > 2 * verdicts["refused"]


if __name__ == "__main__":
    sources = CASES + [Author(seed).program() for seed in range(100)]
    with concurrent.futures.ProcessPoolExecutor(None, multiprocessing.get_context("spawn")) as pool:
        print(collections.Counter(pool.map(verdict, sources)))
