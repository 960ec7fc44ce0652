"""The tools that we measure against."""

import onnx_ir as ir
from onnx_ir.passes.common import CommonSubexpressionEliminationPass, IdentityEliminationPass
from onnxscript.rewriter import RewritePass
from onnxscript.rewriter.ort_fusions import (
    bias_gelu,
    erfgelu,
    gelu,
    group_normalization_merge_silu,
    instance_to_group_normalization,
    sdpa,
    skip_normalization,
)
from onnxscript.rewriter.rules import common
from onnxscript.rewriter.rules.fusion import _layer_norm, _rms_normalization, _rotary_embedding

# For each of our families, onnxscript's rules for the same patterns. It has none for Swish.
SAME_PATTERNS = {
    "hardswish": common.fuse_hardswish_rules().rules,
    "layernorm": _layer_norm.layer_normalization_ruleset.rules,
    "groupnorm": [*instance_to_group_normalization.rules.rules, *group_normalization_merge_silu.rules.rules],
    "zero_bias": [
        common.remove_optional_bias_from_conv_rule,
        common.remove_optional_bias_from_conv_transpose_rule,
        common.remove_optional_bias_from_qlinear_conv_rule,
        common.remove_optional_bias_from_gemm_rule,
    ],
    "fill": [common.cast_constant_of_shape_rule, common.cast_constant_of_shape_without_value_rule],
    "gelu": [*gelu.gelu_rules.rules, *erfgelu.rules.rules],
    "rmsnorm": _rms_normalization.rms_normalization_ruleset.rules,
    "onnxruntime": [
        *skip_normalization.skip_layer_normalization_ruleset.rules,
        *skip_normalization.skip_rms_normalization_ruleset.rules,
        *bias_gelu.bias_gelu_rules.rules,
    ],
    "rotary": [
        *_rotary_embedding.rotary_embedding_rules.rules,
        *_rotary_embedding.partial_embedding_rules.rules,
    ],
    "attention": sdpa.sdpa_rules.rules,
    "fold": [
        common.fuse_batchnorm_into_conv_rule,
        common.fuse_batchnorm_into_conv_transpose_rule,
        common.fuse_batchnorm_into_gemm_rule,
        common.conv_affine_fusion_rule,
        common.fuse_pad_into_conv_rule,
        common.matmul_add_to_gemm_rule,
    ],
    "cleanup": [
        common.add_0_rule,
        common.sub_0_rule,
        common.mul_by_1_rule,
        common.div_by_1_rule,
        common.dropout_inference_rule,
        common.no_op_cast_rule,
        common.no_op_transpose_rule,
        common.transpose_transpose_rule,
        common.reshape_reshape_rule,
        common.unsqueeze_unsqueeze_rule,
        common.materialize_reshape_shape_rule,
    ],
}


FIRST_FAMILIES = ("hardswish", "layernorm", "groupnorm", "zero_bias", "fill")


def pass_for(families):
    return RewritePass([rule for family in families for rule in SAME_PATTERNS[family]])


def pass_for_every_family():
    """Its rules for our patterns. It removes Identity nodes and duplicates in passes of their own.

    Its constant folding is left out, though our cleanup includes that.
    """
    return ir.passes.Sequential(
        pass_for(SAME_PATTERNS), IdentityEliminationPass(), CommonSubexpressionEliminationPass()
    )
