"""The examples of the manual, and the notebooks."""

import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

ROOT = Path(__file__).parent.parent
EXAMPLES = {
    page.name: re.findall(
        r"^```python.*?\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE
    )
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}


@pytest.mark.parametrize("page", [page for page, blocks in EXAMPLES.items() if blocks])
def test_a_pages_examples_run(page, python):
    assert python("\n".join([*EXAMPLES[page], "print('ran')"])).stdout.endswith("ran\n")


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs(path, tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND")
    notebook = nbformat.read(path, 4)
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
