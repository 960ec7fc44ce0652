"""Running onnx's inference, and reading it beside the model's own declarations."""
