"""Everything here is a promise to programs written against a release. Add to it with care, and never take away."""

import inspect
import json

import onnx

import explorer
from explorer import rules
from explorer.cli.commands import main
from explorer.demo import demo_model
from tests.challenging.careless_rules import MergeTransposes
from tests.helpers import cli, model


def public(item, unpromised=""):
    """`unpromised` are members that other layers read. The docs do not name them, so they may change."""
    return " ".join(
        name for name in dir(item) if name[0] != "_" and name not in [*dir([]), *unpromised.split()]
    )


def parameters(function):
    return " ".join(name for name in inspect.signature(function).parameters if name != "self")


def test_names():
    assert (
        " ".join(explorer.__all__)
        == "AnyNode Axes Const ExplorerError Expr Footing Ints Operand Rule Scalar Session Tensor Tensors Unknown challenge computed evaluated explore mean near op product_of require rsqrt see_through square sum_of surely unshared"
    )
    assert all(getattr(explorer, name) is not None for name in explorer.__all__)
    assert [rule.name for rule in explorer.Session(demo_model()).rules] == [
        "hardswish", "hardsigmoid", "hardswish_from_hardsigmoid",
        "layernorm", "layernorm_unscaled", "layernorm_bias", "layernorm_from_batchnorm", "layernorm_jax",
        "groupnorm", "groupnorm_silu", "groupnorm_ort",
        "zero_bias_conv", "zero_bias_conv_transpose", "zero_bias_qlinear_conv", "zero_bias_gemm",
        "fill_reshape", "fill_scale", "fill_cast", "fill_expand", "fill_slice", "fill_unary",
        "gelu_erf", "gelu_tanh",
        "swish",
        "rmsnorm", "rmsnorm_unscaled",
        "skip_layernorm", "skip_rmsnorm", "bias_gelu", "quick_gelu",
        "rotary", "rotary_stored", "rotary_interleaved", "rotary_partial",
        "attention", "attention_grouped_heads", "attention_merged_heads", "attention_scale",
        "attention_folded_heads", "attention_where",
        "fold_batch_norm", "fold_conv_mul", "fold_conv_add", "fold_pad", "fold_gemm", "fold_linear_mul",
        "no_op_identity", "no_op_dropout", "no_op_cast", "no_op_arithmetic", "no_op_transpose", "transpose_pair", "duplicate", "constant_result", "no_op_reshape", "reshape_chain", "unsqueeze_chain", "reshape_target", "known_sizes", "duplicate_sizes",
        "shape_slice", "reshape_without_allowzero", "split_sizes", "softmax_axis", "known_axes", "reduce_nothing", "pad_all_axes", "resize_all_axes", "trilu_mask", "integer_extreme", "exponent_type", "narrow_integers",
        "lower_layernorm", "lower_rmsnorm", "lower_skip_layernorm", "lower_skip_rmsnorm", "lower_instancenorm", "lower_groupnorm", "lower_groupnorm_ort",
        "lower_bias_gelu", "lower_fast_gelu", "lower_quick_gelu", "lower_fused_conv", "lower_fused_gemm", "lower_fused_matmul",
        "lower_softmax", "lower_log_softmax", "lower_log_sum_exp", "lower_softplus", "lower_sigmoid", "lower_pow", "lower_reciprocal", "lower_neg", "lower_isnan", "approximate_erf",
        "function_body",
    ]  # fmt: skip
    assert len(rules.__all__) + 1 == len(explorer.Session(demo_model()).rules)  # function_body is no class.


def test_the_session():
    methods = {name: item for name, item in vars(explorer.Session).items() if not name.startswith("_")}
    assert {name: parameters(item) if callable(item) else None for name, item in methods.items()} == {
        "rules": None, "opset": None, "decisions": None,
        "matches": "rule", "blocked": "rule", "effects": "match", "why_not": "rule at", "draft_rule": "nodes name",
        "in_the_way": "", "expand": "node",
        "accept": "matches", "reject": "matches", "accept_all": "rule", "accept_agreeing": "rule inputs rtol atol", "accept_within": "min_snr inputs timeout", "upgrade": "opset", "lower": "", "undo": "", "redo": "",
        "dependents": "decisions", "take_back": "decisions", "add_rules": "rules",
        "compare": "inputs rtol atol timeout", "bisect": "inputs rtol atol timeout", "profile": "inputs gains", "trace": "inputs timeout",
        "to_proto": "", "export": "path overwrite_source", "save_recipe": "path", "replay": "path",
    }  # fmt: skip
    assert (
        parameters(explorer.Session)
        == parameters(explorer.explore)
        == "model rules opset input_shapes target python proposal optimizer"
    )


