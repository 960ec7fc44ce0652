"""Every model of onnx's own backend tests."""

import warnings
from pathlib import Path

import onnx
import pytest
from onnx.backend.test.loader import DATA_DIR, load_model_tests

from explorer import Session
from explorer.rulebook.catalog import installed


@pytest.mark.slow
def test_every_backend_model_opens_scans_and_exports_unchanged(tmp_path):
    with warnings.catch_warnings(action="ignore"):
        models = [case.model for case in load_model_tests(kind="node")]
    models += map(onnx.load, Path(DATA_DIR).rglob("*.onnx"))
    assert len(models) > 1500
    catalog, out, verdicts = installed(), tmp_path / "out.onnx", []
    for proto in models:
        session = Session(proto, catalog)
        matches = session.matches()
        session.export(out)
        assert out.read_bytes() == proto.SerializeToString(), proto.graph.name
        if matches:
            session.accept_all()
            session.export(out)
            verdicts.append(matches[0].compare().verdict)
    assert set(verdicts) == {"agrees"}
