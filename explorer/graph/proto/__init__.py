"""ONNX's protobuf messages and schemas, before any index is built over them."""