def test_results():
    session = explorer.Session(demo_model())
    session.accept(match := session.matches()[0])
    misses = session.why_not("hardswish")
    assert (
        public(match)
        == "checks compare id needs_opset nodes output_snr reasons rule save state to_proto to_text where"
    )
    assert public(match.checks[0]) == "detail outcome remedy sentence source"
    assert public(misses) == "groups summary"
    assert public(misses[0]) == "differences match nodes rule save to_proto to_text where"
    assert public(misses[0].differences[0]) == "kind node summary"
    assert public(session.decisions[0]) == "action match opset"
    assert public(session.effects(session.matches()[0])) == "enables retires"
    assert (
        public(match.compare(), "amplifies_rounding only_in_runtime tolerance")
        == "after before cosine counterexample dropped elements inputs largest_error notes output plainest_inputs reason runtime seconds_after seconds_before shapes snr_db timings trials verdict"
    )


def test_obstacles_and_expansions():
    session = explorer.Session(rules.LowerLayerNorm.example(), target=13)
    (obstacle,) = session.in_the_way()
    assert public(obstacle) == "is_kept node op reason way_out where why_stuck"
    assert public(session.expand(obstacle.node)) == "op ops to_proto to_text"


def test_a_trace_and_a_profile():
    session = explorer.Session(model("y = Add(x, two)"), proposal=model("y = Add(x, six)"))
    trace = session.trace()
    assert all(hasattr(trace, name) for name in ("first_difference", "notes", "output_error", "points"))
    assert all(hasattr(trace.first_difference, name) for name in ("nodes", "proposed_nodes", "text"))
    assert all(hasattr(trace.points[0], name) for name in ("error", "node"))
    assert public(session.profile()) == "gain notes operators repeats rules runtime seconds sections shapes"


def test_a_challenge():
    assert parameters(explorer.challenge) == "rules models inputs seconds seed progress"
    (outcome,) = explorer.challenge(MergeTransposes)
    assert public(outcome, "at_first_site seconds") == "counterexample note rule sites varied verdict"
    assert (
        public(outcome.counterexample, "culprits elements is_fatal")
        == "actual expected fault inputs reason result save separation to_proto to_test to_text"
    )


def test_the_rule_language():
    assert (
        public(explorer.Rule)
        == "approximates caveat example opset opt_in replacement spelled trusts way_out yields_to"
    )
    assert (
        public(explorer.Operand)
        == "array as_shape depends_on_data dtype inputs is_constant is_finite measure name op opset own_bytes rank replace same_as shape stored twins"
    )
    assert public(explorer.AnyNode) == "on_constants repeated with_known_sizes with_repeated_sizes"
    assert [footing.name for footing in explorer.Footing] == ["PROVED", "NOT_EMPTY", "DECLARED", "SYMBOLIC"]
    assert [parameters(item) for item in (explorer.Tensor, explorer.near, explorer.require)] == [
        "default example",
        "value rel",
        "sentence when remedy defining",
    ]


def test_commands_and_their_json(tmp_path):
    shared = "--rules --opset --input-shape --target --python --proposal --optimizer"
    assert {
        name: " ".join(p.opts[-1] for p in command.params) for name, command in main.commands.items()
    } == {
        "open": f"model {shared} --port --no-browser",
        "scan": f"model --rule {shared} --json",
        "apply": f"model --output --rule {shared} --recipe --overwrite-source --verify --agreeing --min-snr --inputs --rtol --atol --timeout --json",
        "profile": f"model --rule {shared} --inputs --gains --json",
        "why": f"model rule --at {shared} --json",
        "challenge": "rules --from --seconds --seed --save --json",
        "compare": "a b --inputs --rtol --atol --timeout --json --input-shape --target --python --strict",
        "diff": "a b --optimizer --inputs --rtol --atol --timeout --json --input-shape --target --python",
        "report": f"model --output --rule {shared} --recipe --inputs",
        "lessons": "folder",
    }
    onnx.save(demo_model(), demo := tmp_path / "demo.onnx")
    scan, why, compare = (
        json.loads(cli(*words, "--json").output)
        for words in (["scan", demo], ["why", demo], ["compare", demo, demo])
    )
    assert [
        " ".join(fields) for fields in (scan, scan["blocked"][0], why, why["near_misses"][0], compare)
    ] == [
        "model opset matches blocked in_the_way",
        "id rule where nodes state needs_opset reasons",
        "summary near_misses",
        "rule where nodes differences",
        "verdict reason largest_error trials seconds_before seconds_after notes output counterexample cosine snr_db shapes dropped timings",
    ]
