"""Putting a model where the sandbox can read it."""

from pathlib import Path
from typing import NamedTuple

import onnx

from explorer.errors import brief
from explorer.graph.proto import protos
from explorer.graph.storage.weights import Weights
from explorer.runtimes.sandbox import NotRun


class ModelFile(NamedTuple):
    """A model on disk with its weights, and its skeleton to look things up in."""

    path: Path
    skeleton: onnx.ModelProto


def write_for_sandbox(skeleton: onnx.ModelProto, weights: Weights, path: Path) -> ModelFile:
    """The weights go to a file of their own, so that the model's file is quick to read and to change."""
    model, data = protos.copy(skeleton), path.with_suffix(".data")
    try:
        with data.open("wb") as file:
            weights.restore(model, (file, data.name))
        path.write_bytes(model.SerializeToString())
    except OSError as error:
        raise NotRun(f"the model cannot be written to a temporary folder ({brief(error)})") from None
    return ModelFile(path, skeleton)
