"""The models in tests/export-cases. The second line of each holds options for `apply`, and inputs."""

import json
from pathlib import Path

import numpy as np
import onnx

EXPORT_CASES = sorted((Path(__file__).parents[1] / "export-cases").glob("*.onnxtxt"))


def load_export_case(path):
    """The model, the options and the inputs. An input is given by its numbers, or by the shape of random ones."""
    text = path.read_text("utf-8")
    proto, options = onnx.parser.parse_model(text), json.loads(text.splitlines()[1].removeprefix("#"))
    given, rng, feed = options.pop("inputs"), np.random.default_rng(0), {}
    for info in proto.graph.input:
        numbers = rng.normal(size=item["shape"]) if isinstance(item := given[info.name], dict) else item
        feed[info.name] = np.array(
            numbers, onnx.helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type)
        )
    return proto, [f"--{name}={value}" for name, value in options.items()], feed
