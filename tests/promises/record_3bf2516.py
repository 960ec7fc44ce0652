"""Records the release 3bf2516. Run it with the Python of an environment that has that installed:

    RELEASE/bin/python tests/promises/record_3bf2516.py

A recording is what that release gave. Renew one only to add to it, or where it holds a wrong result.
"""

import json
import os
import runpy
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import onnx

from explorer import explore

HERE = Path(__file__).parent
RECORDINGS = HERE / "recordings" / "3bf2516"
# Loaded by path: with the checkout on the import path, its own `explorer` would be the one recorded.
script = SimpleNamespace(**runpy.run_path(HERE / "script.py"))
models = SimpleNamespace(**runpy.run_path(HERE.parent / "real" / "models.py"))


def save(name, recording):
    (RECORDINGS / f"{name}.json").write_text(json.dumps(recording, indent=1) + "\n", "utf-8")


def record(name, scratch):
    path = models.fetch(name)
    session = script.review(name, path)
    session.save_recipe(RECORDINGS / f"{name}.recipe.json")
    script.command("apply", path, "-o", scratch / "out.onnx", "--opset", "auto")
    recording = {
        "scan": script.scan(path),
        "apply": script.structure(onnx.load(scratch / "out.onnx")),
        "decisions": script.decisions(session),
        "result": script.structure(session.to_proto()),
        "outputs": script.outputs(session.to_proto(), models.INPUTS[name]),
    }
    save(name, recording)


def record_autosave(scratch):
    """What an explorer leaves in Jupyter's data folder when it is closed in the middle of a review."""
    os.environ["JUPYTER_DATA_DIR"] = str(scratch / "jupyter")
    view = explore(models.fetch("ppocr_cls"), opset="auto")
    view.session.accept(*view.session.matches()[:3])
    view.session.reject(view.session.matches()[1])
    shutil.copytree(scratch / "jupyter", RECORDINGS / "jupyter-data")
    recording = {
        "decisions": script.decisions(view.session),
        "result": script.structure(view.session.to_proto()),
    }
    save("autosave", recording)


if __name__ == "__main__":
    shutil.rmtree(RECORDINGS, ignore_errors=True)
    RECORDINGS.mkdir()
    save("why", script.why(models.fetch("ppocr_rec")))
    with TemporaryDirectory() as folder:
        record_autosave(Path(folder))
        for model_name in script.SHAPES:
            record(model_name, Path(folder))
