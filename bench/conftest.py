"""`pytest bench` times vecconn and its peers in turn, and prints the ratios."""

import contextlib
import itertools
import os
import time

import pytest

os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
# Workers import the envs of this folder.
os.environ["PYTHONPATH"] = os.pathsep.join(
    [os.path.dirname(__file__), os.environ.get("PYTHONPATH", "")]
)
ROUND_SECONDS = 0.1
RESULTS = {}


def pytest_addoption(parser):
    parser.addoption("--envs", help="Env ids to time in place of the defaults, with commas.")
    parser.addoption("--sizes", help="Numbers of envs to time in place of the defaults.")


def pytest_configure(config):
    config.addinivalue_line("markers", "cases(pairs, contenders): the default (env, size) pairs")
    config.option.benchmark_quiet = True


def pytest_generate_tests(metafunc):
    if marker := metafunc.definition.get_closest_marker("cases"):
        pairs, contenders = marker.args
        envs, sizes = (metafunc.config.getoption(name) for name in ("envs", "sizes"))
        chosen = dict.fromkeys(
            (env, int(size))
            for default_env, default_size in pairs
            for env in (envs.split(",") if envs else [default_env])
            for size in (sizes.split(",") if sizes else [default_size])
        )
        metafunc.parametrize(
            ("env", "size", "contender"), [(*pair, name) for pair in chosen for name in contenders]
        )


class Race:
    """Times one contender. Contenders whose names start with "vecconn" are set against the rest."""

    def __init__(self, benchmark, case, contender, stack):
        self._benchmark, self.case, self._contender, self._stack = benchmark, case, contender, stack

    def keep(self, envs):
        self._stack.callback(envs.close)
        return envs

    def call(self, function, work=1, rounds=12):
        """The best rate of `work` a call, after one call to warm up."""
        function()
        self._benchmark.group = self.case
        self._benchmark.pedantic(function, rounds=rounds)
        self.record(work / self._benchmark.stats.stats.min)

    def steps(self, step, actions, size):
        """Steps with actions that were drawn beforehand, resets included."""
        start, count, batches = time.perf_counter(), 0, itertools.cycle(actions)
        while count < 50 or time.perf_counter() - start < 2 * ROUND_SECONDS:
            step(next(batches))
            count += 1
        count = max(4, int(count * ROUND_SECONDS / (time.perf_counter() - start)))

        def run():
            for batch in itertools.islice(batches, count):
                step(batch)

        self.call(run, count * size)

    def record(self, rate, note=""):
        self.rate = rate
        RESULTS.setdefault(self.case, {})[self._contender] = rate, note

    def note(self, text):
        self.record(self.rate, text)


@pytest.fixture
def race(request, benchmark, env, size, contender):
    with contextlib.ExitStack() as stack:
        case = f"{request.node.originalname.removeprefix('test_')}: {env} x {size:,}"
        yield Race(benchmark, case, contender, stack)


def pytest_terminal_summary(terminalreporter):
    for case, results in RESULTS.items():
        terminalreporter.write_line(f"\n{case}")
        for name, (rate, note) in results.items():
            ratios = [
                f"{rate / other:,.2f}x {peer}"
                for peer, (other, _) in results.items()
                if name.startswith("vecconn") and not peer.startswith("vecconn")
            ]
            digits = 0 if rate >= 100 else 2
            terminalreporter.write_line(
                f"  {name:26}{rate:>14,.{digits}f} /s  {', '.join(ratios)} {note}".rstrip()
            )
