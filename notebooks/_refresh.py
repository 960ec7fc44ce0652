"""Renew the outputs that the lessons are stored with: `python -m explorer.lessons._refresh [NOTEBOOK]...`."""

import os
import re
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import nbformat
from nbclient import NotebookClient

_WIDGET = "application/vnd.jupyter.widget-view+json"
# Each card holds its diagrams twice. A fresh copy of a notebook is untrusted, so only the image would show.
_INLINE = re.compile(r'<div class="rx-drawn".*?(?=<img )', re.DOTALL)
_KERNEL = {"display_name": "Python 3", "language": "python", "name": "python3"}


def refresh(path: Path) -> None:
    notebook: Any = nbformat.read(path, as_version=4)  # type: ignore[no-untyped-call]
    with TemporaryDirectory() as folder:
        client = NotebookClient(
            notebook, record_timing=False, store_widget_state=False, coalesce_streams=True
        )
        client.execute(cwd=folder, env=os.environ | {"JUPYTER_DATA_DIR": folder})
    notebook.metadata = {"kernelspec": _KERNEL, "language_info": {"name": "python"}}
    for cell in notebook.cells:
        if cell.cell_type == "code":  # A widget is dead without its kernel. Its still image stays.
            cell.outputs = [output for output in cell.outputs if _WIDGET not in output.get("data", {})]
            for data in (output.data for output in cell.outputs if "text/html" in output.get("data", {})):
                data["text/html"] = _INLINE.sub("", data["text/html"])
    nbformat.write(nbformat.from_dict(notebook), path)  # type: ignore[no-untyped-call]


if __name__ == "__main__":
    for lesson in map(Path, sys.argv[1:]) if sys.argv[1:] else sorted(Path(__file__).parent.glob("*.ipynb")):
        refresh(lesson)
        print(f"{lesson.name}: {lesson.stat().st_size // 1000} KB")
