"""The built-in rules. They use only what a user's own rule file can."""

from .hardswish import HardSwish, HardSigmoid, HardSwishFromHardSigmoid  # isort: skip
from .layer_norm import LayerNorm, LayerNormUnscaled, LayerNormBias  # isort: skip
from .group_norm import GroupNorm, GroupNormSilu, GroupNormOrt  # isort: skip
from .zero_bias import ZeroBiasConv, ZeroBiasConvTranspose, ZeroBiasQLinearConv, ZeroBiasGemm  # isort: skip
from .constant_fill import FillReshape, FillScale, FillCast, FillExpand, FillSlice, FillUnary  # isort: skip
from .rotary import Rotary, RotaryStored, RotaryInterleaved, RotaryPartial  # isort: skip
from .attention import Attention, AttentionGroupedHeads, AttentionMergedHeads, AttentionScale  # isort: skip

__all__ = [
    "Attention", "AttentionGroupedHeads", "AttentionMergedHeads", "AttentionScale",
    "FillCast", "FillExpand", "FillReshape", "FillScale", "FillSlice", "FillUnary",
    "GroupNorm", "GroupNormOrt", "GroupNormSilu",
    "HardSigmoid", "HardSwish", "HardSwishFromHardSigmoid",
    "LayerNorm", "LayerNormBias", "LayerNormUnscaled",
    "Rotary", "RotaryInterleaved", "RotaryPartial", "RotaryStored",
    "ZeroBiasConv", "ZeroBiasConvTranspose", "ZeroBiasGemm", "ZeroBiasQLinearConv",
]  # fmt: skip
