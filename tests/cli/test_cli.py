import csv
import json
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from PIL import Image

from vecconn.cli.studies import read_grid

SMALL = ["--total-steps", "2e3", "--num-envs", "8", "--horizon", "125"]
LATE = """
import toys
class Late(toys.GymCounter):
    def result(self):
        return super().result()[0], {"cost": 2.0} if self.actions > 130 else {}
"""


@pytest.fixture
def run(tmp_path):
    def run(*arguments, code=0):
        done = subprocess.run(
            [sys.executable, "-m", "vecconn", *arguments],
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
        assert done.returncode == code, done.stderr
        assert "Traceback" not in done.stderr
        return done.stdout + done.stderr

    return run


def steps(folder):
    with (folder / "metrics.csv").open() as file:
        return [int(row["steps"]) for row in csv.DictReader(file)]


def test_train_resume_and_eval(run, tmp_path):
    assert "steps/s" in run(
        "train", "CartPole-v1", *SMALL, "-s", "gamma=0.9", "-e", "gravity=5", "--tensorboard"
    )
    folder = tmp_path / "runs" / "CartPole-v1-1"
    assert json.loads((folder / "settings.json").read_text())["gamma"] == 0.9
    assert Image.open(folder / "curve.png").size == (840, 480)
    assert list(folder.glob("events.*"))
    assert "CartPole-v1-2" in run("train", "CartPole-v1", *SMALL)
    assert "not empty" in run("train", "CartPole-v1", "--out", folder, code=1)
    run("train", "--resume", folder, "--total-steps", "3000")
    assert steps(folder) == [1000, 2000, 3000]
    assert "nothing left to do" in (said := run("train", "--resume", folder))
    assert "Score it" not in said
    assert "over 7 episodes" in run(
        "eval", folder, "--episodes", "7", "--gif", "play.gif", "--gif-steps", "9"
    )
    assert Image.open(tmp_path / "play.gif").n_frames > 1
    (folder / "checkpoint.npz").write_bytes(b"PK")
    assert "damaged" in run("eval", folder, code=1)


@pytest.mark.skipif(sys.platform == "win32", reason="Only a console can send Ctrl-C there.")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_signal_saves_first_and_the_folder_is_locked_until_then(run, tmp_path, name):
    command = [
        sys.executable,
        "-m",
        "vecconn",
        "train",
        "toys:Counter",
        "--total-steps",
        "1e9",
        "--out",
        tmp_path / "run",
    ]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
        # The tests may run under `nohup`, which a run obeys.
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    ) as process:
        while not (tmp_path / "run" / "checkpoint.npz").exists() and process.poll() is None:
            time.sleep(0.1)
        assert "Another process is training" in run("train", "--resume", "run", code=1)
        process.send_signal(getattr(signal, name))
        assert "--resume" in process.communicate()[0]
    assert process.returncode == 128 + getattr(signal, name)
    before = steps(tmp_path / "run")
    run("train", "--resume", "run", "--total-steps", str(before[-1] + 1))
    assert steps(tmp_path / "run")[:-1] == before


def test_mistakes_get_a_suggestion_and_leave_no_folder(run, tmp_path):
    assert "Did you mean: `CartPole" in run("train", "Cartpole-v1", code=1)
    assert "vecconn/Snake-v0" in run("train", "Snake-v0", code=1)
    assert "Did you mean 'gamma'" in run("train", "CartPole-v1", "-s", "gama=1", code=1)
    assert not list(tmp_path.iterdir())


def test_a_bad_env_keyword_is_named(run):
    assert "cannot be made with map_name=9x9" in run(
        "train", "FrozenLake-v1", "-e", "map_name=9x9", code=1
    )


