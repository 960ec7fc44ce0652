"""The tools that we measure against."""

from onnxscript.rewriter import RewritePass
from onnxscript.rewriter.ort_fusions import group_normalization_merge_silu, instance_to_group_normalization
from onnxscript.rewriter.rules import common
from onnxscript.rewriter.rules.fusion import _layer_norm


def onnxscript_pass():
    """onnxscript's own rules for our five families."""
    return RewritePass(
        [
            *common.fuse_hardswish_rules().rules,
            *_layer_norm.layer_normalization_ruleset.rules,
            *instance_to_group_normalization.rules.rules,
            *group_normalization_merge_silu.rules.rules,
            common.remove_optional_bias_from_conv_rule,
            common.remove_optional_bias_from_conv_transpose_rule,
            common.remove_optional_bias_from_qlinear_conv_rule,
            common.remove_optional_bias_from_gemm_rule,
            common.cast_constant_of_shape_rule,
            common.cast_constant_of_shape_without_value_rule,
        ]
    )
