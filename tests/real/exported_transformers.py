"""Architectures from `transformers`, written by both of PyTorch's exporters. `make real-models` runs these."""

import onnx
import pytest

from tests.helpers import cli
from tests.planting import assert_all_named, trials
from tests.real import architectures
from tests.real.checks import check_on_older_runtime
from tests.real.models import CACHE
from tests.real.padded import assert_agrees, assert_lowered_from_each_form, feed_for, operators

WITH_ROTARY = ("llama", "qwen2", "mistral", "gemma", "gpt_neox", "gptj", "phi")


@pytest.mark.parametrize("target", ["24", "onnxruntime"])
@pytest.mark.parametrize("name", architectures.NAMES)
def test_every_site_is_fused_and_padded_batches_agree(tmp_path, name, target):
    source = architectures.export(name, CACHE / "transformers")
    result = cli("apply", source, "-o", out := tmp_path / "out.onnx", "--target", target)
    assert result.exit_code == 0, result.output
    before, after = onnx.load(source), onnx.load(out)
    assert_agrees(before, after)

    layers, left = operators(before)["Softmax"], operators(after)
    has_rotary = architectures.ARCHITECTURES[name.removesuffix("_dynamo")].kind in WITH_ROTARY
    assert layers >= 2
    assert (left["Attention"], left["RotaryEmbedding"]) == (layers, 2 * layers if has_rotary else 0)
    assert left["Softmax"] == left["Neg"] == 0
    assert left["IsNaN"] == operators(before)["IsNaN"]  # Each guard moves behind its Attention.
    assert left["Cos"] <= 1  # All layers share one table of angles.


@pytest.mark.parametrize("target", [13, 11])
@pytest.mark.parametrize("name", architectures.NAMES)
def test_it_is_lowered_from_each_form_and_padded_batches_agree(tmp_path, name, target):
    assert_lowered_from_each_form(architectures.export(name, CACHE / "transformers"), tmp_path, target)


@pytest.mark.parametrize("name", architectures.NAMES)
def test_the_export_for_opset_21_is_right_on_an_older_runtime(tmp_path, older_runtime, name):
    source = architectures.export(name, CACHE / "transformers")
    check_on_older_runtime(older_runtime, source, tmp_path, feed_for(onnx.load(source), 3, 12, 5, "right"))


@pytest.mark.parametrize("name", ["llama", "llama_dynamo", "gpt2", "whisper_dynamo", "dinov2", "t5"])
def test_why_not_names_each_planted_fault(tmp_path, name):
    source = architectures.export(name, CACHE / "transformers")
    rules = {"attention", "rotary", "rmsnorm"} if name.startswith("llama") else {"attention"}
    assert_all_named(list(trials(onnx.load(source), tmp_path)), rules)
