"""With a runtime as the target, plain `apply` gives a model that is right there wherever its original is."""

from contextlib import closing
from functools import partial

import onnx
import pytest

from tests.helpers import cli
from tests.older_runtime import faults
from tests.plain_runtimes import PlainRuntime
from tests.rules import judge
from tests.rules.test_older_runtime import cases

pytestmark = pytest.mark.slow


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
    for name, proto, feeds, tolerance in cases():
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
    assert len(found) >= least_right and changed >= least_changed
