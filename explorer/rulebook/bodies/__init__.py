"""Replacing a node by its function body: the one that ONNX defines it by, or a local function's."""
