import numpy as np
import onnx
import pytest

from explorer import Session
from tests.helpers import cli, ops, runner
from tests.planting import assert_all_named, trials
from tests.real.checks import check, check_on_older_runtime
from tests.real.models import INPUTS, fetch
from tests.real.padded import assert_lowered_from_each_form


def norms(count):
    return {"layernorm": count, "layernorm_bias": count}


SITES = {
    "minilm": norms(13) | {"gelu_erf": 6},
    "kokoro": {"layernorm_unscaled": 65, "gelu_tanh": 12},  # Its scales vary from row to row.
    "piper": {"fill_scale": 60, "fill_expand": 18, "fill_unary": 4, "gelu_erf": 24, "fold_pad": 12}
    | norms(36),
    "ppocr_cls": {"hardswish": 18, "fold_batch_norm": 35, "fold_conv_add": 18, "fold_gemm": 1},
    "ppocr_rec": {"hardswish": 28, "fold_batch_norm": 6, "fold_conv_mul": 28, "fold_conv_add": 28} | norms(5),
}


def with_a_given_pitch(model, feed):
    """Kokoro sums its pitch into a phase, so one rounding step in `style` changes its wave by half or more.

    With the oscillator's pitch given, the wave is steady. The computed pitch is compared as an output instead.
    """
    upsample = next(node for node in model.graph.node if node.name.endswith("f0_upsamp/Resize"))
    model.graph.output.add(name=upsample.input[0])
    if "pitch" not in feed:
        feed["pitch"] = runner(model)(feed)[1]
    model.graph.input.append(onnx.helper.make_tensor_value_info("pitch", 1, feed["pitch"].shape))
    upsample.input[0] = "pitch"
    return model


@pytest.mark.parametrize("name", SITES)
def test_every_site_is_fused_and_the_outputs_stay(name, tmp_path):
    unsteady = {"steady": with_a_given_pitch, "compare_whole": False} if name == "kokoro" else {}
    session = check(fetch(name), tmp_path / "out.onnx", SITES[name], INPUTS[name], **unsteady)
    assert ops(session.to_proto())["ReduceMean"] == 0
    session = Session(fetch(name), ["hardswish", "layernorm", "groupnorm", "fill", "gelu"], opset="auto")
    session.accept_all()
    assert session.blocked() == []


@pytest.mark.parametrize("name", SITES)
def test_the_export_for_opset_21_is_right_on_an_older_runtime(name, older_runtime, tmp_path):
    unsteady = {"steady": with_a_given_pitch} if name == "kokoro" else {}
    check_on_older_runtime(older_runtime, fetch(name), tmp_path, INPUTS[name], **unsteady)


@pytest.mark.parametrize("name", ["minilm", "ppocr_cls", "ppocr_rec"])
def test_generated_inputs_serve(name):
    session = Session(fetch(name), opset="auto")
    session.accept_all()
    assert session.compare().verdict == "agrees"


def test_pipers_randomness_is_not_blamed_on_the_rewrites():
    session = Session(fetch("piper"))
    session.accept_all()
    assert session.compare().verdict == "agrees"
    assert session.compare({"scales": [0, 1, 0]}).verdict == "agrees"


def minilm_in_float16():
    from onnxruntime.transformers.float16 import convert_float_to_float16

    return convert_float_to_float16(onnx.load(fetch("minilm")), keep_io_types=True)


@pytest.mark.parametrize(
    ("coarse", "cosine", "cause"),
    [(lambda: fetch("minilm_int8"), 0.99, "quantised"), (minilm_in_float16, 0.99999, "16-bit")],
    ids=["int8", "float16"],
)
def test_rounding_in_a_coarse_model_comes_with_figures(coarse, cosine, cause):
    session = Session(coarse(), ["layernorm"], opset="auto")
    assert session.accept_all() == 26
    result = session.compare()
    assert result.verdict == "agrees" and "That is rounding" in result.notes[-1]
    result = session.compare(rtol=0, atol=1e-3)
    assert result.verdict == "differs" and cosine < result.cosine < 1 and cause in " ".join(result.notes)
    assert session.compare(atol=1).verdict == "agrees"


def test_a_minilm_that_ignores_its_mask_differs(tmp_path):
    proto = onnx.load(fetch("minilm"))
    for node in proto.graph.node:
        node.input[:] = ["ones" if name == "attention_mask" else name for name in node.input]
    for text in ("ones = ConstantOfShape<value = int64[1] {1}>(size)", "size = Shape(attention_mask)"):
        proto.graph.node.insert(0, onnx.parser.parse_node(text))
    onnx.save(proto, careless := tmp_path / "careless.onnx")
    assert "on inputs padded on the right" in cli("compare", fetch("minilm"), careless).output


def test_a_gelu_is_no_layernorm():
    session = Session(fetch("minilm"))
    assert session.why_not("layernorm") == session.why_not("hardswish") == session.why_not("groupnorm") == []
    (answer,) = session.why_not("rule:layernorm", at="/encoder/layer.0/intermediate/intermediate_act_fn/Erf")
    assert "resembles this rule, which is made of" in str(answer)


def test_why_not_lists_few_sites_of_piper():
    near_misses = [miss for miss in Session(fetch("piper")).why_not() if miss.match is None]
    assert len(near_misses) <= 40


def test_why_not_names_each_fault_that_is_planted_in_minilm(tmp_path):
    found = list(trials(onnx.load(fetch("minilm")), tmp_path))
    assert_all_named(found, {"attention", "layernorm", "gelu_erf"})
    # Without its scale the norm ends in the bias's Add, which is what a wrong operator would leave too.
    assert [trial.node for trial in found if trial.outcome == "named otherwise"] == [
        "/encoder/layer.5/output/LayerNorm/Mul"
    ]


def with_one_weight(name, change):
    """The model, with `change` made to the largest weight that a Gather reads, or else to that of its middle Conv."""
    model = onnx.load(fetch(name))
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    op, position = ("Gather", 0) if name == "minilm" else ("Conv", 1)
    read = [
        weights[n.input[position]]
        for n in model.graph.node
        if n.op_type == op and n.input[position] in weights
    ]
    weight = max(read, key=lambda tensor: tensor.dims[0]) if name == "minilm" else read[len(read) // 2]
    change(array := onnx.numpy_helper.to_array(weight).copy())
    weight.CopyFrom(onnx.numpy_helper.from_array(array, weight.name))
    return model


def test_one_negated_word_of_minilm_is_found(tmp_path):
    onnx.save(
        with_one_weight("minilm", lambda table: np.negative(table[2023], out=table[2023])),
        tmp_path / "b.onnx",
    )
    for command in ("compare", "diff"):
        result = cli(command, fetch("minilm"), tmp_path / "b.onnx")
        assert result.exit_code == 1 and "input_ids [1,1] is [2023]" in result.output


def test_kokoro_amplifies_rounding_but_does_not_hide_a_scaled_weight(tmp_path):
    onnx.save(
        with_one_weight("kokoro", lambda weight: np.multiply(weight, 1.05, out=weight)), tmp_path / "b.onnx"
    )
    result = cli("compare", fetch("kokoro"), tmp_path / "b.onnx")
    assert result.exit_code == 1 and "by a factor of 1.05" in result.output


def test_minilm_comes_back_to_opset_11_from_both_fused_forms(tmp_path):
    assert_lowered_from_each_form(fetch("minilm"), tmp_path, 11)
