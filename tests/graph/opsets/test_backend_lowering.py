"""onnx's backend node cases, taken to lower opsets."""

from collections import Counter
from functools import cache

import onnx
import pytest

from explorer import ExplorerError, Session
from explorer.graph.proto import protos
from explorer.rulebook.catalog import installed
from tests.graph.test_backend_models import assert_gives_expected, gives_expected, reference, samples
from tests.helpers import runner
from tests.rules.test_properties import default_session

pytestmark = pytest.mark.slow

T = onnx.TensorProto
ORDINARY = {T.BOOL, T.FLOAT16, T.FLOAT, T.DOUBLE, T.INT8, T.INT16, T.INT32, T.INT64, T.UINT8, T.UINT16, T.UINT32, T.UINT64}  # fmt: skip


@cache
def cases():
    """Each with what gets its original right: both kinds of ONNX Runtime session, or else onnx's reference."""
    found = []
    for sample in samples():
        if sample.name.startswith("test_") and protos.opsets(sample.model).get("", 0) > 13:
            engines = [engine for engine in (runner, default_session) if gives_expected(engine, sample)]
            found.append((sample, engines or [reference] * gives_expected(reference, sample)))
    return found


def counts(sample, engines):
    """Those that are written out as their function bodies are checked too, but not counted."""
    ends = [*sample.model.graph.input, *sample.model.graph.output]
    is_ordinary = all(info.type.tensor_type.elem_type in ORDINARY for info in ends)
    return is_ordinary and runner in engines and "expanded" not in sample.name


@pytest.mark.parametrize(("target", "least"), [(13, 630), (11, 575)])
def test_a_case_is_lowered_rightly_or_refused_with_its_reason(target, least):
    catalog, faults, outcomes = installed(), {}, Counter()
    for sample, engines in cases():
        if "expanded" in sample.name and target != 13:
            continue
        session = Session(sample.model, catalog, target=target)
        session.accept_all()
        try:
            result = session.to_proto()
        except ExplorerError as refusal:
            assert f"opset {target}" in str(refusal), sample.name
            outcomes["refused"] += counts(sample, engines)
            continue
        try:
            onnx.checker.check_model(result, full_check=True)
            assert protos.opsets(result)[""] == target
            # The reference reads some old operators as their newest versions.
            if engines != [reference] or not gives_expected(runner, sample._replace(model=result)):
                for engine in engines:
                    assert_gives_expected(engine, result, sample)
            outcomes["lowered"] += counts(sample, engines)
        except Exception as fault:
            faults[sample.name] = str(fault)
    assert faults == {}
    assert outcomes["lowered"] >= least, outcomes
