"""Evaluation while training, and the folder that `ppo` writes."""

import csv
import json
import random
from functools import partial

import numpy as np
import pytest
from toys import Counter, GymCounter

import vecconn
from vecconn.train import evaluate, load, ppo

SMALL = {"num_envs": 16, "horizon": 16, "total_steps": 2048, "seed": 0}


class Global(GymCounter):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, random.random() + np.random.random() * action, *rest


@pytest.mark.parametrize(("env", "mode"), [("CartPole-v1", None), (Global, "sync")])
def test_evaluation_does_not_change_the_run(env, mode):
    def weights(**settings):
        random.seed(0), np.random.seed(0)
        return ppo(env, vectorization_mode=mode, **SMALL, **settings).policy.network.weights

    np.testing.assert_array_equal(weights(), weights(eval_every=500, eval_sample=True))


def test_the_best_is_kept_through_a_resume(tmp_path):
    result = ppo("CartPole-v1", eval_every=600, out=tmp_path, **SMALL)
    scores = {row["steps"]: row["eval_return"] for row in result.history if "eval_return" in row}
    assert list(scores) == [768, 1280, 2048]
    best = load(tmp_path).best
    assert best.steps == result.best.steps
    assert evaluate(best.policy, "CartPole-v1", 20).mean == max(scores.values())
    assert [line.get_label() for line in result.plot().lines] == ["training", "evaluation"]
    worse = {"env_kwargs": {"max_episode_steps": 3}, "total_steps": 3000}
    assert ppo("CartPole-v1", resume=load(tmp_path), out=tmp_path, **worse).best.steps == best.steps
    assert load(tmp_path / "best.npz").steps == best.steps
    with (tmp_path / "metrics.csv").open() as file:
        assert list(csv.DictReader(file))[-1]["eval_return"] == "3.0"


def test_envs_that_are_made_need_an_eval_env():
    with vecconn.make_vec(Counter, 16) as envs:
        with pytest.raises(ValueError, match="Give `eval_env`"):
            ppo(envs, eval_every=1, **SMALL)
        result = ppo(envs, eval_every=10**6, eval_env=partial(GymCounter, 7), **SMALL)
    assert result.history[-1]["eval_return"] == 7


def test_a_folder_is_never_overwritten(tmp_path):
    first = ppo(Counter, env_kwargs={"length": np.int64(4)}, out=tmp_path, **SMALL)
    written = json.loads((tmp_path / "settings.json").read_text())
    assert (written["env"], written["env_kwargs"]) == ("toys:Counter", ["length=4"])
    with pytest.raises(FileExistsError, match="not empty"):
        ppo(Counter, out=tmp_path, **SMALL)
    with pytest.raises(FileExistsError, match="another run"):
        ppo(Counter, out=tmp_path, resume=ppo(Counter, **SMALL), total_steps=3000)
    np.testing.assert_equal(load(tmp_path).history, first.history)


def test_an_interrupted_run_is_saved(tmp_path):
    def interrupt(result):
        if result.steps == 768:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ppo(Counter, out=tmp_path, callback=interrupt, **SMALL)
    assert load(tmp_path).steps == 768
