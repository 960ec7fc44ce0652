"""The built-in rules. They use only what a user's own rule file can.

Their files import each other by full name, so that a copy of one loads from anywhere.
"""

from .hardswish import HardSwish, HardSigmoid, HardSwishFromHardSigmoid  # isort: skip
from .layer_norm import LayerNorm, LayerNormUnscaled, LayerNormBias, LayerNormFromBatchNorm  # isort: skip
from .layer_norm_jax import LayerNormJax  # isort: skip
from .group_norm import GroupNorm, GroupNormSilu, GroupNormOrt  # isort: skip
from .zero_bias import ZeroBiasConv, ZeroBiasConvTranspose, ZeroBiasQLinearConv, ZeroBiasGemm  # isort: skip
from .constant_fill import FillReshape, FillScale, FillCast, FillExpand, FillSlice, FillUnary  # isort: skip
from .gelu import GeluErf, GeluTanh  # isort: skip
from .swish import Swish  # isort: skip
from .rms_norm import RmsNorm, RmsNormUnscaled  # isort: skip
from .onnx_runtime import SkipLayerNorm, SkipRmsNorm, BiasGelu, QuickGelu  # isort: skip
from .rotary import Rotary, RotaryStored, RotaryInterleaved, RotaryPartial  # isort: skip
from .attention import Attention, AttentionGroupedHeads, AttentionMergedHeads, AttentionScale  # isort: skip
from .attention_spellings import AttentionFoldedHeads, AttentionWhere  # isort: skip
from .fold import FoldBatchNorm, FoldConvMul, FoldConvAdd, FoldPad, FoldGemm, FoldLinearMul  # isort: skip
from .cleanup import NoOpIdentity, NoOpDropout, NoOpCast, NoOpArithmetic, NoOpTranspose  # isort: skip
from .cleanup import TransposePair, Duplicate, ConstantResult  # isort: skip
from .cleanup_shapes import NoOpReshape, ReshapeChain, UnsqueezeChain, ReshapeTarget  # isort: skip
from .cleanup_shapes import KnownSizes, DuplicateSizes  # isort: skip
from .older_spellings import ShapeSlice, ReshapeWithoutAllowzero, SplitSizes, SoftmaxAxis  # isort: skip
from .older_spellings import KnownAxes, ReduceNothing, PadAllAxes, ResizeAllAxes, TriluMask  # isort: skip
from .older_types import IntegerExtreme, ExponentType, NarrowIntegers  # isort: skip
from .lowering_norms import LowerLayerNorm, LowerRmsNorm, LowerSkipLayerNorm, LowerSkipRmsNorm  # isort: skip
from .lowering_norms import LowerInstanceNorm, LowerGroupNorm, LowerOrtGroupNorm  # isort: skip
from .lowering_onnx_runtime import LowerBiasGelu, LowerFastGelu, LowerQuickGelu  # isort: skip
from .lowering_onnx_runtime import LowerFusedConv, LowerFusedGemm, LowerFusedMatMul  # isort: skip
from .lowering import LowerSoftmax, LowerLogSoftmax, LowerLogSumExp, LowerSoftplus, LowerSigmoid  # isort: skip
from .lowering import LowerPow, LowerReciprocal, LowerNeg, LowerIsNan, ApproximateErf  # isort: skip

__all__ = [  # noqa: RUF022 - One line for each family.
    "Attention", "AttentionFoldedHeads", "AttentionGroupedHeads", "AttentionMergedHeads", "AttentionScale",
    "AttentionWhere",
    "FillCast", "FillExpand", "FillReshape", "FillScale", "FillSlice", "FillUnary",
    "GeluErf", "GeluTanh",
    "GroupNorm", "GroupNormOrt", "GroupNormSilu",
    "HardSigmoid", "HardSwish", "HardSwishFromHardSigmoid",
    "LayerNorm", "LayerNormBias", "LayerNormFromBatchNorm", "LayerNormJax", "LayerNormUnscaled",
    "RmsNorm", "RmsNormUnscaled",
    "BiasGelu", "QuickGelu", "SkipLayerNorm", "SkipRmsNorm",
    "Swish",
    "Rotary", "RotaryInterleaved", "RotaryPartial", "RotaryStored",
    "ZeroBiasConv", "ZeroBiasConvTranspose", "ZeroBiasGemm", "ZeroBiasQLinearConv",
    "FoldBatchNorm", "FoldConvAdd", "FoldConvMul", "FoldGemm", "FoldLinearMul", "FoldPad",
    "NoOpArithmetic", "NoOpCast", "NoOpDropout", "NoOpIdentity", "NoOpReshape", "NoOpTranspose",
    "ConstantResult", "Duplicate", "TransposePair",
    "DuplicateSizes", "KnownSizes", "ReshapeChain", "ReshapeTarget", "UnsqueezeChain",
    "KnownAxes", "PadAllAxes", "ReduceNothing", "ReshapeWithoutAllowzero", "ShapeSlice", "SoftmaxAxis", "SplitSizes",
    "ExponentType", "IntegerExtreme", "NarrowIntegers", "ResizeAllAxes", "TriluMask",
    "LowerGroupNorm", "LowerInstanceNorm", "LowerLayerNorm", "LowerOrtGroupNorm", "LowerRmsNorm",
    "LowerSkipLayerNorm", "LowerSkipRmsNorm",
    "LowerBiasGelu", "LowerFastGelu", "LowerFusedConv", "LowerFusedGemm", "LowerFusedMatMul", "LowerQuickGelu",
    "ApproximateErf", "LowerIsNan", "LowerLogSoftmax", "LowerLogSumExp", "LowerNeg", "LowerPow", "LowerReciprocal",
    "LowerSigmoid", "LowerSoftmax", "LowerSoftplus",
]  # fmt: skip
