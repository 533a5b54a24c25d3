"""Compiles every env of some published suites unchanged, and compares it with `SyncVectorEnv`."""

import argparse
import concurrent.futures
import sys
from functools import partial
from pathlib import Path

import gymnasium
import minatar.gym
import minigrid  # noqa: F401
import popgym  # noqa: F401

import vecconn

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from side_by_side import compare

minatar.gym.register_envs()
SUITES = {
    "Gymnasium": lambda spec: any(
        f"gymnasium.envs.{family}" in str(spec.entry_point)
        for family in ("classic_control", "toy_text")
    ),
    "MinAtar": lambda spec: spec.namespace == "MinAtar" and spec.version == 1,
    "MiniGrid": lambda spec: spec.id.startswith("MiniGrid-") and "WFC" not in spec.id,
    "POPGym": lambda spec: spec.id.startswith("popgym-"),
}


def verdict_on(name, steps):
    make = partial(gymnasium.make, name)
    try:
        envs = vecconn.make_vec(make, 3, "compiled")
    except vecconn.CompileError as error:
        return f"refused: {error.in_one_line()}"
    try:
        compare(envs, make, steps)
    except AssertionError as error:
        return f"WRONG: {' '.join(str(error).split())[:200]}"
    return (
        "same, with `reset` in Python"
        if envs.connector.backend.runner.kernel.python_reset
        else "same"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=list(SUITES), help=", ".join(SUITES))
    parser.add_argument("--steps", type=int, default=400)
    arguments = parser.parse_args()
    with concurrent.futures.ProcessPoolExecutor() as pool:
        for suite in arguments.suites:
            names = [name for name, spec in gymnasium.registry.items() if SUITES[suite](spec)]
            verdicts = list(pool.map(partial(verdict_on, steps=arguments.steps), names))
            for name, verdict in zip(names, verdicts, strict=True):
                if verdict != "same":
                    print(f"  {name}: {verdict}")
            same = sum(verdict.startswith("same") for verdict in verdicts)
            print(f"{suite}: {same} of {len(names)} play the same episodes and infos", flush=True)
