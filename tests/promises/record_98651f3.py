"""Records the release 98651f3. Run it with the Python of an environment that has that installed:

    RELEASE/bin/python tests/promises/record_98651f3.py

A recording is what that release gave. Renew one only to add to it, or where it holds a wrong result.
"""

import json
import os
import runpy
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

from explorer import Session, explore

HERE = Path(__file__).parent
RECORDINGS = HERE / "recordings" / "98651f3"
# Loaded by path: with the checkout on the import path, its own `explorer` would be the one recorded.
script = SimpleNamespace(**runpy.run_path(HERE / "script.py"))
models = SimpleNamespace(**runpy.run_path(HERE.parent / "real" / "models.py"))

REVIEWS = {
    **{f"{name}.target24": {"target": 24} for name in script.SHAPES},
    "minilm.onnxruntime": {"target": "onnxruntime"},
    "minilm.shapes": {"target": 24, "input_shapes": script.SHAPES["minilm"]},
    "minilm.int8": {"proposal": "minilm_int8.onnx"},
    "ppocr_rec.onnxruntime": {"target": "onnxruntime"},
    "ppocr_cls.optimizer": {"optimizer": "onnxruntime", "input_shapes": script.SHAPES["ppocr_cls"]},
}
AUTOSAVES = {"minilm": {"target": 24}, "ppocr_cls": {"optimizer": "onnxslim"}}


def decide(session):
    session.reject(session.matches()[1])
    session.accept(session.matches()[0])
    session.accept_all()


def outcome(session):
    decisions = script.decisions(session)
    return {
        "decisions": [len(decisions), script.digest(decisions)],
        "result": script.structure(session.to_proto()),
    }


def record():
    shutil.copyfile(models.fetch("minilm_int8"), "minilm_int8.onnx")
    recipes, autosaves = {}, {}
    for name, options in REVIEWS.items():
        session = Session(models.fetch(name.split(".")[0]), **options)
        decide(session)
        session.save_recipe("recipe.json")
        shutil.copyfile("recipe.json", RECORDINGS / f"{name}.recipe.json")
        recipes[name] = outcome(session)
    os.environ["JUPYTER_DATA_DIR"] = str(RECORDINGS / "jupyter-data")
    for name, options in AUTOSAVES.items():
        view = explore(models.fetch(name), **options)
        decide(view.session)
        autosaves[name] = outcome(view.session)
    text = json.dumps({"recipes": recipes, "autosaves": autosaves}, indent=1)
    (RECORDINGS / "outcomes.json").write_text(text + "\n", "utf-8")


if __name__ == "__main__":
    shutil.rmtree(RECORDINGS, ignore_errors=True)
    RECORDINGS.mkdir()
    with TemporaryDirectory() as folder:
        os.chdir(folder)
        record()
