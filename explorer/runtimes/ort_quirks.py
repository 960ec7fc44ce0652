"""What ONNX Runtime's kernels do beyond ONNX's definitions, for those who take its runs as the truth."""

from onnx import NodeProto
from onnx.helper import make_node

# These subtract large products, and so lose digits where a row is nearly constant.
CANCELLING = frozenset({"LayerNormalization", "InstanceNormalization"})
# These do not check that their other operands fit in the first.
UNCHECKED = frozenset(
    {"com.microsoft.SkipLayerNormalization", "com.microsoft.SkipSimplifiedLayerNormalization"}
)
# If the input of this name is empty, the result is whatever its memory held.
UNSET_WITHOUT = {"QLinearConv": "w"}
LAST_ATTENTION_KERNEL = 24  # At a later opset, it runs ONNX's function body.


def rounding_a_half(wide: str, result: str) -> list[NodeProto]:
    """It computes whole chains of float16 in float. It drops Casts there, and widens a single Identity."""
    narrow = f"{result} (rounded)"
    return [make_node("Identity", [wide], [narrow]), make_node("Identity", [narrow], [result])]
