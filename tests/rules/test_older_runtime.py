"""No case that is exported for opset 21 is wrong on ONNX Runtime 1.20 where its original is right."""

from functools import partial
from random import Random

import onnx
import pytest

from tests.helpers import cli, runner
from tests.older_runtime import NEWEST_OPSET, faults
from tests.rules import judge, neighbours, sites
from tests.rules.export_cases import EXPORT_CASES, load_export_case
from tests.rules.test_cases import CASES, TARGET_CASES
from tests.rules.test_properties import CATALOG, outputs_of

pytestmark = pytest.mark.slow


def cases():
    """The name, the model, its inputs and its tolerance."""
    for case in map(judge.load_case, CASES + TARGET_CASES):
        yield case.name, case.model, list(judge.feeds(case)), case.tolerance
    for path in EXPORT_CASES:
        proto, _, feed = load_export_case(path)
        yield path.stem, proto, [feed], None


def generated_norms():
    for rule in CATALOG.select("layernorm") + CATALOG.select("groupnorm")[:1]:
        for seed in range(60):
            neighbours.surround(site := sites.Site(rule.name, Random(seed)))
            proto = sites.to_model(site, plain=True)
            if feeds := [feed for feed, _ in outputs_of(site, proto)]:
                yield f"{rule.name} {seed}", proto, feeds, 2e-2 if site.dtype(0).itemsize == 2 else 1e-3


@pytest.mark.parametrize(("models", "least"), [(cases, 130), (generated_norms, 200)])
def test_an_export_is_right_where_its_source_is(older_runtime, models, least, tmp_path):
    source, export, found = tmp_path / "source.onnx", tmp_path / "export.onnx", {}
    for name, proto, feeds, tolerance in models():
        onnx.save(proto, source)
        if isinstance(older_runtime.run(source, feeds, optimise=False), str):  # Such as one of a newer opset.
            continue
        result = cli("apply", source, "-o", export, "--target", NEWEST_OPSET)
        assert result.exit_code == 0, result.output
        expected, difference = list(map(runner(proto), feeds)), partial(judge.difference, tolerance=tolerance)
        found[name] = faults(older_runtime, source, export, feeds, expected, difference)
    assert {name: texts for name, texts in found.items() if texts} == {}
    assert list(found.values()).count([]) >= least
