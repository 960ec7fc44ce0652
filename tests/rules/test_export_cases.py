import numpy as np
import onnx
import pytest

from tests.helpers import cli
from tests.rules.export_cases import EXPORT_CASES, load_export_case
from tests.rules.test_properties import default_session


@pytest.mark.parametrize("case", EXPORT_CASES, ids=lambda path: path.stem)
def test_the_export_gives_the_originals_outputs(case, tmp_path):
    proto, options, feed = load_export_case(case)
    result = cli("apply", case, "-o", out := tmp_path / "out.onnx", *options)
    assert result.exit_code == 0, result.output
    for want, got in zip(default_session(proto)(feed), default_session(onnx.load(out))(feed), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-6, strict=True)
