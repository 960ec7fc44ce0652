"""With a runtime as the target, plain `apply` gives a model that is right there wherever its original is."""

from contextlib import closing
from functools import partial

import numpy as np
import onnx
import pytest

from tests.helpers import cli
from tests.older_runtime import faults
from tests.plain_runtimes import PlainRuntime
from tests.rules import judge
from tests.rules.test_older_runtime import cases
from tests.small_transformer import small_transformer

pytestmark = pytest.mark.slow


def padded_transformers():
    """Left padding masks whole rows, and the lowest float as the mask's value is what tract trips over."""
    rng, feeds = np.random.default_rng(0), []
    for tokens in ([[1, 1, 1], [0, 0, 1]], [[1, 1, 1], [1, 0, 0]]):
        keep = np.array(tokens, bool)[:, None, None, :] & np.tri(3, dtype=bool)
        x, angle = (rng.normal(size=(2, 3, width)).astype(np.float32) for width in (8, 2))
        feeds.append({"x0": x, "angle": angle, "keep": keep})
    proto = small_transformer(1)
    (hidden,) = (tensor for tensor in proto.graph.initializer if tensor.name == "hidden")
    hidden.float_data[0] = np.finfo(np.float32).min
    yield "padded transformer", proto, feeds, 1e-4


@pytest.fixture
def shipped(request):
    """The plain runtime, and the options that make it the target."""
    if request.param == "onnxruntime":
        older = request.getfixturevalue("older_runtime")
        yield older, ["--target", "onnxruntime", "--python", older.python]
    else:
        with closing(PlainRuntime(request.param)) as runtime:
            yield runtime, ["--target", request.param]


@pytest.mark.parametrize(
    ("shipped", "least_right", "least_changed"),
    [("openvino", 120, 80), ("tract", 115, 75), ("onnxruntime", 130, 75)],
    indirect=["shipped"],
)
def test_every_case_stays_right(shipped, least_right, least_changed, tmp_path):
    runtime, options = shipped
    source, export, found, changed = tmp_path / "source.onnx", tmp_path / "export.onnx", {}, 0
    for name, proto, feeds, tolerance in [*cases(), *padded_transformers()]:
        onnx.save(proto, source)
        expected, difference = (
            list(map(judge.runner(proto), feeds)),
            partial(judge.difference, tolerance=tolerance),
        )
        if faults(runtime, source, source, feeds, expected, difference) is None:
            continue
        result = cli("apply", source, "-o", export, *options)
        is_written = result.exit_code == 0
        found[name] = (
            faults(runtime, source, export, feeds, expected, difference) if is_written else [result.output]
        )
        changed += is_written and "with 0 rewrites" not in result.output
    assert {name: texts for name, texts in found.items() if texts} == {}
    assert "padded transformer" in found
    assert len(found) >= least_right and changed >= least_changed
