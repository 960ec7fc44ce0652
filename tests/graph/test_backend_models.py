"""Every model of onnx's own backend tests."""

import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import DATA_DIR, load_model_tests
from onnx.reference import ReferenceEvaluator

from explorer import Session
from explorer.api.session import review_of
from explorer.graph.element_types import dtype_of
from explorer.graph.proto import protos, validity
from explorer.rulebook.catalog import Catalog, installed
from explorer.rulebook.targets.target import newest_opset
from tests.helpers import runner
from tests.rules.test_properties import default_session

pytestmark = pytest.mark.slow


class Sample(NamedTuple):
    """A model, with inputs and the outputs that onnx expects."""

    name: str
    model: onnx.ModelProto
    inputs: list
    outputs: list


@cache
def samples():
    with warnings.catch_warnings(action="ignore"):
        found = [Sample(case.name, case.model, *case.data_sets[0]) for case in load_model_tests(kind="node")]
    for path in sorted(Path(DATA_DIR).rglob("*.onnx")):
        stored = (sorted(path.parent.glob(f"test_data_set_0/{side}_*.pb")) for side in ("input", "output"))
        found.append(Sample(path.parent.name, onnx.load(path), *stored))
    assert len(found) > 2000
    return found


def as_array(data):
    if isinstance(data, Path):
        data = onnx.load_tensor(data)
    if isinstance(data, onnx.TensorProto):
        return onnx.numpy_helper.to_array(data)
    return data if isinstance(data, list | None) else np.asarray(data)


def reference(proto):
    evaluator = ReferenceEvaluator(proto)
    return lambda feed: evaluator.run(None, feed)


def assert_gives_expected(engine, proto, sample):
    weights = {tensor.name for tensor in sample.model.graph.initializer}
    names = [info.name for info in sample.model.graph.input if info.name not in weights]
    with warnings.catch_warnings(action="ignore"):
        results = engine(proto)(dict(zip(names, map(as_array, sample.inputs), strict=True)))
    for want, got in zip(map(as_array, sample.outputs), results, strict=True):
        if isinstance(want, np.ndarray) and want.dtype.kind in "fV":
            assert (got.dtype, got.shape) == (want.dtype, want.shape)
            rtol, atol = (1e-3, 1e-5) if want.dtype.itemsize > 2 else (2e-2, 2e-3)
            np.testing.assert_allclose(got.astype(float), want.astype(float), rtol, atol)
        else:
            np.testing.assert_equal(got, want)


def draws_without_a_seed(proto):
    return any(
        node.op_type in protos.RANDOM_OPERATORS and "seed" not in {each.name for each in node.attribute}
        for node in protos.nodes(proto.graph)
    )


def gives_expected(engine, sample):
    if draws_without_a_seed(sample.model):  # Now and then ten random bits are the expected ones.
        return False
    with suppress(Exception):
        assert_gives_expected(engine, sample.model, sample)
        return True
    return False


def test_every_backend_model_opens_scans_and_exports_unchanged(tmp_path):
    catalog, out = installed(), tmp_path / "out.onnx"
    for sample in samples():
        session = Session(sample.model, catalog)
        session.matches()
        session.export(out)
        assert out.read_bytes() == sample.model.SerializeToString(), sample.name


@pytest.mark.parametrize(
    ("rules", "target", "least"),
    [("all", protos.NEWEST_OPSET, 450), ("onnxruntime", "onnxruntime", 5)],
    ids=["standard", "onnxruntime"],
)
def test_rewritten_backend_models_give_their_expected_outputs(rules, target, least):
    """In each kind of ONNX Runtime session that gets the original right, or else in onnx's reference."""
    catalog, faults, compared = Catalog().extended(rules), {}, 0
    for sample in samples():
        session = Session(sample.model, catalog, target=target)
        if not session.accept_all():
            continue
        result = session.to_proto()
        engines = [engine for engine in (runner, default_session) if gives_expected(engine, sample)]
        if not engines and gives_expected(reference, sample):
            is_lowered = target == "onnxruntime" and session.opset < protos.opsets(sample.model)[""]
            engines = [runner, default_session] if is_lowered else [reference]
        compared += bool(engines)
        try:
            assert validity.new_and_inherited_faults(result, sample.model).new is None
            for engine in engines:
                assert_gives_expected(engine, result, sample)
        except Exception as fault:
            faults[sample.name] = str(fault)
    assert faults == {}
    assert compared >= least


def test_causal_attention_gives_its_expected_outputs_at_the_newest_opset():
    """Two differ from their originals in ONNX Runtime, whose kernel for opset 23 gives masked scores as finite."""
    causal = [s for s in samples() if "attention_4d_with_past" in s.name and s.name.endswith("causal")]
    assert len(causal) >= 2
    for sample in causal:
        assert_gives_expected(runner, Session(sample.model, [], opset=newest_opset()).to_proto(), sample)


def test_a_type_that_follows_from_schemas_is_the_inferred_one():
    compared = 0
    for sample in samples():
        for scope in review_of(Session(sample.model, rules=[])).graph.scopes.values():
            for value in scope.values.values():
                if inferred := value.type().dtype:
                    assert dtype_of(value) == inferred, (sample.name, value.name)
                    compared += 1
    assert compared > 20_000
