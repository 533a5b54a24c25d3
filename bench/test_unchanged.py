"""Other people's Gymnasium envs, compiled as they are, on one thread."""

import time
from functools import partial

import gymnasium
import pytest
from contenders import time_connector, time_envpool, time_gymnax, time_vector_env

import vecconn

GAMES = ["Asterix", "Breakout", "Freeway", "Seaquest", "SpaceInvaders"]
LEVELS = [f"MiniGrid-{name}-v0" for name in ("DoorKey-8x8", "Empty-16x16", "KeyCorridorS3R3")]
OTHERS = ["popgym-BattleshipEasy-v0", "popgym-RepeatPreviousEasy-v0", "Taxi-v4"]


def factory_of(env):
    if env in GAMES:
        game = env.lower().replace("invaders", "_invaders")
        return partial(
            pytest.importorskip("minatar.gym").BaseEnv, game, use_minimal_action_set=True
        )
    if env.startswith(("MiniGrid", "popgym")):
        pytest.importorskip(env.partition("-")[0].lower())
    return partial(gymnasium.make, env)


def time_ours(race, env, size, contender):
    make = vecconn.make_vec if "make_vec" in contender else vecconn.make_connector
    batch = make(factory_of(env), size, "compiled", num_workers=1)
    (time_vector_env if "make_vec" in contender else time_connector)(race, batch)


@pytest.mark.cases(
    [(env, size) for env in [LEVELS[0], "Breakout", *OTHERS] for size in (8, 256)],
    ["vecconn connector", "vecconn make_vec", "Gymnasium sync"],
)
def test_against_sync(race, env, size, contender):
    if contender.startswith("vecconn"):
        time_ours(race, env, size, contender)
    else:
        time_vector_env(race, gymnasium.vector.SyncVectorEnv([factory_of(env)] * 8))


@pytest.mark.cases([(env, 256) for env in LEVELS], ["vecconn", "EnvPool 1 thread"])
def test_minigrid(race, env, size, contender):
    if contender == "vecconn":
        time_ours(race, env, size, contender)
    else:
        time_envpool(race, env, size, 1)


@pytest.mark.cases([(env, size) for env in GAMES for size in (256, 1024)], ["vecconn", "gymnax"])
def test_minatar(race, env, size, contender):
    if contender == "vecconn":
        time_ours(race, env, size, contender)
    else:
        time_gymnax(race, f"{env}-MinAtar", size, scanned=False)


@pytest.mark.cases(
    [(env, 1024) for env in ("CartPole-v1", "Pendulum-v1", "Acrobot-v1")],
    ["vecconn on Gymnasium's class", "the twin"],
)
def test_against_twins(race, env, size, contender):
    if contender == "the twin":
        time_connector(race, vecconn.make_connector(env, size))
    else:
        time_ours(race, env, size, contender)


@pytest.mark.cases(
    [(env, 4096) for env in ("CartPole-v1", LEVELS[0], "Breakout", OTHERS[0])],
    ["vecconn", "the factory alone"],
)
def test_building(race, env, size, contender):
    factory = factory_of(env)
    vecconn.make_connector(factory, 16, "compiled").close()  # Fills the cache.
    start = time.perf_counter()
    if contender == "vecconn":
        race.keep(vecconn.make_connector(factory, size, "compiled"))
    else:
        assert [factory() for _ in range(size)]
    race.record(size / (time.perf_counter() - start))
