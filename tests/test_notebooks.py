from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
BRIEFLY = """
STEPS, TRAINING = 2, {"steps": 2, "members": 1, "batch_size": 8, "tensorboard": False}
PROTOCOL = {"episodes": 2, "max_frames": 20, "workers": 1}
"""
SHORT_CLIPS = "import lfd.results.report_run as section; section.CLIP_FRAMES = 20\n"


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_kept_without_outputs_and_runs(path, scripted, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)
    (parameters,) = [
        cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ())
    ]
    parameters.source += f"\nDATASET, OUT = {str(scripted)!r}, 'runs'{BRIEFLY}"
    if any("lfd.report(" in cell.source for cell in notebook.cells):
        parameters.source += SHORT_CLIPS
    where = {"metadata": {"path": tmp_path}}
    NotebookClient(notebook, timeout=600, startup_timeout=300, resources=where).execute()
