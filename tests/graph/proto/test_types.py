"""Element types, beside what onnx-ir says of them."""

import onnx
import onnx_ir as ir

from explorer.graph.proto.types import bit_width, numpy_dtype, onnx_dtype, short_name


def test_every_type_has_the_name_and_the_width_that_onnx_ir_gives_it():
    for dtype in set(ir.DataType) - {onnx.TensorProto.UNDEFINED}:
        assert short_name(dtype) == dtype.short_name()
        assert bit_width(dtype) == (0 if dtype == onnx.TensorProto.STRING else dtype.bitwidth)
        assert onnx_dtype(numpy_dtype(dtype)) == dtype
    assert bit_width(0) == bit_width(999) == 0
