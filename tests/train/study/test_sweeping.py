"""Sweeps and searches, in real worker processes."""

import csv
import os
import shutil

import gymnasium
import numpy as np
import pytest
from toys import Counter, GymCounter

import vecconn
from vecconn.train import compare, load, ppo, sweep

SMALL = {"num_envs": 8, "horizon": 16, "total_steps": 1024}


def test_each_run_is_the_single_run_and_only_missing_ones_are_run_again(tmp_path):
    grid = {"learning_rate": [1e-3, 1e-2], "env.gravity": np.array([5.0])}
    found = sweep("CartPole-v1", [3, 5], grid, tmp_path, **SMALL)
    single = ppo("CartPole-v1", seed=5, learning_rate=1e-2, env_kwargs={"gravity": 5.0}, **SMALL)
    weights = single.policy.network.weights
    np.testing.assert_array_equal(found.results[3].policy.network.weights, weights)
    assert found.runs[3].folder == tmp_path / "env.gravity=5.0,learning_rate=0.01" / "seed-5"

    shutil.rmtree(stopped := found.runs[3].folder)
    ppo("CartPole-v1", out=stopped, callback=lambda _: False, **SMALL)
    again = sweep("CartPole-v1", [3, 5], grid, tmp_path, **SMALL)
    clocks = [[run.history[-1]["seconds"] for run in each.runs] for each in (found, again)]
    assert np.equal(*clocks).tolist() == [True, True, True, False]
    np.testing.assert_array_equal(load(stopped).policy.network.weights, weights)
    figures = [[row[1:] for row in each.summaries()] for each in (compare(tmp_path), again)]
    np.testing.assert_equal(*figures)
    with pytest.raises(FileExistsError, match="its horizon was 16, and is now 8"):
        sweep("CartPole-v1", [3, 5], grid, tmp_path, **SMALL | {"horizon": 8})


class Troubled(GymCounter):
    def __init__(self, trouble):
        super().__init__()
        self.trouble = trouble

    def step(self, action):
        if self.trouble == "crash":
            os._exit(3)
        if self.trouble == "raise":
            raise OSError("The cable is out")
        return super().step(action)


def test_a_failure_loses_no_other_run_and_names_stay_text(tmp_path, capsys):
    odd = ["=1+1", "../<b>$x^$", "A", "a"]
    grid = {"env.trouble": ["crash", "raise", *odd]}
    found = sweep(Troubled, 1, grid, tmp_path / "out", vectorization_mode="sync", **SMALL)
    assert sorted(each.configuration["env.trouble"] for each in found.failures) == [
        "'crash'",
        "'raise'",
    ]
    assert "failed: OSError: The cable is out" in capsys.readouterr().err
    assert len({run.folder.parent.name.lower() for run in found.runs}) == 4
    assert {run.folder.parent.parent for run in found.runs} == {tmp_path / "out"}
    assert "&lt;b&gt;$x" in found._repr_html_()
    with (found.folder / "table.csv").open() as file:
        assert [row["env.trouble"] for row in csv.DictReader(file)] == ["'=1+1", *odd[1:]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"grid": {"learning_rat": [1]}}, "learning_rate"),
        ({"grid": {"gamma": [0.9, 2]}}, "gamma"),
        ({"grid": {"minibatches": [2, 10**6]}}, "cannot fill"),
        ({"grid": {"env.lenght": [2]}}, "lenght"),
        ({"grid": {"epochs": []}}, "a list of 1"),
        ({"grid": {"epochs": 3}}, "a list of 1"),
        ({"grid": {"epochs": [2, 2]}}, "each one once"),
        ({"grid": {"epochs": (2, 4)}}, "needs `trials`"),
        ({"grid": {"seed": [1]}}, "Give `seeds`"),
        ({"grid": {"horizon": [4]}}, "once more"),
        ({"grid": {"epochs": range(1, 999), "memory": range(1, 999)}}, "at most 100,000"),
        ({"grid": {"gamma": (0.9, 0.5)}, "trials": 2}, "lower number"),
        ({"grid": {"gamma": (0.9, 1.5)}, "trials": 2}, "gamma"),
        ({"trials": 2}, "needs a `grid`"),
        ({"seeds": [1, 1]}, "repeats"),
        ({"seeds": 0}, "count or a list"),
        ({"seeds": 1.5}, "count or a list"),
        ({"parallel": 0}, "parallel"),
    ],
)
def test_a_bad_sweep_is_refused_before_any_run(arguments, message, tmp_path):
    with pytest.raises((ValueError, TypeError), match=message):
        sweep(Counter, out=tmp_path / "out", **SMALL, **arguments)
    assert not (tmp_path / "out").exists()


def test_a_folder_of_other_files_and_made_envs_are_refused(tmp_path):
    (tmp_path / "notes").touch()
    with pytest.raises(FileExistsError, match="is no sweep"):
        sweep(Counter, 1, out=tmp_path, **SMALL)
    with vecconn.make_vec(Counter, 8) as envs, pytest.raises(TypeError, match="its own envs"):
        sweep(envs, 1, out=tmp_path / "out")


def test_a_run_has_the_callers_ids_its_own_workers_and_a_seeded_module(tmp_path, monkeypatch):
    torch = pytest.importorskip("torch")
    spec = gymnasium.envs.registration.EnvSpec("Own-v0", lambda: GymCounter(4))
    monkeypatch.setitem(gymnasium.registry, "Own-v0", spec)

    class Linear(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x).split([2, 1], 1)

    settings = {"num_workers": 2, "learning_rate": 0.0, "parallel": 1} | SMALL
    found = sweep("Own-v0", [7], out=tmp_path, network=lambda: Linear(1, 3), **settings)
    torch.manual_seed(7)
    assert found.best.policy.network.module.weight.equal(Linear(1, 3).weight)


def test_a_search_prunes_confirms_and_goes_on(tmp_path):
    pytest.importorskip("optuna")
    grid = {"env.length": (1, 8), "learning_rate": (1e-4, 1e-2), "hidden_sizes": [(4,), (4, 4)]}
    settings = SMALL | {"total_steps": 1280, "parallel": 1}
    found = sweep(Counter, 2, grid, tmp_path, trials=12, **settings)
    trials = found.study.trials
    pruned = [each.number for each in trials if each.state.name == "PRUNED"]
    assert load(tmp_path / "trials" / f"trial-{pruned[0]}").steps < 1280
    longest = max(each.params["env.length"] for each in trials)
    assert found.best_values["env.length"] == found.summaries()[0].centre == longest
    seeds = {load(path).settings.seed for path in (tmp_path / "trials").iterdir()}
    assert len(seeds | {run.seed for run in found.runs}) == 14
    more = sweep(Counter, 2, grid, tmp_path, trials=13, **settings).study.trials
    assert [each.params for each in more[:-1]] == [each.params for each in trials]
