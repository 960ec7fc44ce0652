"""ONNX's messages before any index: file formats, schemas, tensor types, checking, sorting and inlining."""
