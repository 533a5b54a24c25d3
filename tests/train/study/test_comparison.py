"""Tables and curves, against SciPy's statistics."""

from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from toys import Counter

from vecconn.train import Comparison, compare, ppo
from vecconn.train.study.comparison import Run

SCORES = np.random.default_rng(0).lognormal(size=13)


def runs(name, scores):
    histories = ([{"steps": t, "episode_return": t * x / 4} for t in (2, 4)] for x in scores)
    return [Run({"kind": name}, seed, Path(), each) for seed, each in enumerate(histories)]


@pytest.mark.parametrize(("statistic", "cut"), [("mean", 0), ("iqm", 0.25)])
def test_the_table_and_the_plot_have_scipys_figures(statistic, cut):
    found = Comparison(runs("1", SCORES) + runs("2", [5]) + runs("3", [np.nan]))
    first, single, empty = found.table(statistic=statistic).to_dict("records")
    wanted = stats.bootstrap(
        [SCORES], lambda x, axis: stats.trim_mean(x, cut, axis), method="percentile", rng=0
    )
    assert first[statistic] == pytest.approx(stats.trim_mean(SCORES, cut))
    assert (first["low"], first["high"]) == pytest.approx(wanted.confidence_interval, rel=0.05)
    assert (single["kind"], single[statistic], empty["seeds"]) == (2, 5, 0)
    assert np.isnan(single["low"])
    assert "1 have none, and are left out" in repr(found)
    line = found.figure(statistic=statistic).axes[0].lines[0]
    assert line.get_ydata() == pytest.approx([first[statistic] / 2, first[statistic]])


def test_runs_on_disk_go_together_if_only_their_seeds_differ(tmp_path, capsys):
    for name, length, seed in [("a", 3, 0), ("b", 3, 1), ("deep/c", 5, 0), ("same", 3, 0)]:
        ppo(Counter, env_kwargs={"length": length}, seed=seed, total_steps=1, out=tmp_path / name)
    found = compare(tmp_path, tmp_path / "a")
    assert [each[:3] for each in found.summaries()] == [
        ({"env.length": "3"}, 2, 3),
        ({"env.length": "5"}, 1, 5),
    ]
    assert "same is left out" in capsys.readouterr().err
    with pytest.raises(ValueError, match="episode_length"):
        found.table("episode_lenght")
    with pytest.raises(FileNotFoundError, match="no run in"):
        compare(tmp_path / "nothing")
