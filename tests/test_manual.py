"""The examples of the manual, and the notebooks."""

import re
import runpy
import time
from pathlib import Path

import nbformat
import pytest
from jupyter_client.manager import start_new_kernel
from nbclient import NotebookClient

ROOT = Path(__file__).parent.parent
EXAMPLES = {
    page.name: re.findall(
        r"^```python.*?\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE
    )
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}


def skip_without_packages(source):
    """Some platforms lack these."""
    packages = {"torch": "torch", "sb3": "stable_baselines3", '"ray"': "ray", "onnx": "onnxruntime"}
    packages["Hopper"] = "mujoco"
    for sign, package in packages.items():
        if sign in source:
            pytest.importorskip(package)


def test_the_reference_is_what_the_docstrings_say():
    page = runpy.run_path(str(ROOT / "docs" / "write_reference.py"))["page"]()
    stale = "Run: python docs/write_reference.py"
    assert page == (ROOT / "docs" / "reference.md").read_text("utf-8"), stale


@pytest.mark.parametrize("page", [page for page, blocks in EXAMPLES.items() if blocks])
def test_a_pages_examples_run(page, python, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    skip_without_packages("".join(EXAMPLES[page]))
    assert python("\n".join([*EXAMPLES[page], "print('ran')"])).stdout.endswith("ran\n")


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs(path, tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND")
    notebook = nbformat.read(path, 4)
    skip_without_packages("".join(c.source for c in notebook.cells if c.cell_type == "code"))
    assert all(cell.execution_count for cell in notebook.cells if cell.cell_type == "code")
    NotebookClient(notebook, timeout=200, resources={"metadata": {"path": tmp_path}}).execute()
    assert any(
        "image/png" in output.get("data", ())
        for cell in notebook.cells
        for output in cell.get("outputs", ())
    )


CELL = """
import multiprocessing, toys, vecconn
envs = vecconn.AsyncVectorEnv([toys.GymCounter] * 2)
envs.reset()
envs.step([0, 0])
print(len(multiprocessing.active_children()))
"""


def test_running_a_cell_again_leaves_no_worker_behind():
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(CELL) for _ in range(3)])
    NotebookClient(notebook).execute()
    assert [cell.outputs[-1].text for cell in notebook.cells] == ["2\n"] * 3


@pytest.mark.parametrize(
    ("work", "kept"),
    [
        ("envs = vecconn.make_connector(Slow, 2, 'async'); envs.reset(); envs.step([0, 0])", 2),
        ("envs = vecconn.AsyncVectorEnv([Slow] * 2); play(envs)", 2),
        ("vecconn.train.ppo(Slow, num_envs=2, num_workers=2, total_steps=8, horizon=4)", 0),
    ],
)
def test_an_interrupted_cell_can_be_run_again(work, kept, tmp_path):
    setup = """if True:
        import multiprocessing, os, pathlib, time, toys, vecconn
        class Slow(toys.GymCounter):
            def step(self, action):
                if not os.path.exists("hurry"):
                    pathlib.Path("stepping").touch()
                    time.sleep(1)
                return super().step(action)
        def play(envs):
            envs.reset()
            envs.step([0, 0])
    """
    manager, client = start_new_kernel(cwd=str(tmp_path))
    try:
        client.execute_interactive(setup)
        client.execute(work)
        while not (tmp_path / "stepping").exists():
            time.sleep(0.02)
        manager.interrupt_kernel()
        assert client.get_shell_msg(timeout=60)["content"]["ename"] == "KeyboardInterrupt"
        (tmp_path / "hurry").touch()
        time.sleep(0.3)  # The kernel drops the cells that were queued behind an error.
        assert client.execute_interactive(work + ";")["content"]["status"] == "ok"
        # The last traceback keeps its variables for `%debug`, the old batch too, until the next.
        client.execute_interactive("1 / 0")
        time.sleep(0.3)
        client.execute_interactive("import gc; gc.collect();")
        count = {"count": "len(multiprocessing.active_children())"}
        reply = client.execute_interactive("", user_expressions=count)["content"]
        assert reply["user_expressions"]["count"]["data"]["text/plain"] == str(kept)
    finally:
        client.stop_channels()
        manager.shutdown_kernel()
