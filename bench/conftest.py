"""`pytest bench` times vecconn and its peers in turn, and prints the ratios."""

import contextlib
import itertools
import os
import statistics
import time

import pytest
from timing import seconds_each

os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
# Workers import the envs of this folder.
os.environ["PYTHONPATH"] = os.pathsep.join(
    [os.path.dirname(__file__), os.environ.get("PYTHONPATH", "")]
)
ROUND_SECONDS = 0.1
RESULTS = {}
DUELS = {}


def pytest_addoption(parser):
    parser.addoption("--envs", help="Env ids to time in place of the defaults, with commas.")
    parser.addoption("--sizes", help="Numbers of envs to time in place of the defaults.")


def pytest_configure(config):
    config.addinivalue_line("markers", "cases(pairs, contenders): the default (env, size) pairs")
    config.option.benchmark_quiet = True


def pytest_generate_tests(metafunc):
    if marker := metafunc.definition.get_closest_marker("cases"):
        pairs, *contenders = marker.args
        envs, sizes = (metafunc.config.getoption(name) for name in ("envs", "sizes"))
        chosen = dict.fromkeys(
            (env, int(size))
            for default_env, default_size in pairs
            for env in (envs.split(",") if envs else [default_env])
            for size in (sizes.split(",") if sizes else [default_size])
        )
        if contenders:
            cases = [(*pair, name) for pair in chosen for name in contenders[0]]
            metafunc.parametrize(("env", "size", "contender"), cases)
        else:
            metafunc.parametrize(("env", "size"), chosen)


class Race:
    """Times one contender. Contenders whose names start with "vecconn" are set against the rest."""

    def __init__(self, benchmark, case, contender, keep):
        self._benchmark, self.case, self._contender, self.keep = benchmark, case, contender, keep

    def call(self, function, work=1, rounds=12):
        """The best rate of `work` a call, after one call to warm up."""
        function()
        self.once(function, work, rounds)

    def once(self, function, work, rounds=1):
        """With no call to warm up, for one that is long."""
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
def race(request, benchmark, env, size, contender, keep):
    case = f"{request.node.originalname.removeprefix('test_')}: {env} x {size:,}"
    return Race(benchmark, case, contender, keep)


@pytest.fixture
def duel(size):
    """Times two functions in short alternating rounds, which a ratio near 1 needs."""

    def run(path, *pair):
        for function in pair:
            function()
        first = [seconds_each(function, 1) for function in pair]
        counts = [1 + int(0.005 / seconds) for seconds in first]
        counts = [1 + int(0.01 / each) for each in map(seconds_each, pair, counts)]
        rounds = min(max(int(4 / sum(first)), 3), 15)
        times = [list(map(seconds_each, pair, counts)) for _ in range(rounds)]
        ratio = statistics.median(theirs / ours for ours, theirs in times)
        DUELS.setdefault(path, {})[size] = ratio, min(ours for ours, _ in times)

    return run


@pytest.fixture
def rounds_in_turn(request, env, size):
    """Times several contenders in alternating rounds. Each returns the seconds that it took."""

    def run(contenders, work, rounds):
        times = [[function() for function in contenders.values()] for _ in range(rounds)]
        case = f"{request.node.originalname.removeprefix('test_')}: {env} x {size:,}"
        best = map(min, zip(*times, strict=True))
        RESULTS[case] = {
            name: (work / each, "") for name, each in zip(contenders, best, strict=True)
        }

    return run


@pytest.fixture
def keep():
    with contextlib.ExitStack() as stack:
        yield lambda envs: stack.enter_context(contextlib.closing(envs))


def pytest_terminal_summary(terminalreporter):
    for path, by_size in DUELS.items():
        cells = (
            f"{size:,}: {ratio:,.2f}x ({seconds * 1e6:,.1f} us)"
            for size, (ratio, seconds) in by_size.items()
        )
        terminalreporter.write_line(f"{path:48}" + "".join(f"{cell:30}" for cell in cells).rstrip())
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