def test_a_run_with_options_by_env_has_its_settings_and_both_scores(run, tmp_path):
    run("train", "CartPole-v1", "-e", "gravity=[5,9,12]", "--total-steps", "999", "--out", "run")
    settings = json.loads((tmp_path / "run" / "settings.json").read_text())
    assert [settings[name] for name in ("num_envs", "gamma", "entropy_coefficient")] == [
        3,
        0.99,
        0.01,
    ]
    scores = run("eval", "run", "--gif", "play.gif", "--gif-steps", "3")
    assert re.search(r"sampled +\d.*\n +greedy +\d", scores)


def test_an_info_that_comes_late_gets_its_columns(run, tmp_path):
    (tmp_path / "late.py").write_text(LATE)
    run("train", "late.py:Late", *SMALL, "--out", "run")
    with (tmp_path / "run" / "metrics.csv").open() as file:
        assert [row["info/cost"] for row in csv.DictReader(file)] == ["", "2.0"]


def test_list_check_and_bench(run):
    assert {"CartPole-v1", "Taxi-v4", "vecconn/Snake-v0"} <= set(run("list").split())
    assert "is vectorised" in run("check", "CartPole-v1", "--steps", "20")
    assert "draws random numbers" in run("check", "Blackjack-v1", "--steps", "20")
    for env in ("CartPole-v1", "LunarLander-v3", "toys:Counter"):
        output = run("bench", env, "--num-envs", "4", "--seconds", "0.05")
        assert output.count("steps/s") >= 2
        assert any(line.startswith(f"{env}: ") for line in output.splitlines())


def test_an_env_in_a_file(run, tmp_path):
    (tmp_path / "my envs").mkdir()
    source = Path(__file__).parent.with_name("compiler") / "gymnasium_envs.py"
    (tmp_path / "my envs" / "walk-v2.py").write_text(source.read_text())
    assert "x as fast" in run("check", "my envs/walk-v2.py:Walk", "--steps", "20")
    assert "as Python" not in run("train", "my envs/walk-v2.py:Walk", *SMALL)
    (tmp_path / "runs" / "Walk-1").rename(tmp_path / "moved")
    assert "Mean return" in run("eval", "moved", "--episodes", "4")
    assert "Did you mean 'Walk'" in run("check", "my envs/walk-v2.py:Wlak", code=1)
    assert "There is no file" in run("train", "walk.py:Walk", code=1)
    assert "native code" in run("check", "LunarLander-v3", code=1)


def test_from_a_sweep_to_a_plot_an_export_and_a_data_set(run, tmp_path, monkeypatch):
    pytest.importorskip("minari"), pytest.importorskip("onnx")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "data"))
    grid = ["-g", "hidden-sizes=(4,4),(8,)", "--eval-every", "1e3", "--total-steps", "2e3"]
    said = run("sweep", "CartPole-v1", "--seeds", "3,5", "--num-envs", "8", *grid)
    assert re.search(
        r"eval_return of 4 runs.*\n.*hidden_sizes +seeds +mean.*\n +\(4, 4\) +2 ", said
    )
    assert "iqm" in run("plot", "runs", "--iqm", "--key", "entropy", "--out", "all.png")
    assert Image.open(tmp_path / "all.png").size == (840, 480)
    folder = next(tmp_path.glob("runs/CartPole-v1-sweep-1/*/seed-5"))
    assert "policy.onnx" in run("export", folder, "--best")
    assert "--force" in run("export", folder, code=1)
    assert "Wrote 5 episodes" in run("collect", folder, "cart/a-v0", "--episodes", "5")
    assert "This is with gamma=2" in run("sweep", "CartPole-v1", "-g", "gamma=0.9, 2", code=1)


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1e-3,1e-2", [0.001, 0.01]),
        ("1e-4..0.01", (0.0001, 0.01)),
        ("4x4, 8x8,", ["4x4", "8x8"]),
        ("true,none", [True, None]),
        ("(64,64)", [(64, 64)]),
        ("[[1, 2], [3]]", [[1, 2], [3]]),
        ("'a,b',../c", ["a,b", "../c"]),
    ],
)
def test_a_grid_is_read_as_it_is_typed(text, values):
    assert read_grid([f"env.name = {text}"]) == {"env.name": values}
