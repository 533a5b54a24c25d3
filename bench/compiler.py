"""The time of a compile and of a refusal, and memory over a long run that drops objects."""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time

import natural
import psutil

import vecconn


class Refused(natural.Settlement):
    """The fault comes last, so the compiler reads all the rest too."""

    def step(self, action, out):
        super().step(action, out)
        out.reward += random.random()


FIRST_STEP = "c = vecconn.make_connector({}, 1024, 'compiled'); c.reset(); c.step([0] * 1024)"
DOOR_KEY = "'minigrid:MiniGrid-DoorKey-8x8-v0'"
PROGRAMS = {
    "CartPole, empty cache": FIRST_STEP.format("'CartPole-v1'"),
    "CartPole, cached": FIRST_STEP.format("'CartPole-v1'"),
    "200 lines, compiled": "import natural; " + FIRST_STEP.format("natural.Settlement"),
    "MiniGrid, empty cache": FIRST_STEP.format(DOOR_KEY),
    "MiniGrid, cached": FIRST_STEP.format(DOOR_KEY),
    "200 lines, refused": "import compiler; compiler.be_refused()",
}


def be_refused():
    try:
        vecconn.make_connector(Refused, 1024, "compiled")
    except vecconn.CompileError:
        return
    raise AssertionError("The env compiled.")


def seconds_of(program, cache):
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, "-c", f"import vecconn; {program}"],
        cwd=os.path.dirname(os.path.abspath(__file__)),
        # An installed package has its bytecode on disk.
        env=os.environ | {"VECCONN_CACHE_DIR": cache, "PYTHONDONTWRITEBYTECODE": ""},
        check=True,
    )
    return time.perf_counter() - start


def time_new_processes(rounds=3):
    """The programs of a round share a cache, which starts empty."""
    times = {name: [] for name in PROGRAMS}
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as cache:
            for name, program in PROGRAMS.items():
                times[name].append(seconds_of(program, cache))
    for name, seconds in times.items():
        print(f"{name:24}{min(seconds):6.2f} s")


def watch_memory(steps, size=1024):
    connector = vecconn.make_connector(natural.Junction, size)
    connector.reset(seed=0)
    actions = [connector.training_definition.group.sample_actions(seed) for seed in range(97)]
    for tenth in range(1, 11):
        for step in range(-(-steps // (10 * size))):
            connector.step(actions[step % len(actions)])
        resident = psutil.Process().memory_info().rss / 2**20
        print(f"{tenth * steps // 10:>15,} steps {resident:8.1f} MiB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--memory", type=int, metavar="STEPS", help="Watch memory instead.")
    if steps := parser.parse_args().memory:
        watch_memory(steps)
    else:
        time_new_processes()
